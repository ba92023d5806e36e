//! `[attach.redis]`: the keys of another system.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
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

#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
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
    pub missing: Option<Missing>,
    buckets: Option<Buckets>,
}

/// What it means that a stock key is missing, in a shop where that is normal.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Missing {
    /// The shop deletes its counter at zero.
    #[serde(alias = "sold_out")]
    SoldOut,
    /// The shop loads the counter when the sale opens. Once it has been seen, it must stay.
    #[serde(alias = "not_loaded")]
    NotLoaded,
    /// The counter may expire, and the shop loads it from the ledger whenever it needs it.
    Reloaded,
}

/// How the shop writes its keys. This decides only how a key is created while none of its kind exists.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Serializer {
    #[default]
    Text,
    Java,
}

/// A value in Redis that is part of other keys' names.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { key = \"skus\", field = \"<sale>\", path = \"code\" }")]
pub struct Lookup {
    key: Template,
    field: Option<Template>,
    /// The dotted path to the value, if the key holds JSON.
    pub path: Option<String>,
}

impl Lookup {
    pub fn place(&self) -> Place {
        Place { key: self.key.clone(), field: self.field.clone() }
    }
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
    missing: Option<Missing>,
    buckets: Option<Buckets>,
}

impl TryFrom<StockTable> for Stock {
    type Error = &'static str;

    fn try_from(table: StockTable) -> Result<Self, Self::Error> {
        let StockTable { key, field, total, sold, list: is_list, missing, buckets } = table;
        match (key, total, &sold) {
            (.., Some(_)) if missing == Some(Missing::SoldOut) => {
                Err("missing = \"sold-out\" is for a counter of what is left, and not for total and sold")
            }
            (Some(key), None, None) => Ok(Self { counter: Place { key, field }, sold, is_list, missing, buckets }),
            (None, Some(counter), Some(_)) if field.is_none() => Ok(Self { counter, sold, is_list, missing, buckets }),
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
    /// The shop's own flag that a sale is sold out.
    pub sold_out: Option<Place>,
    /// The consumer's guards against a second copy of a message.
    #[serde(default)]
    pub clear_before_replay: Vec<Place>,
    #[serde(default)]
    pub lookup: BTreeMap<String, Lookup>,
    #[serde(default)]
    pub serializer: Serializer,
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

impl Switch {
    pub fn place(&self) -> Place {
        Place { key: self.key.clone(), field: self.field.clone() }
    }
}

impl Redis {
    /// Every mapped key, with the name of its setting.
    pub fn places(&self) -> Vec<(&'static str, Place)> {
        let buckets = if let Some(Buckets::Stored(place)) = self.buckets() { Some(place.clone()) } else { None };
        let single = [
            ("stock", Some(self.stock.counter.clone())),
            ("stock", self.stock.sold.clone()),
            ("buckets", buckets),
            ("buyers", self.buyers.clone()),
            ("pause", self.pause.as_ref().map(Switch::place)),
            ("sold_out", self.sold_out.clone()),
        ];
        (single.into_iter().filter_map(|(name, place)| Some((name, place?))))
            .chain(self.clear_before_replay.iter().map(|place| ("clear_before_replay", place.clone())))
            .chain(self.lookup.values().map(|lookup| ("lookup", lookup.place())))
            .collect()
    }

    /// The place of one buyer's mark, if each buyer has a key of their own.
    pub fn key_for_each_buyer(&self) -> Option<&Place> {
        self.buyers.as_ref().filter(|place| place.key.has(Placeholder::Buyer))
    }

    fn check_placeholders(&self) -> Result<()> {
        use Placeholder::{Bucket, Buyer, Column, Order, Sale};
        for (name, place) in self.places() {
            let is_allowed = |placeholder: &&Placeholder| match (placeholder, name) {
                (Column(column), "lookup") => !self.lookup.keys().any(|other| other.eq_ignore_ascii_case(column)),
                (Bucket, "buyers") => self.key_for_each_buyer().is_none(),
                (Order | Buyer, "clear_before_replay") | (Buyer, "buyers") | (Sale | Column(_), _) => true,
                (Bucket, name) => ["stock", "buckets", "pause"].contains(&name),
                _ => false,
            };
            if let Some(stray) = place.placeholders().find(|placeholder| !is_allowed(placeholder)) {
                bail!("[attach.redis] {name} cannot use {}", stray.name());
            }
        }
        if let Some(name) = self.lookup.keys().find(|name| !matches!(Placeholder::named(name), Column(_))) {
            bail!("[attach.redis] lookup cannot be named {name}, because <{name}> already has a meaning");
        }
        ensure!(
            self.clear_before_replay.iter().all(|place| place.has(Order) || place.has(Buyer)),
            "[attach.redis] clear_before_replay needs <order> or <buyer>, or it would clear the guard of other orders"
        );
        let field = self.buyers.as_ref().filter(|place| !place.key.has(Buyer)).and_then(|place| place.field.as_ref());
        ensure!(
            field.is_none_or(|field| field.to_string() == Buyer.name()),
            "[attach.redis] buyers needs <buyer> in its key, or as its whole field"
        );
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        self.check_placeholders()?;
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
    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.key.placeholders().chain(self.field.iter().flat_map(Template::placeholders))
    }

    pub fn has(&self, wanted: Placeholder) -> bool {
        self.placeholders().any(|placeholder| *placeholder == wanted)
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
            ("stock = { key = 's:<buyer>' }", "stock cannot use <buyer>"),
            ("stock = { key = 's' }\nclear_before_replay = [{ key = 'seen:<sale>' }]", "needs <order> or <buyer>"),
            ("stock = { key = 's' }\nbuyers = { key = 'b', field = 'u<buyer>' }", "as its whole field"),
            ("stock = { key = 's' }\nlookup.sale = { key = 'k' }", "already has a meaning"),
        ] {
            assert!(checked(redis).unwrap_err().to_string().contains(cause), "{redis}");
        }
    }
}
