//! The orders of a sale that are not placed.

use anyhow::Result;
use chrono::Utc;

use super::lost::PATIENCE;
use crate::{
    domain::{
        ids::SaleId,
        stock::{
            bucket::Slot,
            open_order::{OpenOrder, OpenOrders, State},
            order::Order,
        },
    },
    native::NativeStores,
};

/// The journals' entries that the ledger lacks, and the orders that it refused.
pub async fn open_orders(stores: &NativeStores, id: &SaleId) -> Result<OpenOrders> {
    let sale = stores.ledger.sale(id).await?.sale;
    let mut found = OpenOrders::default();
    let slots = if sale.rules.is_archived() { Vec::new() } else { stores.redis.read_sale(&sale).await?.0 };
    // The slots were read before this, so all that they show as published is in Kafka by now.
    let has_passed = stores.queue.wait_for_writer(PATIENCE).await.unwrap_or_else(|error| {
        found.unread.push(format!("{error:#}"));
        false
    });
    let books = stores.ledger.sale(id).await?.books;
    let now = Utc::now().timestamp_millis();
    let open = |order: &str, buyer: &str, units, state, at: i64| OpenOrder {
        order: Some(order.into()),
        sale: id.clone(),
        buyer: Some(buyer.into()),
        units,
        state,
        age_ms: (now - at).max(0),
        has_row: false,
        deliveries: None,
        message: None,
    };
    for ((key, slot), book) in sale.keys().zip(&slots).zip(&books) {
        let Some(state) = slot.matching(book) else {
            let why = if let Slot::Unread(why) = slot { why.to_string() } else { "Redis does not hold it".into() };
            found.unread.push(format!("bucket {} could not be read: {why}", key.bucket));
            continue;
        };
        let mut after = book.seen.persisted();
        while after < state.seq {
            let page = stores.redis.journal_page(&key, state.epoch, after).await?;
            after = page.last().map_or(state.seq, |last| last.seq);
            for entry in page.iter().filter(|entry| !book.seen.contains(entry.seq)).filter_map(|entry| entry.entry()) {
                let state = if has_passed && entry.seq <= state.published { State::Lost } else { State::Queued };
                let orders = entry.change.deductions().iter();
                found
                    .orders
                    .extend(orders.map(|order| open(order.0.as_str(), order.1.as_str(), order.2, state, entry.at)));
            }
        }
    }
    let refused = |order: Order| {
        found.orders.push(open(
            &order.order_id,
            &order.buyer,
            order.quantity,
            State::Returned,
            order.booked_at.timestamp_millis(),
        ));
        Ok(())
    };
    stores.ledger.each_refused_order(id, refused).await?;
    OpenOrder::sort(&mut found.orders);
    Ok(found)
}
