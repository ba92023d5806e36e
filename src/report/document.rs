//! The report in words and tables, as HTML and Markdown both show it. All of it is plain text.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::account::Account;
use crate::{
    domain::{
        accountability::team::Team,
        snapshot::Tone,
        text::{
            self, harmless,
            language::{phrase, say, tr},
            local_time,
        },
    },
    records::audit::{Verification, fingerprint},
};

#[derive(Serialize)]
pub struct Row {
    pub tone: Option<Tone>,
    /// Each cell's lines.
    pub cells: Vec<Vec<String>>,
}

#[derive(Serialize)]
pub struct Section {
    pub id: &'static str,
    pub title: &'static str,
    pub paragraphs: Vec<String>,
    pub headings: Vec<&'static str>,
    pub rows: Vec<Row>,
    pub is_before_charts: bool,
}

#[derive(Serialize)]
pub struct Document {
    pub title: String,
    pub subtitle: String,
    pub tone: Tone,
    pub headline: String,
    pub basis: String,
    pub concerns: Vec<String>,
    pub sections: Vec<Section>,
    pub checkpoint: Option<String>,
}

pub fn row<const N: usize>(tone: Option<Tone>, cells: [Vec<String>; N]) -> Row {
    let clean = |lines: Vec<String>| lines.iter().filter(|line| !line.is_empty()).map(|line| harmless(line)).collect();
    Row { tone, cells: cells.map(clean).into() }
}

pub fn section(
    id: &'static str,
    title: &'static str,
    paragraphs: Vec<String>,
    headings: &[&'static str],
    rows: Vec<Row>,
) -> Section {
    Section {
        id,
        title: say(title),
        paragraphs: paragraphs.iter().map(|text| harmless(text)).collect(),
        headings: headings.iter().map(|heading| say(heading)).collect(),
        rows,
        is_before_charts: false,
    }
}

pub fn when(at: DateTime<Utc>) -> Vec<String> {
    ["%H:%M:%S", "%Y-%m-%d"].map(|layout| text::local(at).format(layout).to_string()).into()
}

fn people(team: &Team) -> Section {
    let mut about: Vec<String> = team.duties.iter().map(|(duty, name)| format!("{name}: {}.", duty.name())).collect();
    about.extend((!team.is_enrolled()).then(|| tr!("Nobody is enrolled, so names are logins, which nothing proves.")));
    let cells = team
        .members
        .iter()
        .map(|m| [m.name.clone(), m.role.name().to_string(), fingerprint(&m.key)].map(|cell| vec![cell]));
    let rows = cells.map(|cells| row(None, cells)).collect();
    section(
        "people",
        phrase!("Operators now"),
        vec![about.join(" ")],
        &[phrase!("Name"), phrase!("Role"), phrase!("Key")],
        rows,
    )
}

fn audit(verification: Option<&Verification>) -> Section {
    let checked = verification.map_or(tr!("The audit log was not checked."), Verification::summary);
    let limit =
        tr!("Someone who holds the stores' own passwords can write to them. That is detected, and not prevented.");
    section("audit", phrase!("Audit check"), vec![checked, limit], &[], Vec::new())
}

/// One row of large figures. Those that are not known are left out.
pub fn key_figures(id: &'static str, title: &'static str, figures: Vec<(&'static str, Option<String>)>) -> Section {
    let (headings, cells): (Vec<&str>, Vec<Vec<String>>) =
        figures.into_iter().filter_map(|(name, figure)| Some((name, vec![figure?]))).unzip();
    let rows = Vec::from_iter((!cells.is_empty()).then_some(Row { tone: None, cells }));
    section(id, title, Vec::new(), &headings, rows)
}

impl Document {
    /// Puts the headline before the subject's own sections, and the operators and the audit check after them.
    pub fn new<T>(
        account: &Account<T>,
        title: &str,
        basis: &str,
        own: Vec<Section>,
        charts_after: &'static str,
    ) -> Self {
        let environment = account.environment.as_ref().map(|name| format!("{name} · ")).unwrap_or_default();
        let made = tr!("Made {at}. Every time is in that zone.", at = local_time(account.made_at));
        let own = own.into_iter().map(|section| Section { is_before_charts: section.id == charts_after, ..section });
        Self {
            title: harmless(title),
            subtitle: harmless(&(environment + &made)),
            tone: account.tone,
            headline: account.headline.clone(),
            basis: harmless(basis),
            concerns: account.concerns.iter().map(|concern| harmless(concern)).collect(),
            sections: own.chain([people(&account.team), audit(account.audit.as_ref())]).collect(),
            checkpoint: account.checkpoint.clone(),
        }
    }
}
