//! The shop's sales, each with the values of its placeholders: the columns of `sales`, and the lookups in Redis.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, ensure};

use super::{
    AttachedStores,
    cell::{Cell, Columns},
    figures::{Figure, Listed},
    java,
    queues::body::{self, Body},
    redis::Location,
    shard::Values,
};
use crate::{
    config::attach::{Id, Lookup, Sales},
    domain::{
        ids::SaleId,
        limits,
        money::Money,
        sale::{
            labels::{Labels, read_tags},
            no_such_sale,
        },
        sorting::{CollectOrdered, MergeSort},
        text::{
            self,
            sentence::{Sentence, sentence},
        },
    },
};

fn from_row(names: &[&str], cells: Vec<Cell>) -> Result<Option<Listed>> {
    let only = cells.first().filter(|_| cells.len() == 1).cloned();
    let columns =
        Columns(names.iter().map(|name| name.to_lowercase()).zip(cells.into_iter().map(Ok)).collect_ordered());
    let id = columns.0.get("id").cloned().and_then(Result::ok).or(only).context("it must give a column named id")?;
    let label = |name: &str| columns.0.get(name)?.as_ref().ok()?.text().filter(|text| !text.is_empty());
    let labels = Labels {
        name: label("name"),
        event: label("event"),
        tags: label("tags").and_then(|tags| read_tags(&tags).ok()).unwrap_or_default(),
        owner: label("owner"),
        price: label("price").and_then(|price| Money::price(&price).ok()),
    };
    let is_number = matches!(id, Cell::Number(_));
    let Some(id) = id.text().filter(|id| !id.is_empty()) else { return Ok(None) };
    Ok(Some(Listed { id: id.parse()?, labels, is_number, columns: columns.into() }))
}

fn looked_up(lookup: &Lookup, spot: &Location, stored: Figure<Option<Vec<u8>>>) -> Figure<Cell> {
    let failed = |why: Sentence| sentence!("Redis key {spot}: {why}", spot, why);
    let stored = stored.map_err(failed)?.ok_or_else(|| failed(sentence!("it is missing")))?;
    let stored = java::text(&stored).ok_or_else(|| failed(sentence!("it does not hold text")))?;
    let Some(path) = &lookup.path else { return Ok(Cell::Text(text::unquoted(&stored).into())) };
    let body = Body::decode(stored.as_bytes());
    let found = body.find(path).into_iter().flatten().find_map(|value| body::id(&value));
    found.map(Cell::Text).ok_or_else(|| {
        let paths = body.paths().join(", ");
        failed(sentence!("it has nothing at {path}, and its fields are: {paths}", path, paths))
    })
}

impl AttachedStores {
    /// The sales, if the config lists them itself.
    pub fn fixed_sales(&self) -> Option<Vec<Listed>> {
        let Sales::List(ids) = &self.config.sales else { return None };
        let listed = |id: &Id| {
            Some(Listed { is_number: matches!(id, Id::Number(_)), ..Listed::unlisted(&id.to_string().parse().ok()?) })
        };
        Some(ids.iter().filter_map(listed).collect())
    }

    async fn query_sales(&self) -> Result<Vec<Listed>> {
        let Sales::Query(query) = &self.config.sales else { return Ok(self.fixed_sales().unwrap_or_default()) };
        let mut visit = self.visit().await?;
        let mut sales = BTreeMap::new();
        for shard in &mut visit.shards {
            let add = |names: &[&str], cells: Vec<Cell>| {
                sales.extend(from_row(names, cells)?.map(|sale| (sale.id.clone(), sale)));
                ensure!(
                    sales.len() <= limits::ATTACHED_SALES,
                    "it gave more than {} sales: add a WHERE",
                    limits::ATTACHED_SALES
                );
                Ok(())
            };
            shard.each(query, Values::default(), add).await.context("[attach] sales")?;
        }
        let mut sales: Vec<Listed> = sales.into_values().collect();
        sales.merge_sort_by(|a, b| a.id.natural(&b.id));
        visit.end().await.map(|()| sales)
    }

    pub async fn sales(&self) -> Result<Vec<Listed>> {
        let mut sales = self.query_sales().await?;
        self.look_up_keys(&mut sales).await;
        for (_, reader, _) in self.logs() {
            reader.index(sales.iter().map(|sale| (&sale.id, &*sale.columns)))?;
        }
        *self.listing.lock() = sales.iter().map(|sale| (sale.id.clone(), sale.clone())).collect();
        Ok(sales)
    }

    pub async fn sale(&self, id: &SaleId) -> Result<Listed> {
        let found = self.sales().await?.into_iter().find(|sale| sale.id == *id);
        found.with_context(|| no_such_sale(id))
    }

    /// A sale as it was last listed, for when the ledger cannot or need not be asked.
    pub fn last_listed(&self, id: &SaleId) -> Listed {
        self.listing.lock().get(id).cloned().unwrap_or_else(|| Listed::unlisted(id))
    }

    /// Reads each lookup of each sale. One that fails holds the cause, and the keys that need it are then unknown.
    pub(super) async fn look_up_keys(&self, sales: &mut [Listed]) {
        for (name, lookup) in &self.config.redis.lookup {
            let place = lookup.place();
            let read = async {
                self.detect_form(&place, sales).await?;
                let spots: Vec<Figure<Location>> = sales.iter().map(|sale| self.spot(&place, sale, 0)).collect();
                let known: Vec<Location> = spots.iter().flatten().cloned().collect();
                let mut stored = self.redis.values(&known).await?.into_iter();
                let value = |spot: Figure<Location>| looked_up(lookup, &spot?, stored.next().unwrap_or(Ok(None)));
                anyhow::Ok(spots.into_iter().map(value).collect())
            };
            let values: Vec<Figure<Cell>> =
                read.await.unwrap_or_else(|error| vec![Err(Sentence::of_error(&error)); sales.len()]);
            for (sale, value) in sales.iter_mut().zip(values) {
                Arc::make_mut(&mut sale.columns).0.insert(name.to_lowercase(), value);
            }
        }
    }
}
