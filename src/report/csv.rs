//! The report as one table for a spreadsheet. `kind` says what a row is.

use anyhow::Result;
use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Serialize, Serializer};

use super::{event::EventAccount, sale::SaleAccount};
use crate::{
    actions::Request,
    domain::{Millis, drift::finding::Finding, text},
};

/// Text that is escaped so that a spreadsheet will not run it as a formula.
#[derive(Default)]
struct Cell(String);

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&text::escape_formula(&self.0))
    }
}

fn cell(text: impl ToString) -> Cell {
    Cell(text.to_string())
}

fn time(at: DateTime<Utc>) -> String {
    at.to_rfc3339_opts(SecondsFormat::Millis, true)
}

#[derive(Default, Serialize)]
struct Line {
    kind: &'static str,
    at: String,
    id: String,
    what: Cell,
    outcome: Cell,
    value: Option<i64>,
    by: Cell,
    verified: Option<bool>,
    approved_by: Cell,
    reason: Cell,
    emergency: Cell,
    acknowledge_ms: Option<Millis>,
    resolve_ms: Option<Millis>,
    detail: Cell,
}

fn open_finding(at: DateTime<Utc>, finding: &Finding) -> Line {
    let what = cell(finding.kind.name());
    let outcome = cell("open");
    let detail = cell(finding.cause());
    Line { kind: "finding", at: time(at), what, outcome, value: Some(finding.units), detail, ..Line::default() }
}

pub fn write(account: &SaleAccount) -> Result<String> {
    // Without the byte order mark, Excel reads Chinese text in the wrong encoding.
    let mut out = csv::Writer::from_writer(Vec::from("\u{feff}"));
    let what = cell(account.sale.as_str());
    let outcome = cell(account.verdict.name());
    let detail = cell(&account.headline);
    out.serialize(Line { kind: "verdict", at: time(account.made_at), what, outcome, detail, ..Line::default() })?;
    for (kind, texts) in [("concern", &account.concerns), ("note", &account.notes)] {
        texts.iter().try_for_each(|text| out.serialize(Line { kind, detail: cell(text), ..Line::default() }))?;
    }
    if let Some((at, stock)) = account.reconciliation.as_ref().and_then(|run| Some((run.at, run.statement.as_ref()?))) {
        let sums =
            [("total", stock.total), ("sold", stock.sold), ("unsold", stock.unsold)].map(|(name, n)| (name, Some(n)));
        let parts = [
            ("paid", stock.paid),
            ("unpaid", stock.unpaid),
            ("refused_orders", stock.refused_orders),
            ("refunded", stock.refunded),
            ("written_off", stock.written_off),
        ];
        for (name, value) in sums.into_iter().chain(parts) {
            out.serialize(Line { kind: "statement", at: time(at), what: cell(name), value, ..Line::default() })?;
        }
    }
    for action in &account.actions {
        out.serialize(Line {
            kind: "action",
            at: time(action.at),
            id: action.seq.to_string(),
            what: cell(&action.heading.action),
            outcome: cell(<&str>::from(action.outcome)),
            value: match Request::of(action) {
                Some(Request::Restock(restock)) => Some(restock.units),
                Some(Request::Withdraw(withdraw)) => Some(withdraw.taken_by(action)),
                _ => None,
            },
            by: cell(&action.heading.operator),
            verified: Some(action.verified),
            approved_by: cell(action.approved_by.as_deref().unwrap_or_default()),
            reason: cell(&action.heading.reason),
            emergency: cell(action.emergency.as_deref().unwrap_or_default()),
            detail: cell(action.summary()),
            ..Line::default()
        })?;
    }
    for alert in &account.alerts {
        let episode = &alert.episode;
        out.serialize(Line {
            kind: "alert",
            at: time(episode.fired_at),
            what: cell(&episode.rule),
            outcome: cell(<&str>::from(episode.level)),
            value: Some(episode.peak),
            by: cell(episode.acknowledged_by.as_deref().unwrap_or_default()),
            acknowledge_ms: alert.acknowledge_ms,
            resolve_ms: alert.resolve_ms,
            detail: cell(&episode.unit),
            ..Line::default()
        })?;
    }
    for case in &account.findings {
        let mut line = Line { id: case.id.clone(), ..open_finding(case.found_at, &case.finding) };
        if let Some(signing) = &case.signed_off {
            (line.outcome, line.by, line.reason) = (cell("signed_off"), cell(&signing.by), cell(&signing.reason));
            line.verified = Some(signing.verified);
        }
        out.serialize(line)?;
    }
    account
        .unrecorded_findings(&account.actions)
        .try_for_each(|finding| out.serialize(open_finding(account.made_at, finding)))?;
    let outcome =
        cell(account.audit.as_ref().map_or("unchecked", |audit| if audit.intact { "intact" } else { "broken" }));
    let id = account.checkpoint.clone();
    let detail = account.audit.as_ref().map(|audit| cell(audit.summary()));
    out.serialize(Line {
        kind: "audit",
        id: id.unwrap_or_default(),
        outcome,
        detail: detail.unwrap_or_default(),
        ..Line::default()
    })?;
    Ok(String::from_utf8(out.into_inner()?)?)
}

/// A row for each sale. A figure that is not known is empty.
pub fn write_event(account: &EventAccount) -> Result<String> {
    let mut out = csv::Writer::from_writer(Vec::from("\u{feff}"));
    let units = ["total", "sold", "paid", "unsold", "lost", "oversell", "refused_orders", "refunded", "written_off"];
    let money = ["price", "money_sold", "money_paid", "money_refunded", "money_at_risk"];
    out.write_record([&["sale", "name", "owner", "tags", "verdict", "alerts"][..], &units, &money].concat())?;
    for line in &account.sales {
        let (labels, of) = (&line.labels, &line.figures);
        let [name, owner] = [&labels.name, &labels.owner].map(|label| label.clone().unwrap_or_default());
        let words = [
            line.sale.to_string(),
            name,
            owner,
            labels.tags.join(","),
            line.verdict.name().into(),
            line.alerts.join(","),
        ];
        let units = [
            of.total,
            of.sold,
            of.paid,
            of.unsold,
            of.lost,
            of.oversell,
            of.refused_orders,
            of.refunded,
            of.written_off,
        ]
        .map(|units| units.map(|n| n.to_string()));
        let money = [labels.price, of.money_sold, of.money_paid, of.money_refunded, of.money_at_risk]
            .map(|money| money.map(|n| n.to_string()));
        out.write_record(
            words
                .iter()
                .map(|word| text::escape_formula(word))
                .chain(units.into_iter().chain(money).map(Option::unwrap_or_default)),
        )?;
    }
    Ok(String::from_utf8(out.into_inner()?)?)
}
