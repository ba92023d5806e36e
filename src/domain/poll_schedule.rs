//! Chooses which sales the next poll of a store reads: the recently active ones, and a few idle ones in rotation.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
    time::{Duration, Instant},
};

use crate::domain::{ids::SaleId, sorting::CollectOrdered};

/// A process announces a sale at most this often.
pub const ANNOUNCE_EVERY: Duration = Duration::from_secs(1);
/// How long an announced sale is polled. It covers `ANNOUNCE_EVERY` plus the time that a Redis call may take.
const AWAKE_FOR: Duration = Duration::from_secs(4);
/// A closed sale is polled only once in this many rotations.
const LAPS_OF_CLOSED: u64 = 8;

#[derive(Debug, PartialEq)]
pub enum Due {
    All,
    Some { awake: BTreeSet<SaleId>, in_turn: BTreeSet<SaleId> },
}

impl Due {
    /// The sales to read. `None` means all of them.
    pub fn sales(&self) -> Option<Vec<SaleId>> {
        match self {
            Self::All => None,
            Self::Some { awake, in_turn } => Some(awake.union(in_turn).cloned().collect()),
        }
    }

    /// Whether the sale is idle, and so is read only as part of the rotation.
    pub fn was_asleep(&self, sale: &SaleId) -> bool {
        matches!(self, Self::Some { awake, .. } if !awake.contains(sale))
    }
}

pub struct PollSchedule {
    turns_per_poll: usize,
    awake: HashMap<SaleId, Instant>,
    last_turn: Option<SaleId>,
    lap: u64,
    must_read_all: bool,
    /// This stays set if a poll fails or is cancelled. It may have missed a change, so the next poll reads all sales.
    is_polling: bool,
}

impl PollSchedule {
    pub fn new(turns_per_poll: usize) -> Self {
        Self { turns_per_poll, awake: HashMap::new(), last_turn: None, lap: 0, must_read_all: true, is_polling: false }
    }

    pub fn wake(&mut self, sale: &SaleId, now: Instant) {
        match self.awake.get_mut(sale) {
            Some(since) => *since = now,
            None => drop(self.awake.insert(sale.clone(), now)),
        }
    }

    pub fn wake_all(&mut self) {
        self.must_read_all = true;
    }

    /// Starts a poll. A woken sale is read at least once after `AWAKE_FOR` has passed, however slow the polls are.
    pub fn begin<T>(&mut self, known: &BTreeMap<SaleId, T>, is_closed: impl Fn(&T) -> bool, now: Instant) -> Due {
        let awake = self.awake.keys().cloned().collect_ordered();
        self.awake.retain(|_, since| now - *since < AWAKE_FOR);
        if std::mem::take(&mut self.must_read_all) | std::mem::replace(&mut self.is_polling, true) {
            return Due::All;
        }
        let after = self.last_turn.take().map_or(Bound::Unbounded, Bound::Excluded);
        let rest = known.range((after, Bound::Unbounded));
        let has_turn = rest.filter(|(_, sale)| self.lap.is_multiple_of(LAPS_OF_CLOSED) || !is_closed(sale));
        let mut turns = has_turn.map(|(id, _)| id.clone());
        let in_turn: BTreeSet<SaleId> = turns.by_ref().take(self.turns_per_poll).collect_ordered();
        self.last_turn = turns.next().and(in_turn.last().cloned());
        self.lap += u64::from(self.last_turn.is_none());
        Due::Some { awake, in_turn }
    }

    pub fn end(&mut self) {
        self.is_polling = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn poll(schedule: &mut PollSchedule, known: &BTreeMap<SaleId, bool>, now: Instant) -> Option<String> {
        let due = schedule.begin(known, |is_closed| *is_closed, now);
        schedule.end();
        due.sales().map(|sales| sales.iter().map(SaleId::as_str).collect())
    }

    fn sales() -> BTreeMap<SaleId, bool> {
        "abcde".chars().map(|name| (name.to_string().parse().unwrap(), name == 'c')).collect()
    }

    #[test]
    fn sleeping_sales_take_turns_and_closed_ones_fewer() {
        let mut schedule = PollSchedule::new(2);
        let polls = [(); 6].map(|()| poll(&mut schedule, &sales(), Instant::now()).unwrap_or("all".into()));
        assert_eq!(polls, ["all", "ab", "cd", "e", "ab", "de"]);
    }

    #[test]
    fn a_woken_sale_is_read_even_if_the_next_poll_is_late() {
        let (mut schedule, start) = (PollSchedule::new(0), Instant::now());
        poll(&mut schedule, &sales(), start);
        schedule.wake(&"d".parse().unwrap(), start);
        let late = start + AWAKE_FOR * 9;
        assert_eq!([(); 2].map(|()| poll(&mut schedule, &sales(), late).unwrap()), ["d", ""]);
    }

    #[test]
    fn after_a_poll_that_did_not_end_all_are_read() {
        let mut schedule = PollSchedule::new(1);
        poll(&mut schedule, &sales(), Instant::now());
        assert_ne!(schedule.begin(&sales(), |_| false, Instant::now()), Due::All);
        assert_eq!(poll(&mut schedule, &sales(), Instant::now()), None);
    }
}
