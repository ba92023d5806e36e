//! Statements written once for three dialects. Their text is always the program's own, and every
//! value is a bound parameter. Names in braces stand for what the dialects spell differently.

use std::{fmt::Display, str::FromStr};

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use sqlx::{
    Any, AssertSqlSafe, Column, Row as _,
    any::{AnyArguments, AnyRow},
    query::Query,
};

use crate::config::dialect::Dialect;

/// An insert of this many rows is prepared once per connection. The shorter remainder is prepared every time.
pub(super) const ROWS_PER_INSERT: usize = 250;

/// A statement in one dialect, with its values bound.
pub(super) type Bound = Query<'static, Any, AnyArguments>;

impl Dialect {
    pub(super) fn overwrite(self, into: &str, key_columns: usize) -> String {
        let columns: Vec<&str> = into.split(['(', ',', ')']).skip(1).map(str::trim).filter(|c| !c.is_empty()).collect();
        let (key, rest) = columns.split_at(key_columns);
        let set =
            |from: fn(&str) -> String| rest.iter().map(|c| format!("{c} = {}", from(c))).collect::<Vec<_>>().join(", ");
        match self {
            Self::MySql => format!("ON DUPLICATE KEY UPDATE {}", set(|column| format!("VALUES({column})"))),
            _ => {
                format!("ON CONFLICT ({}) DO UPDATE SET {}", key.join(", "), set(|column| format!("excluded.{column}")))
            }
        }
    }

    fn spell(self, text: &str) -> String {
        let (now, lock, int) = match self {
            Self::MySql => ("CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)", "FOR UPDATE", "SIGNED"),
            Self::Postgres => ("CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)", "FOR UPDATE", "BIGINT"),
            Self::Sqlite => ("CAST(unixepoch('subsec') * 1000 AS INTEGER)", "", "INTEGER"),
        };
        let text = text.replace("{now}", now).replace("{lock}", lock).replace("{int}", int);
        // Without the index hint, MariaDB reads every order of a sale to find a thousand buyers.
        let (by_buyer, is_live) = match self {
            Self::MySql => ("FORCE INDEX (stockroom_orders_one_live)", "live = 1"),
            _ => ("", "CASE WHEN status IN ('unpaid', 'paid') THEN 1 END = 1"),
        };
        let text = text.replace("{by_buyer}", by_buyer).replace("{is_live}", is_live);
        if self != Self::Postgres {
            return text;
        }
        let number =
            |(index, part): (usize, &str)| if index == 0 { part.to_owned() } else { format!("${index}{part}") };
        text.split('?').enumerate().map(number).collect()
    }
}

#[derive(Debug, Clone, derive_more::From)]
pub enum Arg {
    #[from(i64, i32, u32, u16, bool)]
    Int(i64),
    #[from(String, &str, &String)]
    Text(String),
    #[from]
    Bytes(Vec<u8>),
}

/// A row's values for `Session::insert`.
macro_rules! args {
    ($($value:expr),* $(,)?) => { vec![$($crate::clients::sql::Arg::from($value)),*] };
}
pub(crate) use args;

pub struct Sql {
    text: String,
    args: Vec<Arg>,
    /// Whether to cache the prepared statement. Statements of varying length would evict the others.
    fixed_length: bool,
    /// Whether its `IN` list was padded to one of a few lengths.
    padded: bool,
}

pub fn sql(text: impl Into<String>) -> Sql {
    Sql { text: text.into(), args: Vec::new(), fixed_length: true, padded: false }
}

fn placeholders(count: usize) -> String {
    format!("({})", vec!["?"; count].join(","))
}

impl Sql {
    pub fn bind(mut self, value: impl Into<Arg>) -> Self {
        self.args.push(value.into());
        self
    }

    pub fn bind_all(mut self, values: Vec<Arg>) -> Self {
        self.args.extend(values);
        self
    }

    /// Fills the next `(..)` with a list. An empty one matches no row.
    pub fn among(mut self, values: impl IntoIterator<Item = impl Into<Arg>>) -> Self {
        let before = self.args.len();
        self.args.extend(values.into_iter().map(Into::into));
        self.fill_list(before)
    }

    fn fill_list(mut self, before: usize) -> Self {
        let count = self.args.len() - before;
        self.text = self.text.replacen("(..)", &if count == 0 { "(NULL)".into() } else { placeholders(count) }, 1);
        self.fixed_length &= count <= 1;
        self
    }

    /// `among` for a statement that runs all the time. Repeating the last value rounds the list to one of a few lengths,
    /// so that it is prepared once.
    pub fn among_often(self, values: &[&str]) -> Self {
        let length =
            values.len().next_power_of_two().min(values.len().next_multiple_of(64)).min(super::CHUNK.max(values.len()));
        let padded = values.iter().chain(values.last().into_iter().cycle()).take(length).copied();
        Self { padded: true, ..self.among(padded) }
    }

    pub(super) fn insert(into: &str, rows: impl Iterator<Item = Vec<Arg>>, clause: &str) -> Self {
        let mut tuples = Vec::new();
        let mut args = Vec::new();
        for row in rows {
            tuples.push(placeholders(row.len()));
            args.extend(row);
        }
        Self {
            text: format!("INSERT INTO {into} VALUES {} {clause}", tuples.join(",")),
            args,
            padded: false,
            fixed_length: [1, ROWS_PER_INSERT].contains(&tuples.len()),
        }
    }

    pub(super) fn for_dialect(self, dialect: Dialect) -> Bound {
        // PostgreSQL would keep a plan that it made while the table was still empty.
        let is_kept = self.fixed_length || (self.padded && dialect != Dialect::Postgres);
        let query = sqlx::query(AssertSqlSafe(dialect.spell(&self.text))).persistent(is_kept);
        self.args.into_iter().fold(query, |query, arg| match arg {
            Arg::Int(number) => query.bind(number),
            Arg::Text(text) => query.bind(text),
            Arg::Bytes(bytes) => query.bind(bytes),
        })
    }
}

/// A row, read by column name with `at`, or else from left to right.
pub struct Row {
    row: AnyRow,
    next: usize,
}

impl Row {
    pub(super) fn new(row: AnyRow) -> Self {
        Self { row, next: 0 }
    }

    /// Selects the column that is read next.
    pub fn at(&mut self, name: &str) -> Result<&mut Self> {
        self.next = self.row.try_column(name)?.ordinal();
        Ok(self)
    }

    fn column(&mut self) -> usize {
        self.next += 1;
        self.next - 1
    }

    pub fn int(&mut self) -> Result<i64> {
        let column = self.column();
        self.row.try_get(column).context("the ledger holds an unreadable number")
    }

    pub fn bytes(&mut self) -> Result<Vec<u8>> {
        let column = self.column();
        // MySQL hands ids over as bytes, and the others as text.
        match self.row.try_get_raw(column).map(|raw| sqlx::ValueRef::type_info(&raw).kind())? {
            sqlx::any::AnyTypeInfoKind::Blob => Ok(self.row.try_get(column)?),
            _ => Ok(self.row.try_get::<String, _>(column)?.into_bytes()),
        }
    }

    pub fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }

    pub fn parse<T: FromStr<Err: Display>>(&mut self) -> Result<T> {
        let text = self.text()?;
        text.parse().map_err(|error| anyhow!("the ledger holds an unreadable value {text:?}: {error}"))
    }

    pub fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        serde_json::from_slice(&self.bytes()?).context("the ledger holds unreadable JSON")
    }
}
