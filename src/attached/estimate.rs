//! Drift where the mappings allow no proof. There a difference counts only if it
//! lasts through every round, and neither the backlog nor the movement meanwhile can explain it.

use crate::domain::{
    BucketNo, Units,
    drift::finding::{Cure, Finding, Origin},
    text::{
        self, count,
        sentence::{Sentence, sentence},
    },
};

/// One round's figures. Those that are not mapped are `None`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sample {
    pub redis: Vec<Units>,
    /// By bucket, or one figure for the sale.
    pub ledger_stock: Option<Vec<Units>>,
    pub total: Option<Units>,
    pub sold: Option<Units>,
    pub buyers: Option<i64>,
    /// Messages in the queues and rows in the outbox.
    pub backlog: Option<i64>,
    pub scope: Scope,
}

/// What is left for an estimate to judge, beside what is known exactly.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Scope {
    #[default]
    Everything,
    /// The sale's stock is right as a whole, but may be in the wrong buckets.
    BucketsAndBooks,
    Books,
}

#[derive(Clone, Copy, PartialEq)]
enum Pair {
    /// Redis's stock against the ledger's.
    Stocks(Option<BucketNo>),
    /// The ledger's stock against its total less its orders.
    Books,
}

pub fn by_hand(bucket: Option<BucketNo>, excess: Units, cause: Sentence, remedy: Sentence) -> Finding {
    Finding::new(Origin::Estimate, 0, excess, cause).in_bucket(bucket).cured_by(Cure::ByHand, remedy)
}

impl Sample {
    fn unsold(&self) -> Option<Units> {
        Some(self.total? - self.sold?)
    }

    /// What the ledger says is left.
    pub fn ledger_left(&self) -> Option<Units> {
        self.ledger_stock.as_ref().map(|stock| stock.iter().sum()).or(self.unsold())
    }

    /// No backlog can explain these, so one round is enough.
    pub fn oversold(&self) -> Units {
        let below_zero = |stocks: &[Units]| stocks.iter().map(|stock| -stock.min(&0)).sum::<Units>();
        below_zero(&self.redis)
            .max(below_zero(self.ledger_stock.as_deref().unwrap_or_default()))
            .max(-self.unsold().unwrap_or(0))
    }

    /// Each pair's figure that can be sold, and the one that it should equal. Below zero is `oversold`'s matter.
    fn pairs(&self) -> Vec<(Pair, Units, Units)> {
        let left = |stocks: &[Units]| stocks.iter().map(|stock| stock.max(&0)).sum::<Units>();
        let mut pairs = match (&self.ledger_stock, self.unsold()) {
            (Some(ledger), _) if ledger.len() > 1 && ledger.len() == self.redis.len() => (0..)
                .zip(self.redis.iter().zip(ledger))
                .map(|(n, (redis, ledger))| (Pair::Stocks(Some(n)), *redis.max(&0), *ledger.max(&0)))
                .collect(),
            (Some(ledger), _) => vec![(Pair::Stocks(None), left(&self.redis), left(ledger))],
            (None, unsold) => {
                unsold.iter().map(|unsold| (Pair::Stocks(None), left(&self.redis), *unsold.max(&0))).collect()
            }
        };
        pairs.retain(|(pair, ..)| {
            self.scope == Scope::Everything || (self.scope == Scope::BucketsAndBooks && *pair != Pair::Stocks(None))
        });
        pairs.extend(
            self.ledger_stock
                .as_ref()
                .zip(self.unsold())
                .map(|(ledger, unsold)| (Pair::Books, left(ledger), unsold.max(0))),
        );
        pairs
    }

    /// The units that the backlog may hold. Where orders are of several units, so are its messages.
    pub fn explained(&self, units_per_message: Units) -> Units {
        let backlog = self.backlog.unwrap_or(0);
        let sold = self.sold.unwrap_or(0);
        let buyers = self.buyers.unwrap_or(0);
        let average = if buyers > 0 { (sold + buyers - 1) / buyers } else { 1 };
        // Redis counts the buyers in the backlog too, and the ledger has not sold to them yet.
        let like_those_booked = if buyers > backlog { backlog.saturating_mul(sold) / (buyers - backlog) } else { 0 };
        backlog.saturating_mul(units_per_message.max(average)).max(like_those_booked)
    }

    /// Whether it holds a difference that more rounds must judge.
    pub fn is_suspect(&self, units_per_message: Units) -> bool {
        self.pairs().iter().any(|(_, sellable, right)| (sellable - right).abs() > self.explained(units_per_message))
    }
}

/// A difference that every round showed.
struct Gap {
    /// The last round's two figures.
    sellable: Units,
    right: Units,
    /// What the backlog leaves of it.
    units: Units,
    /// How far the two figures moved between one round and the next.
    steps: Vec<Units>,
}

fn gap(pair: Pair, rounds: &[Sample], units_per_message: Units) -> Option<Gap> {
    let of_round =
        |round: &Sample| round.pairs().into_iter().find(|found| found.0 == pair).map(|found| (found.1, found.2));
    let figures: Vec<(Units, Units)> = rounds.iter().map(of_round).collect::<Option<_>>()?;
    let (sellable, right) = *figures.last()?;
    let sign = (sellable - right).signum();
    let least = figures.iter().map(|(sellable, right)| (sellable - right) * sign).min()?;
    let steps = figures.windows(2).map(|two| (two[1].0 - two[0].0).abs() + (two[1].1 - two[0].1).abs()).collect();
    let units = least - rounds.iter().map(|round| round.explained(units_per_message)).max()?;
    Some(Gap { sellable, right, units, steps })
}

/// A difference too large to be the flow of one round, and too small to be called drift.
pub fn doubt(rounds: &[Sample], units_per_message: Units) -> Option<Sentence> {
    let pairs = rounds.last().filter(|last| last.backlog.is_some())?.pairs().into_iter();
    let mut gaps = pairs.filter_map(|(pair, ..)| gap(pair, rounds, units_per_message));
    let gap = gaps.find(|gap| gap.steps.iter().all(|step| gap.units > *step) && gap.units <= gap.steps.iter().sum())?;
    let units = text::units(gap.units);
    Some(sentence!("the stores differ by {units} more than the backlog, and move too fast to judge that", units))
}

fn lasting(pair: Pair, rounds: &[Sample], units_per_message: Units) -> Option<Finding> {
    let Gap { sellable, right, units, steps } = gap(pair, rounds, units_per_message)?;
    let sign = (sellable - right).signum();
    let movement = steps.iter().sum::<Units>();
    let backlog = rounds.last()?.backlog;
    // With no queue in sight, anything that still moves may be a backlog of any size.
    if units <= movement || (backlog.is_none() && movement > 0) {
        return None;
    }
    let a = count(sellable);
    let b = count(right);
    let n = rounds.len();
    let (bucket, found) = match pair {
        Pair::Stocks(bucket) => (bucket, sentence!("Estimate: Redis has {a} left, and the ledger {b}.", a, b)),
        Pair::Books => {
            (None, sentence!("Estimate: the ledger's stock is {a}, and its total less its orders is {b}.", a, b))
        }
    };
    let evidence = match backlog {
        Some(backlog) => sentence!("That lasted {n} rounds, with a backlog of {backlog}.", n, backlog = count(backlog)),
        None => sentence!(
            "That lasted {n} rounds in which nothing moved. No queue is mapped, so a stalled one would look the same.",
            n
        ),
    };
    let remedy = match sign > 0 {
        true => {
            sentence!("Stop the sale in its own system, and lower that stock by {units}.", units = text::units(units))
        }
        false => sentence!(
            "Look for deductions that never became orders. Place those orders, or give back {units}.",
            units = text::units(units)
        ),
    };
    Some(by_hand(bucket, units * sign, Sentence::list([found, evidence], " "), remedy))
}

/// What the last round shows by itself.
pub fn certain(round: &Sample) -> Option<Finding> {
    let units = round.oversold();
    let figure = |stock: Option<Units>| text::figure(stock);
    let redis = figure(round.redis.iter().copied().reduce(|a, b| a + b));
    let ledger = figure(round.ledger_left());
    let cause =
        sentence!("More was sold than there was: Redis has {redis} left, and the ledger {ledger}.", redis, ledger);
    let remedy = sentence!(
        "Stop the sale in its own system. Then find {units} more, or cancel orders.",
        units = text::units(units)
    );
    (units > 0).then(|| Finding::new(Origin::Oversold, 0, units, cause).in_bucket(None).cured_by(Cure::ByHand, remedy))
}

pub fn judge(rounds: &[Sample], units_per_message: Units) -> Vec<Finding> {
    let Some(last) = rounds.last() else { return Vec::new() };
    let suspects = last.pairs().into_iter().filter(|(_, sellable, right)| sellable != right);
    suspects.filter_map(|(pair, ..)| lasting(pair, rounds, units_per_message)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::drift::finding::Kind::{self, *};

    fn judged(backlog: Option<i64>, stocks: &[(Units, Units)]) -> Vec<(Kind, Units)> {
        let round = |(redis, ledger): &(Units, Units)| Sample {
            redis: vec![*redis],
            ledger_stock: Some(vec![*ledger]),
            backlog,
            ..Sample::default()
        };
        judge(&stocks.iter().map(round).collect::<Vec<_>>(), 1).iter().map(|found| (found.kind, found.units)).collect()
    }

    #[test]
    fn a_backlog_explains_a_difference_of_either_sign_up_to_its_size() {
        assert_eq!(judged(Some(10), &[(90, 100); 3]), []);
        assert_eq!(judged(Some(10), &[(100, 90); 3]), []);
        assert_eq!(judged(Some(10), &[(60, 100); 3]), [(Undersell, 30)]);
        assert_eq!(judged(Some(0), &[(150, 100); 3]), [(Oversell, 50)]);
    }

    #[test]
    fn a_difference_that_closes_once_or_hides_in_the_flow_is_not_drift() {
        assert_eq!(judged(Some(0), &[(90, 100), (100, 100), (90, 100)]), []);
        assert_eq!(judged(Some(0), &[(90, 100), (80, 90), (70, 80)]), []);
        assert_eq!(judged(Some(0), &[(590, 100), (580, 90), (570, 80)]), [(Oversell, 490)]);
    }

    #[test]
    fn a_lasting_gap_that_the_flow_could_hide_is_in_doubt_and_not_balanced() {
        let rounds = |gap: Units| -> Vec<Sample> {
            let round = |n: Units| (vec![900 + gap - n * 10], Some(vec![900 - n * 10]));
            let sample = |(redis, ledger_stock)| Sample { redis, ledger_stock, backlog: Some(0), ..Sample::default() };
            (0..6).map(round).map(sample).collect()
        };
        let verdicts = [15, 50, 500].map(|gap| (doubt(&rounds(gap), 1).is_some(), judge(&rounds(gap), 1).len()));
        assert_eq!(verdicts, [(false, 0), (true, 0), (false, 1)]);
    }

    #[test]
    fn a_backlog_holds_orders_as_large_as_those_that_are_booked() {
        let round = Sample { sold: Some(30), buyers: Some(100), backlog: Some(90), ..Sample::default() };
        assert_eq!(round.explained(1), 270);
    }

    #[test]
    fn a_queue_that_is_out_of_sight_is_not_judged_while_it_drains() {
        assert_eq!(judged(None, &[(0, 5_000), (0, 4_990), (0, 4_980)]), []);
        assert_eq!(judged(None, &[(0, 99); 3]), [(Undersell, 99)]);
    }

    #[test]
    fn one_oversell_seen_three_ways_counts_once() {
        let round = Sample {
            redis: vec![0],
            ledger_stock: Some(vec![-6]),
            total: Some(10),
            sold: Some(16),
            ..Sample::default()
        };
        assert_eq!((certain(&round).unwrap().units, judge(&[round.clone(), round], 1)), (6, vec![]));
    }
}
