//! The path from Redis to the ledger: what waits at each stage, and how each store answers.

use super::{painter::sparkline, prelude::*};
use crate::domain::{
    queue::Broker,
    snapshot::{Backlog, Health, Source, process::Role},
};

fn health(painter: &Painter<'_>, source: &Source) -> Span<'static> {
    match (source.state, source.age_ms) {
        (Health::Up, _) => painter.toned(format!("{:.0} ms", source.latency_ms.unwrap_or(0.0).ceil()), Tone::Ok),
        (Health::Connecting | Health::Unmapped, _) => painter.dim(tr!("connecting")),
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

pub fn outboxes(painter: &Painter<'_>, sale: Option<&SaleView>) -> Vec<Line<'static>> {
    let line = |(name, outbox): (&str, Backlog)| vec![painter.dim(format!("{name} ")), plain(backlog(outbox))].into();
    painter.state.snapshot().outboxes(sale).into_iter().map(line).collect()
}

fn backlog(backlog: Backlog) -> String {
    match backlog.pending {
        Some(0) => tr!("empty"),
        pending if backlog.oldest_ms.is_none() => tr!("{n} pending", n = figure(pending)),
        pending => tr!(
            "{n} pending, oldest {age}",
            n = figure(pending),
            age = backlog.oldest_ms.map_or("?".into(), text::span)
        ),
    }
}

/// What the shop's own people call the thing between Redis and the ledger.
fn queue_word(painter: &Painter<'_>) -> String {
    let all_are =
        |brokers: &[Broker]| painter.state.snapshot().queues.iter().all(|queue| brokers.contains(&queue.broker));
    match () {
        () if all_are(&[Broker::Stream]) => tr!("stream"),
        () if all_are(&[Broker::Kafka, Broker::RocketMq]) => tr!("topic"),
        () => say("queue").into(),
    }
}

pub fn draw(painter: &mut Painter<'_>, area: Rect, sale: Option<&SaleView>) {
    let state = painter.state;
    let inside = painter.panel(area, &tr!("Pipeline"), None);
    let snapshot = state.snapshot();
    let dash = if inside.width >= 56 { "──" } else { "" };
    let arrow = |waiting: Option<String>| {
        let shaft = waiting.map(|waiting| format!("─{waiting}")).unwrap_or_default();
        if dash.is_empty() { painter.dim(format!("{shaft}▶")) } else { painter.dim(format!(" {shaft}{dash}▶ ")) }
    };
    // The persisted watermark stops at a lost entry, even though later entries have arrived.
    let at_writer = match sale.and_then(|sale| sale.lost) {
        Some(lost @ 1..) => tr!("{n} lost", n = text::count(lost)),
        _ => figure(sale.and_then(|sale| sale.gap(|bucket| (bucket.published, bucket.persisted)))),
    };
    let at_relay = figure(sale.and_then(|sale| sale.deduction_outbox.pending));
    let relay = role(painter, tr!("relay"), Role::Relay);
    let writer = role(painter, tr!("writer"), Role::Writer);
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
    let mut lines: Vec<Line<'static>> = Vec::new();
    if painter.offers(Offer::Roles) {
        lines.push(path.to_vec().into());
    } else if painter.offers(Offer::Stalls) {
        let unsent = sale.and_then(|sale| sale.unsent).filter(|unsent| *unsent > 0);
        let dropped = sale.and_then(|sale| sale.lost).map(|lost| lost - unsent.unwrap_or(0)).filter(|lost| *lost > 0);
        let lost = |n: i64| tr!("{n} lost", n = text::count(n));
        let queue = strong(format!("{} {}", queue_word(painter), figure(sale.and_then(|sale| sale.in_flight))));
        lines.push(
            vec![strong("Redis"), arrow(unsent.map(lost)), queue, arrow(dropped.map(lost)), strong(say("ledger"))]
                .into(),
        );
    }
    let source = |(name, source): (&str, &Source)| {
        vec![painter.dim(format!("{} ", say(name))), health(painter, source), plain("  ")]
    };
    lines.extend(flow(snapshot.sources.named().into_iter().map(source), inside.width));
    match &snapshot.feed {
        Some(Source { error: Some(error), .. }) => lines.extend(wrapped(
            &tr!("Reading the stores, and not the watch: {error}", error),
            inside.width,
            painter.theme.warning,
        )),
        Some(_) => lines.push(painter.dim(tr!("read by the watch")).into()),
        None => {}
    }
    if painter.offers(Offer::Queue) {
        let lags = state.past().lag_trend(None, usize::from(inside.width.saturating_sub(24)).min(40));
        let lag = plain(format!("{} ", figure(snapshot.lag())));
        lines.push(vec![painter.dim(format!("{} ", tr!("queue lag"))), lag, painter.dim(sparkline(&lags))].into());
    }
    lines.extend(outboxes(painter, sale));
    lines.extend(
        sale.iter().flat_map(|sale| &sale.unread).flat_map(|why| wrapped(why, inside.width, painter.theme.warning)),
    );
    painter.lines(inside, lines);
}
