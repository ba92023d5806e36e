//! An application's message, as each kind of queue holds it.

use std::io::Read;

use serde_json::{Map, Value};

use super::body::{self, Body};
use crate::{
    attached::{java, model::observation::Offset},
    clients::kafka::records::Record,
    domain::Millis,
};

/// The size limit for a decompressed body.
const MOST_BYTES: usize = 4 << 20;

#[derive(Debug, Clone)]
pub struct Message {
    pub offset: Offset,
    /// When it was sent, if the queue knows.
    pub at: Option<Millis>,
    pub content: Content,
}

/// The parts of a message that a replay must resend byte for byte.
#[derive(Debug, Clone)]
pub enum Content {
    Stream(Vec<(Vec<u8>, Vec<u8>)>),
    Kafka(Record),
    RocketMq { flag: i32, compression: i32, properties: Vec<(String, String)>, body: Vec<u8> },
    RabbitMq { routing_key: String, headers: Vec<(String, String)>, body: Vec<u8> },
}

/// The messages fetched from one range.
#[derive(Debug, Default)]
pub struct Page {
    pub messages: Vec<Message>,
    /// The offset to fetch next. It is the range's end once the whole range has been read.
    pub next: Offset,
}

/// RocketMQ names the codec in three bits of a message's flags. Before version 4.9.4 they are zero, which is zlib.
fn decompressed(body: &[u8], flags: i32) -> Option<Vec<u8>> {
    let decoder: Box<dyn Read> = match flags >> 8 {
        _ if flags == 0 => return Some(body.into()),
        1 => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
        2 => return zstd::bulk::decompress(body, MOST_BYTES).ok(),
        _ => Box::new(flate2::bufread::ZlibDecoder::new(body)),
    };
    let mut plain = Vec::new();
    decoder.take(MOST_BYTES as u64).read_to_end(&mut plain).ok()?;
    Some(plain).filter(|plain| plain.len() < MOST_BYTES)
}

/// Reads a Kafka key or header, which is text, or a number as Kafka's serializers write one.
fn scalar(bytes: &[u8]) -> Value {
    let text = |bytes| java::text(bytes).filter(|text| !text.chars().any(char::is_control)).map(Value::from);
    text(bytes)
        .or_else(|| Some(i64::from_be_bytes(bytes.try_into().ok()?).into()))
        .or_else(|| Some(i32::from_be_bytes(bytes.try_into().ok()?).into()))
        .or_else(|| text(body::behind_schema_header(bytes)?))
        .unwrap_or_default()
}

impl Message {
    /// Returns a RocketMQ message's property, or `None` for other queues.
    pub fn property(&self, wanted: &str) -> Option<&str> {
        let Content::RocketMq { properties, .. } = &self.content else { return None };
        properties.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }

    /// When RocketMQ's timer is to deliver it. The delivered message keeps that property.
    pub fn due_at(&self) -> Option<Millis> {
        self.property("TIMER_OUT_MS")?.parse().ok()
    }

    pub fn digest(&self) -> u32 {
        let mut digest = crc32fast::Hasher::new();
        match &self.content {
            Content::Stream(fields) => {
                fields.iter().flat_map(|(name, value)| [name, value]).for_each(|part| digest.update(part))
            }
            Content::Kafka(record) => digest.update(&record.payload),
            Content::RabbitMq { body, .. } => digest.update(body),
            Content::RocketMq { body, .. } => {
                [body, self.property("TAGS").unwrap_or_default().as_bytes()]
                    .into_iter()
                    .for_each(|part| digest.update(part));
            }
        }
        digest.finalize()
    }

    pub fn body(&self) -> Body {
        match &self.content {
            Content::Stream(fields) => {
                let text =
                    |(name, value): &(Vec<u8>, Vec<u8>)| Some((java::text(name)?.into(), java::text(value)?.into()));
                Body::Json(Value::Object(fields.iter().filter_map(text).collect()))
            }
            Content::Kafka(record) => Body::decode(&record.payload),
            Content::RabbitMq { body, .. } | Content::RocketMq { compression: 0, body, .. } => Body::decode(body),
            Content::RocketMq { compression, body, .. } => {
                Body::decode(&decompressed(body, *compression).unwrap_or_default())
            }
        }
    }

    /// The texts in which a pattern is sought: the body, or each of a stream entry's values.
    pub fn texts(&self) -> Vec<String> {
        let text = |bytes: &[u8]| java::text(bytes).map(String::from);
        match &self.content {
            Content::Stream(fields) => fields.iter().filter_map(|(_, value)| text(value)).collect(),
            Content::Kafka(record) => text(&record.payload).into_iter().collect(),
            Content::RabbitMq { body, .. } => text(body).into_iter().collect(),
            Content::RocketMq { compression, body, .. } => {
                decompressed(body, *compression).and_then(|body| text(&body)).into_iter().collect()
            }
        }
    }

    /// The body for a person to read. Bytes that are no text are given in hexadecimal.
    pub fn shown(&self) -> String {
        let text = |bytes: &[u8]| java::text(bytes).map_or_else(|| hex::encode(bytes), String::from);
        match &self.content {
            Content::Stream(fields) => {
                Vec::from_iter(fields.iter().map(|(name, value)| format!("{}={}", text(name), text(value)))).join(" ")
            }
            Content::Kafka(Record { payload: body, .. }) | Content::RabbitMq { body, .. } => text(body),
            Content::RocketMq { compression, body, .. } => {
                text(decompressed(body, *compression).as_ref().unwrap_or(body))
            }
        }
    }

    /// The key and the headers, under the names `@key` and `@header`.
    pub fn envelope(&self) -> Body {
        let texts =
            |pairs: &[(String, String)]| pairs.iter().cloned().map(|(name, text)| (name, text.into())).collect();
        let (key, headers): (Option<Value>, Map<String, Value>) = match &self.content {
            Content::Stream(_) => (None, Map::new()),
            Content::Kafka(Record { key, headers, .. }) => {
                let header = |(name, value): &(String, Option<Vec<u8>>)| Some((name.clone(), scalar(value.as_ref()?)));
                (key.as_deref().map(scalar), headers.iter().filter_map(header).collect())
            }
            Content::RocketMq { properties, .. } => (self.property("KEYS").map(Into::into), texts(properties)),
            Content::RabbitMq { routing_key, headers, .. } => (Some(routing_key.as_str().into()), texts(headers)),
        };
        Body::Json(serde_json::json!({ "@key": key, "@header": headers }))
    }

    /// The values at a path in the body or in the envelope.
    pub fn find(&self, path: &str) -> Vec<Option<Value>> {
        if body::is_of_envelope(path) { self.envelope().find(path) } else { self.body().find(path) }
    }
}
