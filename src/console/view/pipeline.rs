//! The path from Redis to the ledger: what waits at each stage, and how each store answers.

use ratatui::{
    layout::Rect,
    text::{Line, Span},
};

use super::{
    painter::{Painter, plain, sparkline, strong},
    stock::flow,
};
use crate::domain::{
    language::{say, tr},
    process::Role,
    snapshot::{Backlog, Health, SaleView, Source, Tone},
    text::{self, figure},
};

fn health(painter: &Painter<'_>, source: &Source) -> Span<'static> {
    match (source.state, source.age_ms) {
        (Health::Up, _) => painter.toned(format!("{:.0} ms", source.latency_ms.unwrap_or(0.0).ceil()), Tone::Ok),
        (Health::Connecting, _) => painter.dim(tr!("connecting")),
        (Health::Down, Some(age)) => painter.toned(tr!("down {age}", age = text::span(age)), Tone::Critical),
        (Health::Down, None) => painter.toned(tr!("down"), Tone::Critical),
    }
}

pub fn role(painter: &Painter<'_>, name: String, role: Role) -> Span<'static> {
    match painter.state.snapshot().running(role) {
        Some(0) => painter.toned(format!("{name}×0"), Tone::Warning),
        Some(1) | None => plain(name),
        Some(n) => plain(format!("{name}×{n}")),
    }
}

pub fn backlog(backlog: Backlog) -> String {
    match backlog.pending {
        Some(0) => tr!("empty"),
        pending => tr!(
            "{n} pending, oldest {age}",
            n = figure(pending),
            age = backlog.oldest_ms.map_or("?".into(), text::span)
        ),
    }
}

pub fn draw(painter: &mut Painter<'_>, area: Rect, sale: Option<&SaleView>) {
    let (state, inside) = (painter.state, painter.panel(area, &tr!("Pipeline"), None));
    let snapshot = state.snapshot();
    let dash = if inside.width >= 56 { "──" } else { "" };
    let arrow = |waiting: Option<Option<i64>>| {
        let waiting = waiting.map(figure).unwrap_or_default();
        let shaft = if waiting.is_empty() { String::new() } else { format!("─{waiting}") };
        if dash.is_empty() { painter.dim(format!("{shaft}▶")) } else { painter.dim(format!(" {shaft}{dash}▶ ")) }
    };
    let at_writer = sale.and_then(|sale| sale.gap(|bucket| (bucket.published, bucket.persisted)));
    let at_relay = sale.and_then(|sale| sale.deduction_outbox.pending);
    let (relay, writer) = (role(painter, tr!("relay"), Role::Relay), role(painter, tr!("writer"), Role::Writer));
    let path = [
        strong("Redis"),
        arrow(Some(at_relay)),
        relay,
        arrow(None),
        strong("Kafka"),
        arrow(Some(at_writer)),
        writer,
        arrow(None),
        strong(say("ledger")),
    ];
    let mut lines = vec![Line::from(path.to_vec())];
    let sources = snapshot
        .sources
        .named()
        .map(|(name, source)| vec![painter.dim(format!("{} ", say(name))), health(painter, source), plain("  ")]);
    lines.extend(flow(sources, inside.width));
    let lags: Vec<Option<i64>> =
        state.history.lag_trend(None, state.now(), usize::from(inside.width.saturating_sub(24)).min(40));
    lines.push(
        vec![
            painter.dim(format!("{} ", tr!("queue lag"))),
            plain(format!("{} ", figure(snapshot.lag()))),
            painter.dim(sparkline(&lags)),
        ]
        .into(),
    );
    for (name, outbox) in [
        (tr!("credit outbox"), sale.map(|sale| sale.outbox)),
        (tr!("deduction outbox"), sale.map(|sale| sale.deduction_outbox)),
    ] {
        lines.push(vec![painter.dim(format!("{name} ")), plain(backlog(outbox.unwrap_or_default()))].into());
    }
    painter.lines(inside, lines);
}
