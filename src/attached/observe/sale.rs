//! One attached sale's figures, and the verdict of its latest readings.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::{
    attached::{
        estimate::{self, Sample},
        figures::{Figures, InRedis, Listed},
        orders::Exact,
    },
    config::attach::Attach,
    domain::{
        Millis, Units,
        drift::finding::{Finding, Verdict},
        sale::Phase,
        snapshot::{BucketView, Condition, SaleView},
        text::sentence::Sentence,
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

/// All that was read of a sale.
pub struct Seen<'a> {
    pub figures: Figures<'a>,
    /// When the ledger was read, if every store is answering.
    pub read_at: Option<Instant>,
    pub exact: Exact,
    /// Why a part of `exact` is missing.
    pub unknown: Vec<Sentence>,
}

impl Seen<'_> {
    /// A queue that is not followed does not say whose its oldest message is, so that counts for any sale that waits.
    fn unpersisted_age(&self, in_flight: Option<Units>, config: &Attach) -> Option<Millis> {
        let outstanding = self.exact.outstanding.as_ref();
        let now = chrono::Utc::now().timestamp_millis();
        let of_messages =
            outstanding.and_then(|outstanding| outstanding.oldest_sent_at).map_or(0, |sent_at| now - sent_at);
        let queues = self.figures.queues.iter().zip(&config.queues).filter(|(_, queue)| !queue.is_dead_letters);
        let unfollowed = queues.filter(|(_, queue)| outstanding.and(queue.followed()).is_none());
        let ages: Vec<Millis> = unfollowed.map(|(view, _)| view.oldest_ms).collect::<Option<_>>()?;
        config
            .consumed_queues()
            .next()
            .map(|_| ages.into_iter().filter(|_| in_flight != Some(0)).fold(of_messages, Millis::max))
    }

    /// It is known once the journal has been read, or where there is none, once a census has been taken.
    fn lost(&self, config: &Attach) -> Option<i64> {
        let Exact { outstanding, examined } = &self.exact;
        let is_known = if config.follows_messages() { outstanding.is_some() } else { examined.is_some() };
        Some(self.exact.lost())
            .filter(|lost| config.ledger.placed.is_some() && (*lost > 0 || (is_known && !self.exact.is_cut_short())))
    }
}

impl Memory {
    /// A difference that has closed once is no drift.
    fn has_only_suspect_rounds(&self, per_message: Units) -> bool {
        self.rounds.iter().all(|(_, round)| round.is_suspect(per_message))
    }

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

    pub fn view(&mut self, sale: Listed, seen: Seen<'_>, config: &Attach) -> SaleView {
        let Seen { figures, read_at, ref exact, ref unknown } = seen;
        let sample = Sample { scope: exact.scope(), ..figures.sample() };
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
        let exactly =
            [exact.stock_finding(), exact.unexplained_finding()].into_iter().flatten().filter(|_| whole.is_some());
        let drift: Vec<Finding> =
            estimate::certain(&sample).into_iter().chain(exactly).chain(self.lasting.clone()).collect();
        let (deducted, persisted) = self.watermarks(&sample, redis_stock);
        // Where SQL changes first, the units on their way are those that Redis still shows.
        let between = deducted.zip(persisted).map(|(deducted, persisted)| match deducted - persisted {
            ahead @ 0.. if drift.is_empty() && exact.lost() == 0 => ahead,
            apart => apart.abs().min(sample.explained(per_message)),
        });
        let in_flight = exact.outstanding.as_ref().map(|outstanding| outstanding.in_flight).or(between);
        let lost = seen.lost(config);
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
            || !unknown.is_empty()
            || (self.has_only_suspect_rounds(per_message) && !self.is_full());
        SaleView {
            labels: sale.labels,
            estimate: !exact.is_proved() || !self.lasting.is_empty(),
            to_prove: config.lacks_for_proof().map(Into::into),
            phase: figures.redis.map_or(Phase::Unknown, InRedis::phase),
            parked: figures.redis.and_then(InRedis::parked),
            lost,
            unsent: lost.map(|_| exact.unsent().len() as i64),
            unpersisted_age_ms: seen.unpersisted_age(between.max(in_flight), config),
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
            verdict: match drift.is_empty() && lost <= Some(0) {
                false => Verdict::Drift,
                true if undecided => Verdict::Incomplete,
                true => Verdict::Balanced,
            },
            buckets: (0..count).map(bucket).collect(),
            drift,
            unread: unread.iter().chain(unknown).map(ToString::to_string).collect(),
            ..SaleView::unknown(sale.id)
        }
    }
}
