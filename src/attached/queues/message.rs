//! An application's message, its place in its queue, and the order in it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    config::attach::OrderFields,
    domain::{Millis, Units, ids::SaleId, limits, text},
    queue::records::Record,
};

/// JSON inside JSON, as when a string that was serialized already is sent through a serializer.
const MOST_LAYERS: usize = 4;
/// Of a body, once it is unpacked.
const MOST_BYTES: usize = 4 << 20;

/// A position in a partition. A stream's has two parts, and the others only the second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Offset(pub u64, pub u64);

impl std::fmt::Display for Offset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self(0, number) => write!(f, "{number}"),
            Self(time, number) => write!(f, "{time}-{number}"),
        }
    }
}

impl Offset {
    pub fn at(number: i64) -> Self {
        Self(0, number.max(0).unsigned_abs())
    }

    pub fn number(self) -> i64 {
        self.1.cast_signed()
    }

    pub fn next(self) -> Self {
        self.1.checked_add(1).map_or(Self(self.0.saturating_add(1), 0), |next| Self(self.0, next))
    }
}

/// How far a partition reaches, and how far its group has got.
#[derive(Debug, Clone, Default)]
pub struct Extent {
    pub partition: String,
    /// What lay below this has been deleted.
    pub start: Offset,
    /// The group has finished everything below this, apart from `pending`.
    pub passed: Offset,
    pub pending: BTreeSet<Offset>,
    pub end: Offset,
    /// If it is past `end`, an open transaction hides the messages up to here.
    pub horizon: Offset,
    /// Its messages wait here on purpose, and what has left it has gone on to another partition.
    pub is_delay: bool,
}

/// From `from` up to, and not including, `to`.
#[derive(Debug, Clone)]
pub struct Range {
    pub partition: String,
    pub from: Offset,
    pub to: Offset,
}

#[derive(Debug, Clone)]
pub struct Message {
    pub offset: Offset,
    /// When it was sent, if the queue knows.
    pub at: Option<Millis>,
    pub content: Content,
}

/// All that must be sent again, byte for byte.
#[derive(Debug, Clone)]
pub enum Content {
    Stream(Vec<(Vec<u8>, Vec<u8>)>),
    Kafka(Record),
    RocketMq { flag: i32, compression: i32, properties: Vec<(String, String)>, body: Vec<u8> },
}

/// What a fetch gave of one range.
#[derive(Debug, Default)]
pub struct Page {
    pub messages: Vec<Message>,
    /// Where to go on. It is the range's end once all of it has been read.
    pub next: Offset,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub sale: SaleId,
    pub buyer: String,
    pub units: Units,
}

fn unwrapped(mut value: Value) -> Value {
    for _ in 0..MOST_LAYERS {
        match value.as_str().filter(|text| text.trim_start().starts_with(['{', '[', '"'])).map(serde_json::from_str) {
            Some(Ok(inner)) => value = inner,
            _ => break,
        }
    }
    value
}

/// A key may itself hold dots, so the whole path is tried before its first step.
fn find(value: &Value, path: &str) -> Option<Value> {
    let child = |name: &str| match value {
        Value::Array(items) => items.get(name.parse::<usize>().ok()?).cloned(),
        _ => value.get(name).cloned(),
    };
    child(path).map(unwrapped).or_else(|| {
        let (first, rest) = path.split_once('.')?;
        find(&unwrapped(child(first)?), rest)
    })
}

/// A number that has been through a float is no longer the id that it was.
fn id(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}

fn leaves(value: &Value, path: &str, found: &mut Vec<String>) {
    let below = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(name, member)| leaves(&unwrapped(member.clone()), &below(name), found))
        }
        _ if id(value).is_some() => found.push(path.into()),
        _ => {}
    }
}

impl Message {
    fn content(&self) -> Option<Value> {
        let json = |body: &[u8]| {
            serde_json::from_slice(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body)).ok().map(unwrapped)
        };
        match &self.content {
            Content::Stream(fields) => {
                let text = |(name, value): &(Vec<u8>, Vec<u8>)| {
                    Some((str::from_utf8(name).ok()?.into(), str::from_utf8(value).ok()?.into()))
                };
                Some(Value::Object(fields.iter().filter_map(text).collect()))
            }
            Content::Kafka(record) => json(&record.payload),
            Content::RocketMq { compression: 0, body, .. } => json(body),
            Content::RocketMq { body, .. } => {
                let zlib = miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(body, MOST_BYTES).ok();
                json(&zlib.or_else(|| zstd::bulk::decompress(body, MOST_BYTES).ok())?)
            }
        }
    }

    pub fn order(&self, fields: &OrderFields) -> Option<Order> {
        let content = self.content()?;
        let units = match &fields.units {
            Some(path) => text::whole_number(&find(&content, path)?.to_string())
                .filter(|units| (1..=limits::UNITS).contains(units))?,
            None => 1,
        };
        let buyer = id(&find(&content, &fields.buyer)?).filter(|buyer| buyer.len() <= limits::BUYER_BYTES)?;
        Some(Order { sale: id(&find(&content, &fields.sale)?)?.parse().ok()?, buyer, units })
    }

    /// Every path that could name an id.
    pub fn paths(&self) -> Vec<String> {
        let mut found = Vec::new();
        self.content().iter().for_each(|content| leaves(content, "", &mut found));
        found
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(content: Content, sale: &str, buyer: &str) -> Option<(String, String)> {
        let message = Message { offset: Offset::default(), at: None, content };
        let order = message.order(&OrderFields { sale: sale.into(), buyer: buyer.into(), units: None })?;
        Some((order.sale.to_string(), order.buyer))
    }

    #[test]
    fn an_order_is_found_through_layers_of_json_with_its_ids_exact() {
        let inner = r#"{"item":{"id":9007199254740993},"user":"007"}"#;
        let wanted = Some(("9007199254740993".into(), "007".into()));
        let body = |text: String| Content::Kafka(Record { payload: text.into_bytes(), ..Record::default() });
        assert_eq!(read(body(json!(inner).to_string()), "item.id", "user"), wanted);
        assert_eq!(read(body(json!({ "data": [inner] }).to_string()), "data.0.item.id", "data.0.user"), wanted);
        let fields = [("v", inner), ("the.user", r#""007""#)].map(|(name, value)| (name.into(), value.into())).into();
        assert_eq!(read(Content::Stream(fields), "v.item.id", "the.user"), wanted);
        for unreadable in [r#"{"s":1,"u":1e21}"#, r#"{"s":1,"u":null}"#, r#"{"s":1}"#, "\u{ac}"] {
            assert_eq!(read(body(unreadable.into()), "s", "u"), None, "{unreadable}");
        }
    }
}
