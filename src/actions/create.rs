//! Creates a sale and warms its buckets, once.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::action::{Action, Done, Job, Preview};
use crate::domain::{
    BucketNo, Units,
    ids::{BucketKey, Epoch, SaleId},
    sale::{
        Pauses, Sale,
        rules::{Assignment, Rules},
    },
    stock::{
        bucket::{SaleBooks, Slot, State},
        spread,
    },
    text,
    text::language::tr,
};

const FIRST: Epoch = Epoch(1);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Create {
    pub sale: SaleId,
    pub stock: Units,
    pub buckets: BucketNo,
    pub rules: Vec<Assignment>,
}

impl Create {
    fn matches(&self, sale: &Sale, books: &SaleBooks) -> bool {
        books.sale.rules == sale.rules
            && books.sale.buckets == self.buckets
            && books.sum(|book| book.allotted) == self.stock
    }

    fn exists(&self) -> String {
        tr!("sale {id} exists already; restock adds to it", id = self.sale)
    }
}

impl Action for Create {
    const NAME: &str = "sale create";
    type Plan = Sale;

    fn sale(&self) -> Option<&SaleId> {
        Some(&self.sale)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Sale, Preview)> {
        let rules = Rules::default().with(&self.rules)?;
        let sale = Sale { id: self.sale.clone(), buckets: self.buckets, rules, rules_version: 1, pauses: Pauses(0) };
        let (slots, now) = job.stores.arbiter.read_sale(&sale).await?;
        ensure!(sale.rules.closes_at.is_none_or(|at| at > now), tr!("the closing time has passed already"));
        match job.stores.ledger.find_sale(&sale.id).await? {
            Some(books) => {
                let loading = |state: &State| state.fenced && !state.repairing && state.epoch == FIRST;
                let warming = slots.iter().filter_map(Slot::state).any(loading)
                    || books.books.iter().any(|book| !book.loaded && book.epoch == FIRST);
                ensure!(warming && self.matches(&sale, &books), self.exists());
            }
            None => ensure!(
                slots.iter().all(|slot| *slot == Slot::Missing)
                    || job.stores.ledger.find_sale(&sale.id).await?.is_some(),
                tr!("Redis holds a sale {id} that this ledger does not: choose another id", id = sale.id)
            ),
        }
        let mut preview = Preview::new(tr!("Create the sale {id}", id = sale.id))
            .count(tr!("total"), Some(0), self.stock)
            .count(tr!("buckets"), Some(0), self.buckets.into());
        for key in ["opens_at", "closes_at", "pay_within"] {
            preview = preview.change(key.into(), "-".into(), sale.rules.get(key)?);
        }
        Ok((sale, preview))
    }

    async fn apply(&self, sale: Sale, job: &Job<'_>) -> Result<Done> {
        let ledger = &job.stores.ledger;
        let arbiter = &job.stores.arbiter;
        ledger.create_sale(&sale, &spread::fill(&vec![0; sale.buckets.into()], self.stock), job.op).await?;
        let books = ledger.sale(&sale.id).await?;
        let cold: Vec<(BucketNo, Epoch)> = (0..)
            .zip(&books.books)
            .filter(|(_, book)| !book.loaded && book.epoch == FIRST)
            .map(|(n, _)| (n, FIRST))
            .collect();
        ensure!(self.matches(&sale, &books) || ledger.was_created_by(&sale.id, job.op).await?, self.exists());

        // A bucket sells only once the ledger knows that it is loaded, and from then on it is never loaded again.
        (job.progress)(tr!("loading Redis"));
        let mut loads = ledger.pending_loads(&sale.id).await?;
        loads.retain(|load| cold.binary_search(&(load.key.bucket, load.epoch)).is_ok());
        if books.primaries.is_empty() {
            ledger.set_primaries(&sale.id, &arbiter.primaries().await.unwrap_or_default()).await?;
        }
        arbiter.load(&loads).await?;
        arbiter.publish_rules(&books.sale).await?;
        ledger.mark_loaded(&sale.id, &cold).await?;
        let first: Vec<(BucketKey, Epoch)> = books
            .sale
            .keys()
            .zip(&books.books)
            .filter(|(_, book)| book.epoch == FIRST)
            .map(|(key, _)| (key, FIRST))
            .collect();
        ensure!(
            arbiter.unfence(&first).await? == first.len(),
            tr!("Redis lost a bucket during the warm-up: run repair")
        );
        Ok(tr!("Created {id} with {units}.", id = sale.id, units = text::units(self.stock)).into())
    }
}
