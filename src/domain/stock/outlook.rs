//! What to tell a buyer whose home bucket cannot fill the order.

use super::bucket::State;
use crate::domain::{
    Units,
    stock::bucket::{Book, Slot},
};

/// The most that a sale could still sell without a restock or a release, or `None` if that cannot
/// be told. Transfers and credits on their way count, so 0 really is sold out.
pub fn obtainable(books: &[Book], slots: &[Slot]) -> Option<Units> {
    let of_bucket = |(book, slot): (&Book, &Slot)| {
        let state = slot.matching(book).filter(|state| state.is_sound())?;
        Some(state.stock + (book.issued - state.credited).max(0) + (state.moved - book.moved).max(0))
    };
    books.iter().zip(slots).map(of_bucket).sum::<Option<Units>>().map(|units| units.max(0))
}

/// What a product page shows: `obtainable`, without counting twice a transfer that arrived after `books` were read.
pub fn left(books: &[Book], slots: &[Slot]) -> Option<Units> {
    let (mut in_redis, mut on_their_way) = (0, 0);
    for (book, slot) in books.iter().zip(slots) {
        let agrees =
            |state: &&State| state.is_sound() && book.arrived() <= state.debited && book.refused + book.conflicts == 0;
        let state = slot.matching(book).filter(agrees)?;
        in_redis += state.stock;
        on_their_way += (book.issued - state.credited) + (state.moved - book.moved);
    }
    Some((in_redis + on_their_way.max(0)).max(0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::stock::bucket::State;

    #[test]
    fn a_sale_with_units_in_transit_is_not_sold_out() {
        let dry = State { credited: 5, debited: 5, ..State::default() };
        let book = Book { issued: 5, ..Book::default() };
        let outlook = |book: &Book, slot: Slot| obtainable(std::slice::from_ref(book), &[slot]);
        assert_eq!(outlook(&book, Slot::Present(dry.clone())), Some(0));
        assert_eq!(outlook(&book, Slot::Present(State { moved: 2, ..dry.clone() })), Some(2));
        assert_eq!(outlook(&Book { issued: 8, ..book.clone() }, Slot::Present(dry)), Some(3));
        assert_eq!(outlook(&book, Slot::Missing), None);
    }

    #[test]
    fn what_is_left_counts_a_transfer_once_and_is_unknown_after_a_loss() {
        let book = |booked| Book { issued: 10, booked, ..Book::default() };
        let slot = |credited, debited, moved| {
            Slot::Present(State { stock: credited - debited, credited, debited, moved, ..State::default() })
        };
        let books = [book(0), book(0)];
        assert_eq!([10, 14].map(|credited| left(&books, &[slot(10, 5, 4), slot(credited, 0, 0)])), [Some(19); 2]);
        assert_eq!(left(&[book(3)], &[slot(10, 2, 0)]), None);
    }
}
