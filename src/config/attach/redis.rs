//! `[attach.redis]`: the keys of another system.

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::{
    config::template::{Placeholder, Template},
    domain::{BucketNo, limits},
};

#[derive(Debug, Clone, Deserialize, derive_more::Display)]
#[serde(untagged)]
pub enum Id {
    Number(i64),
    Text(String),
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { key = \"stock:<sale>\" }")]
pub struct Place {
    pub key: Template,
    pub field: Option<Template>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "StockTable")]
pub struct Stock {
    /// The counter of remaining stock, or of total stock if `sold` is set.
    pub counter: Place,
    pub sold: Option<Place>,
    /// Redis drops an empty list, so for a list a missing key can mean 0.
    pub is_list: bool,
    buckets: Option<Buckets>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { key = \"stock:<sale>\" }")]
struct StockTable {
    key: Option<Template>,
    field: Option<Template>,
    total: Option<Place>,
    sold: Option<Place>,
    #[serde(default)]
    list: bool,
    buckets: Option<Buckets>,
}

impl TryFrom<StockTable> for Stock {
    type Error = &'static str;

    fn try_from(table: StockTable) -> Result<Self, Self::Error> {
        let StockTable { key, field, total, sold, list: is_list, buckets } = table;
        match (key, total, &sold) {
            (Some(key), None, None) => Ok(Self { counter: Place { key, field }, sold, is_list, buckets }),
            (None, Some(counter), Some(_)) if field.is_none() => Ok(Self { counter, sold, is_list, buckets }),
            _ => Err("stock needs either key, or both total and sold"),
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "expected a number of buckets, or a table such as { key = \"buckets:<sale>\" }")]
pub enum Buckets {
    Fixed(BucketNo),
    Stored(Place),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Negative {
    #[default]
    Oversell,
    #[serde(alias = "sold_out")]
    SoldOut,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Redis {
    pub stock: Stock,
    buckets: Option<Buckets>,
    pub buyers: Option<Place>,
    #[serde(default)]
    pub negative: Negative,
    pub pause: Option<Switch>,
}

/// The application's own way to stop a sale.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { key = \"suspended:<sale>\", value = \"1\" }")]
pub struct Switch {
    pub key: Template,
    pub field: Option<Template>,
    /// The value while the sale is paused.
    pub value: Id,
    /// The value while the sale is selling. If unset, the key or the field is deleted.
    pub off: Option<Id>,
}

impl Redis {
    pub(super) fn check(&self) -> Result<()> {
        let by_bucket = self.stock.counter.has(Placeholder::Bucket);
        let buckets = self.buckets();
        ensure!(
            !by_bucket || buckets.is_some(),
            "[attach.redis] stock has <bucket>, so add buckets = N or buckets = {{ key = \"…\" }}"
        );
        ensure!(
            by_bucket || buckets.is_none(),
            "[attach.redis] has buckets, so stock needs <bucket> in its key or field"
        );
        ensure!(
            self.stock.sold.iter().all(|sold| sold.has(Placeholder::Bucket) == by_bucket),
            "[attach.redis] stock needs <bucket> in both total and sold, or in neither"
        );
        ensure!(
            self.buckets.is_none() || self.stock.buckets.is_none(),
            "[attach.redis] has buckets both beside stock and inside it: keep one"
        );
        if let Some(Buckets::Fixed(count)) = buckets {
            ensure!(
                (1..=limits::BUCKETS).contains(count),
                "[attach.redis] buckets must be from 1 to {}",
                limits::BUCKETS
            );
        }
        Ok(())
    }

    pub fn buckets(&self) -> Option<&Buckets> {
        self.buckets.as_ref().or(self.stock.buckets.as_ref())
    }
}

impl Place {
    pub fn has(&self, placeholder: Placeholder) -> bool {
        self.key.has(placeholder) || self.field.as_ref().is_some_and(|field| field.has(placeholder))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(redis: &str) -> Result<()> {
        toml::from_str::<Redis>(redis).unwrap().check()
    }

    #[test]
    fn buckets_go_beside_the_stock_or_inside_it_and_count_on_both_sides() {
        checked("stock = { key = 's:<bucket>', buckets = 2 }\nnegative = 'sold_out'").unwrap();
        for (redis, cause) in [
            ("stock = { key = 's:<bucket>', buckets = 2 }\nbuckets = 4", "keep one"),
            ("stock = { total = { key = 't:<bucket>' }, sold = { key = 's' } }\nbuckets = 2", "both total and sold"),
            ("stock = { total = { key = 't' }, sold = { key = 's:<bucket>' } }", "both total and sold"),
        ] {
            assert!(checked(redis).unwrap_err().to_string().contains(cause), "{redis}");
        }
    }
}
