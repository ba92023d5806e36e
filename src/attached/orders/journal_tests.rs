//! The journal against a consumer that drops orders and acknowledges before it writes, on a clock of its own.

use std::collections::{BTreeSet, VecDeque};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::journal::{Journal, QueueJournal};
use crate::attached::queues::message::{Extent, Offset, Order};

const GRACE: i64 = 4_000;
const TICK: i64 = 500;
const BUSY_TICKS: i64 = 120;

fn simulate(seed: u64) {
    let mut dice = StdRng::seed_from_u64(seed);
    let mut journal = Journal { queues: vec![QueueJournal::default()] };
    let mut sent = 0;
    let mut passed = 0;
    // Acknowledged, and waiting in the consumer's memory for however long its database takes.
    let mut in_memory = VecDeque::new();
    let mut rows = BTreeSet::new();
    let mut dropped = BTreeSet::new();
    let mut named = BTreeSet::new();
    for tick in 0..3 * BUSY_TICKS {
        let now = 1_000_000 + tick * TICK;
        sent += if tick < BUSY_TICKS { dice.random_range(0..20) } else { 0 };
        let taken = sent.min(passed + dice.random_range(0..25));
        in_memory.extend(std::mem::replace(&mut passed, taken)..taken);
        for (index, buyer) in in_memory.drain(..in_memory.len().min(dice.random_range(1..12))).enumerate() {
            if index > 0 && dice.random_bool(0.02) { &mut dropped } else { &mut rows }.insert(i64::to_string(&buyer));
        }
        if dice.random_bool(0.05) {
            journal = serde_json::from_slice(&serde_json::to_vec(&journal.checkpoint()).unwrap()).unwrap();
        }
        let extent = Extent { passed: Offset::at(passed), end: Offset::at(sent), ..Extent::default() };
        let from = journal.queues[0].unread(std::slice::from_ref(&extent))[0].from.number();
        let message = |n: i64| {
            (Offset::at(n), Some(now), Some(Order { sale: "s".parse().unwrap(), buyer: n.to_string(), units: 1 }))
        };
        journal.queues[0].add(&extent, (from..sent).map(message).collect(), extent.end, now);
        let due = journal.due(now, 100);
        journal.note_rows(
            |order| due.get(&order.sale)?.contains(&order.buyer).then(|| rows.contains(&order.buyer)),
            now,
            GRACE,
        );

        let outstanding = journal.outstanding().into_values().next().unwrap_or_default();
        named = outstanding.lost.into_keys().collect();
        assert!(named.is_subset(&dropped), "seed {seed}, tick {tick}");
        assert_eq!(outstanding.in_flight, sent - passed, "seed {seed}, tick {tick}");
    }
    assert_eq!((&named, journal.each().count()), (&dropped, dropped.len()), "seed {seed}");
}

#[test]
fn exactly_the_dropped_orders_are_lost_and_nothing_else_is_remembered() {
    (0..20).for_each(simulate);
}
