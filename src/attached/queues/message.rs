//! An application's message, and the order in it.

use std::borrow::Cow;

use serde_json::Value;

use crate::{
    attached::model::observation::{self, MessageSummary, Offset, Placement},
    clients::kafka::records::Record,
    config::attach::OrderFields,
    domain::{Millis, Units, ids::SaleId, limits, text},
};

/// How many levels of nested JSON strings are decoded. They occur when a serialized string is serialized again.
const MOST_LAYERS: usize = 4;
/// The size limit for a decompressed body.
const MOST_BYTES: usize = 4 << 20;
/// A schema registry's serializer writes a zero byte and the schema's id before the JSON.
const SCHEMA_HEADER_BYTES: usize = 5;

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
}

/// The messages fetched from one range.
#[derive(Debug, Default)]
pub struct Page {
    pub messages: Vec<Message>,
    /// The offset to fetch next. It is the range's end once the whole range has been read.
    pub next: Offset,
}

/// Finds the orders in one queue's messages.
pub struct Reader {
    id: Option<String>,
    sale: String,
    buyer: Option<String>,
    units: Option<String>,
    conditions: Vec<(String, String)>,
    tags: Vec<String>,
}

fn unwrapped(value: &Value) -> Cow<'_, Value> {
    let mut value = Cow::Borrowed(value);
    for _ in 0..MOST_LAYERS {
        match value.as_str().filter(|text| text.trim_start().starts_with(['{', '[', '"'])).map(serde_json::from_str) {
            Some(Ok(inner)) => value = Cow::Owned(inner),
            _ => break,
        }
    }
    value
}

/// Returns the value at `path`, or one for each element that a `*` matches. A missing value is `None`.
fn find(value: &Value, path: &str) -> Vec<Option<Value>> {
    let child = |name: &str| match value {
        Value::Array(items) => items.get(name.parse::<usize>().ok()?),
        _ => value.get(name),
    };
    // A key may itself hold dots, so the whole path is tried before its first step.
    if let Some(found) = child(path) {
        return vec![Some(unwrapped(found).into_owned())];
    }
    match (value, path.split_once('.')) {
        (Value::Array(items), None) if path == "*" => {
            items.iter().map(|item| Some(unwrapped(item).into_owned())).collect()
        }
        (Value::Array(items), Some(("*", rest))) => {
            items.iter().flat_map(|item| find(&unwrapped(item), rest)).collect()
        }
        (_, Some((first, rest))) => child(first).map_or(vec![None], |child| find(&unwrapped(child), rest)),
        _ => vec![None],
    }
}

/// Reads an id from a string or an integer. A float is rejected because it may have been rounded.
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
            members.iter().for_each(|(name, member)| leaves(&unwrapped(member), &below(name), found))
        }
        _ if id(value).is_some() => found.push(path.into()),
        _ => {}
    }
}

/// The value that a path gave for one line. A single value applies to all lines.
fn of_line(found: &[Option<Value>], line: usize) -> Option<&Value> {
    found.get(if found.len() == 1 { 0 } else { line })?.as_ref()
}

impl Reader {
    pub fn new(fields: &OrderFields, tags: &[String]) -> Self {
        // `items.0.sku` is widened to `items.*.sku`, so that every line of the order counts. If another path names a
        // different index, the list holds arguments and not lines, so it is left alone.
        let paths = || [&fields.id, &fields.buyer, &fields.units].into_iter().flatten();
        let list = fields.sale.rsplit_once(".0.").map(|(list, _)| format!("{list}.")).filter(|list| {
            paths().all(|path| path.strip_prefix(list.as_str()).is_none_or(|rest| rest.starts_with("0.")))
        });
        let widened =
            |path: &String| match list.as_ref().and_then(|list| Some((list, path.strip_prefix(list.as_str())?))) {
                Some((list, rest)) => format!("{list}*{}", &rest[1..]),
                None => path.clone(),
            };
        Self {
            id: fields.id.as_ref().map(widened),
            sale: widened(&fields.sale),
            buyer: fields.buyer.as_ref().map(widened),
            units: fields.units.as_ref().map(widened),
            conditions: fields.wanted(),
            tags: tags.into(),
        }
    }

    /// Extracts the order. Returns `None` if that fails, for example because the lines belong to different orders.
    fn placement(&self, body: &Value) -> Option<Placement> {
        let name = |path: &Option<String>| {
            let Some(path) = path else { return Some(None) };
            let mut names = find(body, path).into_iter().map(|name| id(&name?));
            let first = names.next()??;
            (first.len() <= limits::BUYER_BYTES && names.all(|other| other.as_ref() == Some(&first)))
                .then_some(Some(first))
        };
        let units = self.units.as_ref().map(|path| find(body, path));
        let mut lines: Vec<(SaleId, Units)> = Vec::new();
        for (line, sale) in find(body, &self.sale).into_iter().enumerate() {
            let sale: SaleId = id(&sale?)?.parse().ok()?;
            let units = match &units {
                Some(units) => text::whole_number(&of_line(units, line)?.to_string())
                    .filter(|units| (1..=limits::UNITS).contains(units))?,
                None => 1,
            };
            match lines.iter_mut().find(|known| known.0 == sale) {
                Some(known) => known.1 += units,
                None => lines.push((sale, units)),
            }
        }
        Some(Placement { id: name(&self.id)?, buyer: name(&self.buyer)?, lines })
            .filter(|order| !order.lines.is_empty())
    }

    pub fn content(&self, message: &Message) -> observation::Content {
        let is_tagged = self.tags.is_empty() || self.tags.iter().any(|tag| message.property("TAGS") == Some(tag));
        let Some(body) = message.body().filter(|_| is_tagged) else {
            return if is_tagged { observation::Content::Unreadable } else { observation::Content::OtherEvent };
        };
        let holds = |(path, wanted): &(String, String)| {
            let text = |found: Value| found.as_str().map_or_else(|| found.to_string(), Into::into);
            find(&body, path).into_iter().flatten().map(text).any(|found| found == *wanted)
        };
        match self.conditions.iter().all(holds) {
            true => self.placement(&body).map_or(observation::Content::Unreadable, observation::Content::Order),
            false => observation::Content::OtherEvent,
        }
    }

    pub fn holds_an_order(&self, message: &Message) -> bool {
        matches!(self.content(message), observation::Content::Order(_))
    }

    pub fn sighting(&self, message: &Message) -> MessageSummary {
        MessageSummary {
            offset: message.offset,
            sent_at: message.at,
            due_at: message.due_at(),
            digest: message.digest(),
            content: self.content(message),
        }
    }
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
            Content::RocketMq { body, .. } => {
                [body, self.property("TAGS").unwrap_or_default().as_bytes()]
                    .into_iter()
                    .for_each(|part| digest.update(part));
            }
        }
        digest.finalize()
    }

    fn body(&self) -> Option<Value> {
        let json = |body: &[u8]| {
            let body = if body.first() == Some(&0) { body.get(SCHEMA_HEADER_BYTES..)? } else { body };
            let value: Value = serde_json::from_slice(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body)).ok()?;
            Some(if value.is_string() { unwrapped(&value).into_owned() } else { value })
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

    /// Every path that could name an id.
    pub fn paths(&self) -> Vec<String> {
        let mut found = Vec::new();
        self.body().iter().for_each(|content| leaves(content, "", &mut found));
        found
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(content: Content, fields: &str) -> String {
        let fields: OrderFields = toml::from_str(&fields.replace(", ", "\n")).unwrap();
        match Reader::new(&fields, &[]).content(&Message { offset: Offset::default(), at: None, content }) {
            observation::Content::Order(Placement { id, buyer, lines }) => {
                let lines: String = lines.iter().map(|(sale, units)| format!(" {sale}×{units}")).collect();
                format!("{}/{}{lines}", id.unwrap_or_default(), buyer.unwrap_or_default())
            }
            other => format!("{other:?}"),
        }
    }

    fn body(bytes: impl Into<Vec<u8>>) -> Content {
        Content::Kafka(Record { payload: bytes.into(), ..Record::default() })
    }

    #[test]
    fn an_order_is_found_through_layers_of_json_with_its_ids_exact() {
        let inner = r#"{"item":{"id":9007199254740993},"user":"007"}"#;
        let wanted = "/007 9007199254740993×1";
        assert_eq!(read(body(json!(inner).to_string()), "sale = 'item.id', buyer = 'user'"), wanted);
        let wrapped = json!({ "data": [inner] }).to_string();
        assert_eq!(read(body(wrapped), "sale = 'data.0.item.id', buyer = 'data.0.user'"), wanted);
        let fields = [("v", inner), ("the.user", r#""007""#)].map(|(name, value)| (name.into(), value.into())).into();
        assert_eq!(read(Content::Stream(fields), "sale = 'v.item.id', buyer = 'the.user'"), wanted);
        for unreadable in [r#"{"s":1,"u":1e21}"#, r#"{"s":1,"u":null}"#, r#"{"s":1}"#, "\u{ac}", "\0"] {
            assert_eq!(read(body(unreadable), "sale = 's', buyer = 'u'"), "Unreadable", "{unreadable}");
        }
    }

    #[test]
    fn json_is_read_behind_a_schema_registrys_header() {
        assert_eq!(read(body(*b"\0\0\0\0{{\"s\":7,\"u\":5}"), "sale = 's', buyer = 'u'"), "/5 7×1");
    }

    #[test]
    fn every_line_of_an_order_counts_even_if_the_path_names_the_first() {
        let order = r#"{"n":"A","items":[{"sku":7,"qty":2},{"sku":8,"qty":"1"},{"sku":7,"qty":3}]}"#;
        for each in ["*", "0"] {
            let fields = format!("id = 'n', sale = 'items.{each}.sku', units = 'items.{each}.qty'");
            assert_eq!(read(body(order), &fields), "A/ 7×5 8×1");
        }
        assert_eq!(read(body(r#"{"n":"A","skus":[7,8]}"#), "id = 'n', sale = 'skus.*'"), "A/ 7×1 8×1");
        assert_eq!(read(body(r#"{"args":[{"id":7},{"id":5}]}"#), "sale = 'args.0.id', buyer = 'args.1.id'"), "/5 7×1");
        let two_buyers = r#"{"all":[{"s":7,"u":1},{"s":7,"u":2}]}"#;
        assert_eq!(read(body(two_buyers), "sale = 'all.0.s', buyer = 'all.0.u'"), "Unreadable");
    }

    #[test]
    fn where_leaves_other_events_out_and_compares_as_text() {
        let fields = "sale = 's', buyer = 'u', where.type = 'created', where.meta.v = 2";
        assert_eq!(read(body(r#"{"s":7,"u":5,"type":"created","meta":{"v":"2"}}"#), fields), "/5 7×1");
        assert_eq!(read(body(r#"{"s":7,"u":5,"type":"cancelled","meta":{"v":2}}"#), fields), "OtherEvent");
        assert_eq!(read(body(r#"{"ping":1}"#), fields), "OtherEvent");
    }
}
