//! The Queue screen: lag per partition, the writers, the outboxes, and what was set aside.

use super::{
    chart::{self, Curve},
    painter::sparkline,
    pipeline,
    prelude::*,
};
use crate::domain::{
    queue::{
        Broker,
        lag::{LagTrend, Partition, QueueView},
    },
    snapshot::process::Role,
};

pub fn draw(painter: &mut Painter<'_>, area: Rect) {
    let queues = &painter.state.snapshot().queues;
    let tall = area.height >= 32;
    let partitioned = queues.iter().filter(|queue| queue.is_partitioned());
    let listed = partitioned.map(|queue| queue.partitions.len().min(200) as u16).reduce(u16::saturating_add);
    let summaries = (3 * queues.len().min(20) as u16).min(area.height / 6 * 3);
    let [top, middle, bottom] =
        Layout::vertical([Length(summaries), Fill(1), Length(if tall { 10 } else { 7 })]).areas(area);
    let spare = |listed: u16| {
        middle.height.saturating_sub(listed.saturating_add(3)).max(if tall { middle.height / 3 } else { 0 })
    };
    let chart_height = listed.map(spare).map_or(middle.height, |spare| if spare >= 5 { spare } else { 0 });
    let [list, chart_area] = Layout::vertical([Fill(1), Length(chart_height)]).areas(middle);
    let width = if painter.offers(Offer::SetAside) { (area.width / 2 + 8).min(80) } else { area.width };
    let [outboxes_area, aside] = Layout::horizontal([Length(width), Fill(1)]).areas(bottom);
    outboxes(painter, outboxes_area);
    set_aside(painter, aside);
    if !painter.offers(Offer::Queue) {
        let inside = painter.panel(middle, &tr!("Queue"), None);
        return painter.remark(inside, &tr!("No queue is mapped."));
    }
    for (place, queue) in top.rows().step_by(3).zip(queues) {
        summary(painter, Rect { height: 3, ..place }.intersection(top), queue);
    }
    partitions(painter, list);
    let inside = painter.panel(chart_area, &tr!("Lag"), Some(painter.dim(chart::window(painter))));
    let curve = Curve::of(tr!("queue lag"), painter.theme.in_flight, |lag: &i64| Some(*lag));
    chart::draw(painter, inside, Some(&painter.state.past().lag), &curve, &[]);
}

fn summary(painter: &mut Painter<'_>, area: Rect, queue: &QueueView) {
    let stale = painter.stale(&[&painter.state.snapshot().sources.queue]);
    let title = match queue.group.as_str() {
        "" => queue.described(),
        group => tr!("{queue}, read by the group {group}", queue = queue.described(), group),
    };
    let inside = painter.panel(area, &title, stale);
    let lag = if queue.partial && queue.lag.is_some() {
        tr!("{n} or more", n = figure(queue.lag))
    } else {
        figure(queue.lag)
    };
    let drains = match queue.course().filter(|_| !queue.is_dead_letters) {
        None => plain(""),
        Some(LagTrend::Drained) => plain(tr!("drained")),
        Some(LagTrend::KeepingUp) => plain(tr!("keeping up")),
        Some(LagTrend::Level(behind)) => plain(tr!("level, {span} behind", span = text::span(behind))),
        Some(LagTrend::Draining(span)) => plain(tr!("drains in {span}", span = text::span(span))),
        Some(LagTrend::Growing(rate)) => painter.toned(tr!("growing by {n} a second", n = count(rate)), Tone::Warning),
        Some(LagTrend::Standing) => painter.toned(tr!("not draining"), Tone::Warning),
    };
    let figures =
        [(tr!("lag"), lag), (tr!("in/s"), per_second(queue.rate_in())), (tr!("out/s"), per_second(queue.rate_out()))];
    let mut spans: Vec<_> = figures
        .into_iter()
        .flat_map(|(name, value)| [painter.dim(format!("{name} ")), strong(format!("{value}   "))])
        .collect();
    spans.extend(queue.pending.map(|pending| plain(format!("{}   ", tr!("{n} pending", n = count(pending))))));
    spans.extend(queue.troubles().map(|trouble| painter.toned(format!("{trouble}   "), Tone::Warning)));
    spans.push(queue.error.as_ref().map_or(drains, |error| painter.toned(error, Tone::Warning)));
    spans.extend(
        (queue.expired > 0)
            .then(|| painter.toned(format!("   {} {}", tr!("expired unread"), count(queue.expired)), Tone::Warning)),
    );
    painter.line(inside, spans);
}

fn judgement(partition: &Partition) -> (String, Tone) {
    match (partition.lag, partition.stalled_ms) {
        (None, _) if partition.end.is_none() => (tr!("no leader"), Tone::Critical),
        _ if partition.rewound => (tr!("rewound"), Tone::Warning),
        (None, _) => (tr!("no commit"), Tone::Unknown),
        // A constant lag of 1 can be just a Kafka transaction marker, so it does not count as stalled.
        (Some(2..), Some(ms @ 3_000..)) => (tr!("stalled {span}", span = text::span(ms)), Tone::Warning),
        _ => (tr!("ok"), Tone::Ok),
    }
}

fn partitions(painter: &mut Painter<'_>, area: Rect) {
    let state = painter.state;
    let rows = painter.state.partitions();
    let inside = painter.panel(
        area,
        &if rows.items.iter().all(|(_, (queue, _))| queue.broker == Broker::RocketMq) && !rows.items.is_empty() {
            tr!("Message queues")
        } else {
            tr!("Partitions")
        },
        painter.stale(&[&state.snapshot().sources.queue]).or(painter.position(&rows)),
    );
    let columns = [
        prose(say("queue").into(), 0, 12).only_if(state.snapshot().queues.len() > 1),
        figures("#".into(), 0),
        words(tr!("state"), 0),
        figures(tr!("lag"), 0),
        figures(tr!("in/s"), 2),
        figures(tr!("out/s"), 2),
        figures(tr!("committed"), 4),
        figures(tr!("end"), 3),
        words(tr!("trend"), 1),
    ];
    let samples = usize::from(inside.width.saturating_sub(78)).max(12);
    painter.table(inside, &columns, &rows, |painter, (place, (queue, partition))| {
        let (name, tone) = judgement(partition);
        let trend = styled(sparkline(&state.past().lag_trend(Some(place), samples)), painter.theme.in_flight);
        let [lag, committed, end] =
            [partition.lag, partition.committed, partition.end].map(|offset| plain(figure(offset)));
        let [rate_in, rate_out] = [partition.rate_in, partition.rate_out].map(|rate| plain(per_second(rate)));
        [
            plain(&queue.name),
            plain(partition.partition.to_string()),
            painter.toned(name, tone),
            lag,
            rate_in,
            rate_out,
            committed,
            end,
            trend,
        ]
    });
}

fn outboxes(painter: &mut Painter<'_>, area: Rect) {
    let snapshot = painter.state.snapshot();
    let title = match [Offer::Roles, Offer::Outbox].map(|offer| painter.offers(offer)) {
        [true, _] => tr!("Outboxes and roles"),
        [_, true] => tr!("Outbox and consumers"),
        _ => tr!("Consumers"),
    };
    let inside = painter.panel(area, &title, painter.stale_stock());
    let labelled = |name: String, value: String| Line::from(vec![painter.dim(format!("{name} ")), plain(value)]);
    let mut lines = pipeline::outboxes(painter, None);
    let roles = [
        (tr!("gateway"), Role::Gateway),
        (tr!("relay"), Role::Relay),
        (tr!("writer"), Role::Writer),
        (tr!("keeper"), Role::Keeper),
    ];
    let roles = roles.map(|(name, role)| vec![pipeline::role(painter, name, role), plain(" ")]);
    lines.extend(flow(
        std::iter::once(vec![painter.dim(format!("{} ", tr!("running")))])
            .chain(roles)
            .filter(|_| snapshot.processes.is_some()),
        inside.width,
    ));
    for members in snapshot.queues.iter().filter(|queue| !queue.is_dead_letters).map(|queue| &queue.members) {
        lines.push(labelled(
            tr!("connected consumers"),
            members.as_ref().map_or(tr!("not listed"), |all| all.len().to_string()),
        ));
        lines.extend(
            members.iter().flatten().map(|member| plain(format!("  {} {}", member.client, member.host)).into()),
        );
    }
    painter.lines(inside, lines);
}

fn set_aside(painter: &mut Painter<'_>, area: Rect) {
    let state = painter.state;
    let waiting = painter.state.snapshot().set_aside;
    let inside = painter.panel(
        area,
        &tr!("Set aside"),
        Some(painter.toned(figure(waiting), if waiting > Some(0) { Tone::Warning } else { Tone::Unknown })),
    );
    if waiting == Some(0) {
        return painter.remark(inside, &tr!("Every message could be booked."));
    }
    let row = |message: &crate::native::ledger::SetAside| {
        [
            plain(&message.id),
            plain(format!("{}:{}", message.partition, message.offset)),
            plain(&message.cause),
            painter.dim(&message.excerpt),
        ]
    };
    let rows = state.set_aside.iter().take(inside.height.into()).map(row).collect();
    painter.grid(
        inside,
        &[words("id".into(), 0), words(tr!("offset"), 1), prose(tr!("cause"), 0, 18), prose(tr!("begins"), 2, 20)],
        rows,
    );
}
