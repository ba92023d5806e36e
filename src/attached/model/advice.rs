//! A sale's findings, each with its advice. Advice names an action only if that action would do something.

use std::collections::{BTreeSet, HashSet};

use super::{
    Model,
    holds::{HeldBack, Hold, Scope},
    observation::{InLedger, InRedis},
    order::{Copy, Evidence, Order},
    repair::Repair,
    sale::Sale,
    trend::{BETWEEN_QUICK_STEPS, Interval},
};
use crate::domain::{
    BucketNo, Millis, Units,
    drift::finding::{Cure, Finding, Origin},
    ids::SaleId,
    sorting::{CollectOrdered, MergeSort},
    text::{
        self, count,
        sentence::{Sentence, sentence},
    },
};

/// After a failed repair, another repair is not advised for this long.
const FAILURE_LASTS: Millis = 120_000;

fn by_hand(origin: Origin, excess: Units, cause: Sentence, remedy: Sentence) -> Finding {
    Finding::new(origin, 0, excess, cause).in_bucket(None).cured_by(Cure::ByHand, remedy)
}

/// No backlog can explain these units, so one reading is enough.
pub fn oversold_units(redis: Option<&InRedis>, ledger: &InLedger) -> Units {
    let below_zero = |stocks: &mut dyn Iterator<Item = &Units>| stocks.map(|stock| -stock.min(&0)).sum::<Units>();
    let in_redis = below_zero(&mut redis.iter().flat_map(|redis| redis.buckets.iter().flatten()));
    in_redis.max(below_zero(&mut ledger.column.iter().flatten())).max(-ledger.unsold().unwrap_or(0))
}

pub fn oversold(redis: Option<&InRedis>, ledger: &InLedger) -> Option<Finding> {
    let units = Some(oversold_units(redis, ledger)).filter(|units| *units > 0)?;
    let redis = text::figure(redis.and_then(|redis| redis.buckets.iter().copied().sum()));
    let column = ledger.column.as_ref().map(|stocks| stocks.iter().sum::<Units>());
    let ledger = text::figure([column, ledger.unsold()].into_iter().flatten().min());
    let cause =
        sentence!("The sale is oversold (confirmed): Redis has {redis} left, and the ledger {ledger}.", redis, ledger);
    let remedy = sentence!(
        "Stop the sale in the shop's own system. Then find {units} more, or cancel orders.",
        units = text::units(units)
    );
    Some(by_hand(Origin::Oversold, units, cause, remedy))
}

/// Gives a finding the reason why a cure is held back. It advises no action, since none would do anything.
fn waiting(finding: Finding, held: Option<&HeldBack>) -> Finding {
    let why =
        held.map_or_else(|| sentence!("Check these buyers' orders in the sale's own system."), |held| held.why.clone());
    finding.cured_by(Cure::ByHand, why)
}

fn about(orders: &[&Order], cause: Sentence) -> Finding {
    let units: Units = orders.iter().map(|order| order.units).sum();
    let finding = Finding::new(Origin::LostMessages, 0, -units, cause).in_bucket(None);
    finding
        .naming(orders.iter().filter_map(|order| order.buyer.as_ref()))
        .naming_orders(orders.iter().filter_map(|order| order.id.as_ref()))
}

/// Says how sure a loss is. It is certain if the counters showed each order's units to be missing from Redis.
fn certainty(orders: &[&Order]) -> Sentence {
    let is_certain = |order: &&Order| {
        order.loss().is_some_and(|loss| loss.evidence == Evidence::UnitsMissing)
            && (!order.copies.is_empty() || order.passed.is_none_or(|passed| passed.is_certain))
    };
    if orders.iter().all(is_certain) { sentence!("confirmed") } else { sentence!("not certain") }
}

impl Model {
    /// Whether a replay sent it, and was not cut off while doing so.
    pub(super) fn was_resent(&self, order: &Order) -> bool {
        let was_cut_off = self.resendable(order).is_some_and(Copy::may_be_left_over);
        order.loss().is_some_and(|loss| loss.resent_at.is_some()) && !was_cut_off
    }

    pub(super) fn loss_findings(&self, id: &SaleId, repair: &Repair, now: Millis) -> Vec<Finding> {
        let mut lost: Vec<&Order> = self.sales[id].orders.values().filter(|order| order.is_lost()).collect();
        lost.merge_sort_by_key(|order| (order.accepted_at, order.name()));
        let (sent, unsent): (Vec<&Order>, Vec<&Order>) =
            lost.into_iter().partition(|order| self.resendable(order).is_some());
        let (dropped_again, dropped): (Vec<&Order>, Vec<&Order>) =
            sent.into_iter().partition(|order| self.was_resent(order));
        let hold_of = |held: &'_ [HeldBack], orders: &[&Order]| {
            held.iter()
                .find(|held| {
                    orders
                        .iter()
                        .any(|order| held.names.binary_search_by(|name| name.as_str().cmp(order.name())).is_ok())
                })
                .cloned()
        };
        let frees_any = |repair: &Repair, orders: &[&Order]| {
            let freed: HashSet<&str> = repair.free.iter().map(|freed| freed.name.as_str()).collect();
            self.shop.can_repair && orders.iter().any(|order| freed.contains(order.name()))
        };
        let mut findings = Vec::new();
        if !dropped.is_empty() {
            let names = if dropped_again.is_empty() {
                BTreeSet::new()
            } else {
                dropped.iter().map(|order| order.name().into()).collect_ordered()
            };
            let replay = self.plan_replay(id, &Scope { orders: names, ..Scope::default() }, now);
            let held = hold_of(&replay.held, &dropped);
            let is_in_doubt = held.as_ref().is_some_and(|held| held.hold.doubts_the_loss());
            let finding = about(
                &dropped,
                sentence!(
                    "Orders were lost ({certainty}): the consumer took {orders} and wrote no row to the ledger.",
                    certainty = if is_in_doubt { sentence!("not certain") } else { certainty(&dropped) },
                    orders = text::orders(dropped.len())
                ),
            );
            findings.push(match held {
                _ if !replay.send.is_empty() => {
                    finding.cured_by(Cure::Replay, sentence!("Run replay, which sends their messages again."))
                }
                Some(held) if held.hold == Hold::UnitsOnSale && repair.change < 0 => {
                    finding.cured_by(Cure::Repair, held.why)
                }
                Some(held) if held.hold != Hold::Unknown => {
                    finding.cured_by(Cure::ByHand, sentence!("A replay is held back. {why}", why = held.why))
                }
                held => waiting(finding, held.as_ref()),
            });
        }
        if !dropped_again.is_empty() {
            let names = dropped_again.iter().map(|order| order.name().into()).collect_ordered();
            let repair = self.plan_repair(id, &Scope { orders: names, frees: true, ..Scope::default() }, now);
            let cause = sentence!(
                "Orders were lost again: a replay sent {orders}, and the consumer still wrote no row to the ledger.",
                orders = text::orders(dropped_again.len())
            );
            let finding = about(&dropped_again, cause);
            findings.push(match hold_of(&repair.held, &dropped_again).or(repair.held.first().cloned()) {
                _ if frees_any(&repair, &dropped_again) => finding
                    .cured_by(Cure::Repair, sentence!("Find the cause in the consumer's log. If they cannot be booked, give them up with repair --free."))
                    .freeing(),
                Some(held) if self.shop.can_repair => finding.cured_by(
                    Cure::ByHand,
                    sentence!(
                        "Find the cause in the consumer's log. They cannot be given up yet. {why}",
                        why = held.why
                    ),
                ),
                _ => waiting(finding, None),
            });
        }
        if !unsent.is_empty() {
            let may_be_attempts = self.sales[id].may_have_named_attempts();
            let cause = sentence!(
                "Orders were lost ({certainty}): Redis accepted {orders} with no row in the ledger and no message that Stockroom can send.",
                certainty = if may_be_attempts { sentence!("not certain") } else { certainty(&unsent) },
                orders = text::orders(unsent.len())
            );
            let why = sentence!(" Only their counts in Redis name the buyers, and the shop may count attempts too.");
            let finding = about(&unsent, cause.then_if(may_be_attempts, why)).unsent();
            let held = hold_of(&repair.held, &unsent).or(repair.held.first().cloned());
            findings.push(match frees_any(repair, &unsent) {
                true if repair.change < repair.freed_units => finding.cured_by(
                    Cure::Repair,
                    sentence!("Run repair, which gives them up and lets the buyers order again."),
                ),
                true => finding.cured_by(
                    Cure::Repair,
                    sentence!("Run repair, which puts their units back on sale and lets the buyers order again."),
                ),
                false => waiting(finding, held.as_ref().filter(|_| self.shop.can_repair)),
            });
        }
        findings
    }

    pub(super) fn stock_finding(&self, sale: &Sale, excess: Interval, repair: &Repair) -> Option<Finding> {
        let last = sale.last.as_ref()?;
        let has_just_failed = sale
            .repair_failed_at
            .is_some_and(|at| last.at - at < FAILURE_LASTS && sale.selling.adjusted_at <= Some(at));
        let units = Some(excess.certain()).filter(|units| *units != 0)?;
        let amount = text::units(units.abs());
        let amount = if excess.is_exact() { amount } else { sentence!("at least {amount}", amount) };
        let is_unseen = !self.shop.has_queue() && last.redis.missing.is_none();
        let certainty = if is_unseen { sentence!("estimate") } else { sentence!("confirmed") };
        let (origin, cause, repairing) = match &last.redis.missing {
            Some(why) if units < 0 => (
                Origin::RedisLostData,
                sentence!("{why}, and the ledger has {amount} to sell.", why, amount),
                sentence!("Run repair, which puts them back in Redis."),
            ),
            _ if units > 0 => (
                Origin::RedisEdited,
                sentence!(
                    "Redis holds {amount} more than the ledger allows ({certainty}), so the sale could oversell.",
                    amount,
                    certainty
                ),
                sentence!("Run repair, which takes the extra units out of Redis."),
            ),
            _ => (
                Origin::RedisEdited,
                sentence!(
                    "Redis holds {amount} less than the ledger allows ({certainty}), so nobody can buy those units.",
                    amount,
                    certainty
                ),
                sentence!("Run repair, which puts them back in Redis."),
            ),
        };
        let cause = cause
            .then_if(is_unseen, sentence!(" The config maps no queue, and orders stuck in one would look the same."));
        let finding = Finding::new(if is_unseen { Origin::Estimate } else { origin }, 0, units, cause).in_bucket(None);
        let held = repair.held.iter().find(|held| held.names.is_empty());
        let by_hand = match units > 0 {
            true if last.redis.stock() == 0 => sentence!("Redis has sold them already. Restock, or cancel orders."),
            true => sentence!(
                "Stop the sale in the shop's own system, and lower its stock in Redis by {units}.",
                units = text::units(units)
            ),
            false => sentence!(
                "Look for deductions that never became orders. Place those orders, or give back {units}.",
                units = text::units(-units)
            ),
        };
        Some(match held {
            _ if !self.shop.can_repair || (units > 0 && last.redis.stock() == 0) => {
                finding.cured_by(Cure::ByHand, by_hand)
            }
            _ if has_just_failed => finding.cured_by(
                Cure::ByHand,
                sentence!(
                    "A repair has just failed to correct that, so something keeps changing Redis. Find out what, before you repair again."
                )
                .then_if(units > 0, sentence!(" Until then, stop the sale.")),
            ),
            _ if repair.loads => finding.cured_by(
                Cure::Repair,
                sentence!("If the sale should be open now, run repair, which loads its stock."),
            ),
            // The verdict and its advice stay valid while a later reading is being checked.
            Some(held) if held.hold == Hold::Unknown && units > 0 => {
                finding.cured_by(Cure::Repair, repairing)
            }
            Some(_) => waiting(finding, held),
            // Units that wait for the same reason as an order are listed with that order.
            None if units < 0 && repair.change == 0 && !repair.held.is_empty() => waiting(finding, repair.held.first()),
            None if repair.change == 0 && repair.free.is_empty() => finding.cured_by(Cure::ByHand, by_hand),
            None => finding.cured_by(Cure::Repair, repairing),
        })
    }

    /// Reports buckets that differ from the ledger's, once the sale's total is right and no order is in flight.
    fn bucket_findings(&self, sale: &Sale) -> Vec<Finding> {
        let is_still = |last: &&super::sale::Examined| {
            last.at - last.still_since >= self.shop.grace
                && sale.orders.is_empty()
                && last.balance.is_some_and(|balance| balance.excess == Interval::exactly(0))
        };
        let Some(last) = sale.last.as_ref().filter(is_still) else { return Vec::new() };
        let finding = |(bucket, redis, ledger): (BucketNo, Units, Units)| {
            let cause = sentence!("Redis has {a} left, and the ledger {b}.", a = count(redis), b = count(ledger));
            let remedy =
                sentence!("The sale's stock is right as a whole. Move it between the buckets in its own system.");
            by_hand(Origin::Estimate, redis - ledger, cause, remedy).in_bucket(Some(bucket))
        };
        last.uneven_buckets().map(finding).collect()
    }

    pub(super) fn other_findings(&self, sale: &Sale, repair: &Repair) -> Vec<Finding> {
        let mut findings = self.bucket_findings(sale);
        let Some(last) = &sale.last else { return findings };
        // The verdict can be older than the figures that the finding quotes.
        let gap =
            last.ledger.column_sum().zip(last.ledger.unsold()).map_or(0, |(column, unsold)| column - unsold.max(0));
        let units = sale.books.verdict.map_or(0, Interval::certain).clamp(gap.min(0), gap.max(0));
        if units != 0 {
            let [a, b] = [last.ledger.column_sum(), last.ledger.unsold()].map(text::figure);
            let cause = sentence!("The ledger's stock column says {a}, but its total less its orders is {b}.", a, b);
            findings.push(by_hand(
                Origin::LedgerEdited,
                units,
                cause,
                sentence!("Look in the shop's database for an edit of the column or of the total, and correct it. Until then, do not load Redis from the column."),
            ));
        }
        let cured = |finding: Finding, does: bool, remedy: Sentence, held: Option<&HeldBack>| match does
            && self.shop.can_repair
        {
            true => finding.cured_by(Cure::Repair, remedy),
            false => waiting(finding, held.filter(|_| self.shop.can_repair)),
        };
        let stuck = self.stuck(sale);
        if let Some(deliveries) =
            stuck.iter().filter_map(|(_, copy)| copy.delivery()).map(|delivery| delivery.count).max()
        {
            let cause = sentence!(
                "The consumer never acknowledges {messages}, although each has its row. Deliveries so far: {deliveries}.",
                messages = text::messages(stuck.len() as i64),
                deliveries = count(deliveries)
            );
            let finding = Finding::new(Origin::LedgerRefused, 0, 0, cause)
                .in_bucket(None)
                .naming(stuck.iter().filter_map(|(order, _)| order.buyer.as_ref()))
                .naming_orders(stuck.iter().filter_map(|(order, _)| order.id.as_ref()));
            findings.push(cured(
                finding,
                !repair.acknowledge.is_empty(),
                sentence!("Run repair, which acknowledges them."),
                repair.held.first(),
            ));
        }
        if let Some(units) = sale.behind_flag(self.shop.grace) {
            let cause = sentence!(
                "The shop's sold-out flag is set, and Redis has {units} to sell.",
                units = text::units(units)
            );
            let finding = Finding::new(Origin::RedisEdited, 0, -units, cause).in_bucket(None);
            findings.push(cured(
                finding,
                repair.clears_flag,
                sentence!("Run repair, which clears the flag."),
                repair.held.first(),
            ));
        }
        let placed = sale.orders.values().filter(|order| order.is_placed() && order.leftovers().next().is_some());
        if let n @ 1.. = placed.count() as i64 {
            let cause = sentence!(
                "A replay was cut off, and left the dead letters of orders that are now placed: {n}.",
                n = count(n)
            );
            let finding = Finding::new(Origin::LedgerRefused, 0, 0, cause).in_bucket(None);
            findings.push(finding.cured_by(Cure::Replay, sentence!("Run replay, which removes them.")));
        }
        let forgotten = self.forgotten(sale);
        if !forgotten.is_empty() {
            let cause = sentence!(
                "Redis has forgotten buyers who have an order, and would let them order again: {n}.",
                n = count(forgotten.len() as i64)
            );
            let held = repair.held.iter().find(|held| matches!(held.hold, Hold::BuyersUnknown | Hold::BuyersByBucket));
            let finding = Finding::new(Origin::RedisLostData, 0, 0, cause)
                .in_bucket(None)
                .naming(forgotten.iter().map(|(buyer, _)| buyer));
            findings.push(cured(
                finding,
                !repair.restore.is_empty(),
                sentence!("Run repair, which puts them back."),
                held,
            ));
        }
        // These buyers cannot be reported as lost until the queue has passed them, which a stalled queue never does.
        let is_old = |order: &&Order| {
            let seen_at = order.marker.map_or(0, |(_, at)| at.min(order.looked_up_at));
            order.is_suspect()
                && order.passed.is_none()
                && seen_at - order.accepted_at.max(sale.suspect_placed_at) >= self.shop.grace
        };
        let missing = last.ledger.left().map_or(Units::MAX, |left| left - last.redis.stock());
        let suspects = (sale.orders.values().filter(is_old).count() as i64).min(missing);
        let backlog = self.queues.unfollowed_backlog(&self.shop).1
            + sale.unread_backlog(&self.queues)
            + last.ledger.outbox.map_or(0, |outbox| outbox.pending);
        // Under load, the units that are missing may be those of orders that have only just been accepted.
        let margin = if last.at > last.still_since + self.shop.grace / 2 { 0 } else { BETWEEN_QUICK_STEPS };
        if suspects > backlog + margin
            && self.replica.is_none()
            && !self.queues.hides_messages()
            && self.queues.depths(&self.shop).all(|depth| depth.is_complete)
        {
            let cause = sentence!(
                "Orders may be lost (estimate): the buyers who have no row outnumber the waiting messages by {n}.",
                n = count(suspects - backlog)
            );
            findings.push(by_hand(
                Origin::Estimate,
                backlog - suspects,
                cause,
                sentence!("Get the consumers to empty the queue. The lost orders can then be named."),
            ));
        }
        findings
    }
}
