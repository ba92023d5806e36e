//! Splits a bucket's unsold units into the terms of the headline sum.

use crate::domain::{
    Units,
    stock::bucket::{Book, Slot},
};

/// The terms always add up to the ledger's balance. They show where units are, and cannot show whether that is correct.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Terms {
    pub in_flight: Units,
    pub returning: Units,
    pub in_redis: Units,
    /// Refused by the ledger, or gone from Redis. Negative where more was sold than the bucket had.
    pub drifted: Units,
}

impl Terms {
    /// `proved` says that drift has been proved here: without it, an absent bucket is merely being loaded.
    pub fn of(book: &Book, slot: &Slot, proved: bool) -> Option<Self> {
        let balance = book.stock();
        if matches!(slot, Slot::Unread(_)) {
            return None;
        }
        let state = match slot.matching(book) {
            Some(state) if balance >= 0 => state,
            _ if proved || balance < 0 => return Some(Self { drifted: balance, ..Self::default() }),
            _ => return Some(Self { returning: balance, ..Self::default() }),
        };
        // The stores were read at different instants; clamping keeps every term at 0 or more.
        let debited = state.debited.clamp(book.booked, book.issued);
        let credited = state.credited.clamp(debited, book.issued);
        let refused = book.refused.clamp(0, debited - book.booked);
        let erased = (-state.surplus()).clamp(0, credited - debited);
        Some(Self {
            in_flight: debited - book.booked - refused,
            returning: book.issued - credited,
            in_redis: credited - debited - erased,
            drifted: refused + erased,
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::domain::stock::bucket::State;

    #[test]
    fn terms_add_up_and_stay_positive_whatever_was_read() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut any = || rng.random_range(0..20);
        for _ in 0..5_000 {
            let booked = any();
            let book = Book { booked, issued: booked + any(), refused: any() / 8, ..Book::default() };
            let state = State { stock: any(), credited: any(), debited: any(), ..State::default() };
            let terms = Terms::of(&book, &Slot::Present(state), false).unwrap();
            let all = [terms.in_flight, terms.returning, terms.in_redis, terms.drifted];
            assert!(all.iter().all(|term| *term >= 0));
            assert_eq!(all.iter().sum::<Units>(), book.stock());
        }
    }
}
