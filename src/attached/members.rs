//! The buyers in an application's sets, sorted sets and hashes, under whichever serializer wrote them.

use std::collections::HashSet;

use anyhow::{Result, anyhow};
use redis::Value;

use super::{
    java::{self, Class},
    marks::mark_of,
    model::observation::{Collection, Mark},
    redis::{Location, PAGE, Redis},
};
use crate::domain::text::{self, sentence::sentence};

/// Decodes a plain, JSON, PHP or Java buyer id. Returns `None` for another binary form, which cannot match the ledger's.
pub fn buyer(member: &[u8]) -> Option<String> {
    let written = java::text(member).filter(|written| !written.chars().any(char::is_control))?;
    let of_php = || match written.strip_suffix(';')?.split_once(':')? {
        ("i", number) => Some(number),
        ("s", sized) => Some(sized.split_once(':')?.1),
        _ => None,
    };
    Some(text::unquoted(of_php().unwrap_or(&written)).into())
}

/// The buyer under each serializer, with `None` where one cannot write this id.
fn serialized(buyer: &str) -> Vec<Option<Vec<u8>>> {
    let texts =
        [buyer.into(), format!("\"{buyer}\""), format!("i:{buyer};"), format!("s:{}:\"{buyer}\";", buyer.len())];
    texts.into_iter().map(|text| Some(text.into_bytes())).chain(Class::ALL.map(|class| class.encode(buyer))).collect()
}

/// The id, and for a UUID its other spelling.
pub fn spellings(buyer: &str) -> Vec<String> {
    let as_uuid = uuid::Uuid::try_parse(buyer).into_iter();
    let others = as_uuid.flat_map(|uuid| [uuid.hyphenated().to_string(), uuid.simple().to_string()]);
    [buyer.into()].into_iter().chain(others.filter(|other| other != buyer)).collect()
}

fn unreadable(key: &Location) -> anyhow::Error {
    anyhow!(sentence!(
        "Redis key {key}: its buyers are in a serializer's binary form, and cannot be compared with the ledger's",
        key
    ))
}

/// Picks a command from those for a set, a sorted set and a hash.
fn command(collection: Collection, [set, sorted_set, hash]: [&str; 3]) -> &str {
    match collection {
        Collection::Set => set,
        Collection::SortedSet => sorted_set,
        Collection::Hash => hash,
    }
}

impl Redis {
    /// Returns `None` if the key is missing. A key of another type counts as a set, so that its commands fail.
    pub async fn collection(&self, key: &Location) -> Result<Option<Collection>> {
        Ok(match self.link.query::<String>(&key.on_key("TYPE")).await?.as_str() {
            "none" => None,
            "hash" => Some(Collection::Hash),
            "zset" => Some(Collection::SortedSet),
            _ => Some(Collection::Set),
        })
    }

    /// Returns the next cursor (0 at the end) and a page of members, each with its score or value if it has one.
    pub async fn members_page(
        &self,
        key: &Location,
        collection: Collection,
        cursor: u64,
    ) -> Result<(u64, Vec<Vec<Vec<u8>>>)> {
        let mut scan = key.on_key(command(collection, ["SSCAN", "ZSCAN", "HSCAN"]));
        let (cursor, page): (u64, Vec<Vec<u8>>) = self.link.query(scan.arg(cursor).arg("COUNT").arg(PAGE)).await?;
        Ok((cursor, page.chunks(1 + usize::from(collection != Collection::Set)).map(Into::into).collect()))
    }

    /// Returns the next cursor (0 at the end) and a page of buyers. A buyer may appear twice.
    pub async fn buyers_page(&self, key: &Location, cursor: u64) -> Result<(u64, Vec<(String, Mark)>)> {
        let Some(collection) = self.collection(key).await? else { return Ok((0, Vec::new())) };
        let (cursor, page) = self.members_page(key, collection, cursor).await?;
        let read = |member: &Vec<Vec<u8>>| {
            let value = member.get(1).filter(|_| collection == Collection::Hash);
            let mark = value.map_or(Mark::Member, |value| mark_of(value).unwrap_or(Mark::Number(0)));
            Some((buyer(&member[0])?, mark))
        };
        Ok((cursor, page.iter().map(read).collect::<Option<_>>().ok_or_else(|| unreadable(key))?))
    }

    /// Runs a command for each buyer in each spelling, and returns the buyers whom any of them found.
    async fn for_each_spelling<'b>(
        &self,
        keys: &[Location],
        buyers: &[&'b str],
        names: [&str; 3],
    ) -> Result<HashSet<&'b str>> {
        let members = |buyer: &&'b str| {
            let members = spellings(buyer).into_iter().flat_map(|id| serialized(&id)).flatten();
            members.map(|member| (*buyer, member)).collect::<Vec<_>>()
        };
        let mut found = HashSet::new();
        for key in keys {
            let Some(collection) = self.collection(key).await? else { continue };
            for some in buyers.chunks(PAGE / 4) {
                let asked: Vec<(&str, Vec<u8>)> = some.iter().flat_map(members).collect();
                let ask = |(_, member): &(&str, Vec<u8>)| key.on_key(command(collection, names)).arg(member).to_owned();
                for ((buyer, _), answer) in asked.iter().zip(self.link.batch(asked.iter().map(ask).collect()).await?) {
                    found.extend((![Value::Int(0), Value::Nil].contains(&answer?)).then_some(*buyer));
                }
            }
        }
        Ok(found)
    }

    pub async fn buyers_among<'b>(&self, keys: &[Location], buyers: &[&'b str]) -> Result<HashSet<&'b str>> {
        self.for_each_spelling(keys, buyers, ["SISMEMBER", "ZSCORE", "HEXISTS"]).await
    }

    /// Adds buyers in the same serialization as another member. In a hash, each one's value rises by their number of
    /// orders. In a sorted set, each gets that member's score. A key that is missing is created as `usual`.
    pub async fn add_buyers(&self, key: &Location, buyers: &[(String, i64)], usual: Collection) -> Result<()> {
        let collection = self.collection(key).await?.unwrap_or(usual);
        let sample = self.members_page(key, collection, 0).await?.1.pop().unwrap_or_default();
        let form = sample
            .first()
            .and_then(|member| serialized(&buyer(member)?).iter().position(|form| form.as_ref() == Some(member)));
        let score = sample.get(1).cloned().unwrap_or_else(|| chrono::Utc::now().timestamp_millis().to_string().into());
        let add = |(buyer, orders): &(String, i64)| {
            let member = serialized(buyer).swap_remove(form.unwrap_or(0)).ok_or_else(|| unreadable(key))?;
            let mut add = key.on_key(command(collection, ["SADD", "ZADD", "HINCRBY"]));
            add.arg((collection == Collection::SortedSet).then_some(&score))
                .arg(member)
                .arg((collection == Collection::Hash).then_some(orders));
            Ok(add)
        };
        for some in buyers.chunks(PAGE) {
            for answer in self.link.batch(some.iter().map(add).collect::<Result<_>>()?).await? {
                answer?;
            }
        }
        Ok(())
    }

    pub async fn remove_buyers(&self, keys: &[Location], buyers: &[&str]) -> Result<()> {
        self.for_each_spelling(keys, buyers, ["SREM", "ZREM", "HDEL"]).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_reads_back_and_an_unknown_binary_one_does_not() {
        let read: Vec<_> = serialized("11").into_iter().map(|member| buyer(&member.unwrap()).unwrap()).collect();
        assert_eq!(read, ["11"; 7]);
        assert_eq!([&b"\xac\xed\0\x05sr\0\x04User"[..], b"\0\0\0\x02\x06\x0b"].map(buyer), [None, None]);
    }
}
