//! The report on a sale or an event: gathered once, and written as HTML, Markdown, CSV or JSON.

mod account;
mod charts;
mod csv;
mod document;
mod event;
mod event_document;
mod markdown;
mod sale_document;
mod sources;
mod timeline;
mod wording;

use anyhow::Result;
use minijinja::{Environment, context, value::Serde};

use self::document::Document;
pub use self::{account::Account, event::EventAccount};
use crate::domain::text::language::tr;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "htm")]
    Html,
    #[value(alias = "md")]
    Markdown,
    Csv,
    Json,
}

/// The data that a report is made from. The JSON format serializes it directly.
pub trait Subject: serde::Serialize {
    fn document(&self) -> Document;
    fn charts(&self) -> Result<Vec<charts::Chart>>;
    fn csv(&self) -> Result<String>;
}

impl Subject for Account {
    fn document(&self) -> Document {
        sale_document::of(self)
    }

    fn charts(&self) -> Result<Vec<charts::Chart>> {
        charts::draw(self.timeline.as_ref(), &self.actions)
    }

    fn csv(&self) -> Result<String> {
        csv::write(self)
    }
}

impl Subject for EventAccount {
    fn document(&self) -> Document {
        event_document::of(self)
    }

    fn charts(&self) -> Result<Vec<charts::Chart>> {
        charts::draw(self.timeline.as_ref(), &self.actions)
    }

    fn csv(&self) -> Result<String> {
        csv::write_event(self)
    }
}

impl Format {
    pub fn render(self, account: &impl Subject) -> Result<String> {
        match self {
            Self::Html => html(account),
            Self::Markdown => Ok(markdown::write(&account.document())),
            Self::Csv => account.csv(),
            Self::Json => Ok(serde_json::to_string_pretty(account)? + "\n"),
        }
    }
}

/// Renders the HTML report. The template's name turns on the escaping of every value.
fn html(account: &impl Subject) -> Result<String> {
    let words = context! {
        language => tr!("en"),
        charts => tr!("How it went"),
        marks => tr!("Upright lines are actions, by their numbers. A gap is a time with no reading."),
        proof => tr!("To show later that the log still holds what it held today, give this file to:"),
        checkpoint => tr!("Checkpoint:"),
    };
    let page = context! { page => Serde(account.document()), charts => Serde(account.charts()?), words };
    Ok(Environment::new().render_named_str("report.html", include_str!("../../templates/report.html"), page)?)
}
