//! Restores lost rows. It does not update the counters, but marks each affected sale as not loaded, to be recounted.
//! Repeated input, or input in another order, gives the same result.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use futures::future::join_all;
use parking_lot::Mutex;

use super::{
    Ledger, books,
    entries::{KNOWN_ENTRIES, MOVEMENTS, present},
    orders, payment_clock, sales,
    settlements::record_write_off,
};
use crate::{
    clients::sql::{CHUNK, Duplicate, Row, Session, args, sql},
    domain::{
        ids::{CreditId, Epoch, OpId, OrderKey, SaleId},
        no_answer::NoAnswer,
        sale::Sale,
        sorting::CollectOrdered,
        stock::{
            booking::{Booking, SECOND_ORDER},
            bucket::Book,
            change::Logged,
            entry::{Addition, Change, Entry},
            held::HeldOrder,
            order::{Order, OrderStatus},
            told::Told,
        },
    },
};

/// Follows the real key in the temporary key of an order restored while the buyer's earlier order still looked live.
const ASIDE: char = '~';
const LANES: usize = 3;
const SMALLEST_LANE: usize = 64;
const ORDERS_PER_PAGE: usize = 5_000;

/// A recovery's handle on the ledger.
pub struct Restoring {
    pub ledger: Ledger,
    pub op: OpId,
    /// Stored in `credit_id` to mark the orders that must be added to the change feed.
    pub tag: String,
    pub told: Mutex<Told>,
}

fn key_aside(key: &str, order: &str) -> String {
    format!("{key}{ASIDE}{}", &OrderKey::digest(order.as_bytes()).as_str()[1..])
}

/// Processes chunks concurrently, to keep both the database and this process busy. Chunks can conflict over a buyer,
/// so those that fail are retried one at a time.
async fn in_parallel<'a, T, F: Future<Output = Result<usize>>>(
    items: &'a [T],
    work: impl Fn(&'a [T]) -> F,
) -> Result<usize> {
    let parts: Vec<&[T]> = items.chunks(items.len().div_ceil(LANES).max(SMALLEST_LANE)).collect();
    let results = join_all(parts.iter().map(|part| work(part))).await;
    let mut count = 0;
    for (part, result) in parts.into_iter().zip(results) {
        count += match result {
            Err(error) if !error.is::<NoAnswer>() => work(part).await?,
            other => other?,
        };
    }
    Ok(count)
}

impl Restoring {
    /// Restores a sale from Redis's copy if that is newer. A lost sale starts empty: its journals hold its loads.
    pub async fn sale(&self, copy: &Sale) -> Result<()> {
        let mut session = self.ledger.database.transaction().await?;
        if sales::sale(&mut session, &copy.id).await?.is_some() {
            let update =
                sql("UPDATE stockroom_sales SET rules = ?, rules_version = ? WHERE sale_id = ? AND rules_version < ?");
            let rules = serde_json::to_string(&copy.rules)?;
            session
                .execute(update.bind_all(args![rules, copy.rules_version, copy.id.as_str(), copy.rules_version]))
                .await?;
        } else {
            let now = session.now().await?;
            session.insert(sales::INTO_SALES, vec![sales::sale_row(copy, now)?]).await?;
            let books =
                (0..copy.buckets).map(|bucket| (bucket, Book { epoch: Epoch(1), ..Book::default() })).collect_ordered();
            books::save(&mut session, &copy.id, &Booking { books, ..Booking::default() }, now).await?;
        }
        self.ledger.commit(session, Vec::new()).await
    }

    pub async fn unload(&self, sale: &SaleId) -> Result<()> {
        self.ledger
            .database
            .execute(
                sql("UPDATE stockroom_buckets SET loaded = 0 WHERE sale_id = ? AND loaded = 1").bind(sale.as_str()),
            )
            .await
            .map(drop)
    }

    /// Inserts orders with their keys. Buyers rarely have a live order already, so only `is_careful` checks for one.
    async fn insert_orders(
        &self,
        session: &mut Session,
        sale: &Sale,
        mut new: Vec<(Order, String)>,
        is_careful: bool,
    ) -> Result<()> {
        if is_careful {
            let mut holdings =
                orders::holdings(session, &sale.id, new.iter().map(|(order, _)| order.buyer.as_str()).collect())
                    .await?;
            for (order, key) in new.iter_mut().filter(|(order, _)| order.status.is_live()) {
                let holding = &mut holdings.entry(order.buyer.clone()).or_default().0;
                if holding.iter().any(|held| held.2 == *key) {
                    *key = key_aside(key, &order.order_id);
                }
                holding.push(HeldOrder(order.order_id.clone(), order.quantity, key.clone()));
            }
        }
        let due = payment_clock::clocks(session).await?.1 + sale.rules.pay_within;
        let row = |(order, key): (Order, String)| {
            let (status, refund) = orders::stored_status(order.status, order.restocked);
            let [booked_at, settled_at] =
                [Some(order.booked_at), order.settled_at].map(|at| at.map_or(0, |at| at.timestamp_millis()));
            let mut row =
                args![order.order_id, order.sale, order.buyer, key, order.quantity, status, refund, order.note];
            row.extend(args![order.entry_id, &self.tag, booked_at, due, settled_at]);
            row
        };
        let into = "stockroom_orders (order_id, sale_id, buyer, order_key, quantity, status, refund, note, entry_id, credit_id, booked_at, due_at, settled_at)";
        session.insert(into, new.into_iter().map(row).collect()).await
    }

    /// Inserts the entries' credits as void, because the next epoch's load includes them.
    async fn insert_credits(&self, session: &mut Session, entries: &[Entry]) -> Result<()> {
        let added = entries.iter().flat_map(|entry| &entry.adds).map(|addition| addition.0.as_str()).collect();
        let mut known =
            present(session, "SELECT credit_id FROM stockroom_credits WHERE credit_id IN (..)", added).await?;
        let mut rows = Vec::new();
        for entry in entries {
            let mut add = |id: &CreditId, bucket: u16, kind: &str, units: i64, cause: &str| {
                let mut row = args![id.as_str(), entry.sale.as_str(), bucket, entry.epoch.0, kind, units, cause];
                row.extend(args![self.op.as_str(), "[]", "void", entry.at, 0]);
                rows.push(row);
            };
            if let Change::Transfer { units, to, .. } = entry.change {
                add(&CreditId::random(), to, "transfer", units, entry.id.as_str());
            }
            for Addition(id, units, cause) in entry.adds.iter().filter(|addition| known.insert(addition.0.to_string()))
            {
                add(id, entry.bucket, if entry.seq.0 == 1 { "load" } else { "restock" }, *units, cause.as_str());
            }
        }
        session.insert(books::CREDITS, rows).await
    }

    /// Books every debit in full, as Redis accepted it; order changes restore the refusals. Returns the new order count.
    pub async fn entries(&self, sale: &Sale, entries: Vec<Entry>) -> Result<usize> {
        in_parallel(&entries, |some| self.some_entries(sale, some)).await
    }

    async fn some_entries(&self, sale: &Sale, entries: &[Entry]) -> Result<usize> {
        let mut session = self.ledger.database.session().await?;
        let mut known =
            present(&mut session, KNOWN_ENTRIES, entries.iter().map(|entry| entry.id.as_str()).collect()).await?;
        drop(session);
        let new: Vec<Entry> = entries.iter().filter(|entry| known.insert(entry.id.to_string())).cloned().collect();
        if new.is_empty() {
            return Ok(0);
        }
        match self.new_entries(sale, new.clone(), false).await {
            Err(error) if error.is::<Duplicate>() => self.new_entries(sale, new, true).await,
            other => other,
        }
    }

    async fn new_entries(&self, sale: &Sale, mut entries: Vec<Entry>, is_careful: bool) -> Result<usize> {
        self.unload(&sale.id).await?;
        let mut session = self.ledger.database.transaction().await?;
        let ids = entries
            .iter()
            .flat_map(|entry| entry.change.deductions())
            .filter(|_| is_careful)
            .map(|order| order.0.as_str());
        let ids: Vec<&str> = ids.collect();
        let mut known =
            present(&mut session, "SELECT order_id FROM stockroom_orders WHERE order_id IN (..)", ids).await?;
        let mut movements = Vec::new();
        let mut orders = Vec::new();
        for entry in &mut entries {
            if let Change::Deduct(deductions) = &mut entry.change {
                deductions.retain(|order| known.insert(order.0.to_string()));
            }
            let mut row = args![
                entry.id.as_str(),
                sale.id.as_str(),
                entry.bucket,
                entry.epoch.0,
                entry.seq.0,
                entry.change.name()
            ];
            row.extend(args![entry.change.debit(), 0, entry.at, serde_json::to_string(entry)?]);
            movements.push(row);
            for order in entry.change.deductions() {
                let logged = Logged(
                    order.0.to_string(),
                    sale.id.to_string(),
                    order.1.to_string(),
                    order.2,
                    OrderStatus::Unpaid,
                    String::new(),
                    None,
                    entry.at,
                );
                orders.push((Order { entry_id: entry.id.to_string(), ..logged.into_order() }, order.key().into()));
            }
        }
        let count = orders.len();
        session.insert(MOVEMENTS, movements).await?;
        self.insert_orders(&mut session, sale, orders, is_careful).await?;
        self.insert_credits(&mut session, &entries).await?;
        self.ledger.commit(session, Vec::new()).await.map(|()| count)
    }

    /// Moves each order to its furthest status in `changes`. Inserts orders that have no row, and returns their count.
    pub async fn changes(&self, sale: &Sale, changes: Vec<Logged>) -> Result<usize> {
        let mut furthest: BTreeMap<String, Order> = BTreeMap::new();
        for order in changes.into_iter().map(Logged::into_order) {
            if furthest.get(&order.order_id).is_none_or(|known| known.status.progress() < order.status.progress()) {
                furthest.insert(order.order_id.clone(), order);
            }
        }
        in_parallel(&Vec::from_iter(furthest.into_values()), |some| self.some_changes(sale, some)).await
    }

    async fn some_changes(&self, sale: &Sale, orders: &[Order]) -> Result<usize> {
        let mut session = self.ledger.database.session().await?;
        let mut statuses: HashMap<String, OrderStatus> = HashMap::new();
        for some in Vec::from_iter(orders.iter().map(|order| order.order_id.as_str())).chunks(CHUNK) {
            let query =
                sql("SELECT order_id, status, refund FROM stockroom_orders WHERE order_id IN (..)").among_often(some);
            statuses.extend(session.all(query, |row| Ok((row.text()?, orders::read_status(row)?.0))).await?);
        }
        drop(session);
        let is_ahead = |order: &&Order| {
            statuses.get(&order.order_id).is_none_or(|status| status.progress() < order.status.progress())
        };
        let furthest: Vec<Order> = orders.iter().filter(is_ahead).cloned().collect();
        if furthest.is_empty() {
            return Ok(0);
        }
        self.unload(&sale.id).await?;
        let mut session = self.ledger.database.transaction().await?;
        for order in furthest.iter().filter(|order| order.restocked == Some(false)) {
            record_write_off(
                &mut session,
                &sale.home(&order.buyer),
                std::slice::from_ref(order),
                order.booked_at.timestamp_millis(),
            )
            .await?;
        }
        let (known, new): (Vec<Order>, Vec<Order>) =
            furthest.into_iter().partition(|order| statuses.contains_key(&order.order_id));
        for order in known.iter().filter(|order| order.status.is_live() && !statuses[&order.order_id].is_live()) {
            let update = sql("UPDATE stockroom_orders SET order_key = ? WHERE order_id = ?");
            session
                .execute(update.bind(key_aside(&unknown_key(sale, order), &order.order_id)).bind(&order.order_id))
                .await?;
        }
        self.advance(&mut session, &known).await?;
        let count = new.len();
        if count > 0 {
            let keyed = |order: Order| (unknown_key(sale, &order), order);
            self.insert_orders(
                &mut session,
                sale,
                new.into_iter().map(keyed).map(|(key, order)| (order, key)).collect(),
                true,
            )
            .await?;
        }
        self.ledger.commit(session, Vec::new()).await.map(|()| count)
    }

    /// Updates the orders' statuses. Times are rounded down to the second, so that many orders share a statement.
    async fn advance(&self, session: &mut Session, orders: &[Order]) -> Result<()> {
        let mut alike: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for order in orders {
            let at = order.booked_at.timestamp() * 1_000;
            alike
                .entry((orders::stored_status(order.status, order.restocked), &order.note, at))
                .or_default()
                .push(&order.order_id);
        }
        for (((status, refund), note, at), ids) in alike {
            for some in ids.chunks(CHUNK) {
                let update = sql(
                    "UPDATE stockroom_orders SET status = ?, refund = ?, note = ?, credit_id = ?, settled_at = ? WHERE order_id IN (..)",
                );
                session.execute(update.bind_all(args![status, refund, note, &self.tag, at]).among_often(some)).await?;
            }
        }
        Ok(())
    }

    /// Logs a change for each restored order whose status the feed lacks, and gives it its real key if that is free now.
    /// With `refuses_duplicates`, an unpaid order whose key is still taken is refused, as the writer would have done.
    pub async fn announce(&self, sale: &SaleId, refuses_duplicates: bool) -> Result<()> {
        let mut after = String::new();
        loop {
            let page = format!(
                "SELECT order_key, {} FROM stockroom_orders {{by_buyer}} WHERE sale_id = ? AND buyer > ? AND credit_id = ? ORDER BY buyer LIMIT {ORDERS_PER_PAGE}",
                orders::COLUMNS
            );
            let read = |row: &mut Row| Ok((row.text()?, orders::read(row)?));
            let mut page =
                self.ledger.database.all(sql(page).bind_all(args![sale.as_str(), &after, &self.tag]), read).await?;
            let Some(last) = page.last().map(|(_, order)| order.buyer.clone()) else { return Ok(()) };
            // The last buyer may have more orders, so leave that buyer for the next page.
            if page.len() == ORDERS_PER_PAGE && page[0].1.buyer != last {
                page.retain(|(_, order)| order.buyer != last);
            }
            after = page.last().map_or(last, |(_, order)| order.buyer.clone());
            let mut twins = Vec::new();
            for (key, order) in page.iter_mut().filter(|(_, order)| order.status.is_live()) {
                let Some((key, _)) = key.split_once(ASIDE) else { continue };
                let update =
                    sql("UPDATE stockroom_orders SET order_key = ? WHERE order_id = ?").bind(key).bind(&order.order_id);
                match self.ledger.database.execute(update).await {
                    Err(error) if !error.is::<Duplicate>() => return Err(error),
                    Err(_) if refuses_duplicates && order.status == OrderStatus::Unpaid => {
                        (order.status, order.note) = (OrderStatus::Refused, SECOND_ORDER.into());
                        twins.push(order.clone());
                    }
                    _ => {}
                }
            }
            let mut session = self.ledger.database.transaction().await?;
            self.advance(&mut session, &twins).await?;
            let news =
                page.into_iter().map(|(_, order)| Logged::of(order)).filter(|change| self.told.lock().is_news(change));
            self.ledger.commit(session, news.collect()).await?;
        }
    }
}

/// Returns a substitute order key, because a change record does not include the real one.
fn unknown_key(sale: &Sale, order: &Order) -> String {
    sale.rules.max_per_buyer.map(|_| OrderKey::digest(order.order_id.as_bytes()).to_string()).unwrap_or_default()
}
