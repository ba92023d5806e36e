//! Reads a topic's records by offset, without joining a group or committing, and can send a record again unchanged.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;
use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    message::{BorrowedMessage, Header, Headers, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};

use super::client::{self, Client, LastError, Lazy};
use crate::{
    config::stores::Kafka,
    domain::{
        Millis,
        no_answer::{NoAnswer, Store},
    },
};

const ANSWER_WITHIN: Duration = Duration::from_secs(3);
/// By default a client would not know of a partition that was added for up to a quarter of an hour.
const FRESH_METADATA: (&str, &str) = ("topic.metadata.refresh.interval.ms", "1000");

#[derive(Debug, Clone, Default)]
pub struct Record {
    pub offset: i64,
    pub at: Option<Millis>,
    pub key: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    pub payload: Vec<u8>,
}

/// A partition's records from one offset up to another. `from` moves on as they are read.
#[derive(Debug, Clone)]
pub struct Stretch {
    pub partition: i32,
    pub from: i64,
    pub to: i64,
    pub records: Vec<Record>,
}

type Reader = Mutex<Client<BaseConsumer<LastError>>>;

pub struct Records {
    config: Arc<Kafka>,
    isolation: &'static str,
    reader: Lazy<Reader>,
    producer: Lazy<Client<FutureProducer<LastError>>>,
}

fn record(message: &BorrowedMessage<'_>) -> Record {
    let headers = message.headers().into_iter().flat_map(Headers::iter);
    Record {
        offset: message.offset(),
        at: message.timestamp().to_millis(),
        key: message.key().map(Into::into),
        headers: headers.map(|header| (header.key.into(), header.value.map(Into::into))).collect(),
        payload: message.payload().unwrap_or_default().into(),
    }
}

fn read(reader: &BaseConsumer<LastError>, topic: &str, stretches: &mut [Stretch], most_each: usize) -> KafkaResult<()> {
    let mut open: HashMap<i32, &mut Stretch> = stretches
        .iter_mut()
        .filter(|stretch| stretch.from < stretch.to)
        .map(|stretch| (stretch.partition, stretch))
        .collect();
    let mut assignment = TopicPartitionList::new();
    open.values().try_for_each(|stretch| {
        assignment.add_partition_offset(topic, stretch.partition, Offset::Offset(stretch.from))
    })?;
    if open.is_empty() {
        return Ok(());
    }
    reader.assign(&assignment)?;
    let mut heard_at = Instant::now();
    while !open.is_empty() {
        let partition = match reader.poll(Duration::from_millis(20)) {
            Some(Ok(message)) => {
                let Some(stretch) = open.get_mut(&message.partition()) else { continue };
                stretch.records.extend((message.offset() < stretch.to).then(|| record(&message)));
                stretch.from = stretch.to.min(message.offset() + 1);
                (stretch.from == stretch.to || stretch.records.len() >= most_each).then_some(stretch.partition)
            }
            // Only transaction markers and aborted records were left.
            Some(Err(KafkaError::PartitionEOF(partition))) => {
                open.get_mut(&partition).into_iter().for_each(|stretch| stretch.from = stretch.to);
                Some(partition)
            }
            Some(Err(error)) => return Err(error),
            None if heard_at.elapsed() > ANSWER_WITHIN => {
                return Err(KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut));
            }
            None => continue,
        };
        heard_at = Instant::now();
        if let Some(partition) = partition.filter(|partition| open.remove(partition).is_some()) {
            let mut finished = TopicPartitionList::new();
            finished.add_partition(topic, partition);
            reader.incremental_unassign(&finished).ok();
        }
    }
    Ok(())
}

impl Records {
    pub fn new(config: &Arc<Kafka>) -> Self {
        Self { config: config.clone(), isolation: "read_committed", reader: Lazy::default(), producer: Lazy::default() }
    }

    /// Also reads the records of aborted transactions, as a Java consumer does by default.
    pub fn with_aborted(config: &Arc<Kafka>) -> Self {
        Self { isolation: "read_uncommitted", ..Self::new(config) }
    }

    /// librdkafka's calls block, so they run on a thread that nothing waits for at exit.
    async fn with_reader<T: Send + 'static>(
        &self,
        work: impl FnOnce(&BaseConsumer<LastError>, &str) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let fixed = [
            // librdkafka needs a group id to read at all. This reader never joins the group or commits to it.
            ("group.id", &*self.config.group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "earliest"),
            ("isolation.level", self.isolation),
        ];
        let defaults = [
            ("fetch.wait.max.ms", "10"),
            ("queued.min.messages", "20000"),
            ("fetch.queue.backoff.ms", "10"),
            ("reconnect.backoff.ms", "20"),
            FRESH_METADATA,
        ];
        let reader =
            self.reader.get(|| Client::create(&client::settings(&self.config, &defaults, &fixed)).map(Mutex::new))?;
        let config = self.config.clone();
        let work = move || {
            let reader = reader.lock();
            let answer = work(&reader, &config.topic);
            reader.unassign().ok();
            answer.map_err(|error| reader.last_error.explain(&config, &error)).inspect(|_| reader.last_error.forget())
        };
        tokio::task::spawn_blocking(work).await?
    }

    /// Returns each partition's last stable offset: the start of its first open transaction, or else its end.
    pub async fn stable_ends(&self, partitions: Vec<i32>) -> Result<HashMap<i32, i64>> {
        self.with_reader(move |reader, topic| {
            let mut ends = TopicPartitionList::new();
            partitions.iter().try_for_each(|partition| ends.add_partition_offset(topic, *partition, Offset::End))?;
            let ends = reader.offsets_for_times(ends, ANSWER_WITHIN)?;
            Ok(ends
                .elements()
                .iter()
                .filter_map(|end| Some((end.partition(), end.offset().to_raw().filter(|end| *end >= 0)?)))
                .collect())
        })
        .await
    }

    pub async fn fetch(&self, mut stretches: Vec<Stretch>, most_each: usize) -> Result<Vec<Stretch>> {
        self.with_reader(move |reader, topic| read(reader, topic, &mut stretches, most_each).map(|()| stretches)).await
    }

    /// Sends a record again to the given partition, with the same key and headers.
    pub async fn append(&self, partition: i32, record: &Record) -> Result<()> {
        // Without idempotence, the producer's own retry could deliver the record twice.
        let defaults =
            [("enable.idempotence", "true"), ("message.timeout.ms", "5000"), ("linger.ms", "0"), FRESH_METADATA];
        let producer = self.producer.get(|| Client::create(&client::settings(&self.config, &defaults, &[])))?;
        let header = |all: OwnedHeaders, (key, value): &(String, Option<Vec<u8>>)| {
            all.insert(Header { key, value: value.as_ref() })
        };
        let mut again = FutureRecord::to(&self.config.topic).partition(partition).payload(&record.payload);
        again.key = record.key.as_ref();
        again.headers = (!record.headers.is_empty()).then(|| record.headers.iter().fold(OwnedHeaders::new(), header));
        let sent = producer.send(again, ANSWER_WITHIN).await;
        sent.map(drop).map_err(|(error, _)| match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::MessageTimedOut) => NoAnswer::new(Store::Kafka, &self.config.brokers, error).into(),
            _ => producer.last_error.explain(&self.config, &error),
        })
    }
}
