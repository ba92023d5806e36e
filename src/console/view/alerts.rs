//! The Alerts screen: each rule's value against its thresholds, and what has changed.

use super::prelude::*;
use crate::domain::{
    money::Money,
    snapshot::{Alert, AlertState, Level},
};

/// Formats how long the alert has been above its threshold.
pub fn duration(painter: &Painter<'_>, alert: &Alert) -> String {
    alert.since.map(|since| text::span(painter.state.now() - since.timestamp_millis())).unwrap_or_default()
}

fn state(painter: &Painter<'_>, alert: &Alert) -> Span<'static> {
    let word = match (alert.state, alert.level) {
        (AlertState::Ok, _) => tr!("ok"),
        (AlertState::Unknown, _) => tr!("unknown"),
        (AlertState::Pending, _) => tr!("pending"),
        (AlertState::Firing, Level::Warning) => tr!("warning"),
        (AlertState::Firing, Level::Critical) => tr!("critical"),
    };
    painter.toned(format!("{} {word}", mark(Tone::of(alert))), Tone::of(alert))
}

fn sale(alert: &Alert) -> Span<'static> {
    plain(alert.subject().unwrap_or("-".into()))
}

pub fn draw(painter: &mut Painter<'_>, area: Rect) {
    let rows = painter.state.alerts();
    let past_height = (area.height / 4).max(area.height.saturating_sub(rows.items.len().min(500) as u16 + 3));
    let [list, chosen, past] =
        Layout::vertical([Fill(1), Length(1), Length(past_height.saturating_sub(1).max(4).min(area.height / 2))])
            .areas(area);
    let inside = painter.panel(list, &tr!("Rules"), painter.position(&rows));
    let columns = [
        words(tr!("state"), 0),
        words(tr!("rule"), 0),
        prose(tr!("sale"), 0, 12),
        figures(tr!("value"), 0),
        figures(tr!("warning"), 0),
        figures(tr!("critical"), 1),
        figures(tr!("hold"), 5),
        figures(tr!("for"), 3),
        figures(tr!("at risk"), 1).only_if(rows.items.iter().any(|alert| alert.at_risk.money_at_risk.is_some())),
        prose(tr!("owner"), 2, 6),
        prose(String::new(), 4, 12),
    ];
    painter.table(inside, &columns, &rows, |painter, alert| {
        let alert = &*alert;
        let [warning, critical] =
            [alert.warning, alert.critical].map(|threshold| painter.dim(alert.show(threshold, "-")));
        let value = plain(alert.show(alert.value, "?"));
        let hold = painter.dim(text::span(alert.hold_ms));
        let owner = alert.owner.as_deref().unwrap_or("-");
        [
            state(painter, alert),
            plain(alert.label()),
            sale(alert),
            value,
            warning,
            critical,
            hold,
            plain(duration(painter, alert)),
            plain(alert.at_risk.money_at_risk.map(Money::shown).unwrap_or_default()),
            plain(owner),
            plain(alert.handling(painter.state.snapshot().taken_at)),
        ]
    });
    if let Some(alert) = rows.chosen() {
        let since = alert.since.map(|since| tr!("since {time}", time = text::clock(since)));
        let hold = tr!("hold {span}", span = text::span(alert.hold_ms));
        let parts = [
            Some(alert.rule.clone()),
            alert.at_risk.shown(),
            alert.sale_count.map(|_| tr!("enter lists them")),
            Some(alert.handling(painter.state.snapshot().taken_at)).filter(|text| !text.is_empty()),
            since,
            Some(hold),
        ];
        painter.line(chosen, plain(format!(" {}", parts.into_iter().flatten().collect::<Vec<String>>().join(" · "))));
    }
    let inside = painter.panel(past, &tr!("History, since this console opened"), None);
    let changes = &painter.state.past().alert_changes;
    if changes.is_empty() {
        return painter.remark(inside, &tr!("No alert has fired."));
    }
    let row = |(at, alert): &(i64, Alert)| {
        [
            painter.dim(text::clock(text::time(*at))),
            state(painter, alert),
            plain(alert.label()),
            sale(alert),
            plain(alert.reading()),
        ]
    };
    let rows = changes.iter().take(inside.height.into()).map(row).collect();
    let none = String::new;
    painter.grid(
        inside,
        &[words(none(), 0), words(none(), 0), words(none(), 0), prose(none(), 0, 10), figures(none(), 1)],
        rows,
    );
}
