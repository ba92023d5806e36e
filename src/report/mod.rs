//! The report on a sale: gathered once, and written as HTML, Markdown, CSV or JSON.

mod account;
mod charts;
mod csv;
mod document;
mod markdown;
mod timeline;

use anyhow::Result;
use minijinja::{Environment, context, value::Serde};

pub use self::account::Account;
use self::document::Document;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "htm")]
    Html,
    #[value(alias = "md")]
    Markdown,
    Csv,
    Json,
}

impl Format {
    pub fn render(self, account: &Account) -> Result<String> {
        match self {
            Self::Html => html(account),
            Self::Markdown => Ok(markdown::write(&Document::of(account))),
            Self::Csv => csv::write(account),
            Self::Json => Ok(serde_json::to_string_pretty(account)? + "\n"),
        }
    }
}

/// The template's name turns on the escaping of every value.
fn html(account: &Account) -> Result<String> {
    let page = context! { page => Serde(Document::of(account)), charts => Serde(charts::draw(account)?) };
    Ok(Environment::new().render_named_str("report.html", include_str!("../../templates/report.html"), page)?)
}
