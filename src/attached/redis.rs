//! Access to the attached system's Redis keys. Every read takes constant time or returns a bounded page.

use std::collections::HashMap;

use anyhow::{Context, Result};
use redis::{
    Cmd, FromRedisValue, RedisResult, Value,
    cluster_routing::{Route, SlotAddr},
    cmd,
};

use crate::{
    clients::redis::Link,
    config::stores,
    domain::{
        Units,
        text::{
            self,
            sentence::{Fact, Sentence, sentence},
        },
    },
};

pub const PAGE: usize = 1_000;

#[derive(Clone)]
pub struct Redis {
    pub link: Link,
}

/// A key, or a field of one.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Location {
    pub key: String,
    pub field: Option<String>,
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.field.iter().try_fold(f.write_str(&self.key)?, |(), field| write!(f, " [{field}]"))
    }
}

impl Fact for Location {
    fn sentence(&self) -> Sentence {
        self.to_string().into()
    }
}

/// What was found in a key or a field.
#[derive(Debug, Clone, PartialEq)]
pub enum Held {
    Number(Units),
    ListOf(i64),
    /// A set's or a hash's size, and whether it is a set.
    Members(i64, bool),
    Missing,
    Unreadable(Sentence),
}

fn decoded<T: FromRedisValue>(answer: RedisResult<Value>) -> Result<T, Sentence> {
    answer.and_then(|value| Ok(redis::from_redis_value(value)?)).map_err(|error| error.to_string().into())
}

fn number(bytes: &[u8]) -> Held {
    match text::whole_number(&String::from_utf8_lossy(bytes)) {
        Some(number) => Held::Number(number),
        None if bytes.starts_with(b"\xac\xed") => Held::Unreadable(sentence!(
            "it holds a serialized Java object, not a number: store it with a string serializer"
        )),
        // The value is not quoted: a key that was mapped by mistake may hold a secret.
        None => Held::Unreadable(sentence!("it holds {n} bytes that are not a whole number", n = bytes.len())),
    }
}

fn slot(key: &str) -> Route {
    Route::with_key(key, SlotAddr::Master)
}

impl Location {
    /// Names a Stockroom key in the same cluster slot as this key, so that one script can write both.
    pub fn beside(&self, kind: &str, name: &str) -> String {
        let key = &self.key;
        let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map_or(key.as_str(), |(tag, _)| tag);
        let tags = std::iter::once(tag.to_owned()).chain((0_u32..).map(|n| n.to_string()));
        tags.map(|tag| format!("stockroom:{kind}:{{{tag}}}:{name}"))
            .find(|ours| slot(ours) == slot(key))
            .unwrap_or_default()
    }

    /// Where a pause keeps this counter's stock.
    pub fn parking(&self) -> Self {
        Self { key: self.beside("parked", &self.to_string()), field: None }
    }
}

impl Redis {
    /// Connects at first use.
    pub fn new(config: &stores::Redis) -> Self {
        Self { link: Link::new(&config.topology) }
    }

    pub async fn types(&self, keys: impl Iterator<Item = &str>) -> Result<Vec<Result<String, Sentence>>> {
        Ok(self
            .link
            .batch(keys.map(|key| cmd("TYPE").arg(key).to_owned()).collect())
            .await?
            .into_iter()
            .map(decoded)
            .collect())
    }

    /// Reads all of the keys in two round trips.
    pub async fn inspect(&self, spots: &[Location]) -> Result<Vec<Held>> {
        let types = self.types(spots.iter().map(|spot| spot.key.as_str())).await?;
        let plan = |(spot, kind): (&Location, Result<String, Sentence>)| -> Result<(&str, Cmd), Held> {
            let name = match (kind.map_err(Held::Unreadable)?.as_str(), &spot.field) {
                ("none", _) => return Err(Held::Missing),
                ("hash", Some(_)) => "HGET",
                (kind, Some(_)) => {
                    return Err(Held::Unreadable(sentence!("it is a {kind}, and only a hash has fields", kind)));
                }
                ("string", None) => "GET",
                ("list", None) => "LLEN",
                ("set", None) => "SCARD",
                ("hash", None) => "HLEN",
                (kind, None) => {
                    return Err(Held::Unreadable(sentence!("it is a {kind}, which cannot be read here", kind)));
                }
            };
            Ok((name, cmd(name).arg(&spot.key).arg(&spot.field).to_owned()))
        };
        let plans: Vec<_> = spots.iter().zip(types).map(plan).collect();
        let mut answers =
            self.link.batch(plans.iter().flatten().map(|plan| plan.1.clone()).collect()).await?.into_iter();
        let read = |plan: Result<(&str, Cmd), Held>| {
            let name = plan?.0;
            let answer = answers.next().ok_or(Held::Missing)?;
            let held = match name {
                "GET" | "HGET" => {
                    decoded(answer).map(|bytes: Option<Vec<u8>>| bytes.map_or(Held::Missing, |bytes| number(&bytes)))
                }
                "LLEN" => decoded(answer).map(Held::ListOf),
                _ => decoded(answer).map(|size| Held::Members(size, name == "SCARD")),
            };
            held.map_err(Held::Unreadable)
        };
        Ok(plans.into_iter().map(read).map(|held| held.unwrap_or_else(|instead| instead)).collect())
    }

    pub async fn stream_groups(&self, stream: &str) -> Result<Vec<(String, HashMap<String, Value>)>> {
        let groups: Vec<HashMap<String, Value>> =
            self.link.query(cmd("XINFO").arg("GROUPS").arg(stream)).await.with_context(|| stream.to_owned())?;
        Ok(groups
            .into_iter()
            .filter_map(|info| Some((redis::from_redis_value_ref(info.get("name")?).ok()?, info)))
            .collect())
    }

    /// Scans at most ten pages of keys, or one page from each primary of a cluster.
    pub async fn sample_keys(&self) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        let mut cursor = 0_u64;
        for _ in 0..10 {
            let pages = self
                .link
                .query_primaries::<(u64, Vec<Vec<u8>>)>(cmd("SCAN").arg(cursor).arg("COUNT").arg(PAGE).to_owned())
                .await?;
            cursor = pages.values().next().filter(|_| pages.len() == 1).map_or(0, |page| page.0);
            keys.extend(pages.into_values().flat_map(|page| page.1).filter_map(|key| String::from_utf8(key).ok()));
            if cursor == 0 {
                break;
            }
        }
        Ok(keys)
    }

    /// A few of a hash's field names.
    pub async fn some_fields(&self, key: &str) -> Result<Vec<String>> {
        self.link.query(cmd("HRANDFIELD").arg(key).arg(12)).await
    }

    pub fn can_write_together(&self, one: &Location, other: &Location) -> bool {
        !self.link.is_cluster() || slot(&one.key) == slot(&other.key)
    }

    pub async fn texts(&self, spots: &[Location]) -> Result<Vec<Result<Option<String>, Sentence>>> {
        let read = |spot: &Location| {
            cmd(if spot.field.is_some() { "HGET" } else { "GET" }).arg(&spot.key).arg(&spot.field).to_owned()
        };
        Ok(self.link.batch(spots.iter().map(read).collect()).await?.into_iter().map(decoded).collect())
    }

    /// Writes the number only if the key or field is missing. Returns whether it wrote.
    pub async fn create(&self, spot: &Location, number: Units) -> Result<bool> {
        let name = if spot.field.is_some() { "HSETNX" } else { "SETNX" };
        self.link.query(cmd(name).arg(&spot.key).arg(&spot.field).arg(number)).await
    }

    /// Sets the key or field, or deletes it if `text` is `None`.
    pub async fn write(&self, spot: &Location, text: Option<String>) -> Result<()> {
        let name = match (&spot.field, &text) {
            (None, Some(_)) => "SET",
            (None, None) => "DEL",
            (Some(_), Some(_)) => "HSET",
            (Some(_), None) => "HDEL",
        };
        self.link.query::<Value>(cmd(name).arg(&spot.key).arg(&spot.field).arg(text)).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_shares_its_counters_slot_whatever_braces_that_has() {
        for key in ["stock:7", "s:{7}:0", "a{}b", "a}b", "a{b"] {
            let counter = Location { key: key.into(), field: Some("f}{".into()) };
            assert_eq!([slot(&counter.beside("op", "op}1")), slot(&counter.parking().key)], [slot(key); 2], "{key}");
        }
    }
}
