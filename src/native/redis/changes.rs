//! The calls that change a bucket.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use redis::{ScriptInvocation, Value};

use super::{SaleRedis, scripts};
use crate::domain::{
    BucketNo, Units,
    ids::{self, BucketKey, Buyer, Epoch, OpId, OrderId, SaleId, Seq},
    limits,
    sale::Sale,
    stock::{
        bucket::Book,
        entry::Limit,
        held::{HeldOrder, HeldOrders},
        order::Credit,
        rebalance::{self, Move},
    },
    text::sentence::sentence,
};

const BUYERS_PER_CALL: usize = 1_000;
const WAIT_FOR_REPLICAS_MS: u32 = 500;
/// The closing time of a sale that has none: the largest integer that Lua holds exactly.
const NEVER: i64 = 1 << 53;

#[derive(Debug, Clone)]
pub struct Attempt {
    pub order: OrderId,
    pub buyer: Buyer,
    pub quantity: Units,
    pub limit: Option<Limit>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Accepted,
    Refused(Refusal),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    /// The buyer already holds the order with this id.
    Duplicate(String),
    /// The buyer would hold more units than the sale allows.
    OverLimit,
    /// This bucket has too little. Others may have more.
    Short,
    NotOpen,
    /// Too many units await the ledger.
    Backlogged,
    /// The bucket is missing, fenced or edited, so it fails closed.
    Broken,
    /// The server is not one that the ledger knows for this sale, so it may have forgotten orders.
    NewPrimary,
}

/// A journal entry that holds accepted orders, and the server that wrote it.
#[derive(Clone)]
pub struct Receipt {
    pub epoch: Epoch,
    pub seq: Seq,
    /// The server's run id. It is empty if this user may not ask for it.
    pub server: String,
    pub payload: Bytes,
}

/// The answers to a batch, and the bucket as it stood afterwards if it is open.
pub struct Decision {
    pub answers: Vec<Answer>,
    pub after: Option<(Units, Epoch, Seq)>,
    pub receipt: Option<Receipt>,
}

/// Builds the deduct call. It precomputes what it can, because one Redis thread serves all gateways.
fn deduction(
    redis: &SaleRedis,
    key: &BucketKey,
    attempts: &[&Attempt],
    servers: &str,
) -> Result<ScriptInvocation<'static>> {
    let buyers: HashSet<&Buyer> = attempts.iter().map(|one| &one.buyer).collect();
    let is_plain = buyers.len() == attempts.len()
        && attempts.iter().all(|one| one.limit.as_ref().is_none_or(|limit| one.quantity <= limit.1));
    let units: Units = if is_plain { attempts.iter().map(|one| one.quantity).sum() } else { 0 };
    let version = if attempts.iter().any(|one| one.limit.is_some()) { 2 } else { 1 };
    let orders: Vec<Journaled<'_>> =
        attempts.iter().map(|one| Journaled(&one.order, &one.buyer, one.quantity, one.limit.as_ref())).collect();
    let mut call = redis.call(&scripts::DEDUCT, key);
    call.arg(serde_json::to_string(&orders)?).arg(orders.len()).arg(units).arg(version).arg(servers);
    for Attempt { order, buyer, quantity, limit } in attempts {
        call.arg(buyer.as_str());
        match limit {
            Some(Limit(key, _)) => {
                call.arg(HeldOrders(vec![HeldOrder(order.to_string(), *quantity, key.to_string())]).stored())
            }
            None => call.arg(order.as_str()),
        };
    }
    let mut stems: Vec<&str> = attempts.iter().map(|one| ids::stem(one.order.as_str())).collect();
    stems.dedup();
    call.arg(stems);
    Ok(call)
}

/// A `Deduction` that borrows its parts.
#[derive(serde::Serialize)]
struct Journaled<'a>(
    &'a OrderId,
    &'a Buyer,
    Units,
    #[serde(skip_serializing_if = "Option::is_none")] Option<&'a Limit>,
);

/// Splits credits into batches, limiting both the credits and the orders that they free in each call.
fn batches(credits: Vec<&Credit>) -> Vec<Vec<&Credit>> {
    let mut batches: Vec<Vec<&Credit>> = Vec::new();
    let mut room = 0;
    for credit in credits {
        let size = credit.frees.len().max(1);
        match batches.last_mut().filter(|_| size <= room) {
            Some(batch) => batch.push(credit),
            None => {
                batches.push(vec![credit]);
                room = limits::BATCH;
            }
        }
        room = room.saturating_sub(size);
    }
    batches
}

impl SaleRedis {
    /// Only `primaries` may sell, or a server that has joined them without replacing one. An empty list allows any.
    pub async fn deduct(&self, key: &BucketKey, attempts: &[&Attempt], primaries: &[String]) -> Result<Decision> {
        let (server, decision) = self.deduct_on(key, attempts, &self.with_hidden_servers(primaries)).await?;
        let is_new = decision.answers.contains(&Answer::Refused(Refusal::NewPrimary));
        if is_new && self.is_beside(&server, primaries).await? {
            return Ok(self.deduct_on(key, attempts, &server).await?.1);
        }
        Ok(decision)
    }

    /// Returns the run id of the server that answered, with its decision.
    async fn deduct_on(&self, key: &BucketKey, attempts: &[&Attempt], servers: &str) -> Result<(String, Decision)> {
        let call = deduction(self, key, attempts, servers)?;
        let (server, entry, stock, epoch, seq, answers): (String, Vec<u8>, Units, i64, i64, Vec<Value>) =
            self.announcing([&key.sale], self.for_deductions.run(&call)).await?;
        let (epoch, seq) = (Epoch(epoch), Seq(seq));
        let answer = |value: Value| {
            Ok(Answer::Refused(match value {
                Value::Int(0) => return Ok(Answer::Accepted),
                Value::Int(1) => Refusal::Short,
                Value::Int(2) => Refusal::NotOpen,
                Value::Int(3) => Refusal::Backlogged,
                Value::Int(5) => Refusal::OverLimit,
                Value::Int(6) => Refusal::NewPrimary,
                Value::Int(_) => Refusal::Broken,
                earlier => Refusal::Duplicate(redis::from_redis_value(earlier)?),
            }))
        };
        let mut answers: Vec<Answer> = answers.into_iter().map(answer).collect::<Result<_>>()?;
        answers.resize(attempts.len(), Answer::Accepted);
        let names_an_order =
            |answer: &Answer| matches!(answer, Answer::Accepted | Answer::Refused(Refusal::Duplicate(_)));
        if self.wait_replicas > 0 && answers.iter().any(names_an_order) {
            let wait = redis::cmd("WAIT").arg(self.wait_replicas).arg(WAIT_FOR_REPLICAS_MS).to_owned();
            let copies: u32 = self.for_deductions.query_at(&self.key(key, "state"), wait).await?;
            ensure!(
                copies >= self.wait_replicas,
                "only {copies} of {} Redis replicas confirmed in time",
                self.wait_replicas
            );
        }
        let receipt =
            (!entry.is_empty()).then(|| Receipt { epoch, seq, server: server.clone(), payload: entry.into() });
        Ok((server, Decision { answers, after: (epoch.0 > 0).then_some((stock, epoch, seq)), receipt }))
    }

    /// Runs scripts on many buckets at once, and returns their results in order.
    async fn run_all(&self, calls: Vec<(&SaleId, ScriptInvocation<'static>)>) -> Result<Vec<i64>> {
        let runs: Vec<_> = calls.iter().map(|(_, call)| self.link.run::<i64>(call)).collect();
        let sales: Vec<&SaleId> = calls.iter().map(|(sale, _)| *sale).collect();
        self.announcing(sales, stream::iter(runs).buffered(64).try_collect()).await
    }

    /// Applies credits, each once. Returns the units that their buckets could not take.
    pub async fn credit(&self, credits: &[Credit]) -> Result<Units> {
        let mut by_bucket: BTreeMap<(&BucketKey, Epoch), Vec<&Credit>> = BTreeMap::new();
        for credit in credits {
            by_bucket.entry((&credit.key, credit.epoch)).or_default().push(credit);
        }
        let mut calls = Vec::new();
        let mut units = Vec::new();
        for ((key, epoch), credits) in by_bucket {
            for batch in batches(credits) {
                let mut call = self.call(&scripts::CREDIT, key);
                call.arg(epoch.0).arg(rebalance::HOLD);
                for credit in &batch {
                    let kind: &str = credit.kind.into();
                    call.arg(credit.id.as_str())
                        .arg(kind)
                        .arg(credit.units)
                        .arg(credit.addition())
                        .arg(credit.frees.len())
                        .arg(&credit.frees);
                }
                calls.push(call);
                units.push(batch.iter().map(|credit| credit.units).sum::<Units>());
            }
        }
        // Every call runs even if one fails, so a broken bucket holds up no other.
        let runs: Vec<_> = calls.iter().map(|call| self.link.run::<bool>(call)).collect();
        let sales: Vec<&SaleId> = credits.iter().map(|credit| &credit.key.sale).collect();
        let results: Vec<Result<bool>> = self.announcing(sales, stream::iter(runs).buffered(64).collect()).await;
        results.into_iter().zip(units).map(|(applied, units)| Ok(if applied? { 0 } else { units })).sum()
    }

    /// Withdraws up to `units`, or transfers them `to` another bucket. Returns how many the operation took.
    pub async fn debit(
        &self,
        key: &BucketKey,
        epoch: Epoch,
        op: &OpId,
        units: Units,
        to: Option<BucketNo>,
    ) -> Result<Units> {
        let mut call = self.call(&scripts::DEBIT, key);
        call.arg(epoch.0).arg(op.as_str()).arg(units).arg(to.map(|to| to.to_string()).unwrap_or_default());
        match self.announcing([&key.sale], self.link.run(&call)).await? {
            taken @ 0.. => Ok(taken),
            _ => bail!(sentence!(
                "bucket {bucket} has drifted or is being repaired, and gives no units",
                bucket = key.bucket
            )),
        }
    }

    /// What an operation has withdrawn from a bucket in this epoch, by the mark that `debit.lua` leaves.
    pub async fn withdrawn(&self, key: &BucketKey, epoch: Epoch, op: &OpId) -> Result<Units> {
        let field = async |part: &str, name: &str| {
            self.link.query::<Option<i64>>(redis::cmd("HGET").arg(self.key(key, part)).arg(name)).await
        };
        let units = field("applied", &format!("debit::{op}")).await?;
        let is_that_epoch = field("state", "epoch").await? == Some(epoch.0);
        Ok(units.filter(|_| is_that_epoch).unwrap_or(0))
    }

    /// Starts the moves, each once per operation. Returns the units that left each one's bucket.
    pub async fn start_moves(&self, sale: &SaleId, moves: &[Move], op: &OpId) -> Vec<Result<Units>> {
        let start = |step: &Move| {
            let Move { from, epoch, to, units } = *step;
            async move { self.debit(&sale.bucket(from), epoch, op, units, Some(to)).await }
        };
        let started: Vec<_> = moves.iter().map(start).collect();
        stream::iter(started).buffer_unordered(64).collect().await
    }

    /// Creates each load's bucket, fenced, unless Redis has that epoch or a later one.
    pub async fn load(&self, loads: &[Credit]) -> Result<()> {
        let load = |credit: &Credit| {
            let mut call = self.call(&scripts::LOAD, &credit.key);
            call.arg(credit.epoch.0).arg(credit.id.as_str()).arg(credit.units).arg(credit.addition());
            call
        };
        self.run_all(loads.iter().map(|credit| (&credit.key.sale, load(credit))).collect()).await.map(drop)
    }

    pub async fn load_buyers(&self, key: &BucketKey, epoch: Epoch, buyers: &[(&str, &HeldOrders)]) -> Result<()> {
        for some in buyers.chunks(BUYERS_PER_CALL) {
            let mut call = self.call(&scripts::LOAD_BUYERS, key);
            call.arg(epoch.0);
            for (buyer, holding) in some {
                call.arg(buyer).arg(holding.stored());
            }
            ensure!(
                self.link.run::<bool>(&call).await?,
                "bucket {} changed while its buyers were being loaded",
                key.bucket
            );
        }
        Ok(())
    }

    /// Stops all changes to these buckets, unless Redis has a later epoch of them.
    pub async fn fence(&self, buckets: &[(BucketKey, Epoch)]) -> Result<()> {
        self.set_fences(buckets, "repair").await.map(drop)
    }

    /// Lets loaded buckets sell. Returns how many are open.
    pub async fn unfence(&self, buckets: &[(BucketKey, Epoch)]) -> Result<usize> {
        self.set_fences(buckets, "open").await
    }

    async fn set_fences(&self, buckets: &[(BucketKey, Epoch)], how: &str) -> Result<usize> {
        let fence = |(key, epoch): &(BucketKey, Epoch)| {
            let mut call = self.call(&scripts::FENCE, key);
            call.arg(epoch.0).arg(how);
            call
        };
        Ok(self
            .run_all(buckets.iter().map(|bucket| (&bucket.0.sale, fence(bucket))).collect())
            .await?
            .into_iter()
            .filter(|done| *done == 1)
            .count())
    }

    /// Copies the sale's rules and pauses into its buckets and the registry.
    pub async fn publish_rules(&self, sale: &Sale) -> Result<()> {
        let rules = &sale.rules;
        let closes_at = if rules.is_closed() { 0 } else { rules.closes_at.unwrap_or(NEVER) };
        let cap = (rules.max_unpersisted / Units::from(sale.buckets)).max(1);
        let copy = |key: BucketKey| {
            let mut call = self.call(&scripts::RULES, &key);
            call.arg(sale.rules_version).arg(rules.opens_at.unwrap_or(0)).arg(closes_at).arg(cap).arg(sale.pauses.0);
            call
        };
        self.run_all(sale.keys().map(|key| (&sale.id, copy(key))).collect()).await?;
        self.register(sale).await
    }

    /// Tells a bucket what the ledger has, and trims its journal below that.
    pub async fn trim(&self, key: &BucketKey, book: &Book) -> Result<()> {
        const MORE: i64 = 2;
        let mut call = self.call(&scripts::TRIM, key);
        call.arg(book.epoch.0).arg(book.seen.persisted().0).arg(&book.persisted_entry).arg(book.arrived());
        while self.link.run::<i64>(&call).await? == MORE {}
        Ok(())
    }
}
