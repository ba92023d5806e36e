//! The sales as a process last read them from the ledger.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use crate::domain::{
    ids::{BucketKey, OrderId, SaleId},
    stock::bucket::SaleBooks,
};

#[derive(Default)]
pub struct Catalog {
    /// A sale that is known only from Redis's copy has no ledger counters.
    pub sales: BTreeMap<SaleId, Arc<SaleBooks>>,
    pub archived: Arc<BTreeSet<SaleId>>,
    by_tag: Arc<HashMap<u32, Vec<SaleId>>>,
}

impl Catalog {
    pub fn has_same(&self, id: &SaleId, new: Option<&SaleBooks>) -> bool {
        match new {
            Some(new) if new.sale.rules.is_archived() => self.archived.contains(id),
            _ => self.sales.get(id).map(AsRef::as_ref) == new,
        }
    }

    /// Returns the catalog with the `asked` sales replaced by those `found`. `None` replaces all sales.
    pub fn updated(self: Arc<Self>, asked: Option<&[SaleId]>, found: BTreeMap<SaleId, SaleBooks>) -> Arc<Self> {
        let mut sales = match asked {
            Some(asked) if asked.iter().all(|id| self.has_same(id, found.get(id))) => return self,
            Some(_) => self.sales.clone(),
            None => BTreeMap::new(),
        };
        let mut archived = if asked.is_some() { self.archived.clone() } else { Arc::default() };
        asked.into_iter().flatten().for_each(|id| drop(sales.remove(id)));
        let mut has_new = false;
        for (id, books) in found {
            if !books.sale.rules.is_archived() {
                has_new |= !self.sales.contains_key(&id);
                sales.insert(id, Arc::new(books));
            } else if !archived.contains(&id) {
                Arc::make_mut(&mut archived).insert(id);
            }
        }
        let mut by_tag = self.by_tag.clone();
        if has_new {
            let mut index: HashMap<u32, Vec<SaleId>> = HashMap::new();
            sales.keys().for_each(|id| index.entry(id.tag()).or_default().push(id.clone()));
            by_tag = index.into();
        }
        Arc::new(Self { sales, archived, by_tag })
    }

    /// The buckets that could have issued an order id.
    pub fn issuers(&self, order: &OrderId) -> Vec<BucketKey> {
        let found = order.origin().and_then(|(tag, bucket)| Some((self.by_tag.get(&tag)?, bucket)));
        found.map(|(sales, bucket)| sales.iter().map(|sale| sale.bucket(bucket)).collect()).unwrap_or_default()
    }
}
