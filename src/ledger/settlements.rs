//! Pays, releases and refunds orders, many to a transaction. Their buckets' locks decide a race.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, ensure};
use futures::future::join_all;

use super::{Ledger, books, entries::MOVEMENTS, orders};
use crate::{
    domain::{
        BucketNo, Millis, Units,
        deployment::Halt,
        ids::{BucketKey, CreditId, EntryId, OrderId, SaleId},
        limits,
        no_answer::NoAnswer,
        sale::Sale,
        stock::{
            booking::Booking,
            change::Logged,
            order::{Credit, Order, OrderStatus},
            settlement::Settlement,
        },
    },
    sql::{CHUNK, Row, Session, args, sql},
};

const EXPIRIES_PER_PAGE: usize = 32_000;
const EXPIRIES_PER_COMMIT: usize = 4_000;
/// Each has buckets of its own, so they share only the head's lock.
const EXPIRY_LANES: usize = 4;

/// An order's id, and the step that it is to take.
type Request<'a> = (&'a str, Settlement);

#[derive(Debug, Default)]
pub struct Settled {
    /// For each request, its order just after it, if the ledger has that.
    pub orders: Vec<Option<Order>>,
    /// How many requests changed theirs.
    pub changed: usize,
    pub sales: Vec<SaleId>,
    pub credits: Vec<Credit>,
}

/// The orders that took a step, by the step and, if it frees them, by their bucket.
type Steps = BTreeMap<(Settlement, Option<BucketKey>), Vec<Order>>;

fn keyed(orders: Vec<Order>) -> HashMap<String, Order> {
    orders.into_iter().map(|order| (order.order_id.clone(), order)).collect()
}

/// Fails if another transaction has changed one of the orders since it was read.
async fn update(session: &mut Session, how: Settlement, orders: &[Order], credit: &str, now: Millis) -> Result<()> {
    let (status, refund) = orders::stored_status(how.after(), how.restocks());
    // LOWER also keeps the planner from choosing the index on the status.
    let update = sql("UPDATE stockroom_orders SET status = ?, refund = ?, note = ?, credit_id = ?, settled_at = ? \
        WHERE LOWER(status) = ? AND order_id IN (..)");
    let update = update.bind_all(args![status, refund, how.note(), credit, now, <&str>::from(how.before())]);
    let changed = session
        .execute(update.among_often(&Vec::from_iter(orders.iter().map(|order| order.order_id.as_str()))))
        .await?;
    ensure!(changed == orders.len() as u64, "an order changed while it was being settled");
    Ok(())
}

/// Apart from the orders' rows, so that deleting one of those puts nothing back on sale. It belongs to no epoch's journal.
pub(super) async fn record_write_off(
    session: &mut Session,
    key: &BucketKey,
    orders: &[Order],
    now: Millis,
) -> Result<()> {
    let units: Units = orders.iter().map(|order| order.quantity).sum();
    let body = serde_json::to_string(&Vec::from_iter(orders.iter().map(|order| &order.order_id)))?;
    let row = args![EntryId::random().to_string(), key.sale.as_str(), key.bucket, 0, 0, "scrap", units, 0, now, body];
    session.insert(MOVEMENTS, vec![row]).await
}

async fn write(
    session: &mut Session,
    steps: &Steps,
    bookings: &mut BTreeMap<SaleId, Booking>,
    now: Millis,
) -> Result<()> {
    for ((how, bucket), orders) in steps {
        if let Some(key) = bucket.as_ref().filter(|_| *how == Settlement::WriteOff) {
            record_write_off(session, key, orders, now).await?;
        }
        for some in orders.chunks(if bucket.is_some() { limits::BATCH } else { CHUNK }) {
            let credit = bucket.as_ref().and_then(|key| bookings.get_mut(&key.sale)?.release(key, some));
            update(session, *how, some, credit.as_ref().map_or("", CreditId::as_str), now).await?;
        }
    }
    books::save_all(session, bookings.iter().collect(), now).await
}

impl Ledger {
    /// Takes the requests in turn. When it returns, they are committed.
    pub async fn settle(&self, requests: &[Request<'_>]) -> Result<Settled> {
        let orders = self.orders(requests.iter().map(|request| request.0).collect()).await?;
        self.settle_read(requests, &orders).await
    }

    /// A race is rare, so the orders are read again under the locks only after an attempt has failed.
    async fn settle_read(&self, requests: &[Request<'_>], orders: &[Order]) -> Result<Settled> {
        match self.attempt(requests, orders, false).await {
            Err(error) if !error.is::<NoAnswer>() && !error.is::<Halt>() => self.attempt(requests, orders, true).await,
            other => other,
        }
    }

    /// Of the live orders, by id.
    async fn homes<'a>(&self, orders: &'a [Order]) -> Result<HashMap<&'a str, BucketKey>> {
        let live = || orders.iter().filter(|order| order.status.is_live());
        let named: BTreeSet<&str> = live().map(|order| order.sale.as_str()).collect();
        let sales = self.rules_of(&Vec::from_iter(named.into_iter().filter_map(|id| id.parse().ok()))).await?;
        let sales: HashMap<&str, &Sale> = sales.iter().map(|sale| (sale.id.as_str(), sale)).collect();
        Ok(live()
            .filter_map(|order| Some((order.order_id.as_str(), sales.get(order.sale.as_str())?.home(&order.buyer))))
            .collect())
    }

    async fn attempt(&self, requests: &[Request<'_>], as_read: &[Order], reads_again: bool) -> Result<Settled> {
        let mut orders = keyed(as_read.to_vec());
        if !requests.iter().any(|(id, how)| orders.get(*id).is_some_and(|order| order.status == how.before())) {
            let orders = requests.iter().map(|(id, _)| orders.get(*id).cloned()).collect();
            return Ok(Settled { orders, ..Settled::default() });
        }
        let homes = self.homes(as_read).await?;
        let mut touched: BTreeMap<&SaleId, Vec<BucketNo>> = BTreeMap::new();
        homes.values().for_each(|key| touched.entry(&key.sale).or_default().push(key.bucket));

        let mut session = self.database.transaction().await?;
        let mut bookings = BTreeMap::new();
        for (sale, buckets) in touched {
            bookings.insert(sale.clone(), books::lock(&mut session, sale, buckets).await?);
        }
        if reads_again {
            orders.extend(keyed(orders::by_id(&mut session, &Vec::from_iter(homes.keys().copied())).await?));
        }
        let now = session.now().await?;
        let mut settled = Settled::default();
        let mut steps = Steps::new();
        for (id, how) in requests {
            if let Some((order, key)) = orders.get_mut(*id).zip(homes.get(id))
                && let Some(book) = bookings.get_mut(&key.sale).and_then(|booking| booking.books.get_mut(&key.bucket))
                && how.apply(order, book, now)
            {
                steps.entry((*how, how.after().has_left().then(|| key.clone()))).or_default().push(order.clone());
                settled.changed += 1;
            }
            settled.orders.push(orders.get(*id).cloned());
        }
        write(&mut session, &steps, &mut bookings, now).await?;
        self.commit(session, steps.into_values().flatten().map(Logged::of).collect()).await?;
        for (sale, booking) in bookings {
            settled.sales.push(sale);
            settled.credits.extend(booking.credits);
        }
        Ok(settled)
    }

    /// Releases a batch of the orders that fell due between `from` and the payment clock. If more may be waiting,
    /// it returns where they begin: an index keeps released entries for a while, and searching past them is slow.
    pub async fn release_overdue(&self, from: Millis, payment_clock: Millis) -> Result<Option<Millis>> {
        let overdue = format!(
            "SELECT order_id, sale_id, buyer, quantity, due_at FROM stockroom_orders \
     WHERE status = 'unpaid' AND due_at >= ? AND due_at < ? ORDER BY due_at LIMIT {EXPIRIES_PER_PAGE}"
        );
        let mut last_due = from;
        // Only what releasing needs, as each column costs.
        let read = |row: &mut Row| {
            let order = Order {
                order_id: row.text()?,
                sale: row.text()?,
                buyer: row.text()?,
                quantity: row.int()?,
                status: OrderStatus::Unpaid,
                note: String::new(),
                entry_id: String::new(),
                booked_at: Default::default(),
                settled_at: None,
                restocked: None,
            };
            last_due = row.int()?;
            Ok(order)
        };
        let overdue = self.database.all(sql(overdue).bind(from).bind(payment_clock), read).await?;
        let lane_count = if overdue.len() > EXPIRIES_PER_COMMIT { EXPIRY_LANES } else { 1 };
        let mut lanes: Vec<Vec<Order>> = vec![Vec::new(); lane_count];
        for order in overdue {
            let origin = order.order_id.parse::<OrderId>().ok().and_then(|id| id.origin());
            lanes[origin.map_or(0, |(sale, bucket)| sale as usize + usize::from(bucket)) % lane_count].push(order);
        }
        let released: Result<usize> =
            join_all(lanes.into_iter().map(|lane| self.release(lane))).await.into_iter().sum();
        Ok((released? > EXPIRIES_PER_PAGE / 2).then_some(last_due))
    }

    async fn release(&self, mut overdue: Vec<Order>) -> Result<usize> {
        // So that a transaction's rows lie together. A few are left in the order in which they fell due.
        if overdue.len() > EXPIRIES_PER_COMMIT {
            overdue.sort_unstable_by(|a, b| a.order_id.cmp(&b.order_id));
        }
        let mut released = 0;
        for some in overdue.chunks(EXPIRIES_PER_COMMIT) {
            let requests: Vec<Request<'_>> =
                some.iter().map(|order| (order.order_id.as_str(), Settlement::Expire)).collect();
            released += self.settle_read(&requests, some).await?.changed;
        }
        Ok(released)
    }
}
