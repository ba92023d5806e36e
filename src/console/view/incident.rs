//! One incident in detail: its diagnosis, and its timeline.

use super::{banner::cure_label, prelude::*};
use crate::{
    actions::responses_to,
    console::commands::Command,
    domain::{
        alerts::rules,
        snapshot::incident::{self, Incident},
    },
    records::audit::Operation,
};

pub fn title(painter: &Painter<'_>, incident: &Incident) -> String {
    let first = incident.rules.first().unwrap_or(&incident.id);
    let unit = if painter.offers(Offer::Journal) { "" } else { rules::ORDERS };
    incident::title(&incident.id).unwrap_or(rules::label(first, unit)).into()
}

/// The diagnosis is left out while the banner shows it.
pub fn lines(painter: &Painter<'_>, incident: &Incident, width: u16) -> Vec<Line<'static>> {
    let state = painter.state;
    let snapshot = state.snapshot();
    let mut lines = Vec::new();
    if incident.ended_at.is_none() && incident.diagnosis != snapshot.diagnosis {
        lines = wrapped(&incident.diagnosis.text, width, painter.theme.tone(incident.diagnosis.tone));
    }
    let entry = |at, what: String, style: Style| {
        let time = format!("{}  ", text::recent(at, snapshot.taken_at));
        let mut rows = wrapped(&what, width.saturating_sub(time.len() as u16), style);
        rows.truncate(2);
        for (index, row) in rows.iter_mut().enumerate() {
            row.spans.insert(0, painter.dim(if index == 0 { time.clone() } else { " ".repeat(time.len()) }));
        }
        rows
    };
    lines.extend(entry(incident.first_seen_at, tr!("First seen."), Style::new()));
    let until = incident.ended_at.unwrap_or(chrono::DateTime::<chrono::Utc>::MAX_UTC);
    let is_response = responses_to(incident.sales(), &incident.rules, incident.first_seen_at..=until);
    let responses: Vec<&Operation> = state.operations().filter(|action| is_response(action)).collect();
    for action in responses.into_iter().rev() {
        let outcome = super::audit::outcome(painter, action);
        let what = format!(
            "{} · {} · {} · {}",
            action.heading.operator,
            action.heading.action,
            outcome.content,
            action.summary()
        );
        lines.extend(entry(action.acted_at(), what, if action.took_effect() { Style::new() } else { outcome.style }));
    }
    if let Some(at) = incident.ended_at {
        let span = text::span((at - incident.first_seen_at).num_milliseconds());
        lines.extend(entry(at, tr!("Ended after {span}.", span), painter.theme.tone(Tone::Ok)));
    }
    lines
}

/// If there is no room for all of `lines`, the latest of the timeline are kept.
pub fn draw(painter: &mut Painter<'_>, area: Rect, incident: &Incident, mut lines: Vec<Line<'static>>) {
    let state = painter.state;
    let cure = cure_label(&incident.diagnosis).filter(|_| incident.ended_at.is_none() && state.has(Command::Fix));
    let note = [
        Some(incident.acknowledged_by.as_ref().map_or(tr!("not acknowledged"), |by| tr!("acknowledged by {by}", by))),
        cure.map(|cure| format!("{} {cure}", state.appearance.keymap.hint(Command::Open))),
    ];
    let note = plain(Vec::from_iter(note.into_iter().flatten()).join(" · "));
    let inside = painter.panel(area, &title(painter, incident), Some(note));
    let excess = lines.len().saturating_sub(inside.height.into());
    if excess > 0 && inside.height >= 3 {
        let from = usize::from(inside.height / 2);
        lines.splice(from..=from + excess, [painter.dim("…").into()]);
    }
    painter.lines(inside, lines);
}
