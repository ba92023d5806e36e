//! Drafts an `[attach]` table from a bounded look at the team's keys, tables and consumer groups.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use anyhow::Result;
use serde::Serialize;

use super::{
    queues::{self, message::Reader},
    redis::{Held, Location, Redis},
    shard::{Access, Shard, Values},
};
use crate::{
    clients::{kafka::Topic, sql::Dialect},
    config::{
        Config,
        attach::{self, Broker, OrderFields},
        statement::Statement,
    },
    domain::text::harmless,
};

const STOCK_WORDS: [&str; 7] = ["surplus", "avail", "remain", "left", "stock", "inventory", "count"];
const ITEM_WORDS: [&str; 7] = ["voucher", "sku", "goods", "item", "product", "sale", "sid"];
const BUYER_WORDS: [&str; 5] = ["user", "buyer", "customer", "member", "order"];

const QUEUES_SAMPLED: usize = 20;
const UNIT_WORDS: [&str; 4] = ["quantity", "qty", "units", "buycount"];
const PAUSE_WORDS: [&str; 3] = ["suspend", "pause", "switch"];

#[derive(Serialize)]
struct Pattern {
    key: String,
    keys: usize,
    #[serde(skip)]
    example: String,
    holds: String,
    fields: Vec<String>,
}

#[derive(Serialize)]
pub struct Draft {
    patterns: Vec<Pattern>,
    tables: BTreeMap<String, Vec<String>>,
    /// Each queue's kind, its name, and a group that reads it.
    queues: Vec<(&'static str, String, String)>,
    /// For each entry of `queues`, the message fields that seem to hold the order.
    #[serde(skip)]
    orders: Vec<Option<OrderFields>>,
    unread: Vec<String>,
    pub config: String,
}

/// The first run of digits is taken for the sale, and the second for the bucket.
fn pattern(key: &str) -> String {
    let letters: Vec<char> = key.chars().collect();
    let mut names = ["<sale>", "<bucket>"].into_iter();
    let runs = letters.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(
        |run| if run[0].is_ascii_digit() { names.next().unwrap_or("0").into() } else { run.iter().collect::<String>() },
    )
    .collect()
}

fn rank(name: &str, words: &[&str]) -> Option<usize> {
    // "account" and "discount" must not match "count". An account's key may also contain someone's address.
    let name = name.to_lowercase().replace("account", " ").replace("discount", " ");
    words.iter().position(|word| name.contains(word))
}

fn best<'a>(names: impl IntoIterator<Item = &'a String>, words: &[&str]) -> Option<&'a String> {
    names.into_iter().filter_map(|name| Some((rank(name, words)?, name))).min().map(|found| found.1)
}

async fn patterns(redis: &Redis) -> Result<Vec<Pattern>> {
    let mut groups: BTreeMap<String, (usize, String)> = BTreeMap::new();
    for key in redis.sample_keys().await?.into_iter().filter(|key| !key.starts_with("stockroom:")) {
        groups.entry(pattern(&key)).or_insert((0, key)).0 += 1;
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    let telling = |key: &str| {
        rank(key, &STOCK_WORDS)
            .or(rank(key, &["bucket", "stream", "order", "buyer"]))
            .or(rank(key, &PAUSE_WORDS))
            .is_some()
    };
    groups.sort_by_key(|(key, (count, _))| Reverse((telling(key), *count)));
    let mut patterns = Vec::new();
    // A one-off key with no known word in it is skipped: it may be a session, whose name is a secret.
    for (key, (keys, example)) in groups.into_iter().filter(|(key, (count, _))| telling(key) || *count > 1).take(25) {
        let kind = redis.types([example.as_str()].into_iter()).await?.into_iter().flatten().collect::<String>();
        let is_number = matches!(
            redis.inspect(&[Location { key: example.clone(), field: None }]).await?.as_slice(),
            [Held::Number(_)]
        );
        let mut fields = if kind == "hash" { redis.some_fields(&example).await? } else { Vec::new() };
        fields.retain(|field| rank(field, &STOCK_WORDS).is_some());
        patterns.push(Pattern { key, keys, example, holds: if is_number { "number".into() } else { kind }, fields });
    }
    Ok(patterns)
}

async fn tables(shard: &Shard) -> Result<BTreeMap<String, Vec<String>>> {
    let from = "FROM information_schema.columns WHERE table_schema =";
    let query = match shard.dialect {
        Dialect::MySql => {
            format!("SELECT table_name, column_name {from} DATABASE() ORDER BY 1, ordinal_position LIMIT 4000")
        }
        Dialect::Postgres => format!(
            "SELECT table_name::text, column_name::text {from} current_schema() ORDER BY 1, ordinal_position LIMIT 4000"
        ),
        Dialect::Sqlite => {
            "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table' LIMIT 4000"
                .into()
        }
    };
    let mut transaction = shard.begin(Access::Read, Duration::from_secs(5)).await?;
    let mut tables: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for row in transaction.rows(&Statement::from(query), Values::default(), 4_000).await? {
        let [table, column] = [0, 1].map(|index| row[index].text().unwrap_or_default());
        tables.entry(table).or_default().push(column);
    }
    transaction.end(false).await.map(|()| tables)
}

fn quoted(text: impl Into<String>) -> String {
    toml::Value::String(text.into()).to_string()
}

impl Draft {
    fn add_queues(&mut self, kind: &'static str, found: Result<Vec<(String, String)>>) {
        match found {
            Ok(pairs) => self.queues.extend(pairs.into_iter().map(|(name, group)| (kind, name, group))),
            Err(error) => self.unread.push(format!("{error:#}")),
        }
    }

    fn redis_lines(&self) -> Vec<String> {
        let holding =
            |kinds: &'static [&str]| self.patterns.iter().filter(|pattern| kinds.contains(&pattern.holds.as_str()));
        let counters = holding(&["number", "list"]).chain(holding(&["hash"]).filter(|hash| !hash.fields.is_empty()));
        let stock = counters.min_by_key(|pattern| {
            (!pattern.key.contains("<sale>"), rank(&pattern.key, &STOCK_WORDS).unwrap_or(usize::MAX))
        });
        let field = stock
            .and_then(|stock| best(&stock.fields, &STOCK_WORDS))
            .map(|field| format!(", field = {}", quoted(field)))
            .unwrap_or_default();
        let key = stock.map_or("stock:<sale>", |stock| &stock.key);
        let mut lines = vec![format!(
            "stock = {{ key = {}{field} }}{}",
            quoted(key),
            if stock.is_some() { "" } else { "    # no counter was found" }
        )];
        if key.contains("<bucket>") {
            lines.push(
                match holding(&["number"])
                    .find(|other| !other.key.contains("<bucket>") && rank(&other.key, &["bucket"]).is_some())
                {
                    Some(count) => format!("buckets = {{ key = {} }}", quoted(&count.key)),
                    None => "buckets = 1    # set their number".into(),
                },
            );
        }
        let buyers = holding(&["set", "hash"])
            .find(|set| set.key != key && set.key.contains("<sale>") && rank(&set.key, &BUYER_WORDS).is_some());
        lines.extend(buyers.map(|buyers| format!("buyers = {{ key = {} }}", quoted(&buyers.key))));
        let switch = holding(&["number", "string"])
            .find(|other| other.key.contains("<sale>") && rank(&other.key, &PAUSE_WORDS).is_some());
        lines.extend(switch.map(|switch| format!("# pause = {{ key = {}, value = \"1\" }}", quoted(&switch.key))));
        lines.push("# negative = \"sold-out\"    # if the counter goes below zero in normal use".into());
        lines
    }

    /// The `sales` setting, and the tables for SQL.
    fn sql_lines(&self) -> (String, Vec<String>) {
        let is_order = |table: &str| rank(table, &["order"]).is_some();
        let id_in = |columns: &'_ Vec<String>| {
            let ids = columns
                .iter()
                .filter(|column| rank(column, &STOCK_WORDS).is_none() && (column.ends_with("id") || *column == "sku"));
            best(ids, &ITEM_WORDS).or(columns.iter().find(|column| *column == "id")).cloned()
        };
        let stocks = self.tables.iter().filter(|(table, _)| !is_order(table));
        let stocks = stocks.filter_map(|(table, columns)| Some((best(columns, &STOCK_WORDS)?, id_in(columns)?, table)));
        let Some((stock, id, table)) = stocks.min_by_key(|found| rank(found.0, &STOCK_WORDS)) else {
            return ("[]    # list their ids".into(), Vec::new());
        };
        let mut lines = vec![
            "\n[attach.ledger]".into(),
            format!("stock = {}", quoted(format!("SELECT {stock} FROM {table} WHERE {id} = <sale>"))),
        ];
        let orders = self
            .tables
            .iter()
            .filter(|(table, _)| is_order(table))
            .filter_map(|(table, columns)| Some((table, columns, id_in(columns).filter(|id| id != "id")?)));
        if let Some((orders, columns, item)) = orders.max_by_key(|found| found.2 == id) {
            lines.push("# Leave cancelled orders out, and use SUM if an order can be of several units.".into());
            lines.push(format!("sold = {}", quoted(format!("SELECT COUNT(*) FROM {orders} WHERE {item} = <sale>"))));
            let buyer = best(columns, &BUYER_WORDS[..4]);
            if let Some(buyer) = buyer {
                let buyers = format!("SELECT {buyer} FROM {orders} WHERE {item} = <sale>");
                lines.push(format!("buyers = {}", quoted(&buyers)));
                lines.push("# Keep cancelled orders in this one.".into());
                lines.push(format!("placed = {}", quoted(format!("{buyers} AND {buyer} IN (<buyers>)"))));
            }
        }
        lines.push(format!(
            "# restock = {}",
            quoted(format!("UPDATE {table} SET {stock} = {stock} + <units> WHERE {id} = <sale>"))
        ));
        if let Some(outbox) = best(self.tables.keys(), &["outbox", "task"]) {
            lines.push(format!(
                "\n# [attach.outbox]\n# pending = {}",
                quoted(format!("SELECT COUNT(*) FROM {outbox} WHERE state <> 'complete'"))
            ));
        }
        (quoted(format!("SELECT DISTINCT {id} AS id FROM {table}")), lines)
    }

    fn write(&self) -> String {
        let found = self
            .patterns
            .iter()
            .map(|pattern| format!("key {} ({}, {} seen)", pattern.key, pattern.holds, pattern.keys));
        let tables =
            self.tables.iter().take(40).map(|(table, columns)| format!("table {table}({})", columns.join(", ")));
        let notes = found.chain(tables).chain(self.unread.iter().map(|why| format!("not read: {why}")));
        let mut lines = vec![
            "# A draft: every line is a guess. Add it to your config, and check it with `stockroom doctor`.".to_owned(),
        ];
        lines.extend(notes.map(|note| format!("#   {}", harmless(&note))));
        let (sales, sql) = self.sql_lines();
        lines.push(format!("\n[attach]\nsales = {sales}\n\n[attach.redis]"));
        lines.extend(self.redis_lines().into_iter().chain(sql));
        for ((kind, name, group), order) in self.queues.iter().zip(&self.orders) {
            lines.push(format!("\n[[attach.queues]]\n{kind} = {}", quoted(name)));
            lines.extend((!group.is_empty()).then(|| format!("group = {}", quoted(group))));
            lines.extend(
                (*kind == "rabbitmq" && rank(name, &["dead", "dlq", "dlx"]).is_some())
                    .then(|| "dead_letters = true".into()),
            );
            lines.extend(order.as_ref().map(|OrderFields { sale, buyer, units, .. }| {
                let units = units.as_ref().map(|units| format!(", units = {}", quoted(units))).unwrap_or_default();
                format!(
                    "order = {{ sale = {}, buyer = {}{units} }}",
                    quoted(sale),
                    quoted(buyer.as_deref().unwrap_or_default())
                )
            }));
        }
        lines.join("\n")
    }
}

/// Guesses a queue's order fields, choosing those that find an order in the most sampled messages.
async fn order_fields(
    (kind, name, group): &(&str, String, String),
    config: &Config,
    redis: &Redis,
) -> Result<Option<OrderFields>> {
    let broker = match *kind {
        "stream" => Broker::Stream,
        "topic" => Broker::Kafka,
        "rocketmq" => Broker::RocketMq,
        _ => return Ok(None),
    };
    let queue = queues::open(&attach::Queue::new(broker, name.clone(), group.clone()), config, redis)?;
    let Some(log) = queue.log() else { return Ok(None) };
    let messages = queues::sample(log).await?;
    let guess = |paths: Vec<String>| {
        let by_last_step = |words: &[&str], is_id: bool| {
            let score = |path: &String| {
                let name = path.rsplit('.').next()?.to_lowercase();
                // A field that is named just `id` is ranked by its whole path.
                Some((is_id && !name.ends_with("id"), rank(if name == "id" { path } else { &name }, words)?))
            };
            paths.iter().filter_map(|path| Some((score(path)?, path))).min().map(|(_, path)| path.clone())
        };
        Some(OrderFields {
            sale: by_last_step(&ITEM_WORDS, true)?,
            buyer: Some(by_last_step(&BUYER_WORDS[..4], true)?),
            units: by_last_step(&UNIT_WORDS, false),
            ..OrderFields::default()
        })
    };
    let guesses = messages.iter().take(10).filter_map(|message| guess(message.paths()));
    Ok(guesses.max_by_key(|fields| {
        let reader = Reader::new(fields, &[]);
        messages.iter().filter(|message| reader.holds_an_order(message)).count()
    }))
}

/// Drafts the config. It needs only the stores' addresses.
pub async fn suggest(config: &Config) -> Result<Draft> {
    let redis = Redis::new(&config.redis);
    let mut draft = Draft {
        patterns: patterns(&redis).await?,
        tables: BTreeMap::new(),
        queues: Vec::new(),
        orders: Vec::new(),
        unread: Vec::new(),
        config: String::new(),
    };
    for stream in draft.patterns.iter().filter(|pattern| pattern.holds == "stream") {
        let groups = redis.stream_groups(&stream.example).await?;
        draft.queues.extend(groups.into_iter().map(|group| ("stream", stream.example.clone(), group.0)));
    }
    if let Some(url) = config.ledger.all().first() {
        match tables(&Shard::new(url)?).await {
            Ok(tables) => draft.tables = tables,
            Err(error) => draft.unread.push(format!("{error:#}")),
        }
    }
    if config.kafka.is_set() {
        draft.add_queues("topic", Topic::new(&config.kafka)?.consumed_topics().await);
    }
    if let Some(rocketmq) = &config.rocketmq {
        draft.add_queues("rocketmq", queues::rocketmq_topics(rocketmq).await);
    }
    if let Some(rabbitmq) = &config.rabbitmq {
        let names = queues::rabbitmq_queues(rabbitmq).await;
        draft.add_queues("rabbitmq", names.map(|names| names.into_iter().map(|name| (name, String::new())).collect()));
    }
    for (index, queue) in draft.queues.iter().enumerate() {
        let order = if index < QUEUES_SAMPLED { order_fields(queue, config, &redis).await } else { Ok(None) };
        draft.orders.push(order.unwrap_or_else(|error| {
            draft.unread.push(format!("{error:#}"));
            None
        }));
    }
    Ok(Draft { config: draft.write(), ..draft })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_is_not_taken_for_a_count() {
        let tells = |key| rank(key, &STOCK_WORDS).is_some();
        assert_eq!(["Account:a@example.com", "discount", "goodsCount:1"].map(tells), [false, false, true]);
    }
}
