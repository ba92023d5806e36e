//! A column's value, from any of the types that the three databases return.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, Utc};
use sqlx::{Column, Row, TypeInfo, ValueRef, mysql::MySqlRow, postgres::PgRow, sqlite::SqliteRow, types::Decimal};

use crate::domain::text::{
    self,
    sentence::{Sentence, sentence},
};

#[derive(Debug, Clone, PartialEq)]
pub enum Cell {
    Null,
    /// The number is kept as text, so that a 64-bit id is never rounded by a float.
    Number(String),
    Text(String),
    /// A time in the session's time zone.
    Time(NaiveDateTime),
}

/// A sale's values for placeholders such as `<code>`, by their names in lower case. A lookup that failed holds the cause.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Columns(pub BTreeMap<String, Result<Cell, Sentence>>);

impl Columns {
    pub fn get(&self, name: &str) -> Result<&Cell, Sentence> {
        match self.0.get(&name.to_lowercase()) {
            Some(Ok(Cell::Null)) => Err(sentence!("the sale's {name} is NULL", name)),
            Some(found) => found.as_ref().map_err(Clone::clone),
            None => Err(sentence!(
                "<{name}> is neither a lookup nor a column of [attach] sales, which gave: {names}",
                name,
                names = self.0.keys().cloned().collect::<Vec<String>>().join(", ")
            )),
        }
    }

    pub fn text(&self, name: &str) -> Result<String, Sentence> {
        Ok(self.get(name)?.text().unwrap_or_default())
    }
}

fn number(value: impl ToString) -> Cell {
    Cell::Number(value.to_string())
}

fn text(bytes: Vec<u8>) -> Cell {
    Cell::Text(String::from_utf8(bytes).unwrap_or_else(|binary| hex::encode(binary.into_bytes())))
}

pub fn of_mysql(row: &MySqlRow, index: usize) -> Result<Cell> {
    let kind = row.column(index).type_info().name();
    Ok(match kind {
        _ if row.try_get_raw(index)?.is_null() => Cell::Null,
        _ if kind.ends_with("UNSIGNED") || kind == "BIT" || kind == "YEAR" => {
            number(row.try_get_unchecked::<u64, _>(index)?)
        }
        _ if kind.ends_with("INT") || kind == "BOOLEAN" => number(row.try_get_unchecked::<i64, _>(index)?),
        "DECIMAL" => number(row.try_get::<Decimal, _>(index)?.normalize()),
        "FLOAT" | "DOUBLE" => number(row.try_get_unchecked::<f64, _>(index)?),
        // The zero date cannot be decoded, and means that there is none.
        "DATETIME" | "TIMESTAMP" | "DATE" => row.try_get_unchecked(index).map_or(Cell::Null, Cell::Time),
        "TIME" => Cell::Text(row.try_get::<sqlx::mysql::types::MySqlTime, _>(index)?.to_string()),
        _ => text(row.try_get_unchecked(index)?),
    })
}

/// Decodes a column of a PostgreSQL row that was sent in text format.
pub fn of_postgres(row: &PgRow, index: usize) -> Result<Cell> {
    let Some(written) = row.try_get_unchecked::<Option<&str>, _>(index)? else { return Ok(Cell::Null) };
    let local_time = || NaiveDateTime::parse_from_str(written, "%Y-%m-%d %H:%M:%S%.f").ok();
    let date = || written.parse::<NaiveDate>().ok().map(NaiveDateTime::from);
    Ok(match row.column(index).type_info().name() {
        "NUMERIC" if written.contains('.') => number(written.trim_end_matches('0').trim_end_matches('.')),
        "INT2" | "INT4" | "INT8" | "NUMERIC" | "FLOAT4" | "FLOAT8" => number(written),
        "BOOL" => number(u8::from(written == "t")),
        "TIMESTAMP" | "DATE" => local_time().or_else(date).map_or(Cell::Text(written.into()), Cell::Time),
        "BYTEA" => text(hex::decode(written.trim_start_matches("\\x"))?),
        "CHAR" => Cell::Text(written.trim_end().into()),
        _ => Cell::Text(written.into()),
    })
}

pub fn of_sqlite(row: &SqliteRow, index: usize) -> Result<Cell> {
    let raw = row.try_get_raw(index)?;
    Ok(match raw.type_info().name() {
        _ if raw.is_null() => Cell::Null,
        "INTEGER" => number(row.try_get_unchecked::<i64, _>(index)?),
        "REAL" => number(row.try_get_unchecked::<f64, _>(index)?),
        _ => text(row.try_get_unchecked(index)?),
    })
}

/// An age, as PostgreSQL writes an interval and MySQL a difference of times: `2 days 00:05:00.25`.
fn interval(written: &str) -> Option<i64> {
    let words: Vec<&str> = written.split_whitespace().collect();
    let (days, clock) = match words.as_slice() {
        [days, "day" | "days", clock @ ..] => (days.parse::<f64>().ok()?, clock.first().unwrap_or(&"0:0:0")),
        [clock] => (0.0, clock),
        _ => return None,
    };
    let [hours, minutes, seconds] =
        <[f64; 3]>::try_from(clock.split(':').map(str::parse).collect::<Result<Vec<f64>, _>>().ok()?).ok()?;
    let seconds = ((days * 24.0 + hours) * 60.0 + minutes) * 60.0 + seconds;
    Some(if clock.starts_with('-') { 0 } else { (seconds * 1e3) as i64 })
}

impl Cell {
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Null => None,
            Self::Number(text) | Self::Text(text) => Some(text.clone()),
            Self::Time(time) => Some(time.to_string()),
        }
    }

    pub fn whole(&self) -> Result<Option<i64>> {
        let read = |text: String| {
            text::whole_number(&text).ok_or_else(|| anyhow::anyhow!("it gave a value that is not a whole number"))
        };
        self.text().map(read).transpose()
    }

    /// Milliseconds since this time, or `None` if it is no time, as the zero date is. A number is seconds or milliseconds since the Unix epoch.
    pub fn age(&self, session_now: NaiveDateTime) -> Result<Option<i64>> {
        let since_epoch = |at: i64| Utc::now().timestamp_millis() - if at < 100_000_000_000 { at * 1_000 } else { at };
        let age = match self {
            Self::Null => return Ok(None),
            Self::Time(time) => (session_now - *time).num_milliseconds(),
            Self::Number(at) => since_epoch(at.parse::<f64>()? as i64),
            // PostgreSQL's way to say that a row is never due, or always.
            Self::Text(at) if at == "infinity" => 0,
            Self::Text(at) if at == "-infinity" || at.starts_with("0000-00-00") => return Ok(None),
            Self::Text(at) => {
                let with_zone =
                    at.parse::<DateTime<FixedOffset>>().or(DateTime::parse_from_str(at, "%Y-%m-%d %H:%M:%S%.f%#z"));
                match (with_zone, at.trim().replacen(' ', "T", 1).parse::<NaiveDateTime>()) {
                    (Ok(at), _) => (Utc::now() - at.to_utc()).num_milliseconds(),
                    (_, Ok(time)) => (session_now - time).num_milliseconds(),
                    _ => interval(at).context("its second column is not a time")?,
                }
            }
        };
        Ok(Some(age.max(0)))
    }
}
