//! A message's body, and the values at dotted paths in it.

use std::borrow::Cow;

use serde_json::Value;

use super::protobuf;
use crate::{attached::java, domain::sorting::MergeSort};

/// How many levels of nested JSON strings are decoded. They occur when a serialized string is serialized again.
const MOST_LAYERS: usize = 4;
/// A schema registry's serializer writes a zero byte and the schema's id before the body.
const SCHEMA_HEADER_BYTES: usize = 5;

pub enum Body {
    Json(Value),
    /// The steps of a path are then the numbers of fields.
    Protobuf(Vec<u8>),
    Unreadable,
}

pub fn behind_schema_header(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(SCHEMA_HEADER_BYTES..).filter(|_| bytes[0] == 0)
}

pub fn is_of_envelope(path: &str) -> bool {
    path == "@key" || path.starts_with("@key.") || path.starts_with("@header.")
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
pub fn id(value: &Value) -> Option<String> {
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
        Value::Array(items) => items.iter().for_each(|item| leaves(&unwrapped(item), &below("*"), found)),
        _ if id(value).is_some() => found.push(path.into()),
        _ => {}
    }
}

fn json(bytes: &[u8]) -> Option<Value> {
    let value: Value = serde_json::from_slice(java::text(bytes)?.trim_start_matches('\u{feff}').as_bytes()).ok()?;
    Some(if value.is_string() { unwrapped(&value).into_owned() } else { value })
}

impl Body {
    pub fn decode(bytes: &[u8]) -> Self {
        let registered = behind_schema_header(bytes);
        json(registered.unwrap_or(bytes)).map(Self::Json).unwrap_or_else(|| {
            let message = registered.map_or(Some(bytes), protobuf::behind_message_indexes);
            message
                .filter(|bytes| protobuf::is_message(bytes))
                .map_or(Self::Unreadable, |bytes| Self::Protobuf(bytes.into()))
        })
    }

    /// Returns the value at `path`, or one for each element that a `*` matches. A missing value is `None`.
    pub fn find(&self, path: &str) -> Vec<Option<Value>> {
        match self {
            Self::Json(value) => find(value, path),
            Self::Protobuf(bytes) => protobuf::find(bytes, path),
            Self::Unreadable => vec![None],
        }
    }

    /// Every path that could name an id.
    pub fn paths(&self) -> Vec<String> {
        let mut found = Vec::new();
        match self {
            Self::Json(value) => leaves(value, "", &mut found),
            Self::Protobuf(bytes) => found = protobuf::paths(bytes),
            Self::Unreadable => {}
        }
        found.merge_sort();
        found.dedup();
        found
    }
}
