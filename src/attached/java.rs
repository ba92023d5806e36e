//! Strings and whole numbers in Java's serialization, which Spring's `RedisTemplate` uses by default. Each has one fixed
//! form, so they are matched as bytes. A parser for any object would also allocate whatever size a stream claims.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

pub const MAGIC: &[u8] = b"\xac\xed\0\x05";
const STRING: &[u8] = b"t";
const LONG: &[u8] = b"sr\0\x0ejava.lang.Long\x3b\x8b\xe4\x90\xcc\x8f\x23\xdf\x02\0\x01J\0\x05value";
const INTEGER: &[u8] = b"sr\0\x11java.lang.Integer\x12\xe2\xa0\xa4\xf7\x81\x87\x38\x02\0\x01I\0\x05value";
const NUMBER: &[u8] = b"xr\0\x10java.lang.Number\x86\xac\x95\x1d\x0b\x94\xe0\x8b\x02\0\0xp";
const BOOLEAN: &[u8] = b"sr\0\x11java.lang.Boolean\xcd\x20\x72\x80\xd5\x9c\xfa\xee\x02\0\x01Z\0\x05valuexp";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    String,
    Long,
    Integer,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::String, Self::Long, Self::Integer];

    /// Returns `None` if the text is no value of this class.
    pub fn encode(self, text: &str) -> Option<Vec<u8>> {
        let number = text.parse::<i64>().ok().filter(|number| number.to_string() == text);
        Some(match self {
            Self::String => [MAGIC, STRING, &u16::try_from(text.len()).ok()?.to_be_bytes(), text.as_bytes()].concat(),
            Self::Long => [MAGIC, LONG, NUMBER, &number?.to_be_bytes()].concat(),
            Self::Integer => [MAGIC, INTEGER, NUMBER, &i32::try_from(number?).ok()?.to_be_bytes()].concat(),
        })
    }
}

fn decode(bytes: &[u8]) -> Option<String> {
    let object = bytes.strip_prefix(MAGIC)?;
    let number = |class: &[u8]| object.strip_prefix(class)?.strip_prefix(NUMBER);
    let string = || {
        let (length, text) = object.strip_prefix(STRING)?.split_first_chunk()?;
        String::from_utf8(text.into()).ok().filter(|text| text.len() == usize::from(u16::from_be_bytes(*length)))
    };
    string()
        .or_else(|| Some(i64::from_be_bytes(number(LONG)?.try_into().ok()?).to_string()))
        .or_else(|| Some(i32::from_be_bytes(number(INTEGER)?.try_into().ok()?).to_string()))
        .or_else(|| Some((object.strip_prefix(BOOLEAN)? != [0]).to_string()))
}

/// The text in bytes that are either UTF-8 or one of these objects.
pub fn text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    str::from_utf8(bytes).ok().map(Cow::Borrowed).or_else(|| decode(bytes).map(Cow::Owned))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_reads_back_and_a_damaged_object_does_not() {
        for class in Class::ALL {
            let bytes = class.encode("-1234").unwrap();
            assert_eq!(text(&bytes).as_deref(), Some("-1234"));
            assert!((1..bytes.len()).all(|length| text(&bytes[..length]).is_none()), "{class:?}");
        }
        assert_eq!([Class::Long.encode("007"), Class::Integer.encode("9007199254740993")], [None, None]);
    }
}
