//! Runs each mapping on the first sale, and shows the value that it got and how long that took.

use std::time::Instant;

use anyhow::{Result, anyhow};

use super::{
    AttachedStores,
    figures::{Listed, Outbox},
    model::{Key, observation::Content},
    shard::Access,
};
use crate::config::attach::Identity;
use crate::domain::{
    checks::{Check, Checks, Grade},
    text::{self, count, figure, sentence::Sentence},
};

const FIX_SQL: &str = "Check the statement, [ledger], and the user's right to SELECT.";
const FIX_KEY: &str = "Check the key's name and type under [attach.redis], and the user's right to read it.";

/// Runs and times one check. It is skipped if `read` gives `None`, which means that it is not mapped.
async fn timed(
    checks: &mut Checks,
    name: &'static str,
    fix: &'static str,
    read: impl Future<Output = Result<Option<String>>>,
) {
    let started = Instant::now();
    let result = read.await;
    let ms = started.elapsed().as_secs_f64() * 1e3;
    if let Some(result) = result.transpose() {
        checks.attempt(name, result, |found| format!("{found} in {ms:.1} ms"), fix);
    }
}

fn shown<T>(read: Option<Result<T, Sentence>>, show: impl FnOnce(T) -> String) -> Result<Option<String>> {
    read.map(|figure| figure.map(show).map_err(|why| anyhow!(why))).transpose()
}

async fn redis(attached: &AttachedStores, sale: &Listed) -> Vec<Check> {
    let mut checks = Checks("redis", Vec::new());
    let read = async || attached.sale_in_redis(sale).await;
    let stock = async {
        let buckets = read().await?.buckets;
        let key = attached.stock_spots(sale, 0).0;
        let more = if buckets.len() > 1 { format!(" and {} more", buckets.len() - 1) } else { String::new() };
        shown(Some(buckets.into_iter().sum()), |stock| format!("{} from {key}{more}", count(stock)))
    };
    timed(&mut checks, "stock", FIX_KEY, stock).await;
    timed(&mut checks, "buyers", FIX_KEY, async { shown(read().await?.buyers, count) }).await;
    checks.1
}

async fn ledger(checks: &mut Checks, attached: &AttachedStores, sale: &Listed) {
    let Some(mut visit) = attached
        .visit()
        .await
        .map_err(|error| checks.judge("connection", format!("{error:#}"), Some((Grade::Problem, FIX_SQL))))
        .ok()
    else {
        return;
    };
    timed(checks, "stock", FIX_SQL, async { shown(visit.stock(sale).await?, |stock| count(stock.values().sum())) })
        .await;
    timed(checks, "total", FIX_SQL, async { shown(visit.total(sale).await?, count) }).await;
    timed(checks, "sold", FIX_SQL, async { shown(visit.sold(sale).await?, count) }).await;
    let outbox = async {
        shown(visit.outbox(Some(sale)).await?, |Outbox { backlog: outbox, .. }| {
            format!("{} pending, oldest {}", figure(outbox.pending), outbox.oldest_ms.map_or("-".into(), text::span))
        })
    };
    timed(checks, "outbox", FIX_SQL, outbox).await;
    visit.end().await.ok();
    let buyers = async {
        let Some(query) = &attached.config.ledger.buyers else { return Ok(None) };
        let mut rows = 0;
        let mut visit = attached.visit().await?;
        visit.each_buyer(query, sale, |_| rows += 1).await?;
        visit.end().await.map(|()| Some(format!("{} rows", count(rows))))
    };
    timed(checks, "buyers", FIX_SQL, buyers).await;
    let placed = async {
        let (mut keys, what): (Vec<Key>, _) = match attached.config.placed_by() {
            None => return Ok(None),
            Some(Identity::Order) => (attached.sampled_orders(sale).await, "orders from the queues"),
            Some(Identity::Buyer) => match attached.buyer_keys(sale).await.unwrap_or_default().first() {
                Some(key) => (
                    attached.redis.buyers_page(key, 0).await?.1.into_iter().map(Key::Buyer).collect(),
                    "buyers from Redis",
                ),
                None => (Vec::new(), "buyers from Redis"),
            },
        };
        let sampled = keys.len();
        let any = if attached.config.placed_by() == Some(Identity::Order) { Key::Order } else { Key::Buyer };
        keys.extend(keys.is_empty().then(|| any("0".into())));
        let rows = attached.rows(sale, keys, Access::Read).await?;
        anyhow::ensure!(!rows.has_strays, "it gave ids that it was not asked for: select the column that it compares");
        Ok(Some(format!("{} of {sampled} {what}", rows.counts.values().filter(|count| **count > 0).count())))
    };
    timed(checks, "placed", FIX_SQL, placed).await;
    if attached.config.follows_messages() && attached.config.ledger.placed.is_some() {
        let is_declared =
            attached.config.consumed_queues().all(|queue| queue.is_idempotent || queue.followed().is_none());
        let fix = "Replay will hold lost orders back. Add a unique key, or set idempotent = true if the consumer ignores a second copy.";
        match attached.has_unique_key().await {
            Ok(true) => checks.judge("unique key", "one covers what placed asks by".into(), None),
            Ok(false) => checks.judge(
                "unique key",
                "none covers what placed asks by".into(),
                (!is_declared).then_some((Grade::Warning, fix)),
            ),
            Err(error) => checks.judge("unique key", format!("{error:#}"), Some((Grade::Warning, fix))),
        }
    }
    if let Ok(Some(replica)) = attached.replica().await {
        let fix = "Orders are called lost only once it has passed them. The primary gives quicker verdicts.";
        checks.judge("replica", format!("{} is one", replica.name), Some((Grade::Warning, fix)));
    }
    for (name, _) in [("restock", &attached.config.ledger.restock), ("replay", &attached.config.outbox.replay)]
        .iter()
        .filter(|change| change.1.is_some())
    {
        checks.judge(name, "not run, as it writes".into(), None);
    }
}

impl AttachedStores {
    /// Samples order ids from a sale's messages. Errors are ignored, because another check reports them.
    async fn sampled_orders(&self, sale: &Listed) -> Vec<Key> {
        let mut ids = Vec::new();
        for (_, reader, log) in self.logs() {
            for message in super::queues::sample(log).await.unwrap_or_default() {
                if let Content::Order(order) = reader.content(&message) {
                    ids.extend(order.id.filter(|_| order.lines.iter().any(|line| line.0 == sale.id)).map(Key::Order));
                }
            }
        }
        ids
    }

    pub async fn check_mappings(&self) -> Vec<Check> {
        let mut in_sql = Checks("ledger", Vec::new());
        let mut first = None;
        let sales = async {
            let sales = self.sales().await?;
            first = sales.first().cloned();
            Ok(Some(format!(
                "{} sales, the first {},",
                sales.len(),
                first.as_ref().map_or("-", |sale| sale.id.as_str())
            )))
        };
        timed(&mut in_sql, "sales", FIX_SQL, sales).await;
        let mut in_redis = Vec::new();
        match &first {
            Some(sale) => {
                ledger(&mut in_sql, self, sale).await;
                in_redis = redis(self, sale).await;
            }
            None => in_sql.judge(
                "mappings",
                "not tried without a sale".into(),
                Some((Grade::Warning, "Check [attach] sales.")),
            ),
        }
        let mut queues = Checks("queue", Vec::new());
        let started = Instant::now();
        for queue in self.queues(None).await {
            let found = format!(
                "{} of {}{} in {} ms",
                figure(queue.lag),
                queue.name,
                if queue.group.is_empty() { String::new() } else { format!(" for {}", queue.group) },
                started.elapsed().as_millis()
            );
            let no_commit =
                queue.lag.is_none().then_some((Grade::Warning, "The group has committed nothing: check its name."));
            let fault = queue
                .error
                .as_ref()
                .map(|_| (Grade::Problem, "Check its names under [[attach.queues]]."))
                .or(no_commit);
            queues.judge("lag", queue.error.unwrap_or(found), fault);
        }
        for (index, reader, log) in self.logs() {
            let name = &self.config.queues[index].name;
            let orders = async {
                let messages = super::queues::sample(log).await?;
                let orders = messages.iter().filter(|message| reader.holds_an_order(message)).count();
                let paths = messages.first().map(|message| message.paths().join(", ")).unwrap_or_default();
                anyhow::ensure!(
                    orders > 0 || messages.is_empty(),
                    "no order in the messages of {name}, whose fields are: {paths}"
                );
                Ok(Some(format!("{orders} of {} messages of {name}", messages.len())))
            };
            timed(&mut queues, "order", "Check the queue's order under [[attach.queues]].", orders).await;
        }
        let proof = self
            .config
            .lacks_for_proof()
            .map_or("proved".into(), |mapping| format!("estimated; for a proof, map {mapping}"));
        in_sql.judge("verdicts", proof, None);
        [in_sql.1, in_redis, queues.1].into_iter().flatten().collect()
    }
}
