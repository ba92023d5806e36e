//! A sale's buyers in Redis, whether they are in one collection or each has a key of their own.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::{
    AttachedStores,
    figures::{Figure, Listed},
    java,
    members::spellings,
    model::observation::Mark,
    redis::{Location, PAGE},
    spots::Owner,
};
use crate::{
    config::{attach::Place, template::Placeholder},
    domain::text::sentence::sentence,
};

/// The time limit for one pass over the key space. No other sale is examined during a pass.
const LONGEST_PASS: Duration = Duration::from_secs(10);

/// Where a listing of a sale's buyers has got to.
pub struct BuyerPages {
    /// The collections that are left to read, with the cursor in the last one.
    keys: Vec<Location>,
    cursor: u64,
    /// The buyers who were found by their own keys, and are left to return.
    found: Vec<String>,
}

fn escaped(text: &str) -> String {
    text.chars().flat_map(|c| ["*?[]\\".contains(c).then_some('\\'), Some(c)]).flatten().collect()
}

impl AttachedStores {
    /// The buyer's own key in each spelling of their id.
    pub(super) async fn own_keys<'b>(
        &self,
        place: &Place,
        sale: &Listed,
        buyers: &[&'b str],
    ) -> Result<(Vec<&'b str>, Vec<Location>)> {
        let spelled: Vec<(&str, String)> =
            buyers.iter().flat_map(|buyer| spellings(buyer).into_iter().map(|id| (*buyer, id))).collect();
        let owners: Vec<Owner<'_>> = spelled.iter().map(|(_, buyer)| Owner { buyer, ..Owner::of(sale) }).collect();
        self.detect_form_of(place, &owners).await?;
        let spots: Figure<Vec<Location>> = owners.iter().map(|owner| self.spot_of(place, *owner)).collect();
        Ok((spelled.iter().map(|(buyer, _)| *buyer).collect(), spots?))
    }

    /// Returns those of `buyers` who have their own key, with what it holds.
    async fn own_marks<'b>(&self, place: &Place, sale: &Listed, buyers: &[&'b str]) -> Result<Vec<(&'b str, Mark)>> {
        let (buyers, spots) = self.own_keys(place, sale, buyers).await?;
        let mut held = Vec::new();
        for (buyer, mark) in buyers.into_iter().zip(self.redis.marks(&spots).await?) {
            held.extend(mark?.map(|mark| (buyer, mark)));
        }
        Ok(held)
    }

    /// Returns those of `buyers` whom Redis holds.
    pub async fn buyers_among<'b>(&self, sale: &Listed, buyers: &[&'b str]) -> Result<HashSet<&'b str>> {
        match self.config.redis.key_for_each_buyer() {
            Some(place) => Ok(self.own_marks(place, sale, buyers).await?.into_iter().map(|(buyer, _)| buyer).collect()),
            None => self.redis.buyers_among(&self.buyer_keys(sale).await?, buyers).await,
        }
    }

    /// Finds the buyers' own keys in one pass over the key space.
    async fn search_key_space(&self, place: &Place, sale: &Listed) -> Result<Vec<String>> {
        let Some((before, after)) = place.key.split_at(Placeholder::Buyer) else { return Ok(Vec::new()) };
        let (before, after) = (Owner::of(sale).fill(&before)?, Owner::of(sale).fill(&after)?);
        // Another mapping's key can have the same shape, as `sale:7:stock` has beside `sale:7:<buyer>`.
        let others = self.config.redis.places().into_iter().filter(|(name, _)| *name != "buyers");
        let others: HashSet<String> = others.filter_map(|(_, other)| Owner::of(sale).fill(&other.key).ok()).collect();
        let began = Instant::now();
        let mut found = Vec::new();
        let note = |keys: Vec<Vec<u8>>| {
            let keys = keys.iter().filter_map(|key| java::text(key)).filter(|key| !others.contains(key.as_ref()));
            let buyer = |key: &str| Some(key.strip_prefix(&before)?.strip_suffix(&after)?.to_owned());
            found.extend(keys.filter_map(|key| buyer(&key)).filter(|buyer| !buyer.is_empty() && !buyer.contains(':')));
            began.elapsed() < LONGEST_PASS
        };
        // The first star passes over the header of a key in Java's serialization.
        let is_whole =
            self.redis.scan_keys(format!("*{}*{}", escaped(&before), escaped(&after)).as_bytes(), note).await?;
        ensure!(is_whole, sentence!("Redis has too many keys to find each buyer's among them within 10 s"));
        Ok(found)
    }

    pub async fn list_buyers(&self, sale: &Listed) -> Result<BuyerPages> {
        let found = match self.config.redis.key_for_each_buyer() {
            Some(place) => self.search_key_space(place, sale).await?,
            None => Vec::new(),
        };
        Ok(BuyerPages { keys: self.buyer_keys(sale).await?, cursor: 0, found })
    }

    /// The next page of a listing, or `None` at its end. A buyer may appear twice.
    pub async fn next_buyers(&self, sale: &Listed, pages: &mut BuyerPages) -> Result<Option<Vec<(String, Mark)>>> {
        if let Some(place) = self.config.redis.key_for_each_buyer().filter(|_| !pages.found.is_empty()) {
            let some = pages.found.split_off(pages.found.len().saturating_sub(PAGE));
            let held = self.own_marks(place, sale, &some.iter().map(String::as_str).collect::<Vec<&str>>()).await?;
            return Ok(Some(held.into_iter().map(|(buyer, mark)| (buyer.into(), mark)).collect()));
        }
        let Some(key) = pages.keys.last() else { return Ok(None) };
        let page;
        (pages.cursor, page) = self.redis.buyers_page(key, pages.cursor).await?;
        if pages.cursor == 0 {
            pages.keys.pop();
        }
        Ok(Some(page))
    }
}
