//! What each role may do next. All of it is the product's own code.

use futures::{FutureExt, future::LocalBoxFuture};
use rand::{
    RngExt,
    seq::{IndexedRandom, IteratorRandom},
};
use serde_json::{Value, json};
use stockroom::internals::{Attempt, KeeperJob, Limit, Message, OrderId, OrderKey, Settlement};

use super::{checkers::home, run::Run};

const BUYERS: u32 = 150;
pub const KINDS_OF_ACTION: u32 = 24;

#[derive(Debug, Clone)]
pub struct Operation {
    pub id: String,
    pub action: &'static str,
    pub request: Value,
}

#[derive(Debug, Clone)]
pub enum Job {
    /// With `true`, the call is sent twice, as after an answer that was lost.
    Deduct(i64, Vec<Attempt>, bool),
    Settle(Vec<(String, Settlement)>),
    /// A page of the feed.
    Read(String, i64),
    Relay(i64),
    Write(Vec<usize>, Vec<Message>),
    Keep(KeeperJob),
    Act(Operation),
    Observe,
}

impl Job {
    /// Without the ids and times that differ from run to run.
    pub fn name(&self) -> String {
        match self {
            Self::Deduct(bucket, attempts, _) => format!("deduct {} from {bucket}", attempts.len()),
            Self::Settle(batch) => format!("{:?}", Vec::from_iter(batch.iter().map(|request| request.1))),
            Self::Read(_, limit) => format!("read {limit}"),
            Self::Write(indexes, _) => format!("write {indexes:?}"),
            Self::Act(Operation { id, action, request }) => format!("{id} {action} {request}"),
            other => format!("{other:?}"),
        }
    }
}

pub const CHORES: [KeeperJob; 5] =
    [KeeperJob::Credits, KeeperJob::Expiry, KeeperJob::Trim, KeeperJob::Rules, KeeperJob::Rebalance];
pub const ROLES: [fn(&mut Run) -> Option<Job>; 8] = [
    |run| Some(run.buyers()),
    Run::payer,
    |run| Some(Job::Relay(run.any_bucket())),
    |run| {
        let (indexes, messages) = run.network.take_some(&mut run.random);
        Some(Job::Write(indexes, messages))
    },
    |run| Some(Job::Keep(*CHORES.choose(&mut run.random)?)),
    |run| run.operator().map(Job::Act),
    |_| Some(Job::Observe),
    |run| Some(Job::Read(run.reader.cursor(), run.random.random_range(1..9))),
];

impl Run {
    pub fn any_bucket(&mut self) -> i64 {
        self.random.random_range(0..self.buckets as i64)
    }

    fn limit(&self, key: u8) -> Option<Limit> {
        self.checkers.limit.map(|most| Limit(OrderKey::digest(&[key]), most))
    }

    /// Few where each may have several orders, so that they come back.
    fn crowd(&self) -> impl Iterator<Item = String> + use<> {
        (0..if self.checkers.limit.is_some() { BUYERS / 6 } else { BUYERS }).map(|n| format!("u{n}"))
    }

    pub fn attempt(&self, buyer: &str, quantity: i64) -> Attempt {
        let order = OrderId::random(&self.sale.bucket(home(buyer, self.buckets) as u16));
        Attempt { order, buyer: buyer.parse().unwrap(), quantity, limit: self.limit(0) }
    }

    fn buyers(&mut self) -> Job {
        let bucket = self.any_bucket();
        let count = self.random.random_range(1..4);
        let crowd: Vec<String> = self.crowd().filter(|b| home(b, self.buckets) == bucket).collect();
        let mut attempts = Vec::new();
        for _ in 0..count {
            let buyer = crowd.choose(&mut self.random).unwrap();
            let quantity = self.random.random_range(1..4);
            let key = self.random.random_range(0..4);
            attempts.push(Attempt { limit: self.limit(key), ..self.attempt(buyer, quantity) });
        }
        Job::Deduct(bucket, attempts, self.random.random_ratio(1, 6))
    }

    /// Pays, cancels, refunds or lets expire orders whose buyers have had an answer, whatever has become of them since.
    fn payer(&mut self) -> Option<Job> {
        use Settlement::{Cancel, Pay, Refund, WriteOff};
        let placed =
            Vec::from_iter(self.answered.iter().rev().filter(|id| self.checkers.rows.orders.contains_key(*id)).take(8));
        let request = |_| {
            Some((
                (*placed.choose(&mut self.random)?).clone(),
                *[Pay, Pay, Pay, Cancel, Refund, Refund, WriteOff].choose(&mut self.random)?,
            ))
        };
        let mut batch: Vec<(String, Settlement)> = (0..4).map(request).collect::<Option<_>>()?;
        batch.truncate(self.random.random_range(1..=4));
        if self.random.random_ratio(3, 4) {
            return Some(Job::Settle(batch));
        }
        batch.iter().for_each(|(id, _)| {
            self.witness.sql(&format!("UPDATE stockroom_orders SET due_at = -1 WHERE order_id = '{id}'"))
        });
        Some(Job::Keep(KeeperJob::Expiry))
    }

    pub fn operation(&mut self, action: &'static str, mut request: Value) -> Operation {
        request["sale"] = json!("drop");
        let operation = Operation { id: format!("op-{}", self.operations.len()), action, request };
        self.checkers.asked.extend(operation.request["units"].as_i64().map(|units| (operation.id.clone(), units)));
        self.operations.push(operation.clone());
        operation
    }

    /// A new action, or one of the latest again: it may be done, cut off, or running at this moment.
    fn operator(&mut self) -> Option<Operation> {
        let bucket = self.any_bucket();
        let units = self.random.random_range(1..12);
        let some_bucket = self.random.random_bool(0.5).then_some(bucket);
        let kind = if self.random.random() { self.favourite } else { self.random.random_range(0..KINDS_OF_ACTION) };
        let (action, request) = match kind {
            0..4 => return self.operations.iter().rev().take(2).choose(&mut self.random).cloned(),
            4..7 => ("restock", json!({ "units": units, "bucket": some_bucket })),
            7..9 => ("withdraw", json!({ "units": units, "bucket": some_bucket })),
            9 => ("rebalance", json!({})),
            10 => ("replay", json!({})),
            11..13 => ("reconcile", json!({ "occasion": "manual" })),
            13 | 20 | 21 => ("repair", json!({ "bucket": bucket })),
            14 => (*["pause", "resume", "resume"].choose(&mut self.random)?, json!({})),
            15 => (
                "set",
                json!({ "rules": [{ "key": "max_unpersisted", "value": format!("{}", units * 20) }], "alerts": [] }),
            ),
            16 => {
                ("sale create", json!({ "stock": self.checkers.opening_stock, "buckets": self.buckets, "rules": [] }))
            }
            22 | 23 => {
                let buyers = self.crowd().sample(&mut self.random, 12);
                (
                    if kind == 22 { "orders cancel" } else { "orders refund" },
                    json!({ "buyers": buyers, "write_off": units > 8 }),
                )
            }
            17 => ("set-aside retry", json!({})),
            _ => {
                let (seq, units) = self.undoable.pop()?;
                let undo = self.operation("undo", json!({ "seq": seq }));
                self.checkers.asked.insert(undo.id.clone(), units);
                return Some(undo);
            }
        };
        Some(self.operation(action, request))
    }

    pub fn work(&self, job: Job) -> LocalBoxFuture<'static, Result<Value, String>> {
        let steps = self.steps.clone();
        let sale = self.sale.clone();
        let work = async move {
            match job {
                Job::Deduct(bucket, attempts, twice) => {
                    for _ in 0..=usize::from(twice) {
                        steps.pipeline.deduct(&sale.bucket(bucket as u16), &attempts).await?;
                    }
                }
                Job::Settle(batch) => {
                    steps
                        .pipeline
                        .settle(&Vec::from_iter(batch.iter().map(|(order, how)| (order.as_str(), *how))))
                        .await?;
                }
                Job::Read(cursor, limit) => return steps.pipeline.changes(&cursor, limit).await,
                Job::Relay(bucket) => steps.pipeline.publish(&sale.bucket(bucket as u16), &steps.publisher).await?,
                Job::Write(_, messages) => steps.pipeline.book(&messages).await?,
                Job::Keep(chore) => steps.pipeline.keep(chore).await?,
                Job::Act(Operation { id, action, request }) => return steps.act(action, &request, id.parse()?).await,
                Job::Observe => return Ok(json!(steps.status().await)),
            }
            anyhow::Ok(Value::Null)
        };
        work.map(|result| result.map_err(|error| format!("{error:#}"))).boxed_local()
    }
}
