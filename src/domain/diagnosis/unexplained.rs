//! The alerts that no check explains. Each rule is then an incident of its own.

use std::collections::HashSet;

use super::{
    backlog,
    found::{Found, heard},
    stock,
};
use crate::domain::{
    alerts::{
        groups,
        rules::{BLIND, MS},
    },
    drift::finding::Cure,
    ids::SaleId,
    snapshot::{Alert, Cause, Diagnosis, SaleView, Snapshot, incident::BACKLOG, offer::Offer, watcher},
    text::{self, language::tr},
};

fn blind(snapshot: &Snapshot) -> Option<Diagnosis> {
    let span = text::span(heard(snapshot).find(|alert| alert.rule == BLIND)?.value?);
    let unknown = snapshot.alerts.iter().find(|alert| alert.is_blind(snapshot))?;
    let of_sale = unknown.sale.as_ref().and_then(|sale| snapshot.sale(sale)?.unread.first());
    let of_queue = || snapshot.queues.iter().find_map(|queue| queue.error.as_ref());
    let why = of_sale.or_else(of_queue).or_else(|| snapshot.sales.iter().find_map(|sale| sale.unread.first()));
    let text = tr!(
        "The figure for \"{rule}\" has been unknown for {span}, so a fault could go unseen.{why} Run `stockroom doctor`.",
        rule = unknown.label(),
        span,
        why = why.map(|why| tr!(" The cause: {why}.", why)).unwrap_or_default()
    );
    Some(unknown.sale.iter().fold(Diagnosis::warning(Cause::Blind, text), Diagnosis::about))
}

fn outbox_behind(snapshot: &Snapshot, alert: &Alert) -> Diagnosis {
    let value = alert.show(alert.value, "?");
    let what = match alert.unit.as_str() {
        MS => tr!("The outbox is behind: its oldest item has waited {span}.", span = value),
        _ => tr!("The outbox is behind: {count} rows are waiting.", count = value),
    };
    match snapshot.offers(Offer::Journal) || snapshot.offers(Offer::OutboxReplay) {
        true => Diagnosis::warning(Cause::OutboxBehind, what + &tr!(" Run replay.")).cured_by(Cure::Replay),
        false => Diagnosis::warning(
            Cause::OutboxBehind,
            what + &tr!(" Check the shop's own job that sends these orders to the queue."),
        ),
    }
}

/// Returns `None` if the rule has no advice of its own, or what the advice would name is gone.
fn advise(snapshot: &Snapshot, alert: &Alert) -> Option<Diagnosis> {
    let value = alert.show(alert.value, "?");
    let messages = text::messages(alert.value.unwrap_or(0));
    let (cause, text) = match alert.rule.as_str() {
        "queue_lag" => return backlog::of_queues(snapshot),
        "outbox_age" | "outbox_rows" => return Some(outbox_behind(snapshot, alert)),
        "unfinished" => {
            return Some(stock::unfinished(&text::span((snapshot.taken_at - alert.since?).num_milliseconds())));
        }
        "low_bucket" => {
            let text = tr!(
                "The stock is spread unevenly, so some buyers may soon be turned away. Nearly empty buckets: {count}. Run rebalance, which evens it out.",
                count = value
            );
            return Some(Diagnosis::warning(Cause::LowBucket, text).cured_by(Cure::Rebalance));
        }
        "set_aside" => (
            Cause::SetAside,
            tr!(
                "The writer could not book {messages}, and went on with the rest. See why on the Queue screen, and retry or discard them.",
                messages
            ),
        ),
        "topic_recreated" => (
            Cause::TopicRecreated,
            tr!(
                "The Kafka topic was recreated or truncated, so an older backup of the ledger can no longer be brought up to date. Back up the ledger now."
            ),
        ),
        "role_failing" => {
            let failure = snapshot.failures().into_iter().find(|failure| failure.keeps_happening())?;
            let text = tr!("`stockroom serve` retries until you fix this error. {error}", error = failure.shown());
            (Cause::RoleFailing, text)
        }
        "expired" if snapshot.offers(Offer::Journal) => (
            Cause::LostMessages,
            tr!("Kafka deleted {messages} before the writer read them. Run replay on each open sale.", messages),
        ),
        "expired" => (
            Cause::LostMessages,
            tr!(
                "The queue deleted {messages} before the consumer read them, so orders may be lost. Run reconcile on each open sale.",
                messages
            ),
        ),
        "not_selling" => (
            Cause::NotSelling,
            tr!(
                "No order has come in the {span} since the resume or the restock. The shop may still think that it is sold out. Clear its \"sold out\" flag or cache.",
                span = value
            ),
        ),
        "not_booking" => (
            Cause::NotBooking,
            tr!(
                "For {span}, no order that the consumer finished has got a row, though the ledger has stock. Look for failed inserts in the consumer's log.",
                span = value
            ),
        ),
        "in_doubt" => (Cause::InDoubt, stock::in_doubt(&value)),
        "unpublished_age" => (
            Cause::ChangesUnpublished,
            tr!(
                "Order changes, such as payments, have not reached Kafka for {span}, so the shop is not told what to ship. Check that `stockroom serve` runs.",
                span = value
            ),
        ),
        "dead_letters" => (
            Cause::DeadLetters,
            tr!(
                "The consumers gave up on {messages}, now in the dead-letter queue. Run reconcile to see whether orders were lost.",
                messages
            ),
        ),
        "watch_stopped" => {
            let stopped = watcher::stopped(snapshot.watchers.as_ref()?).next()?;
            let text = tr!(
                "`stockroom watch` on {host} stopped {span} ago, and pages nobody. Start it again.",
                host = stopped.host,
                span = text::span(stopped.silent_ms)
            );
            (Cause::WatchStopped, text)
        }
        "delivery_failed" => {
            let failing = watcher::failing(snapshot.watchers.as_ref()?).next()?;
            let text = tr!(
                "Alerts do not reach {destination}: {error}. Check its URL and secret with `stockroom watch --test`.",
                destination = failing.destination,
                error = failing.error.as_ref()?
            );
            (Cause::DeliveryFailed, text)
        }
        _ => return None,
    };
    Some(Diagnosis::warning(cause, text))
}

fn unclear(alert: &Alert) -> Diagnosis {
    let text = tr!(
        "The figure for \"{rule}\" is {value}, above its threshold of {threshold}, and the cause is not clear yet. Look at the Alerts screen.",
        rule = alert.label(),
        value = alert.show(alert.value, "?"),
        threshold = alert.show(alert.threshold, "-")
    );
    Diagnosis::warning(Cause::Unclear, text)
}

/// `alerts` are those of one rule.
pub fn of_rule(snapshot: &Snapshot, rule: &'static str, alerts: &[&Alert]) -> Option<Found> {
    if rule == BLIND {
        return blind(snapshot).map(Found::everywhere);
    }
    let alert = groups::as_one(alerts)?;
    let hit: HashSet<&SaleId> = alert.sales.iter().collect();
    let sales: Vec<&SaleView> = snapshot.sales.iter().filter(|sale| hit.contains(&sale.id)).collect();
    let diagnosis = advise(snapshot, &alert).unwrap_or_else(|| unclear(&alert)).about_all(&sales);
    let found = Found::everywhere(diagnosis);
    Some(match found.diagnosis.cause {
        _ if backlog::RULES.contains(&rule) => found.named(BACKLOG),
        Some(Cause::OutboxBehind) => found,
        _ => found.named(rule),
    })
}
