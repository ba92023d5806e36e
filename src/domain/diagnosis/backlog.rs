//! Says why deductions are not reaching the ledger, from the stage that holds them and what the writers report.

use crate::domain::{
    Millis,
    queue::lag::{Partition, QueueView},
    snapshot::{Cause, Diagnosis, SaleView, Snapshot, offer::Offer, process::Role},
    text,
    text::language::tr,
};

/// An order that waits this long is late. A healthy system stays well below this, even under load.
const LATE_AFTER: Millis = 4_000;
/// Once one sale is late, those that have waited this long count with it.
const HELD_UP_AFTER: Millis = 1_000;
const STALLED_AFTER: Millis = 3_000;
const SLOW_BATCH: Millis = 1_500;
const SLOW_READING_MS: f64 = 1_000.0;

pub fn diagnose(snapshot: &Snapshot) -> Option<Diagnosis> {
    let late = snapshot.sales.iter().filter(|sale| sale.unpersisted_age_ms >= Some(LATE_AFTER));
    let Some(sale) = late.max_by_key(|sale| (sale.in_flight > Some(0), sale.unpersisted_age_ms)) else {
        return redelivery(snapshot).map(|(cause, text)| Diagnosis::warning(cause, text));
    };
    // An attached system's consumers may be slow by design, so their backlog is late only when its alert fires.
    let is_alerting = |rule: &str| {
        snapshot.alerts.iter().any(|alert| alert.rule == rule && alert.is_firing() && alert.silenced_until.is_none())
    };
    if !snapshot.offers(Offer::Roles) && !is_alerting("unpersisted_age") {
        return None;
    }
    let others =
        snapshot.sales.iter().filter(|other| other.id != sale.id && other.unpersisted_age_ms >= Some(HELD_UP_AFTER));
    let sales: Vec<&SaleView> = std::iter::once(sale).chain(others).collect();
    let waiting = waiting(&sales);
    let (cause, text) = at_relay(snapshot, sale, &waiting).unwrap_or_else(|| at_writer(snapshot, &waiting));
    let failure = snapshot.failures().into_iter().find(|failure| failure.keeps_happening() || cause == Cause::Unclear);
    let (cause, text) = match failure {
        Some(failure) if cause == Cause::Unclear => (Cause::RoleFailing, format!("{waiting}. {}", failure.shown())),
        Some(failure) => (cause, format!("{text} {}", failure.shown())),
        None => (cause, text),
    };
    let text = super::processes::frozen(snapshot).map_or(text.clone(), |frozen| format!("{} {text}", frozen.text));
    Some(Diagnosis::warning(cause, text).about_all(&sales))
}

/// An attached queue whose consumers finish nothing, however little is waiting.
pub fn stalled(snapshot: &Snapshot) -> Option<Diagnosis> {
    snapshot
        .alerts
        .iter()
        .find(|alert| alert.rule == "stalled" && alert.is_firing() && alert.silenced_until.is_none())?;
    let queue = snapshot.queues.iter().max_by_key(|queue| queue.stalled_ms)?;
    let name = &queue.name;
    let span = text::span(queue.stalled_ms?);
    let n = text::figure(queue.backlog());
    let text = match queue.members.as_ref().is_some_and(Vec::is_empty) {
        true => {
            tr!("{name} has no consumer: nothing finished for {span}, {n} waiting. Start the consumers.", name, span, n)
        }
        false => tr!(
            "The consumers of {name} have stalled: nothing finished for {span}, {n} waiting. Read their log, and restart them.",
            name,
            span,
            n
        ),
    };
    Some(Diagnosis::warning(Cause::WritersStopped, text))
}

/// Diagnoses only the queue with the largest backlog.
pub fn of_queues(snapshot: &Snapshot) -> Option<Diagnosis> {
    let queue = snapshot.queues.iter().max_by_key(|queue| queue.backlog())?;
    let (cause, text) =
        in_queue(queue, &tr!("{name} has a lag of {lag}", name = queue.name, lag = text::figure(queue.lag)))?;
    Some(Diagnosis::warning(cause, text))
}

fn waiting(sales: &[&SaleView]) -> String {
    let entries = || sales.iter().filter_map(|sale| sale.gap(|bucket| (bucket.deducted, bucket.persisted))).sum();
    let amount =
        super::at_risk(sales, |sale| sale.in_flight).shown().unwrap_or_else(|| text::entries(entries()).to_string());
    let oldest = sales.iter().filter_map(|sale| sale.unpersisted_age_ms).max();
    tr!("{amount} waiting, oldest {span}", amount, span = text::span(oldest.unwrap_or(0)))
}

fn at_relay(snapshot: &Snapshot, sale: &SaleView, waiting: &str) -> Option<(Cause, String)> {
    let text = match snapshot.running(Role::Relay) {
        _ if sale.deduction_outbox.oldest_ms < Some(STALLED_AFTER) => return None,
        Some(0) => tr!("The relay is down: {waiting}. Start `stockroom serve`.", waiting),
        _ => tr!("The relay is not publishing: {waiting}. Read its log.", waiting),
    };
    Some((Cause::RelayDown, text))
}

fn redelivery(snapshot: &Snapshot) -> Option<(Cause, String)> {
    let writers = snapshot.processes.iter().flatten();
    let (messages, duplicates) =
        writers.fold((0, 0), |sum, writer| (sum.0 + writer.messages, sum.1 + writer.duplicates));
    if snapshot
        .queues
        .iter()
        .any(|queue| queue.reset && queue.backlog() > Some(0) && queue.partitions.iter().any(Partition::is_moved))
    {
        return Some((
            Cause::Redelivery,
            tr!("The group's offsets were reset, so the same messages are delivered again. Each counts once."),
        ));
    }
    let rewound = snapshot.queues.iter().flat_map(|queue| &queue.partitions).any(|partition| partition.rewound);
    let text = tr!(
        "The same messages are being delivered again. Each counts once. Look for a restarting writer or an offset reset."
    );
    (rewound || (duplicates >= 20 && duplicates * 2 > messages)).then_some((Cause::Redelivery, text))
}

fn at_writer(snapshot: &Snapshot, waiting: &str) -> (Cause, String) {
    let batch_wait = snapshot.processes.iter().flatten().map(|writer| writer.ledger_wait_ms).max().unwrap_or(0);
    let reading_wait = snapshot.sources.ledger.latency_ms.filter(|ms| *ms >= SLOW_READING_MS);
    if snapshot.running(Role::Writer) == Some(0) {
        (Cause::WritersStopped, tr!("The writers have stopped: {waiting}. Start `stockroom serve`.", waiting))
    } else if batch_wait >= SLOW_BATCH || reading_wait.is_some() {
        let span = text::span(batch_wait.max(reading_wait.unwrap_or(0.0) as Millis));
        (
            Cause::SlowLedger,
            tr!("The ledger is slow, {span} a call: {waiting}. Check the database's locks and load.", span, waiting),
        )
    } else {
        let found = redelivery(snapshot)
            .or_else(|| in_queue(snapshot.queues.iter().max_by_key(|queue| queue.oldest_ms)?, waiting));
        found.unwrap_or_else(|| {
            (Cause::Unclear, tr!("The cause is not clear yet: {waiting}. Look at the queue.", waiting))
        })
    }
}

fn in_queue(queue: &QueueView, waiting: &str) -> Option<(Cause, String)> {
    let backlog = |partition: &Partition| partition.backlog().unwrap_or(0);
    let keeps_up = |partition: &&Partition| backlog(partition) as f64 <= partition.rate_out.unwrap_or(0.0);
    let (stalled, moving): (Vec<&Partition>, Vec<&Partition>) =
        queue.partitions.iter().partition(|partition| partition.stalled_ms >= Some(STALLED_AFTER));
    let worst =
        queue.partitions.iter().max_by_key(|partition| backlog(partition)).filter(|worst| backlog(worst) > 0)?;
    let draining = queue.rate_out()? > 0.0;
    if let Some(stuck) = stalled.first().filter(|_| moving.iter().all(keeps_up) && (draining || stalled.len() == 1)) {
        let text =
            tr!("Partition {n} is stuck: {waiting}. Restart the writer that holds it.", n = stuck.partition, waiting);
        return Some((Cause::StuckPartition, text));
    }
    if !draining {
        let text = tr!("The writers have stopped reading: {waiting}. Read their log, and restart them.", waiting);
        return (!stalled.is_empty()).then_some((Cause::WritersStopped, text));
    }
    let total: i64 = queue.partitions.iter().map(backlog).sum();
    if queue.partitions.len() > 1 && backlog(worst) * 5 >= total * 4 {
        let text = tr!(
            "Partition {n} is hot: {waiting}. Add partitions, or give it a writer of its own.",
            n = worst.partition,
            waiting
        );
        return Some((Cause::HotPartition, text));
    }
    Some(match queue.drains_in().map(text::span) {
        Some(span) => (
            Cause::WritersSlow,
            tr!(
                "The writers are too slow: {waiting}. Clears in about {span}, sooner with another writer.",
                waiting,
                span
            ),
        ),
        None => (
            Cause::WritersSlow,
            tr!("The writers are too slow: {waiting}, and growing. Start another writer.", waiting),
        ),
    })
}
