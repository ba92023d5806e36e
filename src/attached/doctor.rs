//! Runs each mapping on one sale, and shows the value that it got and how long that took. A fault names its line.

use std::{collections::BTreeSet, time::Instant};

use anyhow::{Result, anyhow};

use super::{
    AttachedStores,
    figures::{Listed, Outbox},
    model::{Key, observation::Placement},
    queues::{self, message::Message, reader::Reader},
    shard::Access,
    suggest::keys_named_after,
};
use crate::{
    config::attach::Identity,
    domain::{
        checks::{Check, Checks, Grade},
        ids::SaleId,
        sorting::CollectOrdered,
        text::{self, count, figure, sentence::Sentence},
    },
};

const FIX_SQL: &str = "Check the statement, [ledger], and the user's right to SELECT.";
const FIX_QUEUE: &str = "Check the queue's order under [[attach.queues]].";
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

/// Names the keys that a wrong mapping may have meant, if the user may scan for them.
async fn with_similar_keys(attached: &AttachedStores, sale: &Listed, why: String) -> String {
    match keys_named_after(&attached.redis, sale.id.as_str()).await.unwrap_or_default() {
        keys if keys.is_empty() => why,
        keys => format!("{why}. Redis has {}", keys.join(", ")),
    }
}

/// Some of the sale's buyers in Redis.
async fn some_buyers(attached: &AttachedStores, sale: &Listed) -> Result<Vec<String>> {
    let mut pages = attached.list_buyers(sale).await?;
    while let Some(page) = attached.next_buyers(sale, &mut pages).await? {
        if !page.is_empty() {
            return Ok(page.into_iter().map(|(buyer, _)| buyer).collect());
        }
    }
    Ok(Vec::new())
}

async fn redis(attached: &AttachedStores, sale: &Listed, has_orders: bool) -> Vec<Check> {
    let mut checks = Checks("redis", Vec::new());
    let config = &attached.config.redis;
    let stock = async {
        let read = attached.sale_in_redis(sale).await?;
        let key = attached.stock_spots(sale, 0)?.0;
        let is_missing = read.is_missing.contains(&true);
        let more = if read.buckets.len() > 1 { format!(" and {} more", read.buckets.len() - 1) } else { String::new() };
        match read.buckets.into_iter().sum::<Result<i64, Sentence>>() {
            Ok(stock) => Ok(Some(format!("{} from {key}{more}", count(stock)))),
            Err(_) if is_missing && config.stock.missing.is_some() => Ok(Some(
                with_similar_keys(attached, sale, format!("no sale is loaded, and {key} is missing")).await + ",",
            )),
            Err(why) => Err(anyhow!(with_similar_keys(attached, sale, why.to_string()).await)),
        }
    };
    timed(&mut checks, "stock", FIX_KEY, stock).await;
    let mut has_no_buyers = false;
    let buyers = async {
        let counted = match config.key_for_each_buyer() {
            Some(_) => Some(Ok(some_buyers(attached, sale).await?.len() as i64)),
            None => attached.sale_in_redis(sale).await?.buyers,
        };
        has_no_buyers = counted == Some(Ok(0));
        shown(counted, count)
    };
    timed(&mut checks, "buyers", FIX_KEY, buyers).await;
    if has_no_buyers && has_orders {
        checks.1.pop();
        let why = format!("Redis has no buyer of sale {} there, and the ledger has orders", sale.id);
        checks.judge("buyers", with_similar_keys(attached, sale, why).await, Some((Grade::Warning, FIX_KEY)));
    }
    if let Some(place) = &config.sold_out {
        let flag = async {
            let state = if attached.sale_in_redis(sale).await?.is_flagged { "set" } else { "not set" };
            Ok(Some(format!("{} is {state}", attached.spot(place, sale, 0)?)))
        };
        timed(&mut checks, "sold_out", FIX_KEY, flag).await;
    }
    checks.1
}

/// Looks up the rows of some finished messages, or of some buyers in Redis.
async fn placed(attached: &AttachedStores, sale: &Listed, has_orders: bool) -> Result<Option<String>> {
    let Some(identity) = attached.config.placed_by() else { return Ok(None) };
    let key = if identity == Identity::Order { Key::Order } else { Key::Buyer };
    let name = |order: Placement| if identity == Identity::Order { order.id } else { order.buyer };
    let mut names: Vec<String> = attached.finished_orders(sale).await.into_iter().filter_map(name).collect();
    let is_from_redis = names.is_empty() && identity == Identity::Buyer;
    if is_from_redis {
        names = some_buyers(attached, sale).await.unwrap_or_default();
    }
    let keys = names.iter().cloned().chain(names.is_empty().then(|| "0".into())).map(key).collect();
    let rows = attached.rows(sale, keys, Access::Read).await?;
    anyhow::ensure!(!rows.has_strays, "it gave ids that it was not asked for: select the column that it compares");
    let found = names.iter().filter(|name| rows.counts[&key(name.to_string())] > 0).count();
    let what = if is_from_redis { "buyers from Redis" } else { "orders from the queues" };
    anyhow::ensure!(
        found > 0 || names.is_empty() || !has_orders,
        "it found no row for {} {what}, though the ledger has orders. It was asked for {}",
        names.len(),
        text::some_of(&names)
    );
    Ok(Some(format!("{found} of {} {what}", names.len())))
}

/// Judges a queue's `order` by its sampled messages.
fn orders_in(messages: &[Message], reader: &Reader, name: &str, sales: &[Listed]) -> (String, Option<Grade>) {
    let orders: Vec<Placement> = messages.iter().filter_map(|message| reader.order_in(message)).collect();
    let named: BTreeSet<&SaleId> = orders.iter().flat_map(|order| &order.lines).map(|line| &line.0).collect_ordered();
    let paths =
        messages.first().map(|message| [message.body().paths(), message.envelope().paths()].concat().join(", "));
    match paths {
        Some(paths) if orders.is_empty() => {
            (format!("no order in the messages of {name}, whose fields are: {paths}"), Some(Grade::Problem))
        }
        Some(paths) if sales.iter().all(|sale| !named.contains(&sale.id)) => {
            let found = text::some_of(named);
            (
                format!("the messages of {name} name no listed sale, but {found}. Their fields are: {paths}"),
                Some(Grade::Warning),
            )
        }
        _ => (format!("{} of {} messages of {name}", orders.len(), messages.len()), None),
    }
}

async fn ledger(checks: &mut Checks, attached: &AttachedStores, sale: &Listed, has_orders: bool) {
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
    timed(checks, "placed", FIX_SQL, placed(attached, sale, has_orders)).await;
    if attached.config.follows_messages() && attached.config.ledger.placed.is_some() {
        let is_declared = attached.config.redis.clear_before_replay.is_empty()
            && attached.config.consumed_queues().all(|queue| queue.is_idempotent || queue.followed().is_none());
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
    /// Samples a sale's orders whose messages are finished. Errors are ignored, because another check reports them.
    async fn finished_orders(&self, sale: &Listed) -> Vec<Placement> {
        let mut orders = Vec::new();
        for (_, reader, log) in self.logs() {
            let finished =
                queues::sample(log).await.unwrap_or_default().into_iter().filter(|(_, is_finished)| *is_finished);
            orders.extend(finished.filter_map(|(message, _)| reader.order_in(&message)));
        }
        orders.retain(|order| order.lines.iter().any(|line| line.0 == sale.id));
        orders
    }

    /// The sale that shows most: one with buyers, or else with a stock key.
    async fn sale_to_try<'a>(&self, sales: &'a [Listed]) -> Option<&'a Listed> {
        let in_redis = self.in_redis(sales).await.unwrap_or_default();
        let shows =
            |at: &usize| in_redis.get(*at).map(|redis| (redis.stocks().is_some(), redis.observed().buyers > Some(0)));
        sales.get((0..sales.len()).rev().max_by_key(shows)?)
    }

    async fn check_queues(&self, sales: &[Listed]) -> Vec<Check> {
        let mut checks = Checks("queue", Vec::new());
        let at = |index: usize, setting: &str, found: &str| {
            self.config.lines.at(&format!("attach.queues.{index}{setting}"), found)
        };
        let started = Instant::now();
        for (index, queue) in self.queues(None).await.into_iter().enumerate() {
            let group = if queue.group.is_empty() { String::new() } else { format!(" for {}", queue.group) };
            let found =
                format!("{} of {}{group} in {} ms", figure(queue.lag), queue.name, started.elapsed().as_millis());
            match (queue.error, queue.lag) {
                (Some(error), _) => checks.judge(
                    "lag",
                    at(index, "", &error),
                    Some((Grade::Problem, "Check its names under [[attach.queues]].")),
                ),
                (None, None) => checks.judge(
                    "lag",
                    at(index, ".group", &found),
                    Some((Grade::Warning, "The group has committed nothing: check its name.")),
                ),
                (None, Some(_)) => checks.judge("lag", found, None),
            }
        }
        for (index, reader, log) in self.logs() {
            let messages =
                queues::sample(log).await.map(|sampled| sampled.into_iter().map(|(message, _)| message).collect());
            let judged = messages
                .map(|messages: Vec<Message>| orders_in(&messages, reader, &self.config.queues[index].name, sales));
            match judged.unwrap_or_else(|error| (format!("{error:#}"), Some(Grade::Problem))) {
                (found, Some(grade)) => checks.judge("order", at(index, ".order", &found), Some((grade, FIX_QUEUE))),
                (found, None) => checks.judge("order", found, None),
            }
        }
        checks.1
    }

    pub async fn check_mappings(&self) -> Vec<Check> {
        let mut in_sql = Checks("ledger", Vec::new());
        let mut sales = Vec::new();
        let listing = async {
            sales = self.sales().await?;
            Ok(Some(text::sales(sales.len()).to_string()))
        };
        timed(&mut in_sql, "sales", FIX_SQL, listing).await;
        let mut checks = Vec::new();
        match self.sale_to_try(&sales).await {
            Some(sale) => {
                in_sql.judge("tried on", format!("sale {}", sale.id), None);
                let has_orders = self.in_sql(sale).await.is_ok_and(|sql| sql.observed(None).sold > Some(0));
                ledger(&mut in_sql, self, sale, has_orders).await;
                checks = redis(self, sale, has_orders).await;
            }
            None => in_sql.judge(
                "mappings",
                "not tried without a sale".into(),
                Some((Grade::Warning, "Check [attach] sales.")),
            ),
        }
        let proof = self
            .config
            .lacks_for_proof()
            .map_or("proved".into(), |mapping| format!("estimated; for a proof, map {mapping}"));
        in_sql.judge("verdicts", proof, None);
        checks.splice(..0, in_sql.1);
        for check in checks.iter_mut().filter(|check| check.state != Grade::Ok) {
            let setting = match check.check {
                "sales" => "attach.sales".into(),
                "outbox" => "attach.outbox.pending".into(),
                name => format!("attach.{}.{name}", check.store),
            };
            check.found = self.config.lines.at(&setting, &check.found);
        }
        checks.extend(self.check_queues(&sales).await);
        checks
    }
}
