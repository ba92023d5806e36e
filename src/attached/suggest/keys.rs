//! A bounded sample of the shop's keys, and the parts of their names that could be ids.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::Result;
use redis::cmd;

use crate::{
    attached::{
        java::{self, Class},
        redis::{Form, Location, Redis},
    },
    domain::sorting::MergeSort,
};

const KEYS_SAMPLED: usize = 50_000;
/// In a larger store, keys whose names say "stock" are sought for this much longer.
const SEARCH_FOR: Duration = Duration::from_secs(10);
const LONGEST_KEY: usize = 200;
/// Stands between a key and its field, when the two are treated as one name.
const BEFORE_FIELD: char = '\u{1}';
const STREAM_PAGES: usize = 200;

pub struct Keys {
    pub all: Vec<Location>,
    /// Whether `all` is every key.
    pub is_whole: bool,
}

/// Decodes a key or a field, and says whether it is a Java object.
pub fn decode(bytes: &[u8]) -> Option<(String, Option<Class>)> {
    let is_usable = |text: &str| text.len() <= LONGEST_KEY && !text.contains(|c: char| c.is_control() || c == '<');
    let text = java::text(bytes).filter(|text| is_usable(text))?;
    let class = Class::ALL
        .into_iter()
        .find(|class| bytes.starts_with(java::MAGIC) && class.encode(&text).as_deref() == Some(bytes));
    Some((text.into(), class))
}

impl Keys {
    pub async fn sample(redis: &Redis) -> Result<Self> {
        let mut found = BTreeSet::new();
        let enough = |page: Vec<Vec<u8>>| {
            found.extend(page);
            found.len() < KEYS_SAMPLED
        };
        let is_whole = redis.scan_keys(b"*", enough).await?;
        if !is_whole {
            let began = Instant::now();
            let more = |page: Vec<Vec<u8>>| {
                found.extend(page);
                found.len() < 2 * KEYS_SAMPLED && began.elapsed() < SEARCH_FOR
            };
            redis.scan_keys(b"*[Ss][Tt][Oo][Cc][Kk]*", more).await?;
        }
        let keys = found.iter().filter_map(|key| decode(key)).filter(|(key, _)| !key.starts_with("stockroom:"));
        let all = keys.map(|(key, class)| Location { key, field: None, form: Form { key: class, field: None } });
        Ok(Self { all: all.collect(), is_whole })
    }

    /// The names of the streams. Redis before version 6 cannot list them.
    pub async fn streams(&self, redis: &Redis) -> Result<Vec<String>> {
        let mut streams = Vec::new();
        let page = |cursor: u64| cmd("SCAN").arg(cursor).arg(&["TYPE", "stream", "COUNT", "5000"]).to_owned();
        for (primary, mut read) in redis.link.query_primaries::<(u64, Vec<Vec<u8>>)>(page(0)).await? {
            for pages_left in (0..STREAM_PAGES).rev() {
                streams.extend(read.1.into_iter().filter_map(|key| String::from_utf8(key).ok()));
                if read.0 == 0 || pages_left == 0 {
                    break;
                }
                read = redis.link.query_primary(&primary, page(read.0)).await?;
            }
        }
        Ok(streams)
    }
}

/// The key and its field as one text.
pub fn name(spot: &Location) -> String {
    spot.field.iter().fold(spot.key.clone(), |key, field| format!("{key}{BEFORE_FIELD}{field}"))
}

pub fn unnamed(name: &str, form: Form) -> Location {
    match name.split_once(BEFORE_FIELD) {
        Some((key, field)) => Location { key: key.into(), field: Some(field.into()), form },
        None => Location { key: name.into(), field: None, form },
    }
}

fn runs(text: &str, is_inside: fn(char) -> bool) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for (at, letter) in text.char_indices().filter(|(_, letter)| is_inside(*letter)) {
        match runs.last_mut().filter(|run| run.end == at) {
            Some(run) => run.end += letter.len_utf8(),
            None => runs.push(at..at + letter.len_utf8()),
        }
    }
    runs
}

/// Every part of a name that could be an id: any words in a row, and a number at the end of a word, as in `gs7`.
pub fn pieces(name: &str) -> Vec<Range<usize>> {
    const MOST_WORDS: usize = 12;
    let mut words = runs(name, char::is_alphanumeric);
    words.truncate(MOST_WORDS);
    let spans = words.iter().enumerate().flat_map(|(at, first)| words[at..].iter().map(|last| first.start..last.end));
    let number = |word: &Range<usize>| {
        let letters = name[word.clone()].trim_end_matches(|c: char| c.is_ascii_digit());
        let is_prefix = !letters.is_empty() && letters.len() < word.len() && letters.chars().all(char::is_alphabetic);
        is_prefix.then(|| word.start + letters.len()..word.end)
    };
    spans.chain(words.iter().filter_map(number)).collect()
}

/// Replaces some pieces of a name. Returns `None` if two of them overlap.
pub fn replaced(name: &str, mut parts: Vec<(Range<usize>, String)>) -> Option<String> {
    parts.merge_sort_by_key(|(range, _)| range.start);
    let mut end = 0;
    let mut template = String::new();
    for (range, placeholder) in parts {
        template += name.get(end..range.start)?;
        template += &placeholder;
        end = range.end;
    }
    Some(template + &name[end..])
}

/// Keeps at most `each` of the keys that differ only in their digits.
pub fn thinned<'a>(keys: impl Iterator<Item = &'a Location>, each: usize) -> impl Iterator<Item = &'a Location> {
    let mut counts: HashMap<String, usize> = HashMap::new();
    keys.filter(move |spot| {
        let count = counts.entry(spot.key.replace(|c: char| c.is_ascii_digit(), "")).or_default();
        *count += 1;
        *count <= each
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_may_hold_separators_or_end_a_word() {
        let of = |name: &'static str| pieces(name).into_iter().map(|piece| &name[piece]).collect::<Vec<_>>();
        assert_eq!(of("K:gs17"), ["K", "K:gs17", "gs17", "17"]);
        assert!(of("s:{SPRING-A}:0").contains(&"SPRING-A") && !of("t:a1b2").contains(&"2"));
    }
}
