//! One message of a RabbitMQ dead-letter queue: where it came from, and how it is published again.

use lapin::{
    BasicProperties,
    message::Delivery,
    types::{AMQPValue, FieldTable, ShortString},
};
use sha2::{Digest, Sha256};

use crate::attached::{
    model::observation::Offset,
    queues::message::{Content, Message},
};

/// Makes a message that dies again differ from its earlier self.
const REPLAY: &str = "x-stockroom-replay";
/// A quorum queue sets this header on each delivery but the first.
const DELIVERY_COUNT: &str = "x-delivery-count";

pub struct Letter {
    /// A hash of what does not change while it lies in the queue. RabbitMQ gives a message no offset.
    pub name: String,
    /// The queue of orders that gave it up, if that is one of the mapped ones.
    pub source: Option<String>,
    pub routing_key: String,
    pub delivery: Delivery,
}

fn text(value: &AMQPValue) -> Option<String> {
    Some(match value {
        AMQPValue::LongString(text) => text.to_string(),
        AMQPValue::ShortString(text) => text.to_string(),
        AMQPValue::LongLongInt(number) => number.to_string(),
        AMQPValue::LongInt(number) => number.to_string(),
        AMQPValue::LongUInt(number) => number.to_string(),
        AMQPValue::ShortInt(number) => number.to_string(),
        AMQPValue::ShortShortInt(number) => number.to_string(),
        AMQPValue::Timestamp(seconds) => seconds.to_string(),
        AMQPValue::FieldArray(items) => text(items.as_slice().first()?)?,
        _ => return None,
    })
}

fn field(table: &FieldTable, name: &str) -> Option<String> {
    text(table.inner().get(name)?)
}

fn header(delivery: &Delivery, name: &str) -> Option<String> {
    field(delivery.properties.headers().as_ref()?, name)
}

/// The queues that have given the message up, the latest first.
fn deaths(delivery: &Delivery) -> Vec<&FieldTable> {
    let deaths = delivery.properties.headers().as_ref().and_then(|headers| headers.inner().get("x-death")?.as_array());
    deaths.into_iter().flatten().filter_map(AMQPValue::as_field_table).collect()
}

impl Letter {
    /// `sources` are the mapped queues of orders.
    pub fn new(delivery: Delivery, sources: &[String]) -> Self {
        let deaths = deaths(&delivery);
        let is_ours = |death: &&&FieldTable| {
            sources.is_empty() || field(death, "queue").is_some_and(|queue| sources.contains(&queue))
        };
        let death = deaths.iter().find(is_ours);
        // A consumer that publishes to the queue itself, as Spring's recoverer does, leaves no record of a death,
        // apart from those in the queues where the message waited for a retry.
        let only_waited = |source: &&String| {
            deaths.iter().all(|death| {
                field(death, "reason").as_deref() == Some("expired")
                    && field(death, "queue").is_some_and(|queue| queue.contains(*source))
            })
        };
        let only_source = sources.first().filter(|_| sources.len() == 1).filter(only_waited).cloned();
        let source = death.and_then(|death| field(death, "queue")).or(only_source);
        let routing_key = (death.and_then(|death| field(death, "routing-keys")))
            .or(header(&delivery, "x-original-routingKey"))
            .or(source.clone());
        let mut hash = Sha256::new_with_prefix(&delivery.data);
        let stamps = deaths.iter().flat_map(|death| ["time", "count"].map(|name| field(death, name)));
        let id = delivery.properties.message_id().as_ref().map(ToString::to_string);
        stamps.chain([header(&delivery, REPLAY), id]).flatten().for_each(|part| hash.update(part));
        let name = hex::encode(&hash.finalize()[..8]);
        Self { name, source, routing_key: routing_key.unwrap_or_default(), delivery }
    }

    pub fn is_of_a_quorum_queue(&self) -> bool {
        header(&self.delivery, DELIVERY_COUNT).is_some()
    }

    pub fn message(&self) -> Message {
        let properties = &self.delivery.properties;
        let named = |name: &str, value: &Option<ShortString>| Some((name.to_owned(), value.as_ref()?.to_string()));
        let headers = properties.headers().iter().flatten();
        let headers = (headers.filter_map(|(name, value)| Some((name.to_string(), text(value)?))))
            .chain(named("message_id", properties.message_id()))
            .chain(named("correlation_id", properties.correlation_id()));
        let died_at = deaths(&self.delivery).first().and_then(|death| field(death, "time")?.parse::<i64>().ok());
        Message {
            offset: Offset::default(),
            at: died_at.map(|seconds| seconds.saturating_mul(1_000)),
            content: Content::RabbitMq {
                routing_key: self.routing_key.clone(),
                headers: headers.collect(),
                body: self.delivery.data.clone(),
            },
        }
    }

    /// Its properties without the record of its deaths, and without `user_id`, which only that user may publish. The
    /// broker also routes it by `also_to`.
    pub fn properties_again(&self, also_to: Option<&str>) -> BasicProperties {
        let old = &self.delivery.properties;
        let is_kept = |name: &str| {
            !["x-death", DELIVERY_COUNT, "CC", "BCC"].contains(&name)
                && !["x-first-death-", "x-last-death-"].iter().any(|start| name.starts_with(start))
        };
        let mut headers = FieldTable::default();
        for (name, value) in old.headers().iter().flatten().filter(|(name, _)| is_kept(name.as_str())) {
            headers.insert(name.clone(), value.clone());
        }
        headers.insert(REPLAY.into(), AMQPValue::LongString(uuid::Uuid::new_v4().to_string().into()));
        if let Some(queue) = also_to {
            headers.insert("CC".into(), AMQPValue::FieldArray(vec![AMQPValue::LongString(queue.into())].into()));
        }
        let mut new = BasicProperties::default().with_headers(headers);
        macro_rules! copy {
            ($($get:ident $set:ident),*) => { $(if let Some(value) = old.$get().to_owned() { new = new.$set(value); })* };
        }
        copy!(
            content_type with_content_type, content_encoding with_content_encoding, delivery_mode with_delivery_mode,
            priority with_priority, correlation_id with_correlation_id, reply_to with_reply_to,
            message_id with_message_id, timestamp with_timestamp, kind with_type, app_id with_app_id
        );
        new
    }
}
