//! One attached sale as the screens show it: the polls' figures, and the model's verdict.

use crate::{
    attached::{
        figures::{InRedis, InSql, Listed, failures},
        model::{Assessment, COMMITS_WITHIN, observation::InLedger, oversold, oversold_units},
    },
    config::attach::{Attach, Broker, Flow},
    domain::{
        Millis, Units,
        drift::finding::{Finding, Verdict},
        ids::Seq,
        queue::lag::QueueView,
        sale::Phase,
        snapshot::{BucketView, Condition, SaleView},
    },
};

pub struct Seen<'a> {
    pub redis: Option<&'a InRedis>,
    pub sql: Option<&'a InSql>,
    pub queues: &'a [QueueView],
    /// Every store is answering.
    pub is_fresh: bool,
    pub names_lost: bool,
    pub assessment: Assessment,
}

/// The ledger's stock. The stock column is preferred, because it is the figure that falls with each order.
fn left(ledger: &InLedger) -> Option<Units> {
    ledger.column.as_ref().map(|stocks| stocks.iter().sum()).or(ledger.unsold())
}

/// A consumer that commits now and then has dealt with the oldest of its uncommitted messages. Until a commit is overdue,
/// only the share of their `age` counts that the stocks show to be still `between` the stores.
fn age_of_undone(age: Millis, between: Units, waiting: Units) -> Millis {
    if age < COMMITS_WITHIN && between < waiting { age * between / waiting } else { age }
}

impl Seen<'_> {
    /// The age of the oldest order without a row. An unfollowed queue's oldest message counts for every waiting sale.
    /// `between` is the units by which the two stocks differ, and `waiting` is those in the unfinished messages.
    fn unpersisted_age(&self, between: Option<Units>, waiting: Units, config: &Attach) -> Option<Millis> {
        // Until the messages have been read, the old ones may belong to orders that are long placed.
        if self.assessment.is_starting {
            return None;
        }
        let queues = || self.queues.iter().zip(&config.queues).filter(|(_, queue)| !queue.is_dead_letters);
        let commits_late = queues().any(|(_, queue)| matches!(queue.broker, Broker::Kafka | Broker::RocketMq));
        let undone =
            |age: Millis| between.filter(|_| commits_late).map_or(age, |units| age_of_undone(age, units, waiting));
        let now = chrono::Utc::now().timestamp_millis();
        let of_messages = self.assessment.oldest_sent_at.map_or(0, |sent_at| now - sent_at);
        let rows_tell = config.placed_by().is_some() && config.flow != Some(Flow::SqlFirst);
        let of_messages = if rows_tell { of_messages } else { undone(of_messages) };
        let unfollowed = queues().filter(|(_, queue)| self.assessment.in_flight.and(queue.followed()).is_none());
        let ages: Vec<Millis> = unfollowed.map(|(view, _)| view.oldest_ms.map(undone)).collect::<Option<_>>()?;
        let is_waiting = between.max(self.assessment.in_flight) != Some(0);
        queues().next().map(|_| ages.into_iter().filter(|_| is_waiting).fold(of_messages, Millis::max))
    }

    /// Returns the deducted and persisted counts, from the two stocks or else from buyers and orders. `most_seen` is
    /// used as the opening stock if no store has that.
    fn watermarks(
        &self,
        ledger: &InLedger,
        stock: Option<Units>,
        most_seen: &mut Units,
    ) -> (Option<Units>, Option<Units>) {
        let Some(left) = left(ledger) else {
            return (self.redis.and_then(|redis| redis.buyers.clone()?.ok()), ledger.sold);
        };
        *most_seen = left.max(*most_seen).max(stock.unwrap_or(0));
        let opening = ledger.total.or(ledger.sold.map(|sold| sold + left)).unwrap_or(*most_seen);
        (stock.map(|stock| opening - stock), Some(opening - left))
    }

    fn buckets(&self, ledger: &InLedger, drift: &[Finding], marks: (Option<Units>, Option<Units>)) -> Vec<BucketView> {
        let by_bucket =
            ledger.column.as_ref().filter(|stocks| self.redis.is_none_or(|redis| redis.buckets.len() == stocks.len()));
        let count = self.redis.map(|redis| redis.buckets.len()).or(by_bucket.map(Vec::len)).unwrap_or(1);
        let bucket = |index: usize| {
            let redis_stock = self.redis.and_then(|redis| redis.buckets[index].clone().ok());
            let ledger_stock = by_bucket.map(|stocks| stocks[index]);
            let is_drifted =
                drift.iter().any(|finding| finding.bucket.map_or(count == 1, |bucket| usize::from(bucket) == index));
            BucketView {
                bucket: index as u16,
                state: if is_drifted {
                    Condition::Drifted
                } else {
                    redis_stock.map_or(Condition::Unknown, |_| Condition::Ok)
                },
                redis_stock,
                ledger_stock,
                in_flight: ledger_stock.zip(redis_stock).map(|(ledger, redis)| (ledger - redis).max(0)),
                deducted: marks.0.filter(|_| count == 1).map(Seq),
                persisted: marks.1.filter(|_| count == 1).map(Seq),
                ..BucketView::default()
            }
        };
        (0..count).map(bucket).collect()
    }

    pub fn view(self, sale: Listed, most_seen: &mut Units, config: &Attach) -> SaleView {
        let Self { redis, sql, assessment, .. } = &self;
        let ledger = sql.map(|sql| sql.observed(*redis)).unwrap_or_else(|| InSql::default().observed(*redis));
        let observed = redis.map(InRedis::observed);
        let stock: Option<Units> = redis.and_then(InRedis::stocks).map(|stocks| stocks.iter().sum());
        let is_missing = observed.as_ref().is_some_and(|redis| redis.missing.is_some() && redis.unread.is_none());
        // A missing stock key is not a fault if nothing is left to sell.
        let is_judged_missing = is_missing && assessment.stock_missing.is_some();
        let unread = failures(redis.filter(|_| assessment.stock_missing != Some(0) || !is_missing), *sql, self.queues);
        let has_figures =
            self.is_fresh && sql.is_some() && ledger.unread.is_none() && (stock.is_some() || is_judged_missing);

        let mut drift: Vec<Finding> = oversold(observed.as_ref(), &ledger).into_iter().collect();
        drift.extend(
            assessment.drift.iter().filter(|_| redis.is_some() && sql.is_some()).cloned().map(Finding::abridged),
        );
        let mut losses: Vec<Finding> = assessment.losses.iter().cloned().map(Finding::abridged).collect();
        if !self.names_lost {
            drift.append(&mut losses);
        }
        let lost = assessment.lost.filter(|_| self.names_lost);
        let (deducted, persisted) = self.watermarks(&ledger, stock, most_seen);
        let waiting =
            self.queues.iter().filter_map(QueueView::backlog).chain(ledger.outbox.map(|outbox| outbox.pending));
        let explained = waiting.sum::<i64>().saturating_mul(config.units_per_message);
        // Where SQL changes first, the units on their way are those that Redis still shows.
        let between = deducted.zip(persisted).map(|(deducted, persisted)| match deducted - persisted {
            ahead @ 0.. if drift.is_empty() && losses.is_empty() => ahead,
            apart => apart.abs().min(explained),
        });
        let between = between.or(is_judged_missing.then_some(explained));
        let in_flight = assessment.in_flight.or(between);
        let is_decided = has_figures && assessment.has_verdict && assessment.doubts.is_empty() && unread.is_empty();
        SaleView {
            labels: sale.labels,
            estimate: !assessment.is_proved,
            to_prove: config.lacks_for_proof().map(Into::into),
            phase: redis.map_or(Phase::Unknown, InRedis::phase),
            parked: redis.and_then(InRedis::parked),
            lost,
            unsent: lost.map(|_| assessment.unsent),
            returned: lost.map(|_| assessment.returned),
            stock_missing: assessment.stock_missing,
            pause_broken: assessment.pause_broken,
            not_selling_ms: assessment.not_selling,
            not_booking_ms: assessment.not_booking,
            unpersisted_age_ms: self.unpersisted_age(between, assessment.in_flight.unwrap_or(explained), config),
            total: ledger.total,
            sold: ledger.sold,
            in_flight,
            in_redis: stock,
            deducted,
            persisted,
            redis_stock: stock,
            ledger_stock: ledger.column.as_ref().map(|stocks| stocks.iter().sum()),
            oversold: Some(oversold_units(observed.as_ref(), &ledger)).filter(|units| *units > 0 || has_figures),
            outbox: sql.and_then(InSql::backlog).unwrap_or_default(),
            verdict: match drift.is_empty() && losses.is_empty() {
                false => Verdict::Drift,
                true if is_decided => Verdict::Balanced,
                true => Verdict::Incomplete,
            },
            buckets: self.buckets(&ledger, &drift, (deducted, persisted)),
            drift,
            losses,
            unread: unread.iter().chain(&assessment.doubts).map(ToString::to_string).collect(),
            ..SaleView::unknown(sale.id)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_that_only_await_a_commit_are_not_old_and_those_of_a_stopped_consumer_are() {
        assert_eq!([0, 1, 50, 60].map(|between| age_of_undone(5_000, between, 50)), [0, 100, 5_000, 5_000]);
        assert_eq!(age_of_undone(8_000, 1, 50), 8_000);
    }
}
