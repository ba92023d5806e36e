//! Reads Protobuf without its schema. A path is made of field numbers, as in `2` or `3.*.1`.

use prost::{
    bytes::Buf,
    encoding::{WireType, decode_key, decode_varint},
};
use serde_json::Value;

const DEEPEST_LISTED: usize = 4;

#[derive(Clone, Copy)]
enum Field<'a> {
    Number(u64),
    /// Text, a nested message, or packed numbers.
    Bytes(&'a [u8]),
}

fn fields(mut bytes: &[u8]) -> Option<Vec<(u32, Field<'_>)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (number, kind) = decode_key(&mut bytes).ok()?;
        let field = match kind {
            WireType::Varint => Field::Number(decode_varint(&mut bytes).ok()?),
            WireType::SixtyFourBit => Field::Number(bytes.try_get_u64_le().ok()?),
            WireType::ThirtyTwoBit => Field::Number(bytes.try_get_u32_le().ok()?.into()),
            WireType::LengthDelimited => {
                let length = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
                Field::Bytes(bytes.split_off(..length)?)
            }
            WireType::StartGroup | WireType::EndGroup => return None,
        };
        fields.push((number, field));
    }
    Some(fields)
}

pub fn is_message(bytes: &[u8]) -> bool {
    fields(bytes).is_some_and(|fields| !fields.is_empty())
}

/// After its header, a schema registry's serializer says which message of the schema follows, as a counted list.
pub fn behind_message_indexes(mut bytes: &[u8]) -> Option<&[u8]> {
    // The count is in zigzag encoding, which doubles it.
    for _ in 0..decode_varint(&mut bytes).ok()? / 2 {
        decode_varint(&mut bytes).ok()?;
    }
    Some(bytes)
}

fn text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.chars().any(char::is_control))
}

fn value(field: Field<'_>) -> Option<Value> {
    match field {
        Field::Number(number) => Some(number.into()),
        Field::Bytes(bytes) => text(bytes).map(Into::into),
    }
}

/// Returns the value at `path`, or one for each repetition that a `*` matches. A missing value is `None`.
pub fn find(bytes: &[u8], path: &str) -> Vec<Option<Value>> {
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    let numbered = fields(bytes).unwrap_or_default().into_iter().filter(|(number, _)| first.parse() == Ok(*number));
    let found: Vec<Field<'_>> = numbered.map(|(_, field)| field).collect();
    let rest = match rest.strip_prefix('*') {
        Some(rest) => rest.trim_start_matches('.'),
        // Without a star, a repeated field would lose all of its values but one.
        None if found.len() > 1 => return vec![None],
        None => rest,
    };
    let below = |field: Field<'_>| match field {
        _ if rest.is_empty() => vec![value(field)],
        Field::Bytes(nested) => find(nested, rest),
        Field::Number(_) => vec![None],
    };
    if found.is_empty() { vec![None] } else { found.into_iter().flat_map(below).collect() }
}

fn list(bytes: &[u8], prefix: &str, depth: usize, found: &mut Vec<String>) {
    for (number, field) in fields(bytes).unwrap_or_default() {
        match field {
            _ if value(field).is_some() => found.push(format!("{prefix}{number}")),
            Field::Bytes(nested) if depth < DEEPEST_LISTED => {
                list(nested, &format!("{prefix}{number}.*."), depth + 1, found)
            }
            _ => {}
        }
    }
}

pub fn paths(bytes: &[u8]) -> Vec<String> {
    let mut found = Vec::new();
    list(bytes, "", 0, &mut found);
    found
}
