//! Access to the attached system's Redis keys. Every read takes constant time or returns a bounded page.

use std::{collections::HashMap, sync::LazyLock};

use anyhow::{Context, Result};
use redis::{
    Cmd, FromRedisValue, RedisResult, Value,
    cluster_routing::{Route, SlotAddr},
    cmd,
};
use serde::{Deserialize, Serialize};

use super::{java::Class, model::observation::Collection};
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
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub key: String,
    pub field: Option<String>,
    #[serde(default, skip_serializing_if = "Form::is_text")]
    pub form: Form,
}

/// Whether a key and its field are plain text, or Java objects of some class.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Form {
    pub key: Option<Class>,
    pub field: Option<Class>,
}

impl Form {
    pub const JAVA: Self = Self { key: Some(Class::String), field: Some(Class::String) };

    pub fn is_text(&self) -> bool {
        *self == Self::default()
    }

    /// Every form that a key can have, with plain text first.
    pub fn all(has_field: bool) -> Vec<Self> {
        let fields = || [None].into_iter().chain(Class::ALL.into_iter().filter(move |_| has_field).map(Some));
        [None, Some(Class::String)].into_iter().flat_map(|key| fields().map(move |field| Self { key, field })).collect()
    }
}

fn encoded(text: &str, class: Option<Class>) -> Vec<u8> {
    class.and_then(|class| class.encode(text)).unwrap_or_else(|| text.into())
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
    Members(i64, Collection),
    Missing,
    Unreadable(Sentence),
}

pub fn decoded<T: FromRedisValue>(answer: RedisResult<Value>) -> Result<T, Sentence> {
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

fn slot(key: &[u8]) -> Route {
    Route::with_key(key, SlotAddr::Master)
}

/// For each cluster slot, the lowest number that hashes to it.
static TAGS: LazyLock<HashMap<Route, u32>> = LazyLock::new(|| {
    const SLOTS: usize = 16_384;
    let mut tags = HashMap::with_capacity(SLOTS);
    for number in 0_u32.. {
        tags.entry(slot(number.to_string().as_bytes())).or_insert(number);
        if tags.len() == SLOTS {
            break;
        }
    }
    tags
});

impl Location {
    pub fn of_key(key: impl Into<String>) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    pub fn key_bytes(&self) -> Vec<u8> {
        encoded(&self.key, self.form.key)
    }

    pub fn field_bytes(&self) -> Option<Vec<u8>> {
        self.field.as_ref().map(|field| encoded(field, self.form.field))
    }

    /// A command on the key alone.
    pub fn on_key(&self, name: &str) -> Cmd {
        let mut command = cmd(name);
        command.arg(self.key_bytes());
        command
    }

    /// A command on the key, and on the field if there is one.
    pub fn command(&self, name: &str) -> Cmd {
        let mut command = self.on_key(name);
        command.arg(self.field_bytes());
        command
    }

    /// Names a Stockroom key in the same cluster slot as this key, so that one script can write both.
    pub fn beside(&self, kind: &str, name: &str) -> String {
        let key = &self.key;
        let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map_or(key.as_str(), |(tag, _)| tag);
        let tagged = |tag: &dyn std::fmt::Display| format!("stockroom:{kind}:{{{tag}}}:{name}");
        let theirs = slot(&self.key_bytes());
        Some(tagged(&tag)).filter(|ours| slot(ours.as_bytes()) == theirs).unwrap_or_else(|| tagged(&TAGS[&theirs]))
    }

    /// Where a pause keeps this counter's stock.
    pub fn parking(&self) -> Self {
        Self::of_key(self.beside("parked", &self.to_string()))
    }
}

impl Redis {
    /// Connects at first use.
    pub fn new(config: &stores::Redis) -> Self {
        Self { link: Link::new(&config.topology) }
    }

    pub async fn types(&self, spots: &[Location]) -> Result<Vec<Result<String, Sentence>>> {
        let answers = self.link.batch(spots.iter().map(|spot| spot.on_key("TYPE")).collect()).await?;
        Ok(answers.into_iter().map(decoded).collect())
    }

    /// Reads all of the keys in two round trips.
    pub async fn inspect(&self, spots: &[Location]) -> Result<Vec<Held>> {
        let types = self.types(spots).await?;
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
                ("zset", None) => "ZCARD",
                ("hash", None) => "HLEN",
                (kind, None) => {
                    return Err(Held::Unreadable(sentence!("it is a {kind}, which cannot be read here", kind)));
                }
            };
            Ok((name, spot.command(name)))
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
                "SCARD" => decoded(answer).map(|size| Held::Members(size, Collection::Set)),
                "ZCARD" => decoded(answer).map(|size| Held::Members(size, Collection::SortedSet)),
                _ => decoded(answer).map(|size| Held::Members(size, Collection::Hash)),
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

    /// Visits the keys that match `glob`, a page at a time, until `visit` returns false. Returns whether it saw them all.
    pub async fn scan_keys(&self, glob: &[u8], mut visit: impl FnMut(Vec<Vec<u8>>) -> bool + Send) -> Result<bool> {
        let page = |cursor: u64| cmd("SCAN").arg(cursor).arg("MATCH").arg(glob).arg("COUNT").arg(PAGE).to_owned();
        let mut pages = self.link.query_primaries::<(u64, Vec<Vec<u8>>)>(page(0)).await?;
        loop {
            let mut next = Vec::new();
            for (primary, (cursor, keys)) in pages {
                if !visit(keys) {
                    return Ok(false);
                }
                if cursor != 0 {
                    next.push((primary.clone(), self.link.query_primary(&primary, page(cursor)).await?));
                }
            }
            if next.is_empty() {
                return Ok(true);
            }
            pages = next;
        }
    }

    pub fn can_write_together(&self, one: &Location, other: &Location) -> bool {
        !self.link.is_cluster() || slot(&one.key_bytes()) == slot(&other.key_bytes())
    }

    pub async fn values(&self, spots: &[Location]) -> Result<Vec<Result<Option<Vec<u8>>, Sentence>>> {
        let read = |spot: &Location| spot.command(if spot.field.is_some() { "HGET" } else { "GET" });
        Ok(self.link.batch(spots.iter().map(read).collect()).await?.into_iter().map(decoded).collect())
    }

    /// Writes the number only if the key or field is missing. Returns whether it wrote.
    pub async fn create(&self, spot: &Location, number: Units) -> Result<bool> {
        self.link.query(spot.command(if spot.field.is_some() { "HSETNX" } else { "SETNX" }).arg(number)).await
    }

    /// Sets the key or field, or deletes it if `text` is `None`.
    pub async fn write(&self, spot: &Location, text: Option<String>) -> Result<()> {
        let name = match (&spot.field, &text) {
            (None, Some(_)) => "SET",
            (None, None) => "DEL",
            (Some(_), Some(_)) => "HSET",
            (Some(_), None) => "HDEL",
        };
        self.link.query::<Value>(spot.command(name).arg(text)).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_shares_its_counters_slot_whatever_braces_that_has() {
        for key in ["stock:7", "s:{7}:0", "a{}b", "a}b", "a{b"] {
            for form in [Form::default(), Form::JAVA] {
                let counter = Location { key: key.into(), field: Some("f}{".into()), form };
                let ours = [counter.beside("op", "op}1"), counter.parking().key].map(|ours| slot(ours.as_bytes()));
                assert_eq!(ours, [slot(&counter.key_bytes()); 2], "{key}");
            }
        }
    }
}
