//! One attached sale's figures, and the verdict of its latest readings.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::{
    attached::{
        estimate::{
            Sample, {self},
        },
        figures::{Figures, Listed},
    },
    config::attach::Attach,
    domain::{
        Units,
        drift::finding::{Finding, Verdict},
        snapshot::{BucketView, Condition, SaleView},
    },
};

/// A difference must last this long before it alerts.
const WINDOW: Duration = Duration::from_secs(8);
const FEWEST_ROUNDS: usize = 3;
/// Earlier rounds outlast a slow query's rest, or no verdict would ever be reached.
const LONGEST_BREAK: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Memory {
    /// One for each reading of the ledger.
    rounds: VecDeque<(Instant, Sample)>,
    lasting: Vec<Finding>,
    in_doubt: bool,
    /// Stands in for an opening stock that is stored nowhere.
    most_seen: Units,
}

impl Memory {
    fn is_full(&self) -> bool {
        self.rounds.len() >= FEWEST_ROUNDS
            && self.rounds.front().zip(self.rounds.back()).is_some_and(|(first, last)| last.0 - first.0 >= WINDOW)
    }

    fn follow(&mut self, read_at: Instant, sample: &Sample, per_message: Units) {
        if self.rounds.back().is_some_and(|last| last.0 == read_at) {
            return;
        }
        self.rounds.push_back((read_at, sample.clone()));
        while self.rounds.len() > FEWEST_ROUNDS && read_at - self.rounds[1].0 >= WINDOW {
            self.rounds.pop_front();
        }
        let rounds = || self.rounds.iter().map(|round| round.1.clone()).collect::<Vec<Sample>>();
        let judged = if self.is_full() && sample.is_suspect(per_message) { rounds() } else { Vec::new() };
        (self.lasting, self.in_doubt) =
            (estimate::judge(&judged, per_message), estimate::doubt(&judged, per_message).is_some());
    }

    /// Deducted and persisted: from the two stocks, or else from buyers against orders.
    fn watermarks(&mut self, sample: &Sample, redis: Option<Units>) -> (Option<Units>, Option<Units>) {
        let Some(left) = sample.ledger_left() else { return (sample.buyers, sample.sold) };
        self.most_seen = self.most_seen.max(left).max(redis.unwrap_or(0));
        let opening = sample.total.or(sample.sold.map(|sold| sold + left)).unwrap_or(self.most_seen);
        (redis.map(|redis| opening - redis), Some(opening - left))
    }

    /// `read_at` is when the ledger was read, if every store is answering.
    pub fn view(&mut self, sale: Listed, figures: Figures<'_>, read_at: Option<Instant>, config: &Attach) -> SaleView {
        let sample = figures.sample();
        let unread = figures.failures();
        let per_message = config.units_per_message;
        let redis_stock: Option<Units> = figures.redis_stocks().map(|stocks| stocks.iter().sum());
        let whole = read_at.filter(|_| unread.is_empty() && redis_stock.is_some());
        match whole {
            Some(read_at) => self.follow(read_at, &sample, per_message),
            None if read_at.and(redis_stock).is_some()
                && self.rounds.back().is_some_and(|last| last.0.elapsed() < LONGEST_BREAK) => {}
            None => *self = Self { most_seen: self.most_seen, ..Self::default() },
        }
        let drift: Vec<Finding> = estimate::certain(&sample).into_iter().chain(self.lasting.clone()).collect();
        let (deducted, persisted) = self.watermarks(&sample, redis_stock);
        // Where SQL changes first, the units on their way are those that Redis still shows.
        let in_flight = deducted.zip(persisted).map(|(deducted, persisted)| match deducted - persisted {
            ahead @ 0.. if self.lasting.is_empty() => ahead,
            apart => apart.abs().min(sample.explained(per_message)),
        });
        let by_bucket = sample
            .ledger_stock
            .clone()
            .filter(|stocks| figures.redis.is_none_or(|redis| redis.buckets.len() == stocks.len()));
        let count = figures.redis.map(|redis| redis.buckets.len()).or(by_bucket.as_ref().map(Vec::len)).unwrap_or(1);
        let bucket = |index: usize| {
            let redis_stock = figures.redis.and_then(|redis| redis.buckets[index].clone().ok());
            let ledger_stock = by_bucket.as_ref().map(|stocks| stocks[index]);
            let is_drifted =
                drift.iter().any(|finding| finding.bucket.map_or(count == 1, |bucket| usize::from(bucket) == index));
            let state =
                if is_drifted { Condition::Drifted } else { redis_stock.map_or(Condition::Unknown, |_| Condition::Ok) };
            let in_flight = ledger_stock.zip(redis_stock).map(|(ledger, redis)| (ledger - redis).max(0));
            let (deducted, persisted) = if count == 1 { (deducted, persisted) } else { (None, None) };
            let [deducted, persisted] = [deducted, persisted].map(|mark| mark.map(crate::domain::ids::Seq));
            BucketView {
                bucket: index as u16,
                state,
                redis_stock,
                ledger_stock,
                in_flight,
                deducted,
                persisted,
                ..BucketView::default()
            }
        };
        let undecided = whole.and(sample.ledger_left()).is_none()
            || self.in_doubt
            || (sample.is_suspect(per_message) && !self.is_full());
        SaleView {
            name: sale.name,
            estimate: true,
            total: sample.total,
            sold: sample.sold,
            in_flight,
            in_redis: redis_stock,
            deducted,
            persisted,
            redis_stock,
            ledger_stock: sample.ledger_stock.as_ref().map(|stocks| stocks.iter().sum()),
            oversold: Some(sample.oversold()).filter(|units| *units > 0 || whole.is_some()),
            outbox: figures.outbox().unwrap_or_default(),
            verdict: match drift.is_empty() {
                false => Verdict::Drift,
                true if undecided => Verdict::Incomplete,
                true => Verdict::Balanced,
            },
            buckets: (0..count).map(bucket).collect(),
            drift,
            unread: unread.iter().map(ToString::to_string).collect(),
            ..SaleView::unknown(sale.id)
        }
    }
}
