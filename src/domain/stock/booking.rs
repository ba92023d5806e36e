//! Books a batch of journal entries in the ledger. The check against overselling is here.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::entry::Limit;
use crate::domain::{
    BucketNo, Units,
    ids::{BucketKey, CreditId, SaleId},
    stock::{
        bucket::Book,
        entry::{Change, Deduction, Entry},
        held::{HeldOrder, HeldOrders},
        order::{Credit, CreditKind, Order},
    },
};

/// The part of one sale's ledger that a batch can touch, read under the buckets' locks.
#[derive(Debug, Default)]
pub struct Booking {
    pub books: BTreeMap<BucketNo, Book>,
    pub known_entries: HashSet<String>,
    pub known_orders: HashSet<String>,
    pub holdings: HashMap<String, HeldOrders>,
    /// The sale's current limit. A late order may find orders that were made under a higher limit than its own.
    pub max_per_buyer: Option<Units>,
    pub movements: Vec<Movement>,
    pub credits: Vec<Credit>,
}

/// An entry with the ledger's decision on it.
#[derive(Debug)]
pub struct Movement {
    pub entry: Entry,
    pub booked: Units,
    pub refused: Units,
    /// For each of the entry's orders, why it was refused.
    pub refusals: Vec<Option<&'static str>>,
}

const OLD_EPOCH: &str = "it arrived after its bucket was repaired";
pub const NO_STOCK: &str = "the ledger had no stock to cover it";
const OVER_LIMIT: &str = "the buyer already had this order, or all that the limit allows";
pub const SECOND_ORDER: &str = "the buyer already had a live order";

impl Booking {
    /// Books an entry, or says why it cannot belong to this ledger.
    pub fn take(&mut self, mut entry: Entry) -> Result<(), String> {
        if self.known_entries.contains(entry.id.as_str()) {
            return Ok(());
        }
        let no_bucket = |bucket: BucketNo| format!("sale {} has no bucket {bucket}", entry.sale);
        if let Change::Transfer { to, .. } = entry.change
            && !self.books.contains_key(&to)
        {
            return Err(no_bucket(to));
        }
        let book = self.books.get_mut(&entry.bucket).ok_or_else(|| no_bucket(entry.bucket))?;
        if entry.epoch > book.epoch {
            return Err(format!("it is of epoch {}, and the ledger is at {}", entry.epoch.0, book.epoch.0));
        }
        let current = entry.epoch == book.epoch;
        if current && !book.seen.insert(entry.seq) {
            book.conflicts += 1;
        }
        let debit = entry.change.debit();
        let stock_before = book.stock();
        let mut refusals = Vec::new();
        match &mut entry.change {
            Change::Deduct(orders) => {
                // After a failover a resent call can journal one order twice. It has its row already.
                orders.retain(|order| self.known_orders.insert(order.0.to_string()));
                refusals = orders
                    .iter()
                    .map(|order| sell(book, current, order, &mut self.holdings, self.max_per_buyer))
                    .collect();
            }
            Change::Withdraw { .. } | Change::Transfer { .. } if current && debit <= book.stock() => {
                book.booked += debit;
                book.allotted -= debit;
            }
            _ => {}
        }
        let booked = stock_before - book.stock();
        if current {
            book.refused += debit - booked;
        }
        if let (true, Change::Transfer { to, .. }) = (current, &entry.change) {
            book.moved += debit;
            if booked > 0 {
                self.issue(&entry.sale, *to, CreditKind::Transfer, booked, entry.id.as_str());
            }
        }
        self.known_entries.insert(entry.id.to_string());
        self.movements.push(Movement { entry, booked, refused: debit - booked, refusals });
        Ok(())
    }

    /// Raises a bucket's balance, together with the outbox row that will carry it to Redis.
    pub fn issue(
        &mut self,
        sale: &SaleId,
        bucket: BucketNo,
        kind: CreditKind,
        units: Units,
        cause: &str,
    ) -> Option<&mut Credit> {
        let book = self.books.get_mut(&bucket)?;
        book.issued += units;
        if matches!(kind, CreditKind::Restock | CreditKind::Transfer) {
            book.allotted += units;
        }
        let id = CreditId::random();
        let key = sale.bucket(bucket);
        self.credits.push(Credit { id, key, epoch: book.epoch, kind, units, cause: cause.into(), frees: Vec::new() });
        self.credits.last_mut()
    }

    /// Issues one credit for a bucket's released or refunded orders. A write-off's has no units, and only frees buyers.
    pub fn release(&mut self, key: &BucketKey, orders: &[Order]) -> Option<CreditId> {
        let units = orders.iter().filter(|order| order.restocked != Some(false)).map(|order| order.quantity).sum();
        let credit = self.issue(&key.sale, key.bucket, CreditKind::Release, units, &orders.first()?.order_id)?;
        credit.frees = orders.iter().map(|order| (order.order_id.clone(), order.buyer.clone())).collect();
        Some(credit.id.clone())
    }
}

fn sell(
    book: &mut Book,
    current: bool,
    order: &Deduction,
    holdings: &mut HashMap<String, HeldOrders>,
    max_per_buyer: Option<Units>,
) -> Option<&'static str> {
    let Deduction(id, buyer, quantity, limit) = order;
    let limit = limit.as_ref().map(|Limit(key, most)| (key.as_str(), max_per_buyer.unwrap_or(0).max(*most)));
    let holding = holdings.entry(buyer.to_string()).or_default();
    let refusal = if !current {
        OLD_EPOCH
    } else if *quantity > book.stock() {
        NO_STOCK
    } else if !holding.admits(*quantity, limit) {
        if limit.is_some() { OVER_LIMIT } else { SECOND_ORDER }
    } else {
        holding.0.push(HeldOrder(id.to_string(), *quantity, order.key().into()));
        book.booked += quantity;
        book.sold += quantity;
        return None;
    };
    book.refused_orders += 1;
    Some(refusal)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::ids::{Epoch, Seq};

    fn booking(stock: Units) -> Booking {
        let book = Book { epoch: Epoch(2), allotted: stock, issued: stock, ..Book::default() };
        Booking { books: [(0, book.clone()), (1, book)].into(), ..Booking::default() }
    }

    fn entry(id: &str, epoch: i64, seq: i64, change: serde_json::Value) -> Entry {
        let entry = json!({"v":1,"id":id,"sale":"s","bucket":0,"epoch":epoch,"seq":seq,"at":0,"change":change});
        serde_json::from_value(entry).unwrap()
    }

    fn order(id: &str, epoch: i64, seq: i64, buyer: &str) -> Entry {
        entry(id, epoch, seq, json!({"deduct": [[id, buyer, 1]]}))
    }

    #[test]
    fn a_debit_past_the_balance_is_refused_and_still_advances_persisted() {
        let mut booking = booking(1);
        booking.take(order("a", 2, 1, "ann")).unwrap();
        booking.take(order("b", 2, 2, "bob")).unwrap();
        let book = &booking.books[&0];
        assert_eq!((book.sold, book.refused, book.seen.persisted()), (1, 1, Seq(2)));
        assert_eq!(booking.movements[1].refusals, [Some(NO_STOCK)]);
    }

    #[test]
    fn a_buyer_gets_orders_with_new_keys_up_to_the_limit() {
        let mut booking = booking(50);
        let orders = json!([
            ["a", "ann", 2, ["k1", 3]],
            ["b", "ann", 1, ["k1", 3]],
            ["c", "ann", 2, ["k2", 3]],
            ["d", "ann", 1, ["k2", 3]],
            ["e", "ann", 1],
            ["f", "bob", 1],
            ["g", "bob", 1, ["k1", 3]]
        ]);
        booking.take(entry("x", 2, 1, json!({ "deduct": orders }))).unwrap();
        let over = Some(OVER_LIMIT);
        assert_eq!(booking.movements[0].refusals, [None, over, over, None, Some(SECOND_ORDER), None, over]);
        assert_eq!(booking.books[&0].sold, 4);
        booking.max_per_buyer = Some(4);
        booking.take(entry("y", 2, 2, json!({ "deduct": [["h", "ann", 1, ["k3", 3]]] }))).unwrap();
        assert_eq!(booking.movements[1].refusals, [None]);
    }

    #[test]
    fn a_reused_position_is_a_conflict_and_not_a_duplicate() {
        let mut booking = booking(5);
        for entry in [order("a", 2, 1, "ann"), order("a", 2, 1, "ann"), order("b", 2, 1, "bob")] {
            booking.take(entry).unwrap();
        }
        assert_eq!((booking.books[&0].sold, booking.books[&0].conflicts), (2, 1));
    }

    #[test]
    fn a_debit_of_an_old_epoch_is_refused_without_marking_drift() {
        let mut booking = booking(5);
        booking.take(order("a", 1, 9, "ann")).unwrap();
        let book = &booking.books[&0];
        assert_eq!((book.sold, book.refused, book.refused_orders, book.seen.highest), (0, 0, 1, Seq(0)));
    }

    #[test]
    fn a_transfer_issues_its_credit_and_keeps_the_total() {
        let mut booking = booking(5);
        booking.take(entry("t", 2, 1, json!({"transfer": {"op": "x", "units": 3, "to": 1}}))).unwrap();
        assert_eq!((booking.books[&0].allotted, booking.books[&1].allotted), (2, 8));
        assert_eq!((booking.credits[0].key.bucket, booking.credits[0].units), (1, 3));
    }
}
