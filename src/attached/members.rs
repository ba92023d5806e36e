//! The buyers in an application's sets and hashes, under whichever serializer wrote them.

use std::collections::HashSet;

use anyhow::{Result, anyhow};
use redis::{Value, cmd};

use super::redis::{PAGE, Redis};
use crate::domain::text::{self, sentence::sentence};

/// Decodes a plain, JSON or PHP buyer id. Returns `None` for a binary form, which cannot match the ledger's ids.
pub fn buyer(member: &[u8]) -> Option<&str> {
    let written = str::from_utf8(member).ok().filter(|written| !written.chars().any(char::is_control))?;
    let of_php = || match written.strip_suffix(';')?.split_once(':')? {
        ("i", number) => Some(number),
        ("s", sized) => Some(sized.split_once(':')?.1),
        _ => None,
    };
    Some(text::unquoted(of_php().unwrap_or(written)))
}

fn serialized(buyer: &str) -> [String; 4] {
    [buyer.into(), format!("\"{buyer}\""), format!("i:{buyer};"), format!("s:{}:\"{buyer}\";", buyer.len())]
}

fn spellings(buyer: &str) -> Vec<String> {
    let as_uuid = uuid::Uuid::try_parse(buyer).into_iter();
    let others = as_uuid.flat_map(|uuid| [uuid.hyphenated().to_string(), uuid.simple().to_string()]);
    [buyer.into()].into_iter().chain(others.filter(|other| other != buyer)).flat_map(|id| serialized(&id)).collect()
}

fn unreadable(key: &str) -> anyhow::Error {
    anyhow!(sentence!(
        "Redis key {key}: its buyers are in a serializer's binary form, and cannot be compared with the ledger's",
        key
    ))
}

impl Redis {
    async fn is_hash(&self, key: &str) -> Result<bool> {
        Ok(self.link.query::<String>(cmd("TYPE").arg(key)).await? == "hash")
    }

    /// Returns the next cursor (0 at the end) and a page of set members or hash fields. A buyer may appear twice.
    pub async fn buyers_page(&self, key: &str, cursor: u64) -> Result<(u64, Vec<String>)> {
        let is_hash = self.is_hash(key).await?;
        let scan = if is_hash { "HSCAN" } else { "SSCAN" };
        let (cursor, page): (u64, Vec<Vec<u8>>) =
            self.link.query(cmd(scan).arg(key).arg(cursor).arg("COUNT").arg(PAGE)).await?;
        let buyers = page.iter().step_by(1 + usize::from(is_hash)).map(|member| buyer(member).map(Into::into));
        Ok((cursor, buyers.collect::<Option<_>>().ok_or_else(|| unreadable(key))?))
    }

    /// Runs a command for each buyer in each spelling, and returns the buyers for whom any gave 1.
    async fn for_each_spelling<'b>(
        &self,
        keys: &[String],
        buyers: &[&'b str],
        of_set: &str,
        of_hash: &str,
    ) -> Result<HashSet<&'b str>> {
        let mut found = HashSet::new();
        for key in keys {
            let name = if self.is_hash(key).await? { of_hash } else { of_set };
            for some in buyers.chunks(PAGE / 4) {
                let asked: Vec<(&str, String)> =
                    some.iter().flat_map(|buyer| spellings(buyer).into_iter().map(|member| (*buyer, member))).collect();
                let commands = asked.iter().map(|(_, member)| cmd(name).arg(key).arg(member).to_owned()).collect();
                for ((buyer, _), answer) in asked.iter().zip(self.link.batch(commands).await?) {
                    found.extend((answer? == Value::Int(1)).then_some(*buyer));
                }
            }
        }
        Ok(found)
    }

    pub async fn buyers_among<'b>(&self, keys: &[String], buyers: &[&'b str]) -> Result<HashSet<&'b str>> {
        self.for_each_spelling(keys, buyers, "SISMEMBER", "HEXISTS").await
    }

    /// Adds buyers in the same serialization as the key's other members. In a hash, each gets the value 1.
    pub async fn add_buyers(&self, key: &str, buyers: &[String]) -> Result<()> {
        let is_hash = self.is_hash(key).await?;
        let sample: Option<Vec<u8>> =
            self.link.query(cmd(if is_hash { "HRANDFIELD" } else { "SRANDMEMBER" }).arg(key)).await?;
        let form = sample
            .as_deref()
            .and_then(|member| serialized(buyer(member)?).iter().position(|form| form.as_bytes() == member));
        for some in buyers.chunks(PAGE) {
            let mut add = cmd(if is_hash { "HSET" } else { "SADD" });
            add.arg(key);
            some.iter().for_each(|buyer| _ = add.arg(&serialized(buyer)[form.unwrap_or(0)]).arg(is_hash.then_some(1)));
            self.link.query::<i64>(&add).await?;
        }
        Ok(())
    }

    /// Returns the buyers that were present.
    pub async fn remove_buyers<'b>(&self, keys: &[String], buyers: &[&'b str]) -> Result<HashSet<&'b str>> {
        self.for_each_spelling(keys, buyers, "SREM", "HDEL").await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_reads_back_and_a_binary_one_does_not() {
        assert_eq!(serialized("11").each_ref().map(|member| buyer(member.as_bytes())), [Some("11"); 4]);
        assert_eq!([&b"\xac\xed\0\x05t\0\x0211"[..], b"\0\0\0\x02\x06\x0b"].map(buyer), [None, None]);
    }
}
