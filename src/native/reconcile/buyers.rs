//! Compares Redis's buyers with the ledger's live orders, a page at a time. Orders keep moving meanwhile,
//! so a difference counts only if it is still there when the other store is read again.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;

use crate::{
    domain::{
        BucketNo,
        drift::finding::{Cure, Finding, Origin},
        ids::{BucketKey, Seq},
        limits,
        sale::Sale,
        sorting::CollectOrdered,
        stock::{
            bucket::{Book, Slot},
            held::{HeldDigest, HeldOrders},
            order::OrderStatus,
        },
        text::{
            count,
            sentence::{Sentence, sentence},
        },
    },
    native::{NativeStores, ledger::Recount},
};

#[derive(Default)]
struct Comparison {
    /// Buyers for whom Redis has exactly their live orders.
    agreed: i64,
    forgotten: BuyerList,
    blocked: BuyerList,
}

/// Counts every buyer, and keeps as many as a finding names.
#[derive(Default)]
struct BuyerList {
    count: i64,
    named: Vec<String>,
}

impl BuyerList {
    fn add(&mut self, buyer: String) {
        // A buyer's orders come one after another.
        if self.named.last() == Some(&buyer) {
            return;
        }
        self.count += 1;
        self.named.extend((self.named.len() < limits::NAMED_BUYERS).then_some(buyer));
    }
}

/// Reads Redis's buyers, so that `compare` can skip the buckets that agree. While orders are in flight, few would.
pub async fn digests(stores: &NativeStores, sale: &Sale, slots: &[Slot]) -> BTreeMap<BucketNo, HeldDigest> {
    let mut digests = BTreeMap::new();
    if slots.iter().all(|slot| slot.state().is_some_and(|state| state.confirmed >= state.seq)) {
        for key in sale.keys().take(slots.len()) {
            // `compare` reads the remaining buckets, and reports the failure.
            let Ok(digest) = stores.redis.buyers_digest(&key).await else { break };
            digests.insert(key.bucket, digest);
        }
    }
    digests
}

pub async fn compare(
    stores: &NativeStores,
    recount: &Recount,
    slots: &[Slot],
    in_redis: &BTreeMap<BucketNo, HeldDigest>,
    findings: &mut Vec<Finding>,
) -> Result<()> {
    let sale = &recount.books.sale;
    let books = &recount.books.books;
    let settled = |slots: &[Slot], bucket: BucketNo| {
        let index = usize::from(bucket);
        slots[index].matching(&books[index]).is_some_and(|state| !state.fenced)
    };
    let mut buckets: BTreeMap<BucketNo, Comparison> = BTreeMap::new();
    for key in sale.keys().filter(|key| settled(slots, key.bucket)) {
        match stores.redis.mistyped_key(&key).await? {
            Some(why) => findings.push(Finding::new(
                Origin::RedisEdited,
                key.bucket,
                0,
                sentence!("Redis was edited: {why}.", why),
            )),
            None if in_redis.get(&key.bucket) == Some(&recount.tallies[&key.bucket].live_orders) => {}
            None => drop(buckets.insert(key.bucket, Comparison::default())),
        }
    }
    if buckets.is_empty() {
        return Ok(());
    }
    find_forgotten(stores, sale, &mut buckets).await?;
    for (bucket, comparison) in &mut buckets {
        let key = sale.id.bucket(*bucket);
        if stores.redis.buyer_count(&key).await? != comparison.agreed {
            comparison.blocked = find_blocked(stores, &key).await?;
        }
    }
    // A repair that ran meanwhile replaced the buyers that were being compared.
    let slots = stores.redis.read_sale(sale).await?.0;
    for (bucket, comparison) in buckets.into_iter().filter(|(bucket, _)| settled(&slots, *bucket)) {
        let cause = sentence!(
            "Redis lacks buyers who hold a live order: {n}. They could order again.",
            n = count(comparison.forgotten.count)
        );
        report(findings, bucket, comparison.forgotten.named, cause);
        let cause = sentence!(
            "Redis holds buyers who have no live order: {n}. They cannot order.",
            n = count(comparison.blocked.count)
        );
        report(findings, bucket, comparison.blocked.named, cause);
    }
    Ok(())
}

/// Adds the buyers to a finding that already explains the bucket's drift, or else to a new finding.
fn report(findings: &mut Vec<Finding>, bucket: BucketNo, mut buyers: Vec<String>, cause: Sentence) {
    let ours = |finding: &Finding| finding.bucket == Some(bucket) && finding.action == Cure::Repair;
    buyers.retain(|buyer| !findings.iter().any(|finding| ours(finding) && finding.buyers.contains(buyer)));
    let explains = |finding: &&mut Finding| ours(finding) && finding.origin != Origin::RedisEdited;
    match findings.iter_mut().find(explains) {
        _ if buyers.is_empty() => {}
        Some(finding) => *finding = finding.clone().naming(finding.buyers.iter().chain(&buyers)),
        None => findings.push(Finding::new(Origin::RedisEdited, bucket, 0, cause).naming(buyers)),
    }
}

async fn find_forgotten(
    stores: &NativeStores,
    sale: &Sale,
    buckets: &mut BTreeMap<BucketNo, Comparison>,
) -> Result<()> {
    let mut page = stores.ledger.live_buyers(&sale.id, "").await?;
    while let Some((last, _)) = page.last() {
        let compared = sale.by_home(&page).into_iter().filter(|(bucket, _)| buckets.contains_key(bucket));
        let by_bucket: BTreeMap<BucketNo, (Vec<&str>, Vec<&HeldOrders>)> =
            compared.map(|(bucket, held)| (bucket, held.into_iter().unzip())).collect_ordered();
        let asked = by_bucket.iter().map(|(bucket, (buyers, _))| (sale.id.bucket(*bucket), &buyers[..])).collect();
        let (held, next) =
            tokio::try_join!(stores.redis.orders_held_in(asked), stores.ledger.live_buyers(&sale.id, last))?;
        let mut suspects: Vec<&str> = Vec::new();
        for ((bucket, (_, booked)), held) in by_bucket.iter().zip(held) {
            let comparison = buckets.entry(*bucket).or_default();
            for (booked, held) in booked.iter().zip(held) {
                let earlier = suspects.len();
                suspects.extend(booked.orders().filter(|order| !held.has(order)));
                comparison.agreed += i64::from(suspects.len() == earlier && booked.0.len() == held.0.len());
            }
        }
        for order in stores.ledger.orders(suspects).await?.into_iter().filter(|order| order.status.is_live()) {
            buckets.entry(sale.home(&order.buyer).bucket).or_default().forgotten.add(order.buyer);
        }
        page = next;
    }
    Ok(())
}

async fn statuses(stores: &NativeStores, held: &[(String, String)]) -> Result<HashMap<String, OrderStatus>> {
    let orders = stores.ledger.orders(held.iter().map(|pair| pair.1.as_str()).collect()).await?;
    Ok(orders.into_iter().map(|order| (order.order_id, order.status)).collect())
}

async fn find_blocked(stores: &NativeStores, key: &BucketKey) -> Result<BuyerList> {
    let mut blocked = BuyerList::default();
    let mut cursor = 0;
    loop {
        let mut page;
        (cursor, page) = stores.redis.buyers_page(key, cursor).await?;
        // Read Redis before the ledger: an order that is not marked as unbooked now must have a row in the later read.
        let ids: Vec<&str> = page.iter().map(|pair| pair.1.as_str()).collect();
        let unbooked = stores.redis.may_be_unbooked(key, &ids).await?;
        let status = statuses(stores, &page).await?;
        let mut unbooked = unbooked.into_iter();
        page.retain(|(_, order)| match (status.get(order), unbooked.next()) {
            (None, on_its_way) => on_its_way == Some(false),
            (Some(status), _) => status.has_left(),
        });
        let returning = stores.ledger.being_released(page.iter().map(|pair| pair.1.as_str()).collect()).await?;
        page.retain(|(_, order)| !returning.contains(order));
        let buyers: Vec<&str> = page.iter().map(|pair| pair.0.as_str()).collect();
        let still_held = stores.redis.orders_held(key, &buyers).await?;
        for ((buyer, _), _) in page.into_iter().zip(still_held).filter(|(pair, held)| held.has(&pair.1)) {
            blocked.add(buyer);
        }
        if cursor == 0 {
            return Ok(blocked);
        }
    }
}

/// Buyers whom Redis accepted, and whose orders are in neither the ledger nor the journal. A repair drops them.
pub async fn unplaced_buyers(stores: &NativeStores, key: &BucketKey, slot: &Slot, book: &Book) -> Result<Vec<String>> {
    let mut unplaced = Vec::new();
    let mut cursor = 0;
    loop {
        let page;
        (cursor, page) = stores.redis.buyers_page(key, cursor).await?;
        let booked = statuses(stores, &page).await?;
        unplaced.extend(page.into_iter().filter(|pair| !booked.contains_key(&pair.1)));
        if cursor == 0 {
            break;
        }
    }
    let epoch = book.epoch;
    let mut after = Seq(0);
    // The ledger takes no entry of another epoch.
    while !unplaced.is_empty() && slot.state().is_none_or(|state| state.epoch == epoch) {
        let page = stores.redis.journal_page(key, epoch, after).await.unwrap_or_default();
        let Some(last) = page.last() else { break };
        let entries: Vec<_> = page.iter().filter_map(|entry| entry.entry()).collect();
        let journaled: HashSet<&str> =
            entries.iter().flat_map(|entry| entry.change.deductions()).map(|order| order.0.as_str()).collect();
        unplaced.retain(|pair| !journaled.contains(pair.1.as_str()));
        after = last.seq;
    }
    // Those that were booked and trimmed meanwhile have their rows by now.
    let booked = statuses(stores, &unplaced).await?;
    Ok(unplaced.into_iter().filter(|pair| !booked.contains_key(&pair.1)).map(|pair| pair.0).collect())
}
