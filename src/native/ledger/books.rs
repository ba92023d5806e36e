//! Reads, locks and saves the buckets' counter rows.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::{
    clients::sql::{Arg, Row, Session, args, sql},
    domain::{
        BucketNo, Millis,
        ids::{Epoch, SaleId, Seq},
        sorting::CollectOrdered,
        stock::{booking::Booking, bucket::Book, order::Credit, seen::Seen},
    },
};

macro_rules! columns {
    () => {
        "bucket, epoch, loaded, allotted, sold, paid, refunded, written_off, refused_orders, issued, settled, booked, \
         refused, moved, conflicts, highest, holes, persisted_entry"
    };
}
const SALES_PER_LOCK: usize = 64;
pub const COLUMNS: &str = columns!();
pub const CREDITS: &str = "stockroom_credits (credit_id, sale_id, bucket, epoch, kind, units, cause, first_buyer, others, state, created_at, tried_at)";

pub fn read(row: &mut Row) -> Result<(BucketNo, Book)> {
    let bucket = row.int()?.try_into()?;
    let book = Book {
        epoch: Epoch(row.int()?),
        loaded: row.int()? != 0,
        allotted: row.int()?,
        sold: row.int()?,
        paid: row.int()?,
        refunded: row.int()?,
        written_off: row.int()?,
        refused_orders: row.int()?,
        issued: row.int()?,
        settled: row.int()?,
        booked: row.int()?,
        refused: row.int()?,
        moved: row.int()?,
        conflicts: row.int()?,
        seen: Seen { highest: Seq(row.int()?), holes: row.json()? },
        persisted_entry: row.text()?,
    };
    Ok((bucket, book))
}

fn values(sale: &SaleId, bucket: BucketNo, book: &Book) -> Result<Vec<Arg>> {
    let Book {
        epoch,
        loaded,
        allotted,
        sold,
        paid,
        refused_orders,
        issued,
        settled,
        booked,
        refused,
        moved,
        conflicts,
        ..
    } = *book;
    let mut values = args![sale.as_str(), bucket, epoch.0, loaded, allotted, sold, paid];
    values.extend(args![book.refunded, book.written_off, refused_orders]);
    values.extend(args![issued, settled, booked, refused, moved, conflicts, book.seen.highest.0]);
    values.extend(args![serde_json::to_string(&book.seen.holes)?, &book.persisted_entry]);
    Ok(values)
}

/// Locks in the order of sales and buckets, before any other row, so that two changes cannot deadlock.
pub async fn lock_all(
    session: &mut Session,
    wanted: &BTreeMap<SaleId, BTreeSet<BucketNo>>,
) -> Result<BTreeMap<SaleId, Booking>> {
    let mut bookings: BTreeMap<SaleId, Booking> =
        wanted.keys().map(|sale| (sale.clone(), Booking::default())).collect_ordered();
    for some in Vec::from_iter(wanted).chunks(SALES_PER_LOCK) {
        let which = vec!["(sale_id = ? AND bucket IN (..))"; some.len()].join(" OR ");
        let query = sql(format!(
            "SELECT sale_id, {COLUMNS} FROM stockroom_buckets WHERE {which} ORDER BY sale_id, bucket {{lock}}"
        ));
        let query =
            some.iter().fold(query, |query, (sale, buckets)| query.bind(sale.as_str()).among(buckets.iter().copied()));
        let add = |row: &mut Row| {
            let booking = bookings.entry(row.parse()?).or_default();
            read(row).map(|(bucket, book)| _ = booking.books.insert(bucket, book))
        };
        session.each(query, add).await?;
    }
    Ok(bookings)
}

pub async fn lock(
    session: &mut Session,
    sale: &SaleId,
    buckets: impl IntoIterator<Item = BucketNo>,
) -> Result<Booking> {
    let wanted = [(sale.clone(), buckets.into_iter().collect_ordered())].into();
    Ok(lock_all(session, &wanted).await?.remove(sale).unwrap_or_default())
}

/// Writes the counters and the credits that a booking issued.
pub async fn save(session: &mut Session, sale: &SaleId, booking: &Booking, now: Millis) -> Result<()> {
    save_all(session, vec![(sale, booking)], now).await
}

pub async fn save_all(session: &mut Session, bookings: Vec<(&SaleId, &Booking)>, now: Millis) -> Result<()> {
    let mut rows = Vec::new();
    let mut credits = Vec::new();
    for (sale, booking) in bookings {
        for (bucket, book) in &booking.books {
            rows.push(values(sale, *bucket, book)?);
        }
        credits.extend(&booking.credits);
    }
    session.upsert(concat!("stockroom_buckets (sale_id, ", columns!(), ")"), 2, rows).await?;
    let row = |credit: &Credit| {
        let kind: &str = credit.kind.into();
        let key = &credit.key;
        let mut values = args![credit.id.as_str(), key.sale.as_str(), key.bucket, credit.epoch.0, kind, credit.units];
        let (buyer, others) = credit.frees.split_first().map_or(("", &[][..]), |(first, others)| (&first.1, others));
        values.extend(args![&credit.cause, buyer, serde_json::to_string(others)?, "pending", now, 0]);
        Ok(values)
    };
    let credits = credits.into_iter().map(row).collect::<Result<_>>()?;
    session.insert(CREDITS, credits).await
}
