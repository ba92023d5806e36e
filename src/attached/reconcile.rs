//! Reconciles an attached sale: exactly as far as its mappings allow, and by several rounds of figures for the rest.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use anyhow::{Result, bail};

use super::{
    AttachedStores,
    estimate::{self, Sample, Scope, by_hand},
    figures::{Figures, Listed},
    orders::Exact,
};
use crate::domain::{
    BucketNo, Millis, Units,
    drift::finding::{Kind, Origin, Report, Statement},
    limits,
    text::{self, count, sentence::sentence},
};

const ROUNDS: usize = 6;
const BETWEEN_ROUNDS: Duration = Duration::from_millis(600);
/// Buyers whose hashes are held at once, per store. More are compared in several passes.
const BUYERS_AT_ONCE: i64 = 2_000_000;
const MOST_SUSPECTS: usize = 200_000;
/// Orders that wait behind a consumer that has stood still for this long are not known to be on their way.
const STALLED_AFTER: Millis = 20_000;

async fn round(attached: &AttachedStores, sale: &Listed, scope: Scope) -> Result<Sample> {
    let queues_before = attached.queues(None).await;
    let redis = attached.in_redis(std::slice::from_ref(sale)).await?;
    let sql = attached.in_sql(sale).await?;
    let queues = attached.queues(None).await;
    let [before, after] =
        [&queues_before, &queues].map(|queues| Figures { redis: redis.first(), sql: Some(&sql), queues });
    if let Some(why) = after.failures().into_iter().chain(before.failures()).next() {
        bail!(why);
    }
    Ok(Sample { backlog: after.sample().backlog.max(before.sample().backlog), scope, ..after.sample() })
}

fn hash(buyer: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text::unquoted(buyer).hash(&mut hasher);
    hasher.finish()
}

struct Buyers<'a> {
    attached: &'a AttachedStores,
    sale: &'a Listed,
    keys: Vec<String>,
    /// Unless a census has found them.
    seeks_missing_rows: bool,
}

#[derive(Default)]
struct Odd {
    only_in_redis: Vec<String>,
    only_in_ledger: Vec<String>,
    ordered_twice: Vec<String>,
}

impl Buyers<'_> {
    async fn in_redis(&self, mut visit: impl FnMut(&str) + Send) -> Result<()> {
        for key in &self.keys {
            self.attached.redis.each_buyer(key, &mut visit).await?;
        }
        Ok(())
    }

    /// The hashes of those who are in one store only, or have two orders.
    async fn suspects(&self, expected: i64) -> Result<HashSet<u64>> {
        let passes = (expected / BUYERS_AT_ONCE + 1) as u64;
        let mut suspects = HashSet::new();
        for pass in 0..passes {
            let mut redis = Vec::new();
            let mut ledger = Vec::new();
            let ours = |buyer: &str| Some(hash(buyer)).filter(|hash| hash % passes == pass);
            self.in_redis(|buyer| redis.extend(ours(buyer))).await?;
            self.attached.each_buyer(self.sale, |buyer| ledger.extend(ours(buyer))).await?;
            redis.sort_unstable();
            ledger.sort_unstable();
            let twice = ledger.windows(2).filter(|two| two[0] == two[1]).map(|two| &two[0]);
            let only_ledger = ledger.iter().filter(|hash| !self.keys.is_empty() && redis.binary_search(hash).is_err());
            let only_redis = redis.iter().filter(|hash| self.seeks_missing_rows && ledger.binary_search(hash).is_err());
            suspects.extend(twice.chain(only_ledger).chain(only_redis).take(MOST_SUSPECTS - suspects.len()));
        }
        Ok(suspects)
    }

    /// Reads both stores again, and names the suspects who are still odd.
    async fn confirm(&self, suspects: &HashSet<u64>) -> Result<Odd> {
        let mut found = HashMap::<String, (bool, u32)>::new();
        let mut odd = Odd::default();
        let named = |buyer: &str| suspects.contains(&hash(buyer)).then(|| text::unquoted(buyer).to_owned());
        self.in_redis(|buyer| named(buyer).into_iter().for_each(|buyer| found.entry(buyer).or_default().0 = true))
            .await?;
        self.attached
            .each_buyer(self.sale, |buyer| {
                named(buyer).into_iter().for_each(|buyer| found.entry(buyer).or_default().1 += 1)
            })
            .await?;
        for (buyer, seen) in found {
            match seen {
                (_, 2..) => odd.ordered_twice.push(buyer),
                (true, 0) if self.seeks_missing_rows => odd.only_in_redis.push(buyer),
                (false, 1) if !self.keys.is_empty() => odd.only_in_ledger.push(buyer),
                _ => {}
            }
        }
        Ok(odd)
    }
}

fn report_buyers(report: &mut Report, odd: Odd, rounds: &[Sample]) {
    let backlog = rounds.iter().filter_map(|round| round.backlog).max();
    let still = rounds.windows(2).all(|two| two[0] == two[1]);
    let flow = rounds
        .first()
        .zip(rounds.last())
        .map_or(0, |(first, last)| (last.sold.unwrap_or(0) - first.sold.unwrap_or(0)).abs());
    let stocks_compared = rounds.iter().all(|round| round.ledger_left().is_some());
    let remedy = || sentence!("Check these buyers' orders in the sale's own system.");
    let in_one_store = [
        (odd.only_in_redis, Kind::Undersell, sentence!("Estimate: these buyers are in Redis, and have no live order.")),
        (
            odd.only_in_ledger,
            Kind::Oversell,
            sentence!("Estimate: these buyers have a live order, and Redis would let them order again."),
        ),
    ];
    for (buyers, kind, cause) in in_one_store.into_iter().filter(|found| !found.0.is_empty()) {
        let unexplained = buyers.len() as Units - backlog.unwrap_or(0);
        if let Some(same) = report.findings.iter_mut().find(|finding| finding.kind == kind && finding.buyers.is_empty())
        {
            *same = same.clone().naming(buyers);
        } else if unexplained > flow && (still || backlog.is_some()) {
            // Where the stocks agree, no unit is missing: a cancelled buyer who stays in the set, for one.
            let excess = if kind == Kind::Undersell && !stocks_compared { -unexplained } else { 0 };
            report.findings.push(by_hand(None, excess, cause, remedy()).naming(buyers));
        }
    }
    if !odd.ordered_twice.is_empty() {
        let cause = sentence!("Buyers with more than one live order: {n}.", n = count(odd.ordered_twice.len() as i64));
        report
            .findings
            .push(by_hand(None, 0, cause, remedy()).naming(odd.ordered_twice.iter().take(limits::NAMED_BUYERS)));
    }
}

impl AttachedStores {
    /// Fails if the sale cannot be looked up.
    pub async fn reconcile(&self, report: &mut Report) -> Result<()> {
        report.estimate = true;
        report.to_prove = self.config.lacks_for_proof().map(Into::into);
        let sale = self.sale(&report.sale).await?;
        let exact = match self.config.ledger.placed {
            Some(_) => report.checked(self.exact(&sale).await).unwrap_or_default(),
            None => Exact::default(),
        };
        report.findings = exact.lost_findings(&self.config);
        report.findings.extend(exact.stock_finding().into_iter().chain(exact.unexplained_finding()));
        exact.doubts().for_each(|doubt| report.could_not_check(doubt));
        let estimated = estimate_the_rest(self, &sale, &exact, report).await;
        report.checked(estimated);
        for queue in self.queues(None).await {
            let name = &queue.name;
            if let Some(span) = queue.stalled_ms.filter(|stalled| *stalled >= STALLED_AFTER).map(text::span) {
                let n = text::figure(queue.backlog());
                report.could_not_check(sentence!(
                    "the consumers of {name} have finished nothing for {span}, with {n} waiting",
                    name,
                    span,
                    n
                ));
            }
        }
        for (name, n) in self.unreadable_messages().await {
            report.add_evidence(sentence!("messages in {name} that could not be read: {n}", name, n = count(n)));
        }
        report.estimate =
            !exact.is_proved() || report.findings.iter().any(|finding| finding.origin == Origin::Estimate);
        Ok(())
    }
}

async fn estimate_the_rest(attached: &AttachedStores, sale: &Listed, exact: &Exact, report: &mut Report) -> Result<()> {
    let per_message = attached.config.units_per_message;
    let first = round(attached, sale, exact.scope()).await?;
    report.findings.extend(estimate::certain(&first));
    report.statement = first.total.zip(first.sold).map(|(total, sold)| Statement {
        total,
        sold,
        unsold: total - sold,
        refunded: None,
        written_off: None,
        paid: None,
        unpaid: None,
        refused_orders: None,
    });
    let keys = attached.buyer_spots(sale, first.redis.len() as BucketNo).into_iter().map(|spot| spot.key).collect();
    let buyers = Buyers { attached, sale, keys, seeks_missing_rows: exact.examined.is_none() };
    let compares_buyers = attached.config.ledger.buyers.is_some();
    if first.ledger_left().is_none() && !compares_buyers && exact.outstanding.is_none() && exact.examined.is_none() {
        bail!(sentence!(
            "there is nothing to compare Redis with: map [attach.ledger] stock, or total and sold, or buyers"
        ));
    }
    let suspects = if compares_buyers {
        buyers.suspects(first.sold.max(first.buyers).unwrap_or(0)).await?
    } else {
        HashSet::new()
    };

    let mut rounds = vec![first];
    let mut odd = Odd::default();
    let is_suspect = |rounds: &[Sample]| rounds.iter().all(|round| round.is_suspect(per_message));
    let too_many =
        |rounds: &[Sample], buyers: usize| rounds.iter().all(|round| buyers as i64 > round.backlog.unwrap_or(0));
    while rounds.len() < ROUNDS && (is_suspect(&rounds) || too_many(&rounds, suspects.len())) {
        tokio::time::sleep(BETWEEN_ROUNDS).await;
        rounds.push(round(attached, sale, exact.scope()).await?);
    }
    if !suspects.is_empty() {
        odd = buyers.confirm(&suspects).await?;
    }
    if rounds.len() == ROUNDS {
        report.findings.extend(estimate::judge(&rounds, per_message));
        estimate::doubt(&rounds, per_message).into_iter().for_each(|doubt| report.could_not_check(doubt));
    } else {
        (odd.only_in_redis, odd.only_in_ledger) = Default::default();
    }
    report_buyers(report, odd, &rounds);
    let describe = |round: &Sample| {
        let [redis, ledger, sold, backlog] =
            [Some(round.redis.iter().sum()), round.ledger_left(), round.sold, round.backlog]
                .map(|n| n.map_or("-".into(), count));
        sentence!(
            "left in Redis {redis}, left in the ledger {ledger}, sold {sold}, backlog {backlog}",
            redis,
            ledger,
            sold,
            backlog
        )
    };
    rounds.iter().for_each(|round| report.add_evidence(describe(round)));
    Ok(())
}
