//! Asks the ledger which orders have a row, in whichever spelling it keeps their ids.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result};

use super::{
    AttachedStores,
    cell::Cell,
    figures::Listed,
    model::{Key, canonical, observation::Rows},
    queries::LedgerSession,
    shard::{Access, Values},
};
use crate::{
    config::{attach::Identity, statement::Statement},
    domain::no_answer::NoAnswer,
};

const IDS_PER_QUERY: usize = 1_024;
/// The timeout for a statement that lists all of a sale's buyers.
const BUYERS_LIMIT: Duration = Duration::from_secs(60);

/// How a column may hold a UUID.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    AsSent,
    Hyphenated,
    Plain,
    Bytes,
}

impl Spelling {
    const ALL: [Self; 4] = [Self::AsSent, Self::Hyphenated, Self::Plain, Self::Bytes];

    fn of(self, id: &str) -> String {
        match (self, uuid::Uuid::try_parse(id)) {
            (Self::Hyphenated, Ok(uuid)) => uuid.hyphenated().to_string(),
            (Self::Plain | Self::Bytes, Ok(uuid)) => uuid.simple().to_string(),
            _ => id.into(),
        }
    }
}

/// Normalizes an id as a database's collation might: it ignores case, surrounding spaces and leading zeros.
fn folded(id: &str) -> String {
    let id = id.trim();
    match id.parse::<i128>() {
        Ok(number) => number.to_string(),
        Err(_) => canonical(id).to_lowercase(),
    }
}

fn is_about_a_type(error: &anyhow::Error) -> bool {
    error.to_string().contains("invalid input syntax for type") || error.to_string().contains("out of range for type")
}

impl LedgerSession<'_> {
    /// Adds the rows of one batch of ids. Returns whether any came back that was not asked for.
    async fn count_batch<'i>(
        &mut self,
        sale: &Listed,
        ids: &[&'i str],
        spelling: Spelling,
        counts: &mut HashMap<&'i str, u32>,
    ) -> Result<bool> {
        let query = self.attached.config.ledger.placed.as_ref().context("the config has no [attach.ledger] placed")?;
        let spelled: Vec<String> =
            ids.iter().filter(|_| spelling != Spelling::AsSent).map(|id| spelling.of(id)).collect();
        let spelled: Vec<&str> = spelled.iter().map(String::as_str).collect();
        let asked = if spelling == Spelling::AsSent { ids } else { &spelled };
        let by_spelling: HashMap<&str, &'i str> = asked.iter().copied().zip(ids.iter().copied()).collect();
        let mut by_folded: Option<HashMap<String, &'i str>> = None;
        let mut has_strays = false;
        for shard in &mut self.shards {
            let count = |_: &[&str], cells: Vec<Cell>| {
                let found = cells.first().and_then(Cell::text).context("it must give the id that it was asked for")?;
                let id = by_spelling.get(found.as_str()).copied().or_else(|| {
                    let by_folded = by_folded.get_or_insert_with(|| ids.iter().map(|id| (folded(id), *id)).collect());
                    // A binary id that is valid UTF-8 comes back as text, so its hex form is tried too.
                    by_folded.get(&folded(&found)).or(by_folded.get(&hex::encode(&found))).copied()
                });
                has_strays |= id.is_none();
                id.into_iter().for_each(|id| *counts.entry(id).or_default() += 1);
                Ok(())
            };
            let values = Values { ids: asked, ids_are_bytes: spelling == Spelling::Bytes, ..sale.values() };
            match shard.each(query, values, count).await {
                // A column that cannot hold such an id has no row for it.
                Err(error) if is_about_a_type(&error) || (spelling != Spelling::AsSent && !error.is::<NoAnswer>()) => {}
                other => drop(other.context("[attach.ledger] placed")?),
            }
        }
        Ok(has_strays)
    }

    /// How many rows each of `ids` has, cancelled ones too, and whether any other came back.
    pub async fn placed<'i>(&mut self, sale: &Listed, ids: &[&'i str]) -> Result<(HashMap<&'i str, u32>, bool)> {
        let mut counts = HashMap::with_capacity(ids.len());
        let mut has_strays = false;
        // Ids are queried by type, because PostgreSQL rejects a whole list if its column cannot hold one of them.
        let (numbers, others): (Vec<&str>, Vec<&str>) = ids.iter().partition(|id| id.parse::<i64>().is_ok());
        let (uuids, others): (Vec<&str>, Vec<&str>) =
            others.into_iter().partition(|id| uuid::Uuid::try_parse(id).is_ok());
        for batch in numbers.chunks(IDS_PER_QUERY).chain(others.chunks(IDS_PER_QUERY)) {
            has_strays |= self.count_batch(sale, batch, Spelling::AsSent, &mut counts).await?;
        }
        for batch in uuids.chunks(IDS_PER_QUERY) {
            let known = self.attached.uuid_spelling.get().copied();
            for spelling in Spelling::ALL.into_iter().filter(|spelling| known.is_none_or(|known| known == *spelling)) {
                let before = counts.len();
                has_strays |= self.count_batch(sale, batch, spelling, &mut counts).await?;
                if counts.len() > before {
                    self.attached.uuid_spelling.get_or_init(|| spelling);
                    break;
                }
            }
        }
        Ok((counts, has_strays))
    }

    /// Streams the first column of a query that lists buyers.
    pub async fn each_buyer(
        &mut self,
        query: &Statement,
        sale: &Listed,
        mut visit: impl FnMut(&str) + Send,
    ) -> Result<()> {
        for shard in &mut self.shards {
            let read = |_: &[&str], cells: Vec<Cell>| {
                cells.first().and_then(Cell::text).iter().for_each(|buyer| visit(buyer));
                Ok(())
            };
            shard.allow(BUYERS_LIMIT).await?;
            shard.each(query, sale.values(), read).await.context("[attach.ledger] buyers")?;
        }
        Ok(())
    }

    /// Counts each key's rows with `placed`. Keys that it does not take are looked up in `buyers`, if that is mapped.
    pub async fn rows(&mut self, sale: &Listed, keys: Vec<Key>) -> Result<Rows> {
        let config = &self.attached.config;
        let placed_by = config.placed_by();
        let is_for_placed =
            |key: &Key| placed_by == Some(if let Key::Order(_) = key { Identity::Order } else { Identity::Buyer });
        let (asked, others): (Vec<&Key>, Vec<&Key>) = keys.iter().partition(|key| is_for_placed(key));
        let (mut counts, has_strays) =
            self.placed(sale, &asked.iter().map(|key| key.name()).collect::<Vec<&str>>()).await?;
        if let Some(listing) = config.ledger.buyers.as_ref().filter(|_| !others.is_empty()) {
            let wanted: HashMap<String, &str> = others.iter().map(|key| (canonical(key.name()), key.name())).collect();
            let count = |buyer: &str| {
                wanted.get(&canonical(buyer)).into_iter().for_each(|name| *counts.entry(name).or_default() += 1)
            };
            self.each_buyer(listing, sale, count).await?;
        }
        let counts: Vec<u32> = keys.iter().map(|key| counts.get(key.name()).copied().unwrap_or(0)).collect();
        Ok(Rows { counts: keys.into_iter().zip(counts).collect(), has_strays })
    }
}

impl AttachedStores {
    /// Counts each key's rows in a separate transaction.
    pub async fn rows(&self, sale: &Listed, keys: Vec<Key>, access: Access) -> Result<Rows> {
        let mut visit = self.visit_with(access).await?;
        let rows = visit.rows(sale, keys).await?;
        visit.end().await.map(|()| rows)
    }
}
