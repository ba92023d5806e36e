//! Compares Redis's buyers with the ledger. It keeps an 8-byte hash of each, and names only those that do not match.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    time::Instant,
};

use anyhow::{Result, ensure};

use crate::{
    attached::{
        AttachedStores,
        figures::Listed,
        model::{
            canonical,
            observation::{Mark, Scan},
        },
        queries::LedgerSession,
    },
    config::attach::Identity,
    domain::{
        Millis, limits,
        no_answer::NoAnswer,
        sorting::MergeSort,
        text::sentence::{Sentence, sentence},
    },
};

const MOST_ODD: usize = 1_000_000;
const BUYERS_PER_LOOKUP: usize = 8_192;

pub fn hash(buyer: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    canonical(buyer).hash(&mut hasher);
    hasher.finish()
}

impl AttachedStores {
    /// Counts rows by buyer (1 for having a message, if `buyers` is unmapped). `None` if `placed` takes buyers.
    async fn known_buyers(&self, visit: &mut LedgerSession<'_>, sale: &Listed) -> Result<Option<HashMap<u64, u32>>> {
        let mut counts: HashMap<u64, u32> = HashMap::new();
        match &self.config.ledger.buyers {
            _ if self.config.placed_by() == Some(Identity::Buyer) => return Ok(None),
            Some(listing) => {
                visit.each_buyer(listing, sale, |buyer| *counts.entry(hash(buyer)).or_default() += 1).await?
            }
            None => {
                self.each_order(|_, _, order| {
                    let buyer = order.buyer.as_ref().filter(|_| order.lines.iter().any(|line| line.0 == sale.id));
                    counts.extend(buyer.map(|buyer| (hash(buyer), 1)));
                })
                .await?;
            }
        }
        Ok(Some(counts))
    }

    async fn compare_buyers(&self, visit: &mut LedgerSession<'_>, sale: &Listed, scan: &mut Scan) -> Result<()> {
        let known = self.known_buyers(visit, sale).await?;
        let mut in_redis: HashMap<u64, Mark> = HashMap::new();
        let mut pages = self.list_buyers(sale).await?;
        let mut batch = Vec::new();
        let mut is_over = false;
        while !is_over {
            let page = self.next_buyers(sale, &mut pages).await?;
            is_over = page.is_none();
            batch.extend(
                page.into_iter().flatten().filter(|(buyer, mark)| in_redis.insert(hash(buyer), *mark).is_none()),
            );
            if is_over || batch.len() >= BUYERS_PER_LOOKUP {
                let buyers: Vec<&str> = batch.iter().map(|(buyer, _)| buyer.as_str()).collect();
                let rows = if known.is_none() { visit.placed(sale, &buyers).await?.0 } else { HashMap::new() };
                for (buyer, mark) in &batch {
                    let rows = known.as_ref().map_or(rows.get(buyer.as_str()), |known| known.get(&hash(buyer)));
                    if !scan.is_by_messages && scan.counts.too_high.len() < MOST_ODD {
                        scan.counts.add(buyer, *mark, rows.map_or(0, |rows| (*rows).into()));
                    }
                    match rows {
                        None => drop(scan.without_row.insert(buyer.into())),
                        Some(2..) if scan.repeated.len() < limits::NAMED_BUYERS => scan.repeated.push(buyer.into()),
                        Some(_) => {}
                    }
                }
                ensure!(scan.without_row.len() <= MOST_ODD, sentence!("more than a million buyers have no row"));
                batch.clear();
            }
        }
        scan.with_row = (in_redis.len() - scan.without_row.len()) as i64;
        scan.repeated.merge_sort();
        let ledger = &self.config.ledger;
        let listing = ledger.buyers.clone().or_else(|| ledger.placed.as_ref()?.for_all_buyers(self.dialect()));
        // A buyer's own key often expires on purpose, so its absence is no loss of data.
        let can_be_forgotten = self.config.redis.key_for_each_buyer().is_none();
        if let Some(listing) = listing.filter(|_| scan.has_sought_forgotten && can_be_forgotten) {
            // A column that ignores letter case may keep a buyer in another spelling than Redis does.
            let unmatched: HashSet<String> = scan.without_row.iter().map(|buyer| buyer.to_lowercase()).collect();
            let note = |buyer: &str| {
                scan.counts.listed_rows += 1;
                let lacking = match in_redis.get_mut(&hash(buyer)) {
                    Some(Mark::Number(0)) => &mut scan.counts.too_low,
                    Some(Mark::Number(left)) => return *left -= 1,
                    None if !unmatched.contains(&buyer.to_lowercase()) => &mut scan.forgotten,
                    _ => return,
                };
                if lacking.len() < MOST_ODD {
                    *lacking.entry(buyer.into()).or_default() += 1;
                }
            };
            visit.each_buyer(&listing, sale, note).await?;
        }
        Ok(())
    }

    /// Compares the sale's buyers with the round's ledger snapshot. Fails only if a store is down.
    pub(super) async fn scan(
        &self,
        visit: &mut LedgerSession<'_>,
        sale: &Listed,
        seeks_forgotten: bool,
    ) -> Result<Scan> {
        let began = Instant::now();
        let is_by_messages = self.config.placed_by() == Some(Identity::Order) && self.config.ledger.buyers.is_none();
        let mut scan = Scan { is_by_messages, has_sought_forgotten: seeks_forgotten, ..Scan::default() };
        match self.compare_buyers(visit, sale, &mut scan).await {
            Err(error) if error.is::<NoAnswer>() => return Err(error),
            Err(error) => scan.unread = Some(Sentence::of_error(&error)),
            Ok(()) => {}
        }
        Ok(Scan { cost: began.elapsed().as_millis() as Millis, ..scan })
    }
}
