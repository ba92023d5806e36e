//! Finds the queues that carry the orders.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};

use super::{
    draft::{Draft, QUEUE, quoted},
    keys::Keys,
    messages::{Fields, Sample},
    words::{self, has},
};
use crate::{
    attached::{
        queues::{self, rabbitmq::broker},
        redis::Redis,
    },
    clients::kafka::Topic,
    config::{
        Config,
        attach::{self, Broker, OrderFields},
        brokers::RabbitMq,
    },
    domain::{
        sorting::MergeSort,
        text::sentence::{Sentence, sentence},
    },
};

const QUEUES_SAMPLED: usize = 100;
const AT_ONCE: usize = 8;
const SAMPLE_FOR: Duration = Duration::from_secs(30);

pub struct Found {
    pub queue: attach::Queue,
    pub sample: Sample,
    pub fields: Option<Fields>,
    /// For a RabbitMQ queue that others hand their messages on to, those queues.
    pub fed_by: Vec<String>,
    /// Why its messages could not be read.
    unread: Option<Sentence>,
}

impl Found {
    fn new(broker: Broker, (name, group): (String, String)) -> Self {
        let queue = attach::Queue::new(broker, name, group);
        Self { queue, sample: Sample::default(), fields: None, fed_by: Vec::new(), unread: None }
    }

    pub fn kind(&self) -> &'static str {
        match self.queue.broker {
            Broker::Kafka => "topic",
            Broker::Stream => "stream",
            Broker::RocketMq => "rocketmq",
            Broker::RabbitMq => "rabbitmq",
        }
    }

    fn is_named_for_orders(&self) -> bool {
        let name = &self.queue.name;
        [words::ORDER, words::SALE, words::STOCK].iter().any(|words| has(name, words)) && !has(name, words::LATER)
    }

    async fn read(mut self, config: &Config, redis: &Redis) -> Self {
        let read = async {
            let opened = queues::open(&self.queue, config, redis)?;
            let Some(log) = opened.log() else { return Ok(Vec::new()) };
            queues::sample(log).await
        };
        match read.await {
            Ok(messages) => self.sample = Sample::new(messages),
            Err(error) => self.unread = Some(Sentence::of_error(&error)),
        }
        self
    }
}

/// RabbitMQ's queues, with where each one's dead-letter exchange leads.
async fn of_rabbitmq(config: &RabbitMq) -> Result<Vec<Found>> {
    let broker = broker::Broker::new(config)?;
    let listed = broker.totals().await?.context("listing RabbitMQ's queues needs [rabbitmq] management")?;
    let bindings = broker.bindings().await?;
    let mut found: Vec<Found> =
        listed.iter().map(|queue| Found::new(Broker::RabbitMq, (queue.name.clone(), String::new()))).collect();
    let sources: Vec<String> =
        found.iter().filter(|one| one.is_named_for_orders()).map(|one| one.queue.name.clone()).collect();
    for source in sources.iter().take(QUEUES_SAMPLED) {
        let Ok(Some(queue)) = broker.statistics(source).await else { continue };
        let setting = |name: &str| queue.setting(name).find_map(|value| value.as_str());
        let Some(exchange) = setting("dead-letter-exchange") else { continue };
        let bound: Vec<&broker::Binding> = bindings.iter().filter(|binding| binding.source == exchange).collect();
        let keyed: Vec<_> = bound
            .iter()
            .filter(|binding| Some(binding.routing_key.as_str()) == setting("dead-letter-routing-key"))
            .copied()
            .collect();
        let targets = if keyed.is_empty() && !exchange.is_empty() { bound } else { keyed };
        for target in found.iter_mut().filter(|one| targets.iter().any(|binding| binding.destination == one.queue.name))
        {
            target.fed_by.push(source.clone());
        }
    }
    for one in found.iter_mut().filter(|one| !one.fed_by.is_empty() || has(&one.queue.name, words::DEAD)) {
        // A queue that has consumers, or hands its messages on after a delay, is a step of a retry.
        let is_end =
            |queue: broker::Listed| queue.consumers == 0 && queue.setting("dead-letter-exchange").next().is_none();
        let is_end = broker.statistics(&one.queue.name).await.ok().flatten().is_some_and(is_end);
        one.queue.is_dead_letters = is_end || has(&one.queue.name, words::DEAD);
        one.queue.order = (is_end && !one.fed_by.is_empty()).then(OrderFields::default);
    }
    Ok(found)
}

async fn streams(keys: &Keys, redis: &Redis) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    for stream in keys.streams(redis).await?.into_iter().take(QUEUES_SAMPLED) {
        pairs.extend(redis.stream_groups(&stream).await?.into_iter().map(|(group, _)| (stream.clone(), group)));
    }
    Ok(pairs)
}

/// Lists every queue that has a consumer group, and samples its messages. A broker that fails is noted in `unread`.
pub async fn sample(config: &Config, keys: &Keys, redis: &Redis, unread: &mut Vec<String>) -> Vec<Found> {
    let of = |broker: Broker, pairs: Result<Vec<(String, String)>>| {
        Ok(pairs?.into_iter().map(|pair| Found::new(broker, pair)).collect())
    };
    let mut listings: Vec<Result<Vec<Found>>> = vec![of(Broker::Stream, streams(keys, redis).await)];
    if config.kafka.is_set() {
        listings.push(of(Broker::Kafka, async { Topic::new(&config.kafka)?.consumed_topics().await }.await));
    }
    if let Some(rocketmq) = &config.rocketmq {
        listings.push(of(Broker::RocketMq, queues::rocketmq_topics(rocketmq).await));
    }
    if let Some(rabbitmq) = &config.rabbitmq {
        listings.push(of_rabbitmq(rabbitmq).await);
    }
    let listed =
        listings.into_iter().filter_map(|listing| listing.map_err(|error| unread.push(format!("{error:#}"))).ok());
    let mut found: Vec<Found> = listed.flatten().collect();
    found.merge_sort_by_key(|one| !one.is_named_for_orders() && one.fed_by.is_empty());
    found.truncate(QUEUES_SAMPLED);
    let began = Instant::now();
    let read = async |one: Found| if began.elapsed() < SAMPLE_FOR { one.read(config, redis).await } else { one };
    stream::iter(found.into_iter().map(read).collect::<Vec<_>>()).buffered(AT_ONCE).collect().await
}

/// Whether each queue belongs in the config, and why.
fn judge(one: &Found, all: &[Found]) -> (bool, Sentence) {
    let attach::Queue { name, group, .. } = &one.queue;
    let is_confirmed =
        |other: &Found| other.fields.is_some() && !other.queue.is_dead_letters && !has(&other.queue.name, words::LATER);
    let rank = |other: &Found| {
        let group = &other.queue.group;
        (
            has(group, words::BYSTANDER) || has(group, words::LATER),
            other.fields.as_ref().map(|fields| fields.at_odds),
            !has(group, words::ORDER),
        )
    };
    let groups = all.iter().filter(|other| {
        other.kind() == one.kind() && other.queue.name == *name && is_confirmed(other) == is_confirmed(one)
    });
    let writer = groups.min_by_key(|other| rank(other)).map_or(group, |other| &other.queue.group);
    let sampled = one.sample.messages.len();
    if let Some(source) = one.fed_by.first() {
        return match (&one.fields, &one.unread) {
            _ if !one.queue.is_dead_letters => {
                (true, sentence!("It takes over the messages of {source}, for a retry.", source))
            }
            (Some(_), _) => (
                true,
                sentence!(
                    "The dead-letter exchange of {source} leads here, and its {sampled} messages name sales and buyers.",
                    source,
                    sampled
                ),
            ),
            (None, Some(why)) => (
                true,
                sentence!(
                    "The dead-letter exchange of {source} leads here. Its messages cannot be read: {why}.",
                    source,
                    why
                ),
            ),
            (None, None) => (
                true,
                sentence!(
                    "The dead-letter exchange of {source} leads here. No message shows its fields yet: add its order, so that a replay can send them back.",
                    source
                ),
            ),
        };
    }
    match (&one.fields, &one.unread) {
        _ if writer != group => (
            false,
            sentence!(
                "The group {writer} seems to write these orders. If a second copy does this one no harm, list it in other_groups.",
                writer
            ),
        ),
        _ if has(name, words::LATER) => {
            (false, sentence!("By its name, it carries what happens to an order after it is placed."))
        }
        (Some(Fields { joined: 0, .. }), _) => (
            true,
            sentence!(
                "Its messages name the sales, and their fields are named like the orders' columns. None has a row yet."
            ),
        ),
        (Some(Fields { joined, .. }), _) => (
            true,
            sentence!("Of {sampled} sampled messages, {joined} have a row with the same values.", sampled, joined),
        ),
        _ if all.iter().any(is_confirmed) => {
            (false, sentence!("Its messages match no orders, and those of another queue do."))
        }
        _ if !one.is_named_for_orders() && all.len() > 1 => {
            (false, sentence!("Neither its messages nor its name show that it carries the orders."))
        }
        (_, Some(why)) => {
            (true, sentence!("It is chosen by its name alone, because its messages cannot be read: {why}.", why))
        }
        _ if one.queue.broker == Broker::RabbitMq => (
            true,
            sentence!("It is chosen by its name alone, because reading a RabbitMQ queue would disturb its consumers."),
        ),
        _ if sampled == 0 => (
            true,
            sentence!(
                "It is chosen by its name alone, because it is empty. Draft again after some orders, to find its order."
            ),
        ),
        _ => {
            let paths = one.sample.paths().into_iter().take(20).cloned().collect::<Vec<String>>().join(", ");
            (
                true,
                sentence!(
                    "It is chosen by its name alone. No order was found in its messages, whose fields are: {paths}.",
                    paths
                ),
            )
        }
    }
}

/// Adds the queues to the draft, and returns those that are in force. `named` gives the name of a column of `sales`.
/// `guess` is a likely `order`, which is offered as a comment for an empty queue of dead letters.
pub fn draft<'a>(
    all: &'a [Found],
    named: impl Fn(usize) -> String,
    guess: Option<&str>,
    draft: &mut Draft,
) -> Vec<&'a Found> {
    const MOST_LEFT_OUT: usize = 5;
    let mut judged: Vec<(&Found, (bool, Sentence))> = all.iter().map(|one| (one, judge(one, all))).collect();
    judged.merge_sort_by_key(|(one, (is_live, _))| (!is_live, one.queue.is_dead_letters, one.fields.is_none()));
    let live: Vec<&Found> = judged.iter().filter(|(_, (is_live, _))| *is_live).map(|(one, _)| *one).collect();
    for (one, (is_live, why)) in judged.into_iter().take(live.len() + MOST_LEFT_OUT) {
        let mut settings = vec![format!("{} = {}", one.kind(), quoted(&one.queue.name))];
        settings.extend((!one.queue.group.is_empty()).then(|| format!("group = {}", quoted(&one.queue.group))));
        settings.extend(one.queue.is_dead_letters.then(|| "dead_letters = true".into()));
        settings.extend(one.fields.as_ref().map(|fields| fields.settings(&named)));
        settings.extend(
            guess.filter(|_| one.queue.is_moved_from() && one.fields.is_none()).map(|guess| format!("# {guess}")),
        );
        draft.add(QUEUE, settings.join("\n"), is_live, why);
    }
    live
}
