//! The orders of a sale that are not placed.

use anyhow::Result;
use chrono::Utc;

use super::lost::PATIENCE;
use crate::{
    domain::{
        ids::SaleId,
        stock::{
            bucket::Slot,
            entry::Deduction,
            open_order::{OpenOrder, OpenOrders, ReadAt, Remedy, State},
            order::Order,
        },
        text::language::tr,
    },
    native::NativeStores,
};

/// The journals' entries that the ledger lacks, and the orders that it refused.
pub async fn open_orders(stores: &NativeStores, id: &SaleId) -> Result<OpenOrders> {
    let sale = stores.ledger.sale(id).await?.sale;
    let mut found = OpenOrders::default();
    let slots = if sale.rules.is_archived() { Vec::new() } else { stores.redis.read_sale(&sale).await?.0 };
    let redis = Some(Utc::now());
    // The slots were read before this, so all that they show as published is in Kafka by now.
    let has_passed = stores.queue.wait_for_writer(PATIENCE).await;
    let has_passed = has_passed.map_err(|error| found.unread.push(format!("{error:#}"))).ok();
    let queue = has_passed.map(|_| Utc::now());
    let books = stores.ledger.sale(id).await?.books;
    found.listed_at = Utc::now();
    let now = found.listed_at;
    let open = |order: &str, buyer: &str, units, state, at: i64| OpenOrder {
        order: Some(order.into()),
        sale: id.clone(),
        buyer: Some(buyer.into()),
        units,
        state,
        age_ms: (now.timestamp_millis() - at).max(0),
        has_row: false,
        deliveries: None,
        message: None,
        in_redis: None,
        read_at: ReadAt { ledger: Some(now), ..ReadAt::default() },
        remedy: (state == State::Lost).then_some(Remedy::Replay),
        held_back: None,
    };
    for ((key, slot), book) in sale.keys().zip(&slots).zip(&books) {
        let bucket = key.bucket;
        let Some(state) = slot.matching(book) else {
            let why = if let Slot::Unread(why) = slot { why.to_string() } else { tr!("Redis does not hold it") };
            found.unread.push(tr!("bucket {bucket} could not be read: {why}", bucket, why));
            continue;
        };
        let mut after = book.seen.persisted();
        while after < state.seq {
            let page = stores.redis.journal_page(&key, state.epoch, after).await?;
            after = page.last().map_or(state.seq, |last| last.seq);
            for entry in page.iter().filter(|entry| !book.seen.contains(entry.seq)).filter_map(|entry| entry.entry()) {
                let is_lost = has_passed == Some(true) && entry.seq <= state.published;
                let state = if is_lost { State::Lost } else { State::Queued };
                let place = tr!("entry {seq} of bucket {bucket}", seq = entry.seq.0, bucket);
                let listed = |Deduction(order, buyer, units, ..): &Deduction| OpenOrder {
                    message: Some(place.clone()),
                    in_redis: Some(true),
                    read_at: ReadAt { redis, queue, ledger: Some(now) },
                    ..open(order.as_str(), buyer.as_str(), *units, state, entry.at)
                };
                found.orders.extend(entry.change.deductions().iter().map(listed));
            }
        }
    }
    let refused = |order: Order| {
        let at = order.booked_at.timestamp_millis();
        found.orders.push(open(&order.order_id, &order.buyer, order.quantity, State::Returned, at));
        Ok(())
    };
    stores.ledger.each_refused_order(id, refused).await?;
    OpenOrder::sort(&mut found.orders);
    Ok(found)
}
