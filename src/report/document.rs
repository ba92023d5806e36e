//! The report in words and tables, as HTML and Markdown both show it. All of it is plain text.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::account::{Account, TimedAlert};
use crate::{
    actions::{Action, kinds::Reconcile},
    audit::{Operation, fingerprint},
    domain::{
        accountability::{lifecycle::Outcome, team::SYSTEM},
        alerts::rules::{MS, known_rule},
        drift::finding::Finding,
        snapshot::Tone,
        text::{self, count, harmless, local_time},
    },
};

const CHANGES_SHOWN: usize = 4;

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

fn row<const N: usize>(tone: Option<Tone>, cells: [Vec<String>; N]) -> Row {
    let clean = |lines: Vec<String>| lines.iter().filter(|line| !line.is_empty()).map(|line| harmless(line)).collect();
    Row { tone, cells: cells.map(clean).into() }
}

fn section(
    id: &'static str,
    title: &'static str,
    paragraphs: Vec<String>,
    headings: &[&'static str],
    rows: Vec<Row>,
) -> Section {
    Section {
        id,
        title,
        paragraphs: paragraphs.iter().map(|text| harmless(text)).collect(),
        headings: headings.into(),
        rows,
    }
}

fn when(at: DateTime<Utc>) -> Vec<String> {
    ["%H:%M:%S", "%Y-%m-%d"].map(|layout| text::local(at).format(layout).to_string()).into()
}

fn statement(account: &Account) -> Section {
    let Some(stock) = account.reconciliation.as_ref().and_then(|report| report.statement.as_ref()) else {
        return section(
            "statement",
            "Stock statement",
            vec!["No reconciliation has given one.".into()],
            &[],
            Vec::new(),
        );
    };
    let figures = [
        ("Total units", Some(stock.total)),
        ("Sold", Some(stock.sold)),
        ("Sold and paid", stock.paid),
        ("Sold, not yet paid", stock.unpaid),
        ("Unsold", Some(stock.unsold)),
        ("Orders refused", stock.refused_orders),
    ];
    let known = figures.into_iter().filter_map(|(name, figure)| Some((name, vec![count(figure?)])));
    let (headings, cells): (Vec<&str>, _) = known.unzip();
    section("statement", "Stock statement", Vec::new(), &headings, vec![Row { tone: None, cells }])
}

fn action_row(action: &Operation) -> Row {
    let preview = action.preview();
    let mut what = vec![format!("#{} {}", action.seq, action.title())];
    what.extend((!action.heading.reason.is_empty()).then(|| format!("Reason: {}", action.heading.reason)));
    let seen: Vec<String> = preview.changes().map(|c| format!("{}: {} → {}", c.what, c.before, c.after)).collect();
    if !seen.is_empty() {
        let more = seen.len().checked_sub(CHANGES_SHOWN).filter(|more| *more > 0);
        let more = more.map(|more| format!("; and {more} more")).unwrap_or_default();
        what.push(format!("They saw {}{more}", seen[..seen.len().min(CHANGES_SHOWN)].join("; ")));
    }
    what.extend(preview.notes().map(|note| note.to_string()));
    let mut who = vec![action.author()];
    if let (Some(by), Some(at), Some(reason)) = (&action.approved_by, action.approved_at, &action.approval_reason) {
        who.push(format!("Approved by {by} at {}: {reason}", when(at)[0]));
    }
    who.extend(
        action
            .repeats
            .iter()
            .map(|again| format!("Repeated by {} at {}: {}", again.by, when(again.at)[0], again.reason)),
    );
    let (tone, outcome) = match action.outcome {
        Outcome::Done => (None, "Done"),
        Outcome::Refused => (Some(Tone::Warning), "Refused"),
        Outcome::AwaitingApproval => (Some(Tone::Warning), "Waiting for approval"),
        Outcome::Partial => (Some(Tone::Critical), "Partly done"),
        Outcome::Failed => (Some(Tone::Critical), "Failed"),
        Outcome::InDoubt => (Some(Tone::Critical), "In doubt"),
    };
    let emergency = action.emergency.iter().map(|why| format!("EMERGENCY, with no second person: {why}"));
    let outcome = emergency.chain([outcome.into(), action.summary().to_string()]).collect();
    row(action.emergency.as_ref().map_or(tone, |_| Some(Tone::Critical)), [when(action.at), what, who, outcome])
}

fn alert_row(TimedAlert { episode, acknowledge_ms, resolve_ms }: &TimedAlert) -> Row {
    let label = known_rule(&episode.rule).map_or(episode.rule.as_str(), |rule| rule.label);
    let peak = match episode.unit.as_str() {
        MS => text::span(episode.peak),
        _ => count(episode.peak),
    };
    let scope = if episode.sale.is_none() { ", in the whole system" } else { "" };
    let what = vec![format!("Alert: {label}"), format!("Peak {peak}{scope}, {}", <&str>::from(episode.level))];
    let who = match episode.acknowledged_by.as_ref().zip(*acknowledge_ms) {
        Some((by, after)) => vec![by.clone(), format!("Acknowledged after {}", text::span(after))],
        None => vec!["Not acknowledged".into()],
    };
    let outcome = match resolve_ms {
        Some(after) => vec![format!("Resolved after {}", text::span(*after))],
        None => vec!["Not seen to resolve".into(), format!("Still firing at {}", local_time(episode.last_seen_at))],
    };
    row(Some(episode.level.into()), [when(episode.fired_at), what, who, outcome])
}

fn timeline(account: &Account) -> Section {
    let is_routine = |action: &&Operation| {
        (action.heading.operator.as_str(), action.heading.action.as_str(), action.outcome)
            == (SYSTEM, Reconcile::NAME, Outcome::Done)
    };
    let (routine, actions): (Vec<&Operation>, Vec<&Operation>) = account.actions.iter().partition(is_routine);
    let alerts = account.alerts.iter().map(|alert| (alert.episode.fired_at, alert_row(alert)));
    let mut rows: Vec<_> = actions.into_iter().map(|action| (action.at, action_row(action))).chain(alerts).collect();
    rows.sort_by_key(|row| row.0);
    let mut about = vec!["Alerts are those that a keeper, a watch or a console saw.".to_string()];
    about[0]
        .extend((!routine.is_empty()).then(|| format!(" Scheduled reconciliations are left out: {}.", routine.len())));
    let rows = rows.into_iter().map(|row| row.1).collect();
    section("timeline", "Alerts and actions", about, &["When", "What", "Who", "Outcome"], rows)
}

fn findings(account: &Account) -> Section {
    let what = |id: &str, finding: &Finding| {
        let place = finding.bucket.map(|bucket| format!(", bucket {bucket}")).unwrap_or_default();
        vec![format!("{id}{}, {}{place}", finding.kind.name(), text::units(finding.units)), finding.cause().to_string()]
    };
    let recorded = account.findings.iter().map(|case| {
        let signing = case.signed_off.as_ref().map(|signing| {
            let unverified = if signing.verified { "" } else { " (unverified)" };
            vec![format!("{}{unverified}", signing.by), local_time(signing.at), signing.reason.clone()]
        });
        let cells = [
            when(case.found_at),
            what(&format!("Finding {}: ", case.id), &case.finding),
            signing.unwrap_or(vec!["Open".into()]),
        ];
        row(case.is_open().then_some(Tone::Critical), cells)
    });
    let unrecorded = account.unrecorded_findings().map(|finding| {
        let signing = vec!["Open".into(), "Run reconcile to record it.".into()];
        row(Some(Tone::Critical), [when(account.made_at), what("", finding), signing])
    });
    let rows: Vec<Row> = recorded.chain(unrecorded).collect();
    let about = rows.is_empty().then(|| "No reconciliation found a difference.".into());
    section(
        "findings",
        "Findings and sign-offs",
        about.into_iter().collect(),
        &["Found", "Finding", "Signed off by"],
        rows,
    )
}

fn people(account: &Account) -> Section {
    let team = &account.team;
    let mut about: Vec<String> = team.duties.iter().map(|(duty, name)| format!("{name}: {}.", duty.name())).collect();
    about
        .extend((!team.is_enrolled()).then(|| "Nobody is enrolled, so names are logins, which nothing proves.".into()));
    let cells = team
        .members
        .iter()
        .map(|m| [m.name.clone(), m.role.name().to_string(), fingerprint(&m.key)].map(|cell| vec![cell]));
    let rows = cells.map(|cells| row(None, cells)).collect();
    section("people", "Operators now", vec![about.join(" ")], &["Name", "Role", "Key"], rows)
}

impl Document {
    pub fn of(account: &Account) -> Self {
        let checked = account.audit.as_ref().map_or("The audit log was not checked.".into(), |audit| audit.summary());
        let limit =
            "Someone who holds the stores' own passwords can write to them. That is detected, and not prevented.";
        let audit = section("audit", "Audit check", vec![checked, limit.into()], &[], Vec::new());
        let environment = account.environment.as_ref().map(|name| format!("{name} · ")).unwrap_or_default();
        let basis = account
            .reconciliation
            .as_ref()
            .map(|report| format!("{} Checked at {}.", report.summary(), local_time(report.at)));
        let mut sections = vec![statement(account), timeline(account), findings(account), people(account), audit];
        sections[0].paragraphs.extend(account.notes.iter().map(|note| harmless(note)));
        Self {
            title: harmless(&format!("Sale report: {}", account.sale)),
            subtitle: harmless(&format!(
                "{environment}Made {}. Every time is in that zone.",
                local_time(account.made_at)
            )),
            tone: account.tone,
            headline: account.headline.clone(),
            basis: harmless(&basis.unwrap_or("No reconciliation has been kept.".into())),
            concerns: account.concerns.iter().map(|concern| harmless(concern)).collect(),
            sections,
            checkpoint: account.checkpoint.clone(),
        }
    }
}
