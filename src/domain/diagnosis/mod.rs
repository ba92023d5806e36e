//! The verdict in one sentence: what is worst right now, the evidence, and the next step.

mod backlog;
mod processes;

use std::{cmp::Reverse, collections::HashSet};

use super::{
    Millis,
    alerts::rules::{BLIND, MS},
    drift::finding::{Cure, Origin, Verdict},
    snapshot::{Alert, Cause, Condition, Diagnosis, Doubt, Health, SaleView, Snapshot, Tone, offer::Offer, watcher},
    text,
    text::language::{say, tr},
};
use crate::domain::{
    Units,
    accountability::team,
    alerts::groups,
    ids::SaleId,
    snapshot::{AtRisk, Level},
};

/// This is longer than the rebalancer should need.
const STRANDED_AFTER: Millis = 4_000;
const KEEPER_LATE_AFTER: Millis = 5_000;

type Check = fn(&Snapshot) -> Option<Diagnosis>;

/// Each check, with the alert rules that it explains and takes its level from. At equal severity, the first check wins.
const CHECKS: &[(Check, &[&str])] = &[
    (halted, &[]),
    (|snapshot| of_sales(snapshot, oversold, |sale| sale.oversold), &[]),
    (
        |snapshot| {
            of_sales(snapshot, drift, SaleView::drifted_units)
                .map(|found| processes::unless_reopening(snapshot, unless_in_doubt(snapshot, found)))
        },
        &[],
    ),
    (|snapshot| of_sales(snapshot, pause_broken, |_| None), &[]),
    (source_down, &[]),
    (lost, &[]),
    (backlog::stalled, &["stalled", "unpersisted_age", "unpersisted_units", "queue_lag"]),
    (backlog::diagnose, &["unpersisted_age", "unpersisted_units", "queue_lag", "outbox_age"]),
    (processes::frozen, &["process_frozen"]),
    (undecided, &["undecided"]),
    (team_in_doubt, &["team_in_doubt"]),
    (
        |snapshot| {
            of_sales(snapshot, primary_changed, |_| None).map(|found| processes::unless_reopening(snapshot, found))
        },
        &["primary_changed"],
    ),
    (|snapshot| of_sales(snapshot, stranded, |sale| sale.stranded), &["low_bucket"]),
    (|snapshot| of_sales(snapshot, keeper_behind, |sale| sale.returning), &["outbox_age", "unfinished"]),
    (other_alert, &[]),
    (blind, &[BLIND]),
    (unread, &[]),
];

fn heard(snapshot: &Snapshot) -> impl Iterator<Item = &Alert> {
    snapshot.alerts.iter().filter(|alert| alert.is_firing() && alert.silenced_until.is_none())
}

pub fn diagnose(snapshot: &Snapshot) -> Diagnosis {
    let found = CHECKS.iter().filter_map(|(check, rules)| {
        let found = check(snapshot)?;
        let hit: HashSet<&SaleId> = found.sale.iter().chain(&found.sales).collect();
        let is_explained = |alert: &&Alert| {
            rules.contains(&alert.rule.as_str()) && alert.sale.as_ref().is_none_or(|sale| hit.contains(sale))
        };
        let tone = heard(snapshot).filter(is_explained).map(Tone::of).fold(found.tone, Tone::max);
        Some(Diagnosis { tone, ..found })
    });
    found.min_by_key(|found| Reverse(found.tone)).unwrap_or_else(|| {
        let text = match snapshot.sales.is_empty() {
            true if !snapshot.offers(Offer::Journal) => tr!("No sale to show."),
            false if !snapshot.can_judge() => {
                tr!("Nothing is over a threshold. With no ledger stock mapped, drift cannot be judged.")
            }
            false if snapshot.sales.iter().any(|sale| sale.estimate) => {
                let advice = snapshot.sales.iter().find_map(|sale| sale.to_prove.as_ref());
                tr!("No difference has lasted that the backlog cannot explain.")
                    + &advice.map(|mapping| tr!(" For a proof, map {mapping}.", mapping)).unwrap_or_default()
            }
            true => tr!("No sales yet. Start one with `stockroom sale create`."),
            false => tr!("Every unit is accounted for."),
        };
        Diagnosis { tone: Tone::Ok, text, ..Diagnosis::default() }
    })
}

fn at_risk(sales: &[&SaleView], units: fn(&SaleView) -> Option<Units>) -> AtRisk {
    sales.iter().map(|sale| AtRisk::of(units(sale), &sale.labels)).fold(AtRisk::default(), AtRisk::plus)
}

/// A sentence that gives the money at risk, or an empty string if the sales have no prices.
fn worth(sales: &[&SaleView], units: fn(&SaleView) -> Option<Units>) -> String {
    at_risk(sales, units)
        .money_at_risk
        .map(|money| tr!(" At risk: {money}.", money = money.shown()))
        .unwrap_or_default()
}

/// Returns the diagnosis of the worst sale, with totals that include the other sales that need the same action.
fn of_sales(
    snapshot: &Snapshot,
    check: fn(&SaleView) -> Option<Diagnosis>,
    units: fn(&SaleView) -> Option<Units>,
) -> Option<Diagnosis> {
    let mut hit: Vec<(&SaleView, Diagnosis)> =
        snapshot.sales.iter().filter_map(|sale| Some((sale, check(sale)?))).collect();
    let critical: HashSet<&SaleId> = heard(snapshot)
        .filter(|alert| alert.level == Level::Critical)
        .filter_map(|alert| alert.sale.as_ref())
        .collect();
    hit.sort_by_key(|(sale, _)| Reverse((critical.contains(&sale.id), units(sale))));
    let (worst, found) = hit.first()?.clone();
    let sales: Vec<&SaleView> = hit
        .iter()
        .filter(|(_, other)| (other.action, other.free) == (found.action, found.free))
        .map(|(sale, _)| *sale)
        .collect();
    let text = match sales.len() {
        1 => found.text + &worth(&sales, units),
        _ => {
            let in_all = at_risk(&sales, units).shown().map(|all| tr!("{all} in all. ", all)).unwrap_or_default();
            tr!("{in_all}The worst is {sale}: {text}", in_all, sale = worst.id, text = found.text)
        }
    };
    Some(Diagnosis { text, ..found }.about_all(&sales))
}

fn halted(snapshot: &Snapshot) -> Option<Diagnosis> {
    let halt = snapshot.halt.as_ref().filter(|_| snapshot.sources.ledger.is_up())?;
    Some(match halt.is_foreign() {
        true => Diagnosis::critical(Cause::ForeignStore, halt.to_string()),
        false => Diagnosis::critical(Cause::LedgerWentBack, halt.to_string()).cured_by(Cure::Recover),
    })
}

fn undecided(snapshot: &Snapshot) -> Option<Diagnosis> {
    let doubts = Some(&snapshot.doubts).filter(|doubts| !doubts.is_empty())?;
    let sales = text::some_of(doubts.iter().map(|doubt| &doubt.sale));
    let text = tr!(
        "{sales}: the recovery left doubts. {doubts} Check with the shop, then run decide.",
        sales,
        doubts = Doubt::sentence(doubts)
    );
    Some(Diagnosis::warning(Cause::Undecided, text).cured_by(Cure::Decide))
}

fn team_in_doubt(snapshot: &Snapshot) -> Option<Diagnosis> {
    snapshot.team_in_doubt.then(|| Diagnosis::warning(Cause::TeamInDoubt, team::in_doubt().to_string()))
}

fn oversold(sale: &SaleView) -> Option<Diagnosis> {
    let units = text::units(sale.oversold.filter(|units| *units > 0)?);
    if let Some(finding) =
        sale.drift.iter().find(|finding| finding.origin == Origin::Oversold && finding.action == Cure::ByHand)
    {
        return Some(Diagnosis::critical(Cause::Oversold, format!("{} {}", finding.cause(), finding.remedy())));
    }
    let text = tr!("Oversold by {units}. Restock, or cancel orders.", units);
    Some(Diagnosis::critical(Cause::Oversold, text).cured_by(Cure::Restock))
}

fn drift(sale: &SaleView) -> Option<Diagnosis> {
    let first = sale.drift.iter().min_by_key(|finding| {
        (
            finding.action != Cure::Recover,
            finding.action == Cure::ByHand,
            finding.units == 0 && finding.bucket.is_none(),
            finding.origin,
        )
    })?;
    if first.action == Cure::Recover {
        return Some(Diagnosis::of_finding(Cause::LedgerWentBack, first));
    }
    if first.bucket.is_none() || first.action == Cure::ByHand {
        let cause = if sale.stock_missing > Some(0) { Cause::StockMissing } else { Cause::Drift };
        return Some(Diagnosis::of_finding(cause, first));
    }
    let cause = match first.origin {
        Origin::RedisLostData => Cause::RedisLostData,
        Origin::RedisEdited => Cause::RedisEdited,
        _ => Cause::Drift,
    };
    let bucket = first.bucket.unwrap_or(0);
    let others = sale.buckets_in(Condition::Drifted) - 1;
    let text = match others {
        0 => tr!("Bucket {bucket}: {cause} Run repair.", bucket, cause = first.cause()),
        _ => tr!("Bucket {bucket} and {others} more: {cause} Run repair.", bucket, others, cause = first.cause()),
    };
    Some(Diagnosis::critical(cause, text).cured_by(Cure::Repair))
}

fn in_doubt(count: &str) -> String {
    tr!("Changes of stock cut off between the ledger and Redis: {count}. Settle them from the audit log.", count)
}

/// A stock change that was interrupted between the stores looks like drift, and must be settled before a repair.
fn unless_in_doubt(snapshot: &Snapshot, drift: Diagnosis) -> Diagnosis {
    match snapshot.in_doubt {
        Some(count @ 1..) if drift.action == Some(Cure::Repair) => {
            Diagnosis::critical(Cause::InDoubt, in_doubt(&text::count(count)))
        }
        _ => drift,
    }
}

fn source_down(snapshot: &Snapshot) -> Option<Diagnosis> {
    let down: Vec<_> = snapshot.sources.named().into_iter().filter(|source| source.1.state == Health::Down).collect();
    let ledger = &snapshot.sources.ledger;
    let (cause, text) = match down.as_slice() {
        [] => return None,
        [_] if ledger.silent && ledger.age_ms.is_some() => {
            let span = text::span(ledger.age_ms.unwrap_or(0));
            (
                Cause::SlowLedger,
                tr!("The ledger is slow: no answer for {span}. Check the database's locks and load.", span),
            )
        }
        [(name, source)] => {
            let error = source.error.clone().unwrap_or_default();
            (Cause::SourceDown, tr!("{name} is down. Run `stockroom doctor`. {error}", name = say(name), error))
        }
        _ => {
            let names = down.iter().map(|source| say(source.0)).collect::<Vec<&str>>().join(", ");
            (
                Cause::SourceDown,
                tr!("Cannot read {names}. Run `stockroom doctor`, and check this machine's network.", names),
            )
        }
    };
    Some(Diagnosis::critical(cause, text))
}

/// Prefers a finding that has an action to run over one that only advises waiting.
fn lost_orders(sale: &SaleView) -> Option<Diagnosis> {
    let first = sale.losses.iter().min_by_key(|finding| finding.action == Cure::ByHand)?;
    Some(Diagnosis::of_finding(Cause::LostMessages, first))
}

fn lost(snapshot: &Snapshot) -> Option<Diagnosis> {
    if !snapshot.offers(Offer::Journal) {
        return of_sales(snapshot, lost_orders, SaleView::lost_units);
    }
    let mut sales: Vec<&SaleView> = snapshot.sales.iter().filter(|sale| sale.lost > Some(0)).collect();
    sales.sort_by_key(|sale| Reverse(sale.lost));
    let lost = sales.iter().filter_map(|sale| sale.lost).reduce(|a, b| a + b)?;
    let worth = worth(&sales, SaleView::lost_units);
    let entries = text::entries(lost);
    let text = match snapshot.queues.first() {
        Some(queue) if queue.recreated => tr!(
            "Messages were lost: the topic was made anew without {entries} that the journal still holds. Run replay.",
            entries
        ),
        Some(queue) if queue.reset => {
            tr!(
                "Messages were lost: the group was reset past {entries} that the journal still holds. Run replay.",
                entries
            )
        }
        _ => tr!(
            "Messages were lost: Kafka never delivered {entries} that the journal still holds. Run replay.",
            entries
        ),
    };
    Some(Diagnosis::critical(Cause::LostMessages, text + &worth).about_all(&sales).cured_by(Cure::Replay))
}

fn pause_broken(sale: &SaleView) -> Option<Diagnosis> {
    let text =
        tr!("The pause did not hold: the sale is selling. Stop it in its own system, or run resume if that is meant.");
    sale.pause_broken?.then(|| Diagnosis::critical(Cause::PauseBroken, text))
}

fn blind(snapshot: &Snapshot) -> Option<Diagnosis> {
    let span = text::span(heard(snapshot).find(|alert| alert.rule == BLIND)?.value?);
    let unknown = snapshot.alerts.iter().find(|alert| alert.is_blind(snapshot))?;
    let of_sale = unknown.sale.as_ref().and_then(|sale| snapshot.sale(sale)?.unread.first());
    let of_queue = || snapshot.queues.iter().find_map(|queue| queue.error.as_ref());
    let why = of_sale.or_else(of_queue).or_else(|| snapshot.sales.iter().find_map(|sale| sale.unread.first()));
    let why = why.map_or_else(|| tr!("Run `stockroom doctor`."), |why| tr!("The cause: {why}.", why));
    let text = tr!(
        "The figure for {rule} has been unknown for {span}, so it cannot alert. {why}",
        rule = unknown.label(),
        span,
        why
    );
    let found = Diagnosis::warning(Cause::Blind, text);
    Some(unknown.sale.iter().fold(found, Diagnosis::about))
}

fn primary_changed(sale: &SaleView) -> Option<Diagnosis> {
    let text = tr!(
        "A Redis primary restarted or failed over, and sells nothing until it is checked. Start a keeper, or run repair."
    );
    sale.primary_changed?.then(|| Diagnosis::warning(Cause::PrimaryChanged, text).cured_by(Cure::Repair))
}

fn stranded(sale: &SaleView) -> Option<Diagnosis> {
    let bucket = sale.buckets.iter().find(|bucket| bucket.waiting_ms >= Some(STRANDED_AFTER))?.bucket;
    let units = text::units(sale.stranded?);
    let text = tr!(
        "Stock is stranded: bucket {bucket} turns buyers away while others hold {units}. Run rebalance.",
        bucket,
        units
    );
    Some(Diagnosis::warning(Cause::StrandedStock, text).cured_by(Cure::Rebalance))
}

fn unfinished(span: &str) -> Diagnosis {
    let text = tr!("A warm-up or a repair has not finished after {span}. If it was interrupted, run repair.", span);
    Diagnosis::warning(Cause::Unfinished, text).cured_by(Cure::Repair)
}

fn keeper_behind(sale: &SaleView) -> Option<Diagnosis> {
    let units = text::units(sale.returning.filter(|units| *units > 0)?);
    let span = text::span(sale.outbox.oldest_ms.filter(|age| *age >= KEEPER_LATE_AFTER)?);
    if sale.shut_buckets() > 0 {
        return Some(unfinished(&span));
    }
    let text = tr!(
        "The keeper is behind: {units} not back in Redis after {span}. Run replay, and check that a keeper runs.",
        units,
        span
    );
    Some(Diagnosis::warning(Cause::KeeperBehind, text).cured_by(Cure::Replay))
}

fn other_alert(snapshot: &Snapshot) -> Option<Diagnosis> {
    let alert = &*groups::grouped(heard(snapshot).filter(|alert| alert.rule != BLIND))
        .into_iter()
        .min_by_key(|alert| Reverse(alert.level))?;
    let count = text::figure(alert.value);
    if let Some(found) = backlog::of_queues(snapshot).filter(|_| alert.rule == "queue_lag") {
        return Some(Diagnosis { tone: Tone::of(alert), ..found });
    }
    let found = match alert.rule.as_str() {
        "set_aside" => {
            Diagnosis::warning(Cause::SetAside, tr!("Messages set aside: {count}. Retry or discard them.", count))
        }
        "topic_recreated" => Diagnosis::warning(
            Cause::TopicRecreated,
            tr!("The topic was made anew, or lost its end. Back up the ledger now: recover cannot reach past this."),
        ),
        "role_failing" => Diagnosis::warning(
            Cause::RoleFailing,
            snapshot.failures().into_iter().find(|failure| failure.keeps_happening())?.shown(),
        ),
        "expired" => {
            let text = match snapshot.offers(Offer::Journal) {
                true => tr!("Messages that expired in Kafka unread: {count}. Run replay on each open sale.", count),
                false => tr!("Messages that were deleted unread: {count}. Run reconcile on each open sale.", count),
            };
            Diagnosis::warning(Cause::LostMessages, text)
        }
        "not_selling" => Diagnosis::warning(
            Cause::NotSelling,
            tr!(
                "No order has come in the {span} since the resume or the restock. Clear the shop's own \"sold out\" flag or cache.",
                span = alert.show(alert.value, "?")
            ),
        ),
        "in_doubt" => Diagnosis::warning(Cause::InDoubt, in_doubt(&count)),
        "outbox_age" | "outbox_rows" => {
            let found = match alert.unit.as_str() {
                MS => {
                    tr!("The outbox is behind: its oldest item has waited {span}.", span = alert.show(alert.value, "?"))
                }
                _ => tr!("The outbox is behind: {count} rows are waiting.", count),
            };
            match snapshot.offers(Offer::Journal) || snapshot.offers(Offer::OutboxReplay) {
                true => Diagnosis::warning(Cause::OutboxBehind, found + &tr!(" Run replay.")).cured_by(Cure::Replay),
                false => Diagnosis::warning(Cause::OutboxBehind, found + &tr!(" Check the job that sends it.")),
            }
        }
        "unpublished_age" => {
            let span = alert.show(alert.value, "?");
            Diagnosis::warning(
                Cause::ChangesUnpublished,
                tr!("Order changes have not reached Kafka for {span}. Check that a keeper runs, and run doctor.", span),
            )
        }
        "dead_letters" => {
            let text =
                tr!("Messages that the consumers gave up on: {count}. Read their log, and run reconcile.", count);
            Diagnosis::warning(Cause::DeadLetters, text)
        }
        "watch_stopped" => {
            let stopped = watcher::stopped(snapshot.watchers.as_ref()?).next()?;
            let host = &stopped.host;
            let span = text::span(stopped.silent_ms);
            let text = tr!("The watch on {host} stopped {span} ago, and pages nobody. Start it again.", host, span);
            Diagnosis::warning(Cause::WatchStopped, text)
        }
        "delivery_failed" => {
            let failing = watcher::failing(snapshot.watchers.as_ref()?).next()?;
            let destination = &failing.destination;
            let error = failing.error.as_ref()?;
            let text = tr!("Alerts do not reach {destination}: {error}. The watch keeps trying.", destination, error);
            Diagnosis::warning(Cause::DeliveryFailed, text)
        }
        "unfinished" => unfinished(&text::span((snapshot.taken_at - alert.since?).num_milliseconds())),
        "low_bucket" => {
            let text = tr!("Buckets nearly dry while others hold stock: {count}. Run rebalance.", count);
            Diagnosis::warning(Cause::LowBucket, text).cured_by(Cure::Rebalance)
        }
        _ => {
            let rule = alert.label();
            let reading = alert.reading();
            Diagnosis::warning(
                Cause::Unclear,
                tr!("{rule} is at {reading}, and the cause is not clear. Look at the queue.", rule, reading),
            )
        }
    };
    let found = Diagnosis { tone: Tone::of(alert), ..found };
    let hit: HashSet<&SaleId> = alert.sale.iter().chain(&alert.sales).collect();
    Some(found.about_all(&Vec::from_iter(snapshot.sales.iter().filter(|sale| hit.contains(&sale.id)))))
}

fn unread(snapshot: &Snapshot) -> Option<Diagnosis> {
    if let Some((name, _)) = snapshot.sources.named().iter().find(|source| !source.1.is_up()) {
        return Some(Diagnosis { text: tr!("Waiting for {name}.", name = say(name)), ..Diagnosis::default() });
    }
    if let Some((sale, why)) = snapshot.sales.iter().find_map(|sale| Some((sale, sale.unread.first()?))) {
        return Some(Diagnosis { text: why.clone(), ..Diagnosis::default() }.about(&sale.id));
    }
    let sale = snapshot.sales.iter().find(|sale| sale.verdict == Verdict::Incomplete && snapshot.can_judge())?;
    if sale.estimate {
        let text = tr!("The stores differ, and it is too early to say whether that lasts.");
        return Some(Diagnosis { text, ..Diagnosis::default() }.about(&sale.id));
    }
    let text = match sale.shut_buckets() {
        0 => tr!("Some buckets are loading or could not be read."),
        _ => tr!("A warm-up or a repair is under way. If it was interrupted, run repair."),
    };
    Some(Diagnosis { text, ..Diagnosis::default() }.about(&sale.id))
}
