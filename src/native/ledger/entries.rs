//! Books journal entries: a batch per transaction, each entry once however often it arrives.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::{Ledger, books, orders, payment_clock, sales};
use crate::{
    clients::sql::{CHUNK, Duplicate, Row, Session, args, sql},
    domain::{
        BucketNo, Millis,
        ids::{SaleId, Seq},
        sale::Sale,
        stock::{
            booking::Booking,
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
        let mut changes = Vec::new();
        for (id, entries) in by_sale {
            match sales::sale(&mut session, &id).await? {
                Some(sale) => {
                    changes.extend(book_sale(&mut session, &sale, entries, expects_repeats, &mut booked).await?)
                }
                None => booked
                    .rejected
                    .extend(entries.iter().map(|entry| (entry.0, format!("the ledger has no sale {id}")))),
            }
        }
        self.commit(session, changes).await?;
        Ok(booked)
    }

    pub async fn known_entries(&self, ids: Vec<&str>) -> Result<HashSet<String>> {
        if ids.is_empty() {
            return Ok(HashSet::new());
        }
        present(&mut self.database.session().await?, KNOWN_ENTRIES, ids).await
    }
}

/// Books one sale's entries, and returns its new orders for the change feed.
async fn book_sale(
    session: &mut Session,
    sale: &Sale,
    entries: Vec<(usize, Entry)>,
    expects_repeats: bool,
    booked: &mut Booked,
) -> Result<Vec<Logged>> {
    let touched = entries.iter().flat_map(|(_, entry)| match entry.change {
        Change::Transfer { to, .. } => [entry.bucket, to],
        _ => [entry.bucket; 2],
    });
    let mut booking = books::lock(session, &sale.id, touched.collect::<Vec<BucketNo>>()).await?;
    booking.max_per_buyer = sale.rules.max_per_buyer;
    let persisted_before: Vec<Seq> = booking.books.values().map(|book| book.seen.persisted()).collect();

    let may_be_known = |entry: &&Entry| {
        let is_seen = |book: &Book| book.epoch != entry.epoch || book.seen.contains(entry.seq);
        expects_repeats || booking.books.get(&entry.bucket).is_none_or(is_seen)
    };
    let ids = entries.iter().map(|(_, entry)| entry).filter(may_be_known).map(|entry| entry.id.as_str()).collect();
    booking.known_entries = present(session, KNOWN_ENTRIES, ids).await?;
    look_up_orders(session, &sale.id, &entries, expects_repeats, &mut booking).await?;

    for (index, entry) in entries {
        let at_home = entry.change.deductions().iter().all(|order| sale.home(order.1.as_str()).bucket == entry.bucket);
        let taken =
            if at_home { booking.take(entry) } else { Err("an order is outside its buyer's home bucket".into()) };
        booked.rejected.extend(taken.err().map(|cause| (index, cause)));
    }
    booked.new += booking.movements.len();
    if booking.movements.is_empty() {
        return Ok(Vec::new());
    }
    let (now, payment_clock) = payment_clock::clocks(session).await?;
    let changes = insert_rows(session, &booking, now, payment_clock + sale.rules.pay_within).await?;
    settle_credits(session, &sale.id, &mut booking).await?;
    name_persisted_entries(session, &sale.id, &mut booking, persisted_before).await?;
    books::save(session, &sale.id, &booking, now).await?;
    Ok(changes)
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

async fn insert_rows(session: &mut Session, booking: &Booking, now: Millis, due: Millis) -> Result<Vec<Logged>> {
    let mut changes = Vec::new();
    let mut movements = Vec::new();
    let mut orders = Vec::new();
    for movement in &booking.movements {
        let entry = &movement.entry;
        let id = entry.id.as_str();
        let sale = entry.sale.as_str();
        let mut row = args![id, sale, entry.bucket, entry.epoch.0, entry.seq.0, entry.change.name()];
        row.extend(args![movement.booked, movement.refused, now, serde_json::to_string(entry)?]);
        movements.push(row);
        for (order, refusal) in entry.change.deductions().iter().zip(&movement.refusals) {
            let Deduction(order_id, buyer, quantity, _) = order;
            let (status, note) = refusal.map_or((OrderStatus::Unpaid, ""), |why| (OrderStatus::Refused, why));
            let mut row = args![order_id.as_str(), sale, buyer.as_str(), order.key(), *quantity];
            row.extend(args![<&str>::from(status), note, id, now, due]);
            orders.push(row);
            changes.push(Logged(
                order_id.to_string(),
                sale.into(),
                buyer.to_string(),
                *quantity,
                status,
                note.into(),
                None,
                now,
            ));
        }
    }
    session.insert(MOVEMENTS, movements).await?;
    let into =
        "stockroom_orders (order_id, sale_id, buyer, order_key, quantity, status, note, entry_id, booked_at, due_at)";
    session.insert(into, orders).await?;
    Ok(changes)
}

async fn settle_credits(session: &mut Session, sale: &SaleId, booking: &mut Booking) -> Result<()> {
    let mut ids: Vec<&str> = Vec::new();
    for movement in &booking.movements {
        if let Change::Credit(credits) = &movement.entry.change {
            ids.extend(credits.iter().map(|id| id.as_str()));
        }
    }
    for chunk in ids.chunks(CHUNK) {
        let select =
            sql("SELECT credit_id, sale_id, bucket, units, state FROM stockroom_credits WHERE credit_id IN (..)");
        let read = |row: &mut Row| Ok((row.text()?, row.text()?, row.int()?, row.int()?, row.text()?));
        let mut settled = Vec::new();
        for (id, of_sale, bucket, units, state) in session.all(select.among(chunk.iter().copied()), read).await? {
            let book = booking.books.get_mut(&bucket.try_into()?);
            if let Some(book) = book.filter(|_| of_sale == sale.as_str() && state == "pending") {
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
    before: Vec<Seq>,
) -> Result<()> {
    let entries = booking.movements.iter().map(|movement| &movement.entry);
    let in_batch: BTreeMap<_, _> = entries.map(|entry| ((entry.bucket, entry.epoch, entry.seq), &entry.id)).collect();
    for ((bucket, book), before) in booking.books.iter_mut().zip(before) {
        let persisted = book.seen.persisted();
        if persisted == before {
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
