//! `[attach]`: where another system keeps its stock.

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::{
    config::template::{Placeholder, Statement, Template},
    domain::{
        BucketNo, Units, limits,
        snapshot::offer::{Offer, Offers},
    },
};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Attach {
    pub sales: Sales,
    pub redis: Redis,
    #[serde(default)]
    pub ledger: Ledger,
    #[serde(default)]
    pub outbox: Outbox,
    #[serde(default)]
    pub queues: Vec<Queue>,
    /// The most that one message or outbox row can explain.
    #[serde(default = "one")]
    pub units_per_message: Units,
}

fn one() -> Units {
    1
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "expected a query without placeholders, or a list of ids")]
pub enum Sales {
    Query(Statement),
    List(Vec<Id>),
}

#[derive(Debug, Clone, Deserialize)]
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
    /// What is left, or with `sold`, the total.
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
}

impl Redis {
    pub fn buckets(&self) -> Option<&Buckets> {
        self.buckets.as_ref().or(self.stock.buckets.as_ref())
    }
}

impl Place {
    pub fn has(&self, placeholder: Placeholder) -> bool {
        self.key.has(placeholder) || self.field.as_ref().is_some_and(|field| field.has(placeholder))
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Ledger {
    pub stock: Option<Statement>,
    pub total: Option<Statement>,
    pub sold: Option<Statement>,
    pub buyers: Option<Statement>,
    pub restock: Option<Statement>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Outbox {
    pub pending: Option<Statement>,
    pub replay: Option<Statement>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Queue {
    pub topic: Option<String>,
    pub stream: Option<String>,
    pub group: String,
}

impl Attach {
    fn statements(&self) -> Vec<(&'static str, &Statement, &'static [Placeholder])> {
        use Placeholder::{Bucket, Sale, Units};
        let Ledger { stock, total, sold, buyers, restock } = &self.ledger;
        let Outbox { pending, replay } = &self.outbox;
        let sales = if let Sales::Query(query) = &self.sales { Some(query) } else { None };
        let all: [(_, _, &[Placeholder]); 8] = [
            ("[attach] sales", sales, &[]),
            ("[attach.ledger] stock", stock.as_ref(), &[Sale]),
            ("[attach.ledger] total", total.as_ref(), &[Sale]),
            ("[attach.ledger] sold", sold.as_ref(), &[Sale]),
            ("[attach.ledger] buyers", buyers.as_ref(), &[Sale]),
            ("[attach.ledger] restock", restock.as_ref(), &[Sale, Bucket, Units]),
            ("[attach.outbox] pending", pending.as_ref(), &[Sale]),
            ("[attach.outbox] replay", replay.as_ref(), &[Sale]),
        ];
        all.into_iter().filter_map(|(name, statement, allowed)| Some((name, statement?, allowed))).collect()
    }

    pub fn uses_sql(&self) -> bool {
        !self.statements().is_empty()
    }

    pub fn check(&self, has_ledger: bool, has_kafka: bool) -> Result<()> {
        for (name, statement, allowed) in self.statements() {
            ensure!(has_ledger, "{name} is SQL, and needs [ledger] url or urls");
            let stray = statement.template.placeholders().find(|placeholder| !allowed.contains(placeholder));
            ensure!(
                stray.is_none(),
                "{name} cannot use <{}>",
                format!("{:?}", stray.unwrap_or(Placeholder::Sale)).to_lowercase()
            );
        }
        ensure!(
            self.ledger.restock.iter().all(|restock| restock.template.has(Placeholder::Units)),
            "[attach.ledger] restock must use <units>"
        );
        let by_bucket = self.redis.stock.counter.has(Placeholder::Bucket);
        let buckets = self.redis.buckets();
        ensure!(
            !by_bucket || buckets.is_some(),
            "[attach.redis] stock has <bucket>, so add buckets = N or buckets = {{ key = \"…\" }}"
        );
        ensure!(
            by_bucket || buckets.is_none(),
            "[attach.redis] has buckets, so stock needs <bucket> in its key or field"
        );
        ensure!(
            self.redis.stock.sold.iter().all(|sold| sold.has(Placeholder::Bucket) == by_bucket),
            "[attach.redis] stock needs <bucket> in both total and sold, or in neither"
        );
        ensure!(
            self.redis.buckets.is_none() || self.redis.stock.buckets.is_none(),
            "[attach.redis] has buckets both beside stock and inside it: keep one"
        );
        if let Some(Buckets::Fixed(count)) = buckets {
            ensure!(
                (1..=limits::BUCKETS).contains(count),
                "[attach.redis] buckets must be from 1 to {}",
                limits::BUCKETS
            );
        }
        ensure!(
            (1..=limits::QUANTITY).contains(&self.units_per_message),
            "[attach] units_per_message must be 1 or more"
        );
        for queue in &self.queues {
            ensure!(
                queue.topic.is_some() != queue.stream.is_some(),
                "each [[attach.queues]] needs either topic or stream"
            );
            ensure!(queue.topic.is_none() || has_kafka, "a queue with a topic needs [kafka] brokers");
        }
        Ok(())
    }

    pub fn offers(&self) -> Offers {
        let stock = self.ledger.stock.is_some();
        let sold = self.ledger.sold.is_some();
        let total = self.ledger.total.is_some() || self.redis.stock.sold.is_some();
        let compared = stock || (total && sold);
        let counted = compared || (sold && self.redis.buyers.is_some());
        let offers = [
            (Offer::RedisStock, true),
            (Offer::LedgerStock, stock),
            (Offer::Total, total),
            (Offer::Sold, sold),
            (Offer::InFlight, counted),
            (Offer::Watermarks, counted),
            (Offer::Queue, !self.queues.is_empty()),
            (Offer::Outbox, self.outbox.pending.is_some()),
            (Offer::InDoubt, self.ledger.restock.is_some()),
        ];
        offers.into_iter().filter(|offer| offer.1).map(|offer| offer.0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(redis: &str) -> Result<()> {
        toml::from_str::<Attach>(&format!("sales = [1]\n[redis]\n{redis}")).unwrap().check(false, false)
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
