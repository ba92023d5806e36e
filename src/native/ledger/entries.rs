//! Books journal entries: a batch per transaction, each entry once however often it arrives.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;

use super::{Ledger, books, orders, payment_clock, sales};
use crate::{
    clients::sql::{CHUNK, Duplicate, Row, Session, args, sql},
    domain::{
        BucketNo, Millis,
        ids::{SaleId, Seq},
        sale::Sale,
        sorting::CollectOrdered,
        stock::{
            booking::{Booking, Movement},
            bucket::Book,
            change::Logged,
            entry::{Change, Deduction, Entry},
            order::OrderStatus,
        },
    },
};

pub const MOVEMENTS: &str =
    "stockroom_movements (entry_id, sale_id, bucket, epoch, seq, kind, booked, refused, booked_at, body)";

/// The values, out of `wanted`, that `select` finds.
pub(super) async fn present(session: &mut Session, select: &str, wanted: Vec<&str>) -> Result<HashSet<String>> {
    let mut found = HashSet::new();
    for chunk in wanted.chunks(CHUNK) {
        found.extend(session.all(sql(select).among(chunk.iter().copied()), Row::text).await?);
    }
    Ok(found)
}

pub(super) const KNOWN_ENTRIES: &str = "SELECT entry_id FROM stockroom_movements WHERE entry_id IN (..)";

/// The result of booking a batch. Every payload that was not rejected is in the ledger.
#[derive(Debug, Default)]
pub struct Booked {
    /// Entries that the ledger did not have before.
    pub new: usize,
    pub sales: Vec<SaleId>,
    /// By index, the payloads that cannot be booked and why.
    pub rejected: Vec<(usize, String)>,
}

impl Ledger {
    /// Books a batch. Repeated orders and buyers are rare, so they are looked up only after a unique key violation.
    pub async fn book(&self, payloads: &[&[u8]]) -> Result<Booked> {
        match self.book_batch(payloads, false).await {
            Err(error) if error.is::<Duplicate>() => self.book_batch(payloads, true).await,
            other => other,
        }
    }

    async fn book_batch(&self, payloads: &[&[u8]], expects_repeats: bool) -> Result<Booked> {
        let mut booked = Booked::default();
        let mut by_sale: BTreeMap<SaleId, Vec<(usize, Entry)>> = BTreeMap::new();
        for (index, payload) in payloads.iter().enumerate() {
            match Entry::parse(payload) {
                Ok(entry) => by_sale.entry(entry.sale.clone()).or_default().push((index, entry)),
                Err(error) => booked.rejected.push((index, error.to_string())),
            }
        }
        if by_sale.is_empty() {
            return Ok(booked);
        }
        booked.sales = by_sale.keys().cloned().collect();
        let mut session = self.database.transaction().await?;
        let sales: BTreeMap<SaleId, Sale> = sales::with_ids(&mut session, &booked.sales)
            .await?
            .into_iter()
            .map(|sale| (sale.id.clone(), sale))
            .collect_ordered();
        for (id, entries) in by_sale.extract_if(.., |id, _| !sales.contains_key(id)) {
            booked.rejected.extend(entries.iter().map(|entry| (entry.0, format!("the ledger has no sale {id}"))));
        }
        let mut bookings = lock_and_look_up(&mut session, &by_sale, expects_repeats).await?;
        let mut persisted_before: BTreeMap<SaleId, Vec<Seq>> = BTreeMap::new();
        for ((id, entries), booking) in by_sale.into_iter().zip(bookings.values_mut()) {
            let sale = &sales[&id];
            persisted_before.insert(id, booking.books.values().map(|book| book.seen.persisted()).collect());
            booking.max_per_buyer = sale.rules.max_per_buyer;
            for (index, entry) in entries {
                let at_home =
                    entry.change.deductions().iter().all(|order| sale.home(order.1.as_str()).bucket == entry.bucket);
                let taken = if at_home {
                    booking.take(entry)
                } else {
                    Err("an order is outside its buyer's home bucket".into())
                };
                booked.rejected.extend(taken.err().map(|cause| (index, cause)));
            }
            booked.new += booking.movements.len();
        }
        bookings.retain(|_, booking| !booking.movements.is_empty());
        let (now, payment_clock) = payment_clock::clocks(&mut session).await?;
        let changes =
            insert_rows(&mut session, &bookings, now, |sale| payment_clock + sales[sale].rules.pay_within).await?;
        settle_credits(&mut session, &mut bookings).await?;
        for (id, booking) in &mut bookings {
            name_persisted_entries(&mut session, id, booking, &persisted_before[id]).await?;
        }
        books::save_all(&mut session, bookings.iter().collect(), now).await?;
        let with_orders = movements(&bookings).filter(|movement| !movement.refusals.is_empty());
        let with_orders = with_orders.map(|movement| movement.entry.id.to_string()).collect();
        self.commit_booking(session, changes, with_orders).await?;
        Ok(booked)
    }

    /// The booked entries among these, in the same order.
    pub async fn entries(&self, ids: &[String]) -> Result<Vec<Entry>> {
        let mut found: HashMap<String, Entry> = HashMap::new();
        for some in ids.chunks(CHUNK) {
            let query = sql("SELECT entry_id, body FROM stockroom_movements WHERE entry_id IN (..)").among(some);
            found.extend(self.database.all(query, |row| Ok((row.text()?, row.json()?))).await?);
        }
        Ok(ids.iter().filter_map(|id| found.remove(id)).collect())
    }

    pub async fn known_entries(&self, ids: Vec<&str>) -> Result<HashSet<String>> {
        if ids.is_empty() {
            return Ok(HashSet::new());
        }
        present(&mut self.database.session().await?, KNOWN_ENTRIES, ids).await
    }
}

type Bookings = BTreeMap<SaleId, Booking>;

fn movements(bookings: &Bookings) -> impl Iterator<Item = &Movement> {
    bookings.values().flat_map(|booking| &booking.movements)
}

/// Locks the buckets that the entries touch, and reads what else booking them depends on.
async fn lock_and_look_up(
    session: &mut Session,
    by_sale: &BTreeMap<SaleId, Vec<(usize, Entry)>>,
    expects_repeats: bool,
) -> Result<Bookings> {
    let touched = |(_, entry): &(usize, Entry)| match entry.change {
        Change::Transfer { to, .. } => [entry.bucket, to],
        _ => [entry.bucket; 2],
    };
    let wanted = by_sale
        .iter()
        .map(|(id, entries)| (id.clone(), entries.iter().flat_map(touched).collect_ordered()))
        .collect_ordered();
    let mut bookings = books::lock_all(session, &wanted).await?;
    let may_be_known = |entry: &&Entry| {
        let is_seen = |book: &Book| book.epoch != entry.epoch || book.seen.contains(entry.seq);
        expects_repeats || bookings[&entry.sale].books.get(&entry.bucket).is_none_or(is_seen)
    };
    let entries = by_sale.values().flatten().map(|(_, entry)| entry);
    let ids = entries.filter(may_be_known).map(|entry| entry.id.as_str()).collect();
    let known = present(session, KNOWN_ENTRIES, ids).await?;
    for ((id, entries), booking) in by_sale.iter().zip(bookings.values_mut()) {
        booking.known_entries = entries.iter().filter_map(|(_, entry)| known.get(entry.id.as_str())).cloned().collect();
        look_up_orders(session, id, entries, expects_repeats, booking).await?;
    }
    Ok(bookings)
}

/// A unique key cannot enforce a limit on a buyer's units, so orders with a limit are always looked up.
async fn look_up_orders(
    session: &mut Session,
    sale: &SaleId,
    entries: &[(usize, Entry)],
    expects_repeats: bool,
    booking: &mut Booking,
) -> Result<()> {
    let fresh = entries.iter().filter(|(_, entry)| !booking.known_entries.contains(entry.id.as_str()));
    let orders =
        fresh.flat_map(|(_, entry)| entry.change.deductions()).filter(|order| expects_repeats || order.3.is_some());
    let (ids, buyers): (Vec<&str>, Vec<&str>) = orders.map(|order| (order.0.as_str(), order.1.as_str())).unzip();
    if expects_repeats {
        booking.known_orders =
            present(session, "SELECT order_id FROM stockroom_orders WHERE order_id IN (..)", ids).await?;
    }
    booking.holdings = orders::holdings(session, sale, buyers).await?;
    Ok(())
}

async fn insert_rows(
    session: &mut Session,
    bookings: &Bookings,
    now: Millis,
    due: impl Fn(&SaleId) -> Millis + Sync,
) -> Result<Vec<Logged>> {
    let mut rows = Vec::new();
    let mut orders = Vec::new();
    for movement in movements(bookings) {
        let entry = &movement.entry;
        let Entry { id, sale, bucket, epoch, seq, change, .. } = entry;
        let mut row = args![id.as_str(), sale.as_str(), *bucket, epoch.0, seq.0, change.name()];
        row.extend(args![movement.booked, movement.refused, now, serde_json::to_string(entry)?]);
        rows.push(row);
        orders.extend(change.deductions().iter().zip(&movement.refusals).map(|(order, why)| (entry, order, *why)));
    }
    session.insert(MOVEMENTS, rows).await?;

    let change = |&(entry, order, refusal): &(&Entry, &Deduction, Option<&str>)| {
        let (id, sale, buyer) = (order.0.as_str(), entry.sale.as_str(), order.1.as_str());
        let (status, note) = refusal.map_or((OrderStatus::Unpaid, ""), |why| (OrderStatus::Refused, why));
        Logged(id.into(), sale.into(), buyer.into(), order.2, status, note.into(), None, now)
    };
    let changes: Vec<Logged> = orders.iter().map(change).collect();
    let row = |((entry, order, _), change): ((&Entry, &Deduction, _), &Logged)| {
        let Logged(id, sale, buyer, quantity, status, note, ..) = change;
        let (id, sale, buyer, status, note) =
            (id.as_str(), sale.as_str(), buyer.as_str(), <&str>::from(status), note.as_str());
        args![id, sale, buyer, order.key(), *quantity, status, note, entry.id.as_str(), now, due(&entry.sale)]
    };
    let into =
        "stockroom_orders (order_id, sale_id, buyer, order_key, quantity, status, note, entry_id, booked_at, due_at)";
    session.insert_lazily(into, Box::new(orders.into_iter().zip(&changes).map(row))).await?;
    Ok(changes)
}

async fn settle_credits(session: &mut Session, bookings: &mut Bookings) -> Result<()> {
    let mut credits: BTreeMap<String, SaleId> = BTreeMap::new();
    for Movement { entry, .. } in movements(bookings) {
        if let Change::Credit(ids) = &entry.change {
            credits.extend(ids.iter().map(|id| (id.to_string(), entry.sale.clone())));
        }
    }
    for chunk in Vec::from_iter(credits.keys()).chunks(CHUNK) {
        let select =
            sql("SELECT credit_id, sale_id, bucket, units, state FROM stockroom_credits WHERE credit_id IN (..)");
        let read = |row: &mut Row| Ok((row.text()?, row.text()?, row.int()?, row.int()?, row.text()?));
        let mut settled = Vec::new();
        for (id, of_sale, bucket, units, state) in session.all(select.among(chunk.iter().copied()), read).await? {
            let bucket: BucketNo = bucket.try_into()?;
            let sale = credits.get(&id).filter(|sale| sale.as_str() == of_sale && state == "pending");
            if let Some(book) = sale.and_then(|sale| bookings.get_mut(sale)?.books.get_mut(&bucket)) {
                book.settled += units;
                settled.push(id);
            }
        }
        session
            .execute(sql("UPDATE stockroom_credits SET state = 'settled' WHERE credit_id IN (..)").among(settled))
            .await?;
    }
    Ok(())
}

/// Stores the id of the entry at each persisted watermark. The keeper needs that id to trim the journal.
async fn name_persisted_entries(
    session: &mut Session,
    sale: &SaleId,
    booking: &mut Booking,
    before: &[Seq],
) -> Result<()> {
    let entries = booking.movements.iter().map(|movement| &movement.entry);
    let in_batch: BTreeMap<_, _> =
        entries.map(|entry| ((entry.bucket, entry.epoch, entry.seq), &entry.id)).collect_ordered();
    for ((bucket, book), before) in booking.books.iter_mut().zip(before) {
        let persisted = book.seen.persisted();
        if persisted == *before {
            continue;
        }
        book.persisted_entry = match in_batch.get(&(*bucket, book.epoch, persisted)) {
            Some(id) => id.to_string(),
            None => {
                let query = sql(
                    "SELECT entry_id FROM stockroom_movements WHERE sale_id = ? AND bucket = ? AND epoch = ? AND seq = ?",
                );
                let query = query.bind_all(args![sale.as_str(), *bucket, book.epoch.0, persisted.0]);
                session.all(query, Row::text).await?.pop().unwrap_or_default()
            }
        };
    }
    Ok(())
}
