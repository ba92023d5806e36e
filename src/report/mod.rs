//! The report on a sale or an event: gathered once, and written as HTML, Markdown, CSV or JSON.

mod account;
mod charts;
mod csv;
mod document;
mod event;
mod event_document;
mod incidents;
mod markdown;
mod sale;
mod sale_document;
mod sources;
mod timeline;
mod wording;

use std::fmt::Write;

use anyhow::Result;

use self::{account::Account, document::Document};
pub use self::{event::EventAccount, sale::SaleAccount};
use crate::domain::{json::indented, text::language::tr};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "htm")]
    Html,
    #[value(alias = "md")]
    Markdown,
    Csv,
    Json,
}

/// A sale or an event, with the two ways of writing it that differ between them.
pub trait Subject: serde::Serialize + Sized {
    const DOCUMENT: fn(&Account<Self>) -> Document;
    const CSV: fn(&Account<Self>) -> Result<String>;
}

impl Subject for sale::Sale {
    const DOCUMENT: fn(&SaleAccount) -> Document = sale_document::of;
    const CSV: fn(&SaleAccount) -> Result<String> = csv::write;
}

impl Subject for event::Event {
    const DOCUMENT: fn(&EventAccount) -> Document = event_document::of;
    const CSV: fn(&EventAccount) -> Result<String> = csv::write_event;
}

impl Format {
    pub fn render<T: Subject>(self, account: &Account<T>) -> Result<String> {
        match self {
            Self::Html => html(T::DOCUMENT(account), charts::draw(account.timeline.as_ref(), &account.actions)?),
            Self::Markdown => Ok(markdown::write(&T::DOCUMENT(account))),
            Self::Csv => T::CSV(account),
            Self::Json => Ok(indented(account)? + "\n"),
        }
    }
}

fn escaped(out: &mut upon::fmt::Formatter<'_>, value: &upon::Value) -> upon::fmt::Result {
    match value {
        upon::Value::String(text) => Ok(out.write_str(&quick_xml::escape::escape(text))?),
        other => upon::fmt::default(out, other),
    }
}

/// Renders the HTML report. Every value is escaped, unless the template marks it as `raw`.
fn html(document: Document, charts: Vec<charts::Chart>) -> Result<String> {
    let words = upon::value! {
        language: tr!("en"),
        charts: tr!("How it went"),
        marks: tr!("Upright lines are actions, by their numbers. A gap is a time with no reading."),
        proof: tr!("To show later that the log still holds what it held today, give this file to:"),
        checkpoint: tr!("Checkpoint:"),
    };
    let mut engine = upon::Engine::new();
    engine.set_default_formatter(&escaped);
    engine.add_formatter("raw", upon::fmt::default);
    let template = engine.compile(include_str!("../../templates/report.html"))?;
    Ok(template.render_from(&engine, &upon::value! { page: document, charts: charts, words: words }).to_string()?)
}
