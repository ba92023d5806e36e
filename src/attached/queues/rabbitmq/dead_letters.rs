//! A RabbitMQ dead-letter queue as a log in which each message is a partition of its own.
//!
//! It is read by taking every message as its only consumer, and closing the channel, which gives them all back in their
//! places. A message is removed only after the broker has confirmed its copy, so a crash can never lose one.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, future::BoxFuture};
use lapin::{
    Channel, Confirmation, Consumer,
    options::{BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, BasicQosOptions, ConfirmSelectOptions},
    types::FieldTable,
};
use tokio::{sync::Mutex, time::timeout};

use super::{
    broker::{ACCESS_REFUSED, Broker, NOT_FOUND, is_refusal},
    letter::Letter,
};
use crate::{
    attached::{
        model::observation::{Extent, Offset, Purpose, Range, ResendAudience},
        queues::{
            MessageLog,
            message::{Message, Page},
        },
    },
    domain::{
        sorting::CollectOrdered,
        text::{
            count,
            sentence::{Sentence, sentence},
        },
    },
};

const MOST_LETTERS: u16 = 10_000;
/// A queue whose depth stands still is read again after this long, or after 30 times as long as the last reading took.
const READ_EVERY: Duration = Duration::from_secs(5);
const REST: u32 = 30;
/// How long another process may have the queue, to read it or to replay.
const BUSY_FOR: Duration = Duration::from_secs(10);
const NEXT_LETTER_WITHIN: Duration = Duration::from_secs(1);

/// The messages while this process holds them.
struct Taken {
    channel: Channel,
    _consumer: Consumer,
    letters: HashMap<String, Letter>,
    used_at: Instant,
}

struct Seen {
    depth: u32,
    /// The messages that came from a queue of orders, by name.
    messages: BTreeMap<String, Message>,
    read_again_at: Instant,
    confirmed_at: Instant,
}

#[derive(Default)]
struct State {
    taken: Option<Taken>,
    seen: Option<Seen>,
    /// A message showed that it is a quorum queue, and no management API says whether reading it is safe.
    is_unsafe: bool,
    /// For a routing key, whether no queue has it as its name.
    is_free_key: HashMap<String, bool>,
}

pub struct DeadLetters {
    broker: Arc<Broker>,
    name: String,
    /// The mapped queues of orders.
    sources: Vec<String>,
    state: Mutex<State>,
}

impl DeadLetters {
    pub fn new(broker: Arc<Broker>, name: &str, sources: Vec<String>) -> Self {
        Self { broker, name: name.into(), sources, state: Mutex::default() }
    }

    fn may_be_limited(&self) -> Sentence {
        sentence!(
            "{name} may drop a message that is read too often. Set its delivery limit to -1, which Stockroom checks through [rabbitmq] management, or remove its order",
            name = self.name
        )
    }

    /// A quorum queue drops a message past its limit of deliveries, and from version 4 on it has one by default.
    async fn check_delivery_limit(&self) -> Result<()> {
        let Some(queue) = self.broker.statistics(&self.name).await? else { return Ok(()) };
        let limits: Vec<Option<i64>> = queue.setting("delivery-limit").map(serde_json::Value::as_i64).collect();
        let is_unlimited = match queue.kind.as_deref() {
            None | Some("classic") => true,
            Some("quorum") if limits.is_empty() => self.broker.major_version().await? < 4,
            Some("quorum") => limits.iter().all(|limit| limit.is_some_and(i64::is_negative)),
            Some(_) => false,
        };
        ensure!(is_unlimited, self.may_be_limited());
        Ok(())
    }

    async fn take_on(&self, channel: &Channel) -> Result<Option<(Consumer, Vec<Letter>, u32)>> {
        let broker = &self.broker;
        let (depth, 0) = broker.counts_on(channel, &self.name).await? else { return Ok(None) };
        // Only a classic queue accepts a limit for the whole channel, which keeps an unchecked quorum queue unread.
        let qos = BasicQosOptions { global: !broker.has_management() };
        broker.answer(channel.basic_qos(MOST_LETTERS, qos)).await?;
        let alone = BasicConsumeOptions { exclusive: true, ..BasicConsumeOptions::default() };
        let consume = channel.basic_consume(self.name.as_str().into(), "".into(), alone, FieldTable::default());
        let mut consumer = match broker.answer(consume).await {
            Err(error) if is_refusal(&error, ACCESS_REFUSED) && error.to_string().contains("exclusive") => {
                return Ok(None);
            }
            Err(error) if error.to_string().contains("global qos") => bail!(self.may_be_limited()),
            other => other?,
        };
        let mut letters = Vec::new();
        while letters.len() < depth.min(MOST_LETTERS.into()) as usize {
            let Ok(Some(Ok(delivery))) = timeout(NEXT_LETTER_WITHIN, consumer.next()).await else { return Ok(None) };
            letters.push(Letter::new(delivery, &self.sources));
        }
        Ok(Some((consumer, letters, depth)))
    }

    /// Takes every message. Returns false if another consumer has the queue.
    async fn try_to_take(&self, state: &mut State) -> Result<bool> {
        ensure!(!state.is_unsafe, self.may_be_limited());
        self.check_delivery_limit().await?;
        let began = Instant::now();
        let channel = self.broker.channel().await?;
        let taken = self.take_on(&channel).await;
        let is_quorum = |(_, letters, _): &(_, Vec<Letter>, _)| letters.iter().any(Letter::is_of_a_quorum_queue);
        state.is_unsafe = !self.broker.has_management() && taken.iter().flatten().any(is_quorum);
        let (consumer, all, depth) = match taken {
            Ok(Some(taken)) if !state.is_unsafe => taken,
            other => {
                self.broker.close(&channel).await.ok();
                return other.map(|_| false);
            }
        };
        let mut letters = HashMap::new();
        let mut alike: HashMap<String, u32> = HashMap::new();
        for letter in all.into_iter().filter(|letter| letter.source.is_some()) {
            let number = alike.entry(letter.name.clone()).and_modify(|number| *number += 1).or_insert(1);
            letters
                .insert(if *number == 1 { letter.name.clone() } else { format!("{}-{number}", letter.name) }, letter);
        }
        let messages = letters.iter().map(|(name, letter)| (name.clone(), letter.message())).collect_ordered();
        let now = Instant::now();
        let read_again_at = now + READ_EVERY.max((now - began) * REST);
        state.seen = Some(Seen { depth, messages, read_again_at, confirmed_at: now });
        state.taken = Some(Taken { channel, _consumer: consumer, letters, used_at: now });
        Ok(true)
    }

    async fn take<'s>(&self, state: &'s mut State) -> Result<&'s mut Taken> {
        let began = Instant::now();
        while state.taken.is_none() && !self.try_to_take(state).await? && began.elapsed() < BUSY_FOR {
            tokio::time::sleep(Duration::from_millis(rand::random_range(50..250))).await;
        }
        let name = &self.name;
        let taken = state.taken.as_mut().with_context(|| {
            sentence!("{name} has a consumer, so its messages cannot be read. Stop that consumer, or remove the queue's order", name)
        })?;
        taken.used_at = Instant::now();
        Ok(taken)
    }

    async fn give_back(&self, state: &mut State) {
        if let Some(taken) = state.taken.take() {
            self.broker.close(&taken.channel).await.ok();
        }
    }

    /// Reads the queue again if it may have changed.
    async fn refreshed<T>(&self, read: impl FnOnce(&Seen) -> T) -> Result<T> {
        let mut state = self.state.lock().await;
        if state.taken.as_ref().is_some_and(|taken| taken.used_at.elapsed() >= READ_EVERY) {
            self.give_back(&mut state).await;
        }
        if state.taken.is_none() {
            let (depth, consumers) = self.broker.counts(&self.name).await?;
            let now = Instant::now();
            match &mut state.seen {
                Some(seen) if consumers > 0 && now - seen.confirmed_at < BUSY_FOR => {}
                Some(seen) if consumers == 0 && seen.depth == depth && (depth == 0 || now < seen.read_again_at) => {
                    seen.confirmed_at = now;
                }
                _ => {
                    self.take(&mut state).await?;
                    self.give_back(&mut state).await;
                }
            }
        }
        state.seen.as_ref().map(read).context("the dead letters have not been read")
    }

    /// The queue's depth, which a plain count would miss while somebody reads it.
    pub async fn depth(&self) -> Result<u32> {
        self.refreshed(|seen| seen.depth).await
    }

    /// Whether the default exchange finds no queue by this routing key.
    async fn is_free_key(&self, state: &mut State, key: &str) -> bool {
        if !state.is_free_key.contains_key(key) {
            let is_free = self.broker.counts(key).await.is_err_and(|error| is_refusal(&error, NOT_FOUND));
            state.is_free_key.insert(key.into(), is_free);
        }
        state.is_free_key[key]
    }

    /// Publishes through the default exchange, so that no other queue gets a copy. The message keeps its routing key,
    /// by which a consumer may dispatch it and the broker finds the dead-letter queue again.
    async fn publish(&self, state: &mut State, name: &str) -> Result<()> {
        let gone = || sentence!("the queue no longer holds the message of {name}", name);
        let key = self.take(state).await?.letters.get(name).with_context(gone)?.routing_key.clone();
        let keeps_key = (1..256).contains(&key.len()) && self.is_free_key(state, &key).await;
        let Taken { channel, letters, .. } = self.take(state).await?;
        let letter = letters.get(name).with_context(gone)?;
        let source = letter.source.as_deref().unwrap_or_default();
        let (key, also_to) = if keeps_key { (key.as_str(), Some(source)) } else { (source, None) };
        let send = async {
            if !channel.status().confirm() {
                channel.confirm_select(ConfirmSelectOptions::default()).await?;
            }
            let or_return = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
            let properties = letter.properties_again(also_to);
            channel.basic_publish("".into(), key.into(), or_return, &letter.delivery.data, properties).await?.await
        };
        ensure!(
            matches!(self.broker.answer(send).await?, Confirmation::Ack(None)),
            sentence!("RabbitMQ did not accept the message for {source}, so it stays among the dead letters", source)
        );
        Ok(())
    }

    async fn remove(&self, state: &mut State, name: &str) -> Result<()> {
        let Taken { channel, letters, .. } = self.take(state).await?;
        let Some(letter) = letters.remove(name) else { return Ok(()) };
        self.broker.answer(channel.basic_ack(letter.delivery.delivery_tag, BasicAckOptions::default())).await?;
        if let Some(seen) = &mut state.seen {
            seen.messages.remove(name);
            seen.depth = seen.depth.saturating_sub(1);
        }
        Ok(())
    }

    async fn take_out(&self, name: &str, publishes: bool) -> Result<()> {
        let mut state = self.state.lock().await;
        let mut result = if publishes { self.publish(&mut state, name).await } else { Ok(()) };
        if result.is_ok() {
            result = self.remove(&mut state, name).await;
        }
        if result.is_err() {
            self.give_back(&mut state).await;
        }
        result
    }
}

impl MessageLog for DeadLetters {
    fn extents(&self) -> BoxFuture<'_, Result<Vec<Extent>>> {
        let extent = |name: &String| Extent {
            partition: name.clone(),
            purpose: Purpose::DeadLetters,
            end: Offset::at(1),
            ..Extent::default()
        };
        Box::pin(self.refreshed(move |seen| seen.messages.keys().map(extent).collect()))
    }

    fn fetch<'a>(&'a self, ranges: &'a [Range], _: usize) -> BoxFuture<'a, Result<Vec<Page>>> {
        Box::pin(async {
            let state = self.state.lock().await;
            let page = |range: &Range| {
                let message = state.seen.as_ref().and_then(|seen| seen.messages.get(&range.partition));
                Page {
                    messages: message.filter(|_| range.from < range.to).into_iter().cloned().collect(),
                    next: range.to,
                }
            };
            Ok(ranges.iter().map(page).collect())
        })
    }

    fn resend<'a>(&'a self, partition: &'a str, _: &'a Message, _: bool) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.take_out(partition, true))
    }

    fn audience(&self) -> BoxFuture<'_, Result<ResendAudience>> {
        let too_many = sentence!(
            "only the first {n} messages of {name} are read",
            n = count(MOST_LETTERS.into()),
            name = self.name
        );
        Box::pin(self.refreshed(|seen| ResendAudience {
            hidden: (seen.depth > MOST_LETTERS.into()).then_some(too_many),
            ..ResendAudience::default()
        }))
    }

    fn acknowledge<'a>(&'a self, partition: &'a str, _: Offset) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.take_out(partition, false))
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { self.give_back(&mut *self.state.lock().await).await })
    }
}
