//! Pauses and resumes sales. Redis enforces a pause, and the ledger stores it durably.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};

use crate::{
    capabilities::{
        cures::{Pausable, Switched},
        prelude::*,
    },
    domain::{
        no_answer::{InDoubt, NoAnswer},
        sale::{Pauses, Phase, Sale, no_such_sale},
        sorting::MergeSort,
        stock::bucket::Slot,
    },
    native::NativeStores,
};

/// A sale with the highest of its pause counters across the stores, and the lowest in `earliest`.
struct Copies {
    sale: Sale,
    /// `None` if Redis could not be read.
    earliest: Option<Pauses>,
}

impl Copies {
    /// Whether the sale is not closed and some copy of its pause counter is not yet in the wanted state.
    fn must_switch(&self, paused: bool, now: i64) -> bool {
        let is_settled = self.sale.pauses.paused() == paused && self.earliest == Some(self.sale.pauses);
        !is_settled && self.sale.phase(now) != Phase::Closed
    }
}

async fn copies(stores: &NativeStores, named: &[SaleId], ledger_is_down: bool) -> Result<Vec<Copies>> {
    let mut sales = match ledger_is_down {
        true => stores.redis.registered_sales().await?,
        false => stores.ledger.sales().await?.into_values().map(|books| books.sale).collect(),
    };
    sales.retain(|sale| named.is_empty() || named.binary_search(&sale.id).is_ok());
    sales.merge_sort_by(|a, b| a.id.cmp(&b.id));
    let reading = stores.redis.read(&sales).await.unwrap_or_default();
    let with_copies = |sale: Sale| {
        let slots = reading.sales.get(&sale.id);
        let counters = || slots.into_iter().flatten().filter_map(Slot::state).map(|state| state.pauses);
        let is_read = slots.is_some_and(|slots| !slots.iter().any(|slot| matches!(slot, Slot::Unread(_))));
        let earliest = is_read.then(|| counters().fold(sale.pauses, Ord::min));
        Copies { sale: Sale { pauses: counters().fold(sale.pauses, Ord::max), ..sale }, earliest }
    };
    Ok(sales.into_iter().map(with_copies).collect())
}

async fn publish(work: &Work<'_>, stores: &NativeStores, sales: &[Sale]) -> Vec<Result<()>> {
    let calls: Vec<_> = sales.iter().map(|sale| stores.redis.publish_rules(sale)).collect();
    let mut calls = stream::iter(calls).buffered(128);
    let mut results = Vec::new();
    while let Some(result) = calls.next().await {
        results.push(result);
        work.is_through(results.len(), sales.len());
    }
    results
}

#[async_trait]
impl Pausable for NativeStores {
    async fn plan_switch(
        &self,
        named: &[SaleId],
        paused: bool,
        ledger_is_down: bool,
        mut preview: Preview,
    ) -> Result<(Vec<SaleId>, Preview)> {
        let mut found = copies(self, named, ledger_is_down).await?;
        let is_missing = |id: &&SaleId| found.binary_search_by(|copies| copies.sale.id.cmp(id)).is_err();
        if let Some(missing) = named.iter().find(is_missing) {
            bail!(no_such_sale(missing));
        }
        let now = chrono::Utc::now().timestamp_millis();
        let mut changing = Vec::new();
        found.merge_sort_by(|a, b| a.sale.id.natural(&b.sale.id));
        for copies in &found {
            let sale = &copies.sale;
            let phase = |paused: bool| Phase::of(&sale.rules, sale.pauses.switched_to(paused), now).name();
            if copies.must_switch(paused, now) {
                preview = preview.change(sale.id.as_str(), phase(!paused), phase(paused));
                changing.push(sale.id.clone());
            }
            // A resume must not end a pause that began after the operator saw the preview.
            if !paused {
                preview = preview.assuming(
                    sentence!("the number of pauses of {sale}", sale = sale.id),
                    text::count((sale.pauses.0 + 1) / 2),
                );
            }
        }
        Ok((changing, preview))
    }

    async fn switch(&self, named: &[SaleId], paused: bool, work: &Work<'_>) -> Result<Switched> {
        let now = chrono::Utc::now().timestamp_millis();
        let mut switched = Vec::new();
        let mut only_in_ledger = Vec::new();
        let mut failure = None;
        let due = copies(self, named, work.ledger_is_down)
            .await?
            .into_iter()
            .filter(|copies| copies.must_switch(paused, now));
        let mut sales: Vec<Sale> =
            due.map(|Copies { sale, .. }| Sale { pauses: sale.pauses.switched_to(paused), ..sale }).collect();
        sales.merge_sort_by(|a, b| a.id.natural(&b.id));
        let in_redis = publish(work, self, &sales).await;
        // If only Redis gets the change, the keeper copies it to the ledger later.
        let mut by_count: BTreeMap<Pauses, Vec<SaleId>> = BTreeMap::new();
        sales.iter().for_each(|sale| by_count.entry(sale.pauses).or_default().push(sale.id.clone()));
        let mut in_ledger = Vec::new();
        for (pauses, ids) in by_count.into_iter().filter(|_| !work.ledger_is_down) {
            in_ledger.extend(self.ledger.raise_pauses(&ids, pauses).await.ok().map(|()| pauses));
        }
        for (sale, in_redis) in sales.into_iter().zip(in_redis) {
            let is_in_ledger = in_ledger.contains(&sale.pauses);
            match in_redis {
                Ok(()) => switched.push(sale.id),
                Err(error) if is_in_ledger || error.is::<NoAnswer>() => {
                    only_in_ledger.extend(is_in_ledger.then_some(sale.id));
                    failure.get_or_insert(error);
                }
                // Some of the sale's buckets may have applied the change.
                Err(error) => failure = Some(InDoubt(Sentence::of_error(&error)).into()),
            }
        }
        Ok(Switched { sales: switched, only_in_ledger, dropped: 0, failure })
    }
}
