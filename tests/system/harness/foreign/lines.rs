//! The four kinds of queue, as a shop's own code uses them.

use std::{sync::LazyLock, time::Duration};

use futures::StreamExt;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, BasicQosOptions, QueueDeclareOptions};
use rdkafka::{
    Message,
    admin::{AdminOptions, NewTopic, TopicReplication},
    consumer::{BaseConsumer, CommitMode, Consumer as _},
    producer::{FutureProducer, FutureRecord},
};
use redis::cmd;
use regex::bytes::Regex;
use serde_json::json;

use super::SALE;
use crate::harness::{
    World, block,
    kafka::Topic,
    rabbitmq::{self, RABBITMQ},
    rocketmq::{self, Client, RocketMq},
    unique,
};

pub const PARTITIONS: u32 = 2;
const MOMENT: Duration = Duration::from_millis(20);

pub type Sender = Box<dyn FnMut(&[u32]) + Send>;

pub trait Consumer: Send {
    /// The buyers of the next messages.
    fn take(&mut self, most: usize) -> Vec<u32>;
    fn acknowledge(&mut self);
}

pub struct Line {
    /// Of the queue, and of its group.
    pub name: String,
    pub config: String,
    pub sender: Sender,
    pub consumer: Box<dyn Consumer>,
}

pub fn body(buyer: u32) -> String {
    format!(r#"{{"id":{},"voucherId":{SALE},"userId":{buyer}}}"#, 7_000_000 + buyer)
}

fn buyers_in(bytes: &[u8]) -> Vec<u32> {
    static BUYER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"userId\\?":(\d+)"#).unwrap());
    BUYER.captures_iter(bytes).map(|found| str::from_utf8(&found[1]).unwrap().parse().unwrap()).collect()
}

fn queue(kind: &str, name: &str) -> String {
    let rest = if kind == "rabbitmq" {
        String::new()
    } else {
        format!("group = '{name}'\norder = {{ sale = 'voucherId', buyer = 'userId' }}")
    };
    format!("[[attach.queues]]\n{kind} = '{name}'\n{rest}")
}

struct OfStream(redis::Connection, Vec<String>);

impl Consumer for OfStream {
    fn take(&mut self, most: usize) -> Vec<u32> {
        type Entries = Vec<(String, std::collections::HashMap<String, String>)>;
        let mut read = cmd("XREADGROUP");
        read.arg(&["GROUP", "orders", "c1", "COUNT"]).arg(most).arg(&["STREAMS", "orders", ">"]);
        let streams: Option<Vec<(String, Entries)>> = read.query(&mut self.0).unwrap();
        let entries: Entries = streams.into_iter().flatten().flat_map(|(_, entries)| entries).collect();
        self.1.extend(entries.iter().map(|(id, _)| id.clone()));
        entries.iter().filter_map(|(_, fields)| fields.get("userId")?.parse().ok()).collect()
    }

    fn acknowledge(&mut self) {
        if !self.1.is_empty() {
            cmd("XACK").arg(&["orders", "orders"]).arg(std::mem::take(&mut self.1)).exec(&mut self.0).unwrap();
        }
    }
}

pub fn stream(world: &World) -> Line {
    let connect = || redis::Client::open(world.redis.url()).unwrap().get_connection().unwrap();
    world.redis.run("XGROUP CREATE orders orders 0 MKSTREAM");
    let mut redis = connect();
    let sender = move |buyers: &[u32]| {
        let mut all = redis::pipe();
        buyers
            .iter()
            .for_each(|buyer| _ = all.cmd("XADD").arg(&["orders", "*", "voucherId", SALE, "userId"]).arg(buyer));
        all.exec(&mut redis).unwrap();
    };
    Line {
        name: "orders".into(),
        config: queue("stream", "orders"),
        sender: Box::new(sender),
        consumer: Box::new(OfStream(connect(), Vec::new())),
    }
}

struct OfKafka(BaseConsumer, Topic, [i64; PARTITIONS as usize]);

impl Consumer for OfKafka {
    fn take(&mut self, most: usize) -> Vec<u32> {
        let messages = std::iter::from_fn(|| self.0.poll(MOMENT)?.ok()).take(most);
        messages
            .inspect(|message| self.2[message.partition() as usize] = message.offset() + 1)
            .flat_map(|message| buyers_in(message.payload().unwrap()))
            .collect()
    }

    fn acknowledge(&mut self) {
        crate::harness::eventually("a commit", || self.0.commit(&self.1.offsets((0..).zip(self.2)), CommitMode::Sync));
    }
}

/// In zstd, with each body a JSON string that holds JSON.
pub fn kafka(world: &World) -> Line {
    let topic = world.topic.clone();
    let new = NewTopic::new(&topic.name, PARTITIONS as i32, TopicReplication::Fixed(1));
    block(topic.admin().create_topics([&new], &AdminOptions::new())).unwrap();
    topic.commit((0..PARTITIONS as i32).map(|partition| (partition, 0)));
    let producer: FutureProducer = topic.settings().set("compression.type", "zstd").create().unwrap();
    let consumer: BaseConsumer = topic.settings().set("fetch.wait.max.ms", "20").create().unwrap();
    consumer.assign(&topic.offsets((0..PARTITIONS as i32).map(|partition| (partition, 0)))).unwrap();
    let name = topic.name.clone();
    let sender = move |buyers: &[u32]| {
        let send = |buyer: &u32| {
            let payload = json!(body(*buyer)).to_string();
            producer
                .send_result(FutureRecord::to(&name).partition((buyer % PARTITIONS) as i32).key("k").payload(&payload))
                .map_err(|(error, _)| error)
                .unwrap()
        };
        buyers
            .iter()
            .map(send)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|delivery| _ = block(delivery).unwrap().unwrap());
    };
    let config = format!("kafka.brokers = '{}'\n{}", topic.brokers, queue("topic", &topic.name));
    Line {
        name: topic.name.clone(),
        config,
        sender: Box::new(sender),
        consumer: Box::new(OfKafka(consumer, topic, Default::default())),
    }
}

struct OfRocketMq(Client, String, [u64; PARTITIONS as usize]);

impl Consumer for OfRocketMq {
    fn take(&mut self, most: usize) -> Vec<u32> {
        let mut buyers = Vec::new();
        loop {
            let before = buyers.len();
            for (queue, offset) in (0..).zip(&mut self.2) {
                if let Some(left @ 1..) = most.checked_sub(buyers.len()) {
                    let stored;
                    (stored, *offset) =
                        self.0.pull(&self.1, &self.1, queue, *offset, left.min(most.div_ceil(2)).min(32));
                    buyers.extend(buyers_in(&stored));
                }
            }
            if buyers.len() == before {
                return buyers;
            }
        }
    }

    fn acknowledge(&mut self) {
        (0..).zip(self.2).for_each(|(queue, offset)| self.0.commit(&self.1, &self.1, queue, offset));
    }
}

pub fn rocketmq(broker: &RocketMq) -> Line {
    let name = unique("ORDERS_");
    broker.create_topic(&name, PARTITIONS);
    let mut consumer = OfRocketMq(Client::to(broker.port), name.clone(), Default::default());
    consumer.take(PARTITIONS as usize);
    consumer.acknowledge();
    let mut client = Client::to(broker.port);
    let topic = name.clone();
    let sender = move |buyers: &[u32]| {
        buyers.iter().for_each(|buyer| _ = client.send(&topic, buyer % PARTITIONS, 0, body(*buyer).as_bytes()))
    };
    let config = format!(
        "rocketmq = {{ name_servers = '127.0.0.1:{}', access_key = '{}', secret_key = '{}' }}\n{}",
        broker.name_server,
        rocketmq::ACCESS_KEY,
        rocketmq::SECRET_KEY,
        queue("rocketmq", &name)
    );
    Line { name, config, sender: Box::new(sender), consumer: Box::new(consumer) }
}

struct OfRabbitMq {
    _connection: lapin::Connection,
    channel: lapin::Channel,
    deliveries: lapin::Consumer,
    last: Option<u64>,
}

impl Consumer for OfRabbitMq {
    fn take(&mut self, most: usize) -> Vec<u32> {
        let next = || block(async { tokio::time::timeout(MOMENT, self.deliveries.next()).await.ok()??.ok() });
        let taken: Vec<_> = std::iter::from_fn(next).take(most).collect();
        self.last = taken.last().map(|delivery| delivery.delivery_tag).or(self.last);
        taken.iter().flat_map(|delivery| buyers_in(&delivery.data)).collect()
    }

    fn acknowledge(&mut self) {
        self.last
            .take()
            .into_iter()
            .for_each(|tag| block(self.channel.basic_ack(tag, BasicAckOptions { multiple: true })).unwrap());
    }
}

pub fn rabbitmq() -> Line {
    let name = unique("order.queue.");
    let (connection, channel) = RABBITMQ.channel();
    block(channel.queue_declare(name.as_str().into(), QueueDeclareOptions::default(), Default::default())).unwrap();
    block(channel.basic_qos(250, BasicQosOptions::default())).unwrap();
    let deliveries = block(channel.basic_consume(
        name.as_str().into(),
        "".into(),
        BasicConsumeOptions::default(),
        Default::default(),
    ))
    .unwrap();
    let publisher = RABBITMQ.channel();
    let key = name.clone();
    let sender = move |buyers: &[u32]| {
        let (_connection, channel) = &publisher;
        for body in buyers.iter().copied().map(body) {
            block(channel.basic_publish(
                "".into(),
                key.as_str().into(),
                BasicPublishOptions::default(),
                body.as_bytes(),
                Default::default(),
            ))
            .unwrap();
        }
    };
    let config = format!(
        "rabbitmq = {{ url = 'amqp://monitor:{}@127.0.0.1:{}/%2f', management = 'http://127.0.0.1:{}' }}\n{}",
        rabbitmq::PASSWORD,
        RABBITMQ.port,
        RABBITMQ.management,
        queue("rabbitmq", &name)
    );
    Line {
        name,
        config,
        sender: Box::new(sender),
        consumer: Box::new(OfRabbitMq { _connection: connection, channel, deliveries, last: None }),
    }
}
