//! Pays, releases and refunds orders, many per transaction. The bucket row locks serialize concurrent changes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, ensure};

use super::{Ledger, books, entries::MOVEMENTS, orders};
use crate::{
    clients::sql::{CHUNK, Row, Session, args, sql},
    domain::{
        BucketNo, Millis, Units,
        deployment::Halt,
        ids::{BucketKey, CreditId, EntryId, SaleId},
        limits,
        no_answer::NoAnswer,
        sale::Sale,
        sorting::CollectOrdered,
        stock::{
            booking::Booking,
            change::Logged,
            order::{Credit, Order, OrderStatus},
            settlement::Settlement,
        },
    },
};

const EXPIRIES_PER_PAGE: usize = 32_000;
const EXPIRIES_PER_COMMIT: usize = 4_000;

/// An order's id, and the step that it is to take.
type Request<'a> = (&'a str, Settlement);

#[derive(Debug, Default)]
pub struct Settled {
    /// For each request, the order as it was just after that request, or `None` if the ledger lacks it.
    pub orders: Vec<Option<Order>>,
    /// The number of requests that changed their order.
    pub changed: usize,
    pub sales: Vec<SaleId>,
    pub credits: Vec<Credit>,
}

/// The changed orders, grouped by settlement and, if it frees them, by bucket.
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

/// Records a write-off as a movement outside any journal, so that deleting an order row puts nothing back on sale.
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
    /// Applies the requests in order, and commits them before it returns.
    pub async fn settle(&self, requests: &[Request<'_>]) -> Result<Settled> {
        let orders = self.orders(requests.iter().map(|request| request.0).collect()).await?;
        let settled = self.settle_read(requests, &orders).await?;
        let granted = || {
            requests
                .iter()
                .zip(&settled.orders)
                .filter_map(|((_, how), order)| order.as_ref().filter(|order| order.status == how.after()))
        };
        // A request may be a repeat of one that was refused because its change could not be copied.
        if granted().count() > settled.changed {
            let granted: Vec<Order> = granted().cloned().collect();
            self.mirror_again(granted).await?;
        }
        Ok(settled)
    }

    /// A race is rare, so the orders are read again under the locks only after an attempt has failed.
    async fn settle_read(&self, requests: &[Request<'_>], orders: &[Order]) -> Result<Settled> {
        match self.attempt(requests, orders, false).await {
            Err(error) if !error.is::<NoAnswer>() && !error.is::<Halt>() => self.attempt(requests, orders, true).await,
            other => other,
        }
    }

    /// Returns the home bucket of each live order, by order id.
    async fn homes<'a>(&self, orders: &'a [Order]) -> Result<HashMap<&'a str, BucketKey>> {
        let live = || orders.iter().filter(|order| order.status.is_live());
        let named: BTreeSet<&str> = live().map(|order| order.sale.as_str()).collect_ordered();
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
        let mut touched: BTreeMap<SaleId, BTreeSet<BucketNo>> = BTreeMap::new();
        for key in homes.values().collect_ordered::<BTreeSet<&BucketKey>>() {
            touched.entry(key.sale.clone()).or_default().insert(key.bucket);
        }
        let mut session = self.database.transaction().await?;
        let mut bookings = books::lock_all(&mut session, &touched).await?;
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

    /// Releases a batch of orders that fell due between `from` and the payment clock. If more may remain, returns the next
    /// `from`: the index keeps released rows for a while, and scanning past them is slow.
    pub async fn release_overdue(&self, from: Millis, payment_clock: Millis) -> Result<Option<Millis>> {
        let overdue = format!(
            "SELECT order_id, sale_id, buyer, quantity, due_at FROM stockroom_orders \
     WHERE status = 'unpaid' AND due_at >= ? AND due_at < ? ORDER BY due_at LIMIT {EXPIRIES_PER_PAGE}"
        );
        let mut last_due = from;
        // Read only the columns that a release needs, because each column adds time.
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
        Ok((self.release(overdue).await? > EXPIRIES_PER_PAGE / 2).then_some(last_due))
    }

    async fn release(&self, mut overdue: Vec<Order>) -> Result<usize> {
        // Sort by id, so that each transaction's rows are stored close together. A small batch stays in deadline order.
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
