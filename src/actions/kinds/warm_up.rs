//! Creates sales in the ledger and loads their buckets into Redis, each only once.

use std::collections::HashSet;

use super::prelude::*;
use crate::{
    capabilities::Guarded,
    domain::{
        ids::{BucketKey, Epoch},
        limits,
        sale::{Pauses, Sale, rules::Rules},
        stock::bucket::{Book, SaleBooks, Slot, State},
    },
};

const FIRST: Epoch = Epoch(1);

pub fn new_sale(id: SaleId, buckets: BucketNo, rules: Rules) -> Sale {
    Sale { id, buckets, rules, rules_version: 1, pauses: Pauses(0) }
}

/// Whether the sale's warm-up is unfinished.
pub fn is_warming(books: &SaleBooks, slots: &[Slot]) -> bool {
    let is_loading = |state: &State| state.fenced && !state.repairing && state.epoch == FIRST;
    slots.iter().filter_map(Slot::state).any(is_loading)
        || books.books.iter().any(|book| !book.loaded && book.epoch == FIRST)
}

pub fn is_as_asked(books: &SaleBooks, sale: &Sale, stock: Units) -> bool {
    books.sale.rules == sale.rules && books.sale.buckets == sale.buckets && books.sum(|book| book.allotted) == stock
}

pub fn is_only_in_redis(id: &SaleId) -> Sentence {
    sentence!("Redis holds a sale {id} that this ledger does not: choose another id", id)
}

pub fn check_room(present: usize, new: usize) -> Result<()> {
    let most = text::count(limits::SALES as i64);
    let n = text::count((present + new) as i64);
    ensure!(
        new == 0 || present + new <= limits::SALES,
        sentence!("there would be {n} sales, and the limit is {most}: archive an event", n, most)
    );
    Ok(())
}

/// A bucket sells only once the ledger knows that it is loaded, and from then on it is never loaded again.
pub async fn warm(stores: &NativeStores, sales: &[SaleBooks]) -> Result<()> {
    let NativeStores { redis, ledger, .. } = stores;
    let ids: Vec<SaleId> = sales.iter().map(|books| books.sale.id.clone()).collect();
    let buckets = |is_wanted: fn(&Book) -> bool| -> Vec<(BucketKey, Epoch)> {
        let all = sales.iter().flat_map(|books| books.sale.keys().zip(&books.books));
        all.filter(|(_, book)| book.epoch == FIRST && is_wanted(book)).map(|(key, _)| (key, FIRST)).collect()
    };
    let cold = buckets(|book| !book.loaded);
    let is_cold: HashSet<&BucketKey> = cold.iter().map(|(key, _)| key).collect();
    let mut loads = ledger.pending_loads(&ids).await?;
    loads.retain(|load| load.epoch == FIRST && is_cold.contains(&load.key));
    let unplaced: Vec<SaleId> =
        sales.iter().filter(|books| books.primaries.is_empty()).map(|books| books.sale.id.clone()).collect();
    ledger.set_primaries(&unplaced, &redis.primaries().await.unwrap_or_default()).await?;
    // Redis must get the ledger's commit position for the new sale before it gets the sale.
    stores.check_and_stamp().await?;
    redis.load(&loads).await?;
    let rules: Vec<_> = sales.iter().map(|books| redis.publish_rules(&books.sale)).collect();
    futures::future::try_join_all(rules).await?;
    ledger.mark_loaded(&cold).await?;
    let first = buckets(|_| true);
    ensure!(
        redis.unfence(&first).await? == first.len(),
        sentence!("Redis lost a bucket during the warm-up: run repair")
    );
    Ok(())
}
