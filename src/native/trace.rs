//! An order of a sale that Stockroom runs: in Redis, the journal, Kafka and the ledger.

use std::time::Duration;

use anyhow::Result;

use crate::{
    domain::{
        ids::{BucketKey, Buyer, Epoch, OrderId, SaleId, Seq},
        no_answer::NoAnswer,
        sale::Sale,
        stock::{
            entry::{Deduction, Entry},
            held::HeldOrders,
            open_order::OpenOrder,
            order::{Order, OrderStatus},
        },
        text::{self, language::tr},
        trace::Trace,
    },
    native::NativeStores,
};

async fn in_journal(stores: &NativeStores, key: &BucketKey, epoch: Epoch, order: &str) -> Result<Option<Entry>> {
    let mut after = Seq(0);
    loop {
        let page = stores.redis.journal_page(key, epoch, after).await?;
        let Some(last) = page.last() else { return Ok(None) };
        let holds = |entry: &Entry| entry.change.deductions().iter().any(|deduction| deduction.0.as_str() == order);
        if let Some(entry) = page.iter().filter_map(|entry| entry.entry()).find(holds) {
            return Ok(Some(entry));
        }
        after = last.seq;
    }
}

async fn sale(stores: &NativeStores, id: &SaleId) -> Result<Sale> {
    match stores.ledger.sale(id).await {
        Err(error) if error.is::<NoAnswer>() => stores.redis.registered_sale(id).await?.ok_or(error),
        other => Ok(other?.sale),
    }
}

/// The journal entry that carries a listed order, while the journal holds it.
pub async fn entry_of(stores: &NativeStores, order: &OpenOrder) -> Result<Option<Entry>> {
    let sale = sale(stores, &order.sale).await?;
    let key = sale.home(order.buyer.as_deref().unwrap_or_default());
    let slots = stores.redis.read_sale(&sale).await?.0;
    let Some(state) = slots.get(usize::from(key.bucket)).and_then(|slot| slot.state()) else { return Ok(None) };
    in_journal(stores, &key, state.epoch, order.name()).await
}

/// Describes where an order is that Redis accepted and the ledger does not have yet.
async fn on_its_way(stores: &NativeStores, sale: &Sale, key: &BucketKey, order: &str) -> Result<(String, String)> {
    let slots = stores.redis.read_sale(sale).await?.0;
    let Some(state) = slots[usize::from(key.bucket)].state() else { return Ok(gone()) };
    let Some(entry) = in_journal(stores, key, state.epoch, order).await? else { return Ok(gone()) };
    let seq = entry.seq.0;
    if entry.seq > state.published {
        return Ok((
            tr!("journal entry {seq} is not published yet", seq),
            tr!("The order is accepted, and waits for the relay."),
        ));
    }
    Ok(match stores.queue.wait_for_writer(Duration::from_millis(300)).await {
        Ok(true) => (
            tr!("journal entry {seq} was published and never delivered", seq),
            tr!("The order's message was lost. Run replay."),
        ),
        _ => (
            tr!("journal entry {seq} is published", seq),
            tr!("The order is accepted, and waits in Kafka for the writer."),
        ),
    })
}

fn gone() -> (String, String) {
    (
        tr!("the journal does not hold the order"),
        tr!("Redis has the buyer, and the order is nowhere else. Run reconcile."),
    )
}

async fn placed(stores: &NativeStores, order: &Order) -> Result<String> {
    let units = text::units(order.quantity);
    let note = &order.note;
    let is_returning =
        order.status.has_left() && !stores.ledger.being_released(vec![&order.order_id]).await?.is_empty();
    Ok(match order.status {
        OrderStatus::Paid => tr!("The order is placed and paid: {units}.", units),
        OrderStatus::Refunded if order.restocked == Some(false) => {
            tr!("The order was paid and refunded. Written off: {units}.", units)
        }
        OrderStatus::Refunded if is_returning => {
            tr!("The order was paid and refunded. On the way back to Redis: {units}.", units)
        }
        OrderStatus::Refunded => tr!("The order was paid and refunded. Back in stock: {units}.", units),
        OrderStatus::Refused => tr!("The ledger refused the order: {note}.", note),
        OrderStatus::Released if is_returning => {
            tr!("The order was released ({note}). On the way back to Redis: {units}.", note, units)
        }
        OrderStatus::Released => tr!("The order was released ({note}). Back in stock: {units}.", note, units),
        _ => tr!("The order is placed and not yet paid: {units}.", units),
    })
}

/// Follows the order `wanted`, or else the buyer's present one.
async fn trace(stores: &NativeStores, id: &SaleId, buyer: &Buyer, wanted: Option<&str>) -> Result<Trace> {
    let sale = sale(stores, id).await?;
    let key = sale.home(buyer.as_str());
    let held = stores.redis.orders_held(&key, &[buyer.as_str()]).await.map(|mut held| held.pop().unwrap_or_default());
    let mut orders = stores.ledger.orders_of(id, &[buyer.as_str()]).await;
    let lacks = |orders: &Result<Vec<Order>>, held: &str| !orders.iter().flatten().any(|order| order.order_id == held);
    let mut pending = None;
    if let Some(order) = held
        .iter()
        .flat_map(HeldOrders::orders)
        .find(|held| wanted.is_none_or(|id| id == *held) && lacks(&orders, held))
    {
        let way = on_its_way(stores, &sale, &key, order).await?;
        // It may have arrived while the journal and the queue were being read.
        if orders.is_ok() {
            orders = stores.ledger.orders_of(id, &[buyer.as_str()]).await;
        }
        pending = lacks(&orders, order).then(|| (order.to_owned(), way));
    }
    let latest = orders
        .iter()
        .flatten()
        .max_by_key(|order| (wanted == Some(&order.order_id), order.status.is_live(), order.booked_at));
    let (order_id, status, queue, answer) = match (pending, latest) {
        (Some((order, (queue, answer))), _) if orders.is_ok() => {
            (Some(order), Some(OrderStatus::Pending), queue, answer)
        }
        (Some((order, _)), _) => {
            (Some(order), None, "?".into(), tr!("The order was accepted. The ledger cannot be read."))
        }
        (None, Some(order)) => {
            (Some(order.order_id.clone()), Some(order.status), tr!("delivered"), placed(stores, order).await?)
        }
        (None, None) if held.is_ok() && orders.is_ok() => {
            (None, None, "-".into(), tr!("No store has an order of this buyer."))
        }
        (None, None) => (None, None, "?".into(), tr!("No order was found, but a store cannot be read.")),
    };
    let redis = match held {
        Ok(held) if held.0.is_empty() => tr!("bucket {bucket} holds no order of this buyer", bucket = key.bucket),
        Ok(held) if held.0.len() == 1 => {
            tr!("bucket {bucket} holds the order {order}", bucket = key.bucket, order = held.0[0].0)
        }
        Ok(held) => tr!("bucket {bucket} holds {n} orders of this buyer", bucket = key.bucket, n = held.0.len()),
        Err(error) => format!("{error:#}"),
    };
    let ledger = match (&orders, latest.filter(|order| Some(&order.order_id) == order_id.as_ref())) {
        (Err(error), _) => format!("{error:#}"),
        (_, Some(order)) => tr!("booked at {at}", at = text::local_time(order.booked_at)),
        (_, None) => tr!("no row"),
    };
    let sale = id.clone();
    let buyer = buyer.clone();
    let orders = orders.unwrap_or_default();
    Ok(Trace {
        queue_name: "Kafka",
        sale,
        buyer,
        bucket: key.bucket,
        order_id,
        status,
        answer,
        redis,
        queue,
        ledger,
        orders,
    })
}

/// `wanted` is an order id of any sale, or else a buyer of this one.
pub async fn find(stores: &NativeStores, sale_id: &SaleId, wanted: &Buyer) -> Result<Trace> {
    if let Ok(Some(order)) = stores.ledger.order(wanted.as_str()).await {
        return trace(stores, &order.sale.parse()?, &order.buyer.parse()?, Some(&order.order_id)).await;
    }
    if let Some(bucket) = wanted
        .as_str()
        .parse::<OrderId>()
        .ok()
        .and_then(|order| order.origin())
        .filter(|origin| origin.0 == sale_id.tag())
        .map(|origin| origin.1)
    {
        let slots = stores.redis.read_sale(&sale(stores, sale_id).await?).await?.0;
        if let Some(state) = slots.get(usize::from(bucket)).and_then(|slot| slot.state())
            && let Some(entry) = in_journal(stores, &sale_id.bucket(bucket), state.epoch, wanted.as_str()).await?
            && let Some(Deduction(_, buyer, ..)) =
                entry.change.deductions().iter().find(|order| order.0.as_str() == wanted.as_str())
        {
            return trace(stores, sale_id, buyer, Some(wanted.as_str())).await;
        }
    }
    trace(stores, sale_id, wanted, None).await
}
