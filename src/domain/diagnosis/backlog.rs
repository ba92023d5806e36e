//! Says why deductions are not reaching the ledger, from the stage that holds them and what the consumers report.

use super::found::{Found, at_risk, heard};
use crate::domain::{
    Millis,
    queue::{
        Broker,
        lag::{Partition, QueueView},
    },
    snapshot::{Cause, Diagnosis, SaleView, Snapshot, incident::BACKLOG, offer::Offer, process::Role},
    text::{self, language::tr},
};

/// The rules that measure a backlog.
pub const RULES: [&str; 4] = ["unpersisted_age", "stalled", "unpersisted_units", "queue_lag"];

/// Once one sale is late, those that have waited this long count with it.
const HELD_UP_AFTER: Millis = 1_000;
const STALLED_AFTER: Millis = 3_000;
const SLOW_BATCH: Millis = 1_500;
const SLOW_READING_MS: f64 = 1_000.0;

/// What is wrong, and what to do about it. The size of the backlog is told between the two.
struct Delay {
    cause: Cause,
    what: String,
    next: String,
}

impl Delay {
    fn new(cause: Cause, what: String, next: String) -> Self {
        Self { cause, what, next }
    }

    fn diagnosis(&self, size: &str) -> Diagnosis {
        let parts = [self.what.as_str(), size, &self.next];
        Diagnosis::warning(self.cause, Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" "))
    }
}

/// The words for whatever reads the queue: Stockroom's writers, or an attached shop's consumers.
struct Readers {
    all: String,
    one: String,
    /// A sentence on how to start one, where that is known.
    start: String,
}

impl Readers {
    fn of(snapshot: &Snapshot) -> Self {
        match snapshot.offers(Offer::Roles) {
            true => Self {
                all: tr!("writers"),
                one: tr!("writer"),
                start: tr!(" The command is `stockroom serve --roles writer`."),
            },
            false => Self { all: tr!("consumers"), one: tr!("consumer"), start: String::new() },
        }
    }
}

fn found(diagnosis: Diagnosis) -> Found {
    Found::everywhere(diagnosis).named(BACKLOG)
}

/// A backlog whose cause shows in more than the age of the orders, which a lost message would raise as well.
pub fn with_evidence(snapshot: &Snapshot, sales: &[&SaleView]) -> Option<Found> {
    let evident = [Cause::RelayDown, Cause::WritersStopped, Cause::SlowLedger, Cause::StuckPartition];
    let is_evident = |found: &Found| found.diagnosis.cause.is_some_and(|cause| evident.contains(&cause));
    stalled(snapshot).map(found).or_else(|| any(snapshot, sales).filter(is_evident))
}

pub fn any(snapshot: &Snapshot, sales: &[&SaleView]) -> Option<Found> {
    let is_late = sales.iter().any(|sale| sale.is_late());
    Some(found(match late(snapshot, sales) {
        Some((delay, sales)) => delay.diagnosis(&waiting(&sales)).about_all(&sales),
        None => redelivery(snapshot).filter(|_| !is_late)?.diagnosis(""),
    }))
}

/// Describes the backlog without advice, for the diagnosis of whatever caused it.
pub fn as_effect(snapshot: &Snapshot, sales: &[&SaleView]) -> Option<String> {
    let (delay, sales) = late(snapshot, sales)?;
    Some(if delay.cause == Cause::Unclear { waiting(&sales) } else { format!("{} {}", delay.what, waiting(&sales)) })
}

/// Why orders are late, and the sales that they belong to, the worst first.
fn late<'a>(snapshot: &Snapshot, sales: &[&'a SaleView]) -> Option<(Delay, Vec<&'a SaleView>)> {
    let late = sales.iter().filter(|sale| sale.is_late());
    let sale = *late.max_by_key(|sale| (sale.in_flight > Some(0), sale.unpersisted_age_ms))?;
    // An attached system's consumers may be slow by design, so their backlog is late only when its alert fires.
    if !snapshot.offers(Offer::Roles) && !heard(snapshot).any(|alert| alert.rule == "unpersisted_age") {
        return None;
    }
    let others = sales.iter().filter(|other| other.id != sale.id && other.unpersisted_age_ms >= Some(HELD_UP_AFTER));
    let sales: Vec<&SaleView> = std::iter::once(sale).chain(others.copied()).collect();
    let mut delay = at_relay(snapshot, sale).unwrap_or_else(|| at_writer(snapshot));
    let is_unclear = delay.cause == Cause::Unclear;
    match snapshot.failures().into_iter().find(|failure| failure.keeps_happening() || is_unclear) {
        Some(failure) if is_unclear => {
            delay = Delay::new(Cause::RoleFailing, tr!("An error is holding orders up."), failure.shown());
        }
        Some(failure) => delay.next = format!("{} {}", delay.next, failure.shown()),
        None => {}
    }
    Some((delay, sales))
}

/// An attached queue whose consumers finish nothing, however little is waiting.
fn stalled(snapshot: &Snapshot) -> Option<Diagnosis> {
    heard(snapshot).find(|alert| alert.rule == "stalled")?;
    let queue = snapshot.queues.iter().max_by_key(|queue| queue.stalled_ms)?;
    let name = queue.described();
    let (what, next) = match queue.members.as_ref().is_some_and(Vec::is_empty) {
        true => (tr!("No consumer is reading {name}.", name), tr!("Start the consumers.")),
        false => (tr!("The consumers of {name} have stalled.", name), tr!("Read their log, and restart them.")),
    };
    let size = tr!(
        "Nothing has been finished for {span}, with {messages} waiting.",
        span = text::span(queue.stalled_ms?),
        messages = queue.backlog().map_or("?".into(), text::messages)
    );
    Some(Delay::new(Cause::WritersStopped, what, next).diagnosis(&size))
}

/// Diagnoses only the queue with the largest backlog.
pub fn of_queues(snapshot: &Snapshot) -> Option<Diagnosis> {
    let queue = snapshot.queues.iter().max_by_key(|queue| queue.backlog())?;
    let size = tr!("The lag of {name} is {lag}.", name = queue.described(), lag = text::messages(queue.lag?));
    Some(in_queue(queue, &Readers::of(snapshot))?.diagnosis(&size))
}

fn waiting(sales: &[&SaleView]) -> String {
    let span = text::span(sales.iter().filter_map(|sale| sale.unpersisted_age_ms).max().unwrap_or(0));
    match at_risk(sales, |sale| sale.in_flight).shown() {
        Some(amount) => tr!("Orders for {amount} are waiting for the ledger, the oldest for {span}.", amount, span),
        None => tr!("The oldest message has been waiting for {span}.", span),
    }
}

fn at_relay(snapshot: &Snapshot, sale: &SaleView) -> Option<Delay> {
    let (what, next) = match snapshot.running(Role::Relay) {
        _ if sale.deduction_outbox.oldest_ms < Some(STALLED_AFTER) => return None,
        Some(0) => (tr!("The relay is down, so nothing reaches Kafka."), tr!("Start `stockroom serve`.")),
        _ => (tr!("The relay is not publishing to Kafka."), tr!("Read the log of `stockroom serve`.")),
    };
    Some(Delay::new(Cause::RelayDown, what, next))
}

fn redelivery(snapshot: &Snapshot) -> Option<Delay> {
    let writers = || snapshot.processes.iter().flatten();
    let messages: i64 = writers().map(|writer| writer.messages).sum();
    let duplicates: i64 = writers().map(|writer| writer.duplicates).sum();
    let is_reset = |queue: &QueueView| {
        queue.reset && queue.backlog() > Some(0) && queue.partitions.iter().any(Partition::is_moved)
    };
    let is_rewound = snapshot.queues.iter().flat_map(|queue| &queue.partitions).any(|partition| partition.rewound);
    let next = match () {
        () if snapshot.queues.iter().any(is_reset) => {
            tr!("Somebody reset the group's offsets. Wait for it to catch up.")
        }
        () if is_rewound || (duplicates >= 20 && duplicates * 2 > messages) => {
            tr!(
                "Look for a {reader} that keeps restarting, or a reset of the offsets.",
                reader = Readers::of(snapshot).one
            )
        }
        () => return None,
    };
    // Only Stockroom's own writer is known to ignore a second copy.
    let what = match snapshot.offers(Offer::Roles) {
        true => tr!("The same messages are being delivered again. No order is booked twice."),
        false => tr!("The same messages are being delivered again, and a consumer could book them twice."),
    };
    Some(Delay::new(Cause::Redelivery, what, next))
}

fn at_writer(snapshot: &Snapshot) -> Delay {
    let batch_wait = snapshot.processes.iter().flatten().map(|writer| writer.ledger_wait_ms).max().unwrap_or(0);
    let reading_wait = snapshot.sources.ledger.latency_ms.filter(|ms| *ms >= SLOW_READING_MS);
    if snapshot.running(Role::Writer) == Some(0) {
        return Delay::new(Cause::WritersStopped, tr!("The writers have stopped."), tr!("Start `stockroom serve`."));
    }
    if batch_wait >= SLOW_BATCH || reading_wait.is_some() {
        let span = text::span(batch_wait.max(reading_wait.unwrap_or(0.0) as Millis));
        let what = tr!("The ledger is slow: a call takes {span}.", span);
        return Delay::new(Cause::SlowLedger, what, tr!("Check the database's locks and load."));
    }
    let oldest = || snapshot.queues.iter().max_by_key(|queue| queue.oldest_ms);
    redelivery(snapshot).or_else(|| in_queue(oldest()?, &Readers::of(snapshot))).unwrap_or_else(|| {
        let what = tr!("Orders are late, and the cause is not clear yet.");
        Delay::new(Cause::Unclear, what, tr!("Open the Queue screen, and see whether the lag is growing."))
    })
}

fn partition_name(queue: &QueueView, partition: &Partition) -> String {
    match queue.broker {
        Broker::RocketMq => tr!("Message queue {n}", n = partition.partition),
        _ => tr!("Partition {n}", n = partition.partition),
    }
}

fn in_queue(queue: &QueueView, Readers { all: readers, one: reader, start }: &Readers) -> Option<Delay> {
    let backlog = |partition: &Partition| partition.backlog().unwrap_or(0);
    let keeps_up = |partition: &&Partition| backlog(partition) as f64 <= partition.rate_out.unwrap_or(0.0);
    let (stalled, moving): (Vec<&Partition>, Vec<&Partition>) =
        queue.partitions.iter().partition(|partition| partition.stalled_ms >= Some(STALLED_AFTER));
    let worst =
        queue.partitions.iter().max_by_key(|partition| backlog(partition)).filter(|worst| backlog(worst) > 0)?;
    let draining = queue.rate_out()? > 0.0;
    let has_several = queue.partitions.len() > 1;
    let is_alone = has_several && moving.iter().all(keeps_up) && (draining || stalled.len() == 1);
    if let Some(stuck) = stalled.first().filter(|_| is_alone) {
        let what = tr!("{partition} is stuck, while the others move.", partition = partition_name(queue, stuck));
        return Some(Delay::new(Cause::StuckPartition, what, tr!("Restart the {reader} that reads it.", reader)));
    }
    if !draining {
        let what = tr!("The {readers} have stopped reading.", readers);
        return (!stalled.is_empty())
            .then(|| Delay::new(Cause::WritersStopped, what, tr!("Read their log, and restart them.")));
    }
    let total: i64 = queue.partitions.iter().map(backlog).sum();
    if has_several && backlog(worst) * 5 >= total * 4 {
        let what = tr!("{partition} is hot: it has most of the backlog.", partition = partition_name(queue, worst));
        let next = tr!("Start more {readers}, up to {n} in all.", readers, n = queue.partitions.len());
        return Some(Delay::new(Cause::HotPartition, what, next + start));
    }
    let what = match queue.drains_in().map(text::span) {
        Some(span) => tr!("The {readers} are too slow, and need about {span} to catch up.", readers, span),
        None => tr!("The {readers} are too slow, and the backlog is growing.", readers),
    };
    Some(Delay::new(Cause::WritersSlow, what, tr!("Start another {reader}.", reader) + start))
}
