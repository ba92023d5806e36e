//! A column's value, from any of the types that the three databases return.

use anyhow::{Result, bail};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use sqlx::{Column, Row, TypeInfo, ValueRef, mysql::MySqlRow, postgres::PgRow, sqlite::SqliteRow, types::Decimal};

use crate::domain::text;

#[derive(Debug, Clone, PartialEq)]
pub enum Cell {
    Null,
    /// As its digits, so that no 64-bit id passes through a float.
    Number(String),
    Text(String),
    /// In the session's time zone.
    Time(NaiveDateTime),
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
        "DATETIME" | "TIMESTAMP" | "DATE" => Cell::Time(row.try_get_unchecked(index)?),
        "TIME" => Cell::Text(row.try_get::<sqlx::mysql::types::MySqlTime, _>(index)?.to_string()),
        _ => text(row.try_get_unchecked(index)?),
    })
}

pub fn of_postgres(row: &PgRow, index: usize) -> Result<Cell> {
    let kind = row.column(index).type_info();
    Ok(match kind.name() {
        _ if row.try_get_raw(index)?.is_null() => Cell::Null,
        "INT2" => number(row.try_get::<i16, _>(index)?),
        "INT4" => number(row.try_get::<i32, _>(index)?),
        "INT8" => number(row.try_get::<i64, _>(index)?),
        "NUMERIC" => number(row.try_get::<Decimal, _>(index)?.normalize()),
        "FLOAT4" => number(row.try_get::<f32, _>(index)?),
        "FLOAT8" => number(row.try_get::<f64, _>(index)?),
        "BOOL" => number(u8::from(row.try_get::<bool, _>(index)?)),
        "TIMESTAMP" | "TIMESTAMPTZ" => Cell::Time(row.try_get_unchecked(index)?),
        "DATE" => Cell::Time(row.try_get::<NaiveDate, _>(index)?.into()),
        "TIME" => Cell::Text(row.try_get::<NaiveTime, _>(index)?.to_string()),
        "UUID" => Cell::Text(uuid::Uuid::from_slice(row.try_get_unchecked(index)?)?.to_string()),
        "CHAR" => Cell::Text(row.try_get_unchecked::<&str, _>(index)?.trim_end().into()),
        "TEXT" | "VARCHAR" | "NAME" | "BYTEA" | "citext" => text(row.try_get_unchecked(index)?),
        _ if matches!(kind.kind(), sqlx::postgres::PgTypeKind::Enum(_)) => text(row.try_get_unchecked(index)?),
        other => bail!("a column of type {other} cannot be read: cast it to text"),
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

    /// Milliseconds since this time. A number is seconds or milliseconds since the Unix epoch.
    pub fn age(&self, session_now: NaiveDateTime) -> Result<Option<i64>> {
        let since_epoch = |at: i64| Utc::now().timestamp_millis() - if at < 100_000_000_000 { at * 1_000 } else { at };
        let age = match self {
            Self::Null => return Ok(None),
            Self::Time(time) => (session_now - *time).num_milliseconds(),
            Self::Number(at) => since_epoch(at.parse::<f64>()? as i64),
            Self::Text(at) => {
                match (at.parse::<DateTime<Utc>>(), at.trim().replacen(' ', "T", 1).parse::<NaiveDateTime>()) {
                    (Ok(at), _) => (Utc::now() - at).num_milliseconds(),
                    (_, Ok(time)) => (session_now - time).num_milliseconds(),
                    _ => bail!("its second column is not a time"),
                }
            }
        };
        Ok(Some(age.max(0)))
    }
}
