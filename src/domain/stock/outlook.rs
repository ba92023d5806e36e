//! What to tell a buyer whose home bucket cannot fill the order.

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
        let state = slot.matching(book).filter(|state| state.is_sound())?;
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
}
