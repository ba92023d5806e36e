//! The Alerts screen: the incidents, each rule's value against its thresholds, and what has changed.

use super::{incident, prelude::*};
use crate::{
    console::alert_rows::AlertRow,
    domain::{
        money::Money,
        snapshot::{Alert, AlertState, Level, incident::Incident},
    },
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

fn alert_cells(painter: &Painter<'_>, alert: &Alert) -> [Span<'static>; 11] {
    let [warning, critical] = [alert.warning, alert.critical].map(|threshold| painter.dim(alert.show(threshold, "-")));
    let branch = if alert.incident.is_some() { "└ " } else { "" };
    [
        state(painter, alert),
        plain(format!("{branch}{}", alert.label())),
        sale(alert),
        plain(alert.show(alert.value, "?")),
        warning,
        critical,
        painter.dim(text::span(alert.hold_ms)),
        plain(duration(painter, alert)),
        plain(alert.at_risk.money_at_risk.map(Money::shown).unwrap_or_default()),
        plain(alert.owner.as_deref().unwrap_or("-")),
        plain(alert.handling(painter.state.snapshot().taken_at)),
    ]
}

fn incident_cells(painter: &Painter<'_>, incident: &Incident) -> [Span<'static>; 11] {
    let mut cells = std::array::from_fn(|_| plain(""));
    let (tone, word) = match incident.ended_at {
        Some(_) => (Tone::Ok, tr!("ended")),
        None => (incident.diagnosis.tone, tr!("incident")),
    };
    let until = incident.ended_at.unwrap_or(painter.state.snapshot().taken_at);
    cells[0] = styled(format!("{} {word}", mark(tone)), painter.theme.tone(tone).bold());
    cells[1] = strong(incident::title(painter, incident));
    cells[2] = plain(match incident.sales() {
        [] => "-".into(),
        [only] => only.to_string(),
        many => text::sales(many.len()).to_string(),
    });
    cells[7] = plain(text::span((until - incident.first_seen_at).num_milliseconds()));
    cells
}

fn about(painter: &Painter<'_>, alert: &Alert) -> String {
    let parts = [
        Some(alert.rule.clone()),
        alert.at_risk.shown(),
        alert.sale_count.map(|_| tr!("enter lists them")),
        Some(alert.handling(painter.state.snapshot().taken_at)).filter(|text| !text.is_empty()),
        alert.since.map(|since| tr!("since {time}", time = text::clock(since))),
        Some(tr!("hold {span}", span = text::span(alert.hold_ms))),
    ];
    format!(" {}", Vec::from_iter(parts.into_iter().flatten()).join(" · "))
}

fn history(painter: &mut Painter<'_>, area: Rect) {
    let inside = painter.panel(area, &tr!("History, since this console opened"), None);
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

pub fn draw(painter: &mut Painter<'_>, area: Rect) {
    let snapshot = painter.state.snapshot();
    let rows = painter.state.alerts();
    let chosen = rows.chosen();
    let detail = chosen.as_ref().and_then(|row| row.incident(snapshot));
    let lines = detail.map(|incident| incident::lines(painter, incident, area.width.saturating_sub(2)));
    let detail_height = lines.as_ref().map_or(0, |lines| (lines.len().min(50) as u16 + 2).max(4).min(area.height / 2));
    let spare = area.height.saturating_sub(rows.items.len().min(500) as u16 + 4 + detail_height);
    let history_height = match detail {
        Some(_) if area.height < 30 => 0,
        _ => spare.max(area.height / 4).max(4).min(area.height / 2 - detail_height / 2),
    };
    let alert = if let Some(AlertRow::Alert(alert)) = &chosen { Some(alert) } else { None };
    let heights = [Fill(1), Length(alert.is_some().into()), Length(detail_height), Length(history_height)];
    let [list, about_area, detail_area, history_area] = Layout::vertical(heights).areas(area);
    let inside = painter.panel(list, &tr!("Incidents and rules"), painter.position(&rows));
    let has_money = snapshot.alerts.iter().any(|alert| alert.at_risk.money_at_risk.is_some());
    let columns = [
        words(tr!("state"), 0),
        words(tr!("rule"), 0),
        prose(tr!("sale"), 0, 12),
        figures(tr!("value"), 0),
        figures(tr!("warning"), 0),
        figures(tr!("critical"), 2),
        figures(tr!("hold"), 5),
        figures(tr!("for"), 1),
        figures(tr!("at risk"), 1).only_if(has_money),
        prose(tr!("owner"), 3, 6),
        prose(String::new(), 4, 12),
    ];
    painter.table(inside, &columns, &rows, |painter, row| match row {
        AlertRow::Incident(incident) => incident_cells(painter, incident),
        AlertRow::Alert(alert) => alert_cells(painter, &alert),
    });
    if let Some(alert) = alert {
        painter.line(about_area, plain(about(painter, alert)));
    }
    if let Some((incident, lines)) = detail.zip(lines) {
        incident::draw(painter, detail_area, incident, lines);
    }
    history(painter, history_area);
}
