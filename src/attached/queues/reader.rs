//! Finds the order in a message.

use std::collections::HashMap;

use anyhow::{Context, Result};
use parking_lot::RwLock;
use regex::Regex;
use serde_json::{Map, Value};

use super::{
    body::{Body, id, is_of_envelope},
    message::Message,
};
use crate::{
    attached::{
        cell::Columns,
        model::observation::{self, MessageSummary, Placement},
    },
    config::attach::OrderFields,
    domain::{Units, ids::SaleId, limits, text, text::sentence::sentence},
};

/// Stands for the sale of a message whose `match` fits none that is listed.
const NO_SALE: &str = "(no listed sale)";
pub const QUANTITY_FIELDS: &[&str] = &["quantity", "qty", "units", "num", "count"];

/// Finds the orders in one queue's messages.
pub struct Reader {
    id: Option<String>,
    /// The path of the sale's id, or else one for each of `columns`.
    sale: Vec<String>,
    columns: Vec<String>,
    /// The sales by their values of `columns`.
    sales: RwLock<HashMap<Vec<String>, SaleId>>,
    buyer: Option<String>,
    units: Option<String>,
    /// Where `units` is not mapped, the paths beside the sale's at which a quantity would be.
    likely_units: Vec<String>,
    pattern: Option<Regex>,
    conditions: Vec<(String, String)>,
    tags: Vec<String>,
}

/// A message whose body has been decoded once.
struct Opened<'a> {
    message: &'a Message,
    body: Body,
}

impl Opened<'_> {
    fn find(&self, path: &str) -> Vec<Option<Value>> {
        if is_of_envelope(path) { self.message.find(path) } else { self.body.find(path) }
    }

    /// The id at a path, if every line gives the same one.
    fn name(&self, path: &str) -> Option<String> {
        let mut names = self.find(path).into_iter().map(|name| id(&name?));
        let first = names.next()??;
        (first.len() <= limits::BUYER_BYTES && names.all(|other| other.as_ref() == Some(&first))).then_some(first)
    }

    fn holds(&self, (path, wanted): &(String, String)) -> bool {
        // Protobuf leaves out a field that has its default value.
        let absent = matches!(self.body, Body::Protobuf(_)).then(|| Value::from(0));
        let text = |found: Value| found.as_str().map_or_else(|| found.to_string(), Into::into);
        self.find(path).into_iter().filter_map(|found| found.or(absent.clone())).map(text).any(|found| found == *wanted)
    }
}

/// The value that a path gave for one line. A single value applies to all lines.
fn of_line(found: &[Option<Value>], line: usize) -> Option<&Value> {
    found.get(if found.len() == 1 { 0 } else { line })?.as_ref()
}

fn quantity(value: &Value) -> Option<Units> {
    text::whole_number(&value.to_string()).filter(|units| (1..=limits::UNITS).contains(units))
}

/// The groups of the first text that matches, by name and by number, beside the fields that the body already has.
fn with_groups(pattern: &Regex, message: &Message) -> Body {
    let texts = message.texts();
    let Some(found) = texts.iter().find_map(|text| pattern.captures(text.trim_end())) else { return Body::Unreadable };
    let mut fields = if let Body::Json(Value::Object(fields)) = message.body() { fields } else { Map::new() };
    for (number, (name, group)) in pattern.capture_names().zip(found.iter()).enumerate() {
        let names = [number.to_string()].into_iter().chain(name.map(Into::into));
        fields.extend(names.filter_map(|name| Some((name, group?.as_str().into()))));
    }
    Body::Json(fields.into())
}

impl Reader {
    pub fn new(fields: &OrderFields, tags: &[String]) -> Self {
        // `items.0.sku` is widened to `items.*.sku`, so that every line of the order counts. If another path names a
        // different index, the list holds arguments and not lines, so it is left alone.
        let sale = || fields.sale.iter().chain(fields.matches.values());
        let paths = || [&fields.id, &fields.buyer, &fields.units].into_iter().flatten().chain(sale());
        let list = sale().find_map(|path| path.rsplit_once(".0.")).map(|(list, _)| format!("{list}.")).filter(|list| {
            paths().all(|path| path.strip_prefix(list.as_str()).is_none_or(|rest| rest.starts_with("0.")))
        });
        let widened =
            |path: &String| match list.as_ref().and_then(|list| Some((list, path.strip_prefix(list.as_str())?))) {
                Some((list, rest)) => format!("{list}*{}", &rest[1..]),
                None => path.clone(),
            };
        let beside_sale = |name: &&str| {
            let path = widened(sale().next()?);
            Some(path.rsplit_once('.').map_or_else(|| (*name).into(), |(parent, _)| format!("{parent}.{name}")))
        };
        Self {
            likely_units: QUANTITY_FIELDS.iter().filter(|_| fields.units.is_none()).filter_map(beside_sale).collect(),
            id: fields.id.as_ref().map(widened),
            sale: sale().map(widened).collect(),
            columns: fields.matches.keys().cloned().collect(),
            sales: RwLock::default(),
            pattern: fields.pattern.as_ref().map(|pattern| pattern.0.clone()),
            buyer: fields.buyer.as_ref().map(widened),
            units: fields.units.as_ref().map(widened),
            conditions: fields.wanted(),
            tags: tags.into(),
        }
    }

    /// Tells it the sales that `match` chooses among. Fails if it cannot tell two of them apart.
    pub fn index<'a>(&self, sales: impl Iterator<Item = (&'a SaleId, &'a Columns)>) -> Result<()> {
        let mut index = HashMap::new();
        for (id, columns) in sales.filter(|_| !self.columns.is_empty()) {
            let values = self.columns.iter().map(|name| match columns.text(name) {
                // A sale with NULL or a failed lookup there matches no message.
                Err(_) if columns.0.contains_key(&name.to_lowercase()) => Ok(None),
                other => other.map(Some),
            });
            let values: Option<Vec<String>> = values.collect::<Result<_, _>>().context("[[attach.queues]] match")?;
            if let Some(other) = values.and_then(|values| index.insert(values, id.clone())) {
                let names = self.columns.join(", ");
                anyhow::bail!(sentence!(
                    "the sales {other} and {id} have the same {names}, so match cannot tell their messages apart",
                    other,
                    id,
                    names
                ));
            }
        }
        *self.sales.write() = index;
        Ok(())
    }

    fn sale_of(&self, found: &[Vec<Option<Value>>], line: usize) -> Option<SaleId> {
        if self.columns.is_empty() {
            return id(of_line(found.first()?, line)?)?.parse().ok();
        }
        let values: Vec<String> = found.iter().map(|found| id(of_line(found, line)?)).collect::<Option<_>>()?;
        self.sales.read().get(&values).cloned().or_else(|| NO_SALE.parse().ok())
    }

    /// The lines of the order. Returns `None` if one cannot be read.
    fn lines(&self, opened: &Opened<'_>) -> Option<Vec<(SaleId, Units)>> {
        let units = self.units.as_ref().map(|path| opened.find(path));
        let mut lines: Vec<(SaleId, Units)> = Vec::new();
        let sales: Vec<Vec<Option<Value>>> = self.sale.iter().map(|path| opened.find(path)).collect();
        for line in 0..sales.iter().map(Vec::len).max()? {
            let sale = self.sale_of(&sales, line)?;
            let units = match &units {
                Some(units) => quantity(of_line(units, line)?)?,
                None => 1,
            };
            match lines.iter_mut().find(|known| known.0 == sale) {
                Some(known) => known.1 += units,
                None => lines.push((sale, units)),
            }
        }
        Some(lines).filter(|lines| !lines.is_empty())
    }

    /// Extracts the order. Returns `None` if that fails, for example because the lines belong to different orders.
    fn placement(&self, opened: &Opened<'_>) -> Option<Placement> {
        let name = |path: &Option<String>| path.as_ref().map_or(Some(None), |path| opened.name(path).map(Some));
        let likely = self.likely_units.iter().flat_map(|path| opened.find(path)).flatten();
        let unmapped_units = likely.filter_map(|value| quantity(&value)).map(|units| units - 1).sum();
        Some(Placement { id: name(&self.id)?, buyer: name(&self.buyer)?, lines: self.lines(opened)?, unmapped_units })
    }

    fn other_event(&self, opened: &Opened<'_>) -> observation::Content {
        let [id, buyer] = [&self.id, &self.buyer].map(|path| opened.name(path.as_ref()?));
        let lines = self.lines(opened).unwrap_or_default();
        observation::Content::OtherEvent(Placement { id, buyer, lines, unmapped_units: 0 })
    }

    fn open<'m>(&self, message: &'m Message) -> Opened<'m> {
        let body = self.pattern.as_ref().map_or_else(|| message.body(), |pattern| with_groups(pattern, message));
        Opened { message, body }
    }

    pub fn count_lines(&self, message: &Message) -> usize {
        let opened = self.open(message);
        self.sale.iter().map(|path| opened.find(path).len()).max().unwrap_or(0)
    }

    pub fn content(&self, message: &Message) -> observation::Content {
        let opened = self.open(message);
        if !(self.tags.is_empty() || self.tags.iter().any(|tag| message.property("TAGS") == Some(tag))) {
            return self.other_event(&opened);
        }
        // A body that cannot be read may be an order, whatever the conditions on it say.
        let is_known = |path: &str| is_of_envelope(path) || !matches!(opened.body, Body::Unreadable);
        let unmet: Vec<&(String, String)> =
            self.conditions.iter().filter(|condition| !opened.holds(condition)).collect();
        if unmet.iter().any(|(path, _)| is_known(path)) {
            return self.other_event(&opened);
        }
        let order = self.placement(&opened).filter(|_| unmet.is_empty());
        order.map_or(observation::Content::Unreadable, observation::Content::Order)
    }

    pub fn order_in(&self, message: &Message) -> Option<Placement> {
        if let observation::Content::Order(order) = self.content(message) { Some(order) } else { None }
    }

    pub fn matches_no_sale(&self, message: &Message) -> bool {
        !self.columns.is_empty()
            && self.order_in(message).is_some_and(|order| order.lines.iter().any(|line| line.0.as_str() == NO_SALE))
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        attached::{cell::Cell, model::observation::Offset, queues::message::Content},
        clients::kafka::records::Record,
    };

    fn read(content: Content, fields: &str) -> String {
        let fields: OrderFields = toml::from_str(&fields.replace(", ", "\n")).unwrap();
        match Reader::new(&fields, &[]).content(&Message { offset: Offset::default(), at: None, content }) {
            observation::Content::Order(Placement { id, buyer, lines, unmapped_units }) => {
                let lines: String = lines.iter().map(|(sale, units)| format!(" {sale}×{units}")).collect();
                let more = if unmapped_units > 0 { format!(", or {unmapped_units} more") } else { String::new() };
                format!("{}/{}{lines}{more}", id.unwrap_or_default(), buyer.unwrap_or_default())
            }
            observation::Content::OtherEvent(about) => format!("OtherEvent {}", about.buyer.unwrap_or_default()),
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
    fn a_quantity_that_is_not_mapped_is_noticed() {
        assert_eq!(read(body(r#"{"s":7,"qty":"3"}"#), "sale = 's'"), "/ 7×1, or 2 more");
        assert_eq!(read(body(r#"{"s":7,"qty":1,"price":9}"#), "sale = 's'"), "/ 7×1");
        let lines = r#"{"items":[{"sku":7,"num":2},{"sku":8,"num":4}]}"#;
        assert_eq!(read(body(lines), "sale = 'items.0.sku'"), "/ 7×1 8×1, or 4 more");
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
        assert_eq!(read(body(r#"{"s":7,"u":5,"type":"cancelled","meta":{"v":2}}"#), fields), "OtherEvent 5");
        assert_eq!(read(body(r#"{"ping":1}"#), fields), "OtherEvent ");
    }

    #[test]
    fn protobuf_is_read_by_field_number_with_or_without_a_registrys_header() {
        // Field 1 is "A7", field 2 is 300, and field 3 has two lines of a sale and its units.
        let order = b"\x0a\x02A7\x10\xac\x02\x1a\x04\x08\x07\x10\x02\x1a\x04\x08\x08\x10\x01";
        let fields = "id = '1', buyer = '2', sale = '3.*.1', units = '3.*.2', where.9 = 0";
        for header in [&b""[..], b"\0\0\0\0\x09\0", b"\0\0\0\0\x09\x04\x02\x06"] {
            assert_eq!(read(body([header, order].concat()), fields), "A7/300 7×2 8×1");
        }
        assert_eq!(read(body(*order), "id = '1', sale = '3.1'"), "Unreadable");
        assert_eq!(read(body(&order[..order.len() - 1]), fields), "Unreadable");
        assert_eq!(Body::decode(order).paths(), ["1", "2", "3.*.1", "3.*.2"]);
    }

    #[test]
    fn ids_are_read_from_the_key_and_the_headers_even_if_the_body_is_not() {
        let record = |key: &[u8]| {
            let headers = vec![("x.user".into(), Some(b"u5".into())), ("type".into(), Some(b"new".into()))];
            Content::Kafka(Record { key: Some(key.into()), headers, payload: b"\xff".into(), ..Record::default() })
        };
        let fields = "sale = '@key', buyer = '@header.x.user', where.'@header.type' = 'new'";
        for key in [&b"7"[..], &7_i64.to_be_bytes(), &7_i32.to_be_bytes()] {
            assert_eq!(read(record(key), fields), "/u5 7×1");
        }
        assert_eq!(read(record(b"7"), &fields.replace("'new'", "'old'")), "OtherEvent u5");
    }

    #[test]
    fn plain_text_is_read_by_a_pattern() {
        let fields = r"pattern = '^(\d+):(?<who>\w+)$', sale = '1', buyer = 'who'";
        assert_eq!(read(body("7:ann\r\n"), fields), "/ann 7×1");
        assert_eq!(read(Content::Stream(vec![("m".into(), "7:ann".into())]), fields), "/ann 7×1");
        assert_eq!(read(body("7;ann"), fields), "Unreadable");
    }

    #[test]
    fn match_finds_the_sale_by_several_columns_and_refuses_two_that_are_alike() {
        let fields = "id = 'n'\nmatch = { code = 'promo', tier = 'seat.tier' }";
        let reader = Reader::new(&toml::from_str(fields).unwrap(), &[]);
        let sale = |id: &str, tier: &str| {
            let cells = [("code", "X"), ("tier", tier)].map(|(name, text)| (name.into(), Ok(Cell::Text(text.into()))));
            (id.parse::<SaleId>().unwrap(), Columns(cells.into()))
        };
        let index = |sales: &[(SaleId, Columns)]| reader.index(sales.iter().map(|(id, columns)| (id, columns)));
        index(&[sale("1", "A"), sale("2", "B")]).unwrap();
        let message = |tier: &str| {
            let content = body(json!({ "n": 5, "promo": "X", "seat": { "tier": tier } }).to_string());
            Message { offset: Offset::default(), at: None, content }
        };
        assert_eq!(reader.order_in(&message("B")).unwrap().lines, [("2".parse().unwrap(), 1)]);
        assert_eq!(["B", "C"].map(|tier| reader.matches_no_sale(&message(tier))), [false, true]);
        assert!(index(&[sale("1", "A"), sale("2", "A")]).unwrap_err().to_string().contains("1 and 2 have the same"));
    }
}
