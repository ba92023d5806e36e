//! Drift that counters alone can prove. Each proof holds only for the order of reads in its name:
//! that order is what rules out false alarms under load.

use crate::domain::{
    BucketNo, Units,
    drift::finding::{
        Cure, Finding,
        Origin::{self, LedgerLostData, LedgerRefused, RedisEdited, RedisLostData},
    },
    stock::bucket::{Book, Slot, State},
    text::{
        self, count,
        sentence::{Sentence, sentence},
    },
};

pub fn ledger_then_redis(bucket: BucketNo, book: Option<&Book>, slot: &Slot) -> Vec<Finding> {
    let mut found = Vec::new();
    let mut report =
        |origin: Origin, excess: Units, cause: Sentence| found.push(Finding::new(origin, bucket, excess, cause));
    let state = slot.state().filter(|state| book.is_none_or(|book| state.epoch >= book.epoch));
    if let Some(state) = state.filter(|state| state.surplus() != 0) {
        let stock = count(state.stock);
        let allowed = count(state.credited - state.debited);
        report(
            RedisEdited,
            state.surplus(),
            sentence!("Redis was edited: its stock is {stock}, but should be {allowed}.", stock, allowed),
        );
    }
    let Some(book) = book.filter(|book| book.loaded) else { return found };
    let balance = book.stock().max(0);
    match slot {
        Slot::Unread(_) => {}
        Slot::Missing => report(
            RedisLostData,
            -balance,
            sentence!("Redis lost data: the bucket's stock is gone, so it cannot sell."),
        ),
        Slot::Garbled(why) => report(RedisEdited, -balance, sentence!("Redis was edited: {why}.", why)),
        Slot::Present(state) if state.epoch < book.epoch => {
            let old = state.epoch.0;
            let new = book.epoch.0;
            report(
                RedisLostData,
                state.stock - balance,
                sentence!(
                    "Redis lost data: it went back to before the last repair, from epoch {new} to {old}.",
                    old,
                    new
                ),
            );
        }
        Slot::Present(state) if state.epoch > book.epoch => {}
        Slot::Present(state) => {
            let forgotten_debits = book.arrived() - state.debited;
            let forgotten_credits = (book.settled - state.credited).max(0);
            if forgotten_debits > 0 || forgotten_credits > 0 || book.seen.highest > state.seq {
                let cause = sentence!(
                    "Redis lost data: it has forgotten changes. It counts {debited} units taken up to entry {seq}, and the ledger counts {arrived} up to entry {highest}.",
                    debited = count(state.debited),
                    seq = count(state.seq.0),
                    arrived = count(book.arrived()),
                    highest = count(book.seen.highest.0),
                );
                report(RedisLostData, forgotten_debits.max(0) - forgotten_credits, cause);
            } else if forgotten_debits < 0 && book.seen.persisted() == state.seq && book.conflicts == 0 {
                let cause = sentence!(
                    "Redis was edited: it counts {units} as taken, with no order behind them.",
                    units = text::units(-forgotten_debits)
                );
                report(RedisEdited, forgotten_debits, cause);
            }
        }
    }
    found
}

/// Reports a finding if Redis has seen a later epoch or entry in the ledger than the ledger now has.
pub fn ledger_went_back(bucket: BucketNo, state: &State, book: &Book) -> Option<Finding> {
    let cause = if state.epoch > book.epoch {
        sentence!(
            "The ledger lost a repair: it has epoch {old}, and Redis {new}.",
            old = book.epoch.0,
            new = state.epoch.0
        )
    } else if state.epoch == book.epoch && state.confirmed > book.seen.persisted() {
        sentence!(
            "The ledger went back: it had entry {had}, and now ends at {has}.",
            had = count(state.confirmed.0),
            has = count(book.seen.persisted().0)
        )
    } else {
        return None;
    };
    let remedy = sentence!("Run recover, which rebuilds the ledger from Kafka and Redis.");
    Some(Finding::new(LedgerLostData, bucket, 0, cause).cured_by(Cure::Recover, remedy))
}

/// Whether Redis has lost debits, and so would sell their units again. `book` must be read before `state`.
pub fn sells_twice(book: &Book, state: &State) -> bool {
    let has_forgotten = book.arrived() > state.debited || book.seen.highest > state.seq || book.conflicts > 0;
    state.epoch < book.epoch || (state.epoch == book.epoch && has_forgotten)
}

pub fn redis_then_ledger(bucket: BucketNo, slot: Option<&Slot>, book: &Book) -> Vec<Finding> {
    let state = slot.and_then(Slot::state);
    if let Some(finding) = state.and_then(|state| ledger_went_back(bucket, state, book)) {
        return vec![finding];
    }
    let mut found = Vec::new();
    let mut report =
        |origin: Origin, excess: Units, cause: Sentence| found.push(Finding::new(origin, bucket, excess, cause));
    match state {
        Some(state) if state.epoch == book.epoch && state.credited > book.issued => {
            let credited = count(state.credited);
            let issued = count(book.issued);
            let cause = sentence!(
                "Redis was edited: it counts {credited} units loaded, and the ledger gave it only {issued}.",
                credited,
                issued
            );
            report(RedisEdited, state.credited - book.issued, cause);
        }
        _ => {}
    }
    if book.conflicts > 0 {
        let entries = text::entries(book.conflicts);
        report(
            RedisLostData,
            0,
            sentence!("Redis lost data: {entries} reused a sequence number, as after a failover.", entries),
        );
    }
    if book.refused > 0 {
        report(
            LedgerRefused,
            0,
            sentence!(
                "Redis accepted orders for {units} that the ledger then refused.",
                units = text::units(book.refused)
            ),
        );
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        drift::finding::Kind,
        ids::{Epoch, Seq},
        stock::{bucket::State, seen::Seen},
    };

    fn book() -> Book {
        let seen = Seen { highest: Seq(5), holes: vec![] };
        Book { epoch: Epoch(2), loaded: true, issued: 100, settled: 100, booked: 40, seen, ..Book::default() }
    }

    fn state(credited: Units, debited: Units, seq: i64) -> State {
        State { epoch: Epoch(2), stock: credited - debited, credited, debited, seq: Seq(seq), ..State::default() }
    }

    fn proved(slot: Slot) -> Vec<(Kind, Units)> {
        ledger_then_redis(0, Some(&book()), &slot).iter().map(|found| (found.kind, found.units)).collect()
    }

    #[test]
    fn a_later_read_that_is_ahead_proves_nothing() {
        assert_eq!(proved(Slot::Present(state(130, 70, 9))), []);
        assert_eq!(proved(Slot::Present(State { epoch: Epoch(3), ..state(60, 0, 1) })), []);
        assert_eq!(redis_then_ledger(0, Some(&Slot::Present(state(90, 10, 2))), &book()), []);
    }

    #[test]
    fn each_corruption_has_its_kind_and_units() {
        assert_eq!(proved(Slot::Present(State { stock: 110, ..state(100, 40, 5) })), [(Kind::Oversell, 50)]);
        assert_eq!(proved(Slot::Present(State { stock: 53, ..state(100, 40, 5) })), [(Kind::Undersell, 7)]);
        assert_eq!(proved(Slot::Present(state(100, 31, 3))), [(Kind::Oversell, 9)]);
        assert_eq!(proved(Slot::Present(state(100, 44, 5))), [(Kind::Undersell, 4)]);
        assert_eq!(proved(Slot::Present(state(95, 40, 5))), [(Kind::Undersell, 5)]);
        assert_eq!(proved(Slot::Missing), [(Kind::Undersell, 60)]);
        assert_eq!(redis_then_ledger(0, Some(&Slot::Present(state(103, 40, 5))), &book())[0].units, 3);
    }

    #[test]
    fn a_bucket_that_is_loading_or_unread_has_not_drifted() {
        assert_eq!(ledger_then_redis(0, Some(&Book { loaded: false, ..book() }), &Slot::Missing), []);
        assert_eq!(proved(Slot::Unread("timeout".into())), []);
    }
}
