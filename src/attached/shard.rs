//! One of the team's databases. Reads run in a read-only transaction, under a server-side timeout, on at
//! most two connections.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Either, Executor, MySqlConnection, PgConnection, Row, SqliteConnection,
    mysql::MySqlConnectOptions, postgres::PgConnectOptions, sqlite::SqliteConnectOptions,
};
use tokio::{
    sync::{OnceCell, Semaphore, SemaphorePermit},
    time::timeout,
};

use super::{
    cell::{self, Cell, Columns},
    postgres,
};
use crate::{
    clients::sql::Dialect,
    config::{
        shard_url::ShardUrl,
        statement::{Parsed, Slot, Statement},
        stores::DatabaseUrl,
        template::Placeholder,
    },
    domain::no_answer::{NoAnswer, Store},
};

const CONNECTIONS: usize = 2;
const CONNECT_WITHIN: Duration = Duration::from_secs(3);

enum Link {
    /// The flag is true for MariaDB.
    MySql(MySqlConnection, bool),
    /// The string holds the statements that give a transaction the settings of the team's own client.
    Postgres(PgConnection, String),
    Sqlite(SqliteConnection),
}

pub struct Shard {
    url: ShardUrl,
    pub dialect: Dialect,
    pub address: String,
    /// What `<table>` stands for.
    pub tables: Vec<String>,
    /// The connection pool. A connection returns only after its transaction ends, so an abandoned one is closed.
    idle: Mutex<Vec<Link>>,
    connections: Semaphore,
    /// The time zone that the team's own client gets, on PostgreSQL only.
    server_zone: OnceCell<Option<String>>,
}

/// What the placeholders stand for.
#[derive(Clone, Copy, Default)]
pub struct Values<'a> {
    pub sale: &'a str,
    /// The id came from a column of numbers, and is bound as one.
    pub sale_is_number: bool,
    pub columns: Option<&'a Columns>,
    pub bucket: i64,
    pub units: i64,
    /// The values for `<buyers>` or `<orders>`.
    pub ids: &'a [&'a str],
    /// Whether `ids` are hexadecimal, and are decoded to be bound as bytes.
    pub ids_are_bytes: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Bound {
    Text,
    Number,
    Bytes,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Reads from one snapshot, whatever the server's default isolation level.
    Read,
    /// Also reads uncommitted rows, on MySQL only.
    ReadUncommitted,
    Write,
}

impl Values<'_> {
    fn column(&self, name: &str) -> Result<Cell> {
        Ok(self.columns.unwrap_or(&Columns::default()).get(name)?.clone())
    }

    /// Fails if the sale lacks a column that the statement uses. In quotes, an unknown name is just text.
    fn check(&self, parsed: &Parsed) -> Result<()> {
        parsed.slots().try_for_each(|slot| match &slot.placeholder {
            Placeholder::Column(name) if !slot.is_quoted || self.has(name) => self.column(name).map(drop),
            _ => Ok(()),
        })
    }

    fn has(&self, name: &str) -> bool {
        self.columns.is_some_and(|columns| columns.0.contains_key(&name.to_lowercase()))
    }

    /// Each value of a slot, with how it is bound.
    fn of(&self, slot: &Slot, dialect: Dialect) -> Vec<(String, Bound)> {
        let as_number = |is_number: bool| if is_number && !slot.is_quoted { Bound::Number } else { Bound::Text };
        match &slot.placeholder {
            Placeholder::Column(name) if self.has(name) => {
                let cell = self.column(name).unwrap_or(Cell::Null);
                vec![(cell.text().unwrap_or_default(), as_number(matches!(cell, Cell::Number(_))))]
            }
            Placeholder::Sale => vec![(self.sale.into(), as_number(self.sale_is_number))],
            Placeholder::Bucket => vec![(self.bucket.to_string(), Bound::Number)],
            Placeholder::Units => vec![(self.units.to_string(), Bound::Number)],
            Placeholder::Buyers | Placeholder::Orders => {
                // MySQL turns text into the column's type, and SQLite finds a number in a column of text.
                let is_number = |buyer: &str| {
                    dialect == Dialect::Sqlite && buyer.parse::<i64>().is_ok_and(|n| n.to_string() == buyer)
                };
                // The list is padded to a power of two, so that few distinct statements are prepared.
                let padded = self.ids.iter().cycle().take(self.ids.len().next_power_of_two());
                let bound = |id: &str| if self.ids_are_bytes { Bound::Bytes } else { as_number(is_number(id)) };
                padded.map(|id| (id.to_string(), bound(id))).collect()
            }
            other => vec![(other.name(), Bound::Text)],
        }
    }
}

pub struct Transaction<'a> {
    shard: &'a Shard,
    link: Link,
    begin: String,
    patience: Duration,
    _permit: SemaphorePermit<'a>,
}

impl Link {
    async fn raw(&mut self, text: &str) -> sqlx::Result<()> {
        let text = AssertSqlSafe(text);
        match self {
            Self::MySql(link, _) => link.execute(text).await.map(drop),
            Self::Postgres(link, _) => link.execute(text).await.map(drop),
            Self::Sqlite(link) => link.execute(text).await.map(drop),
        }
    }

    /// Returns the SQL that sets the server-side timeout for later statements.
    fn limit(&self, limit: Duration) -> String {
        let ms = limit.as_millis();
        let seconds = limit.as_secs().max(1);
        let locks = format!("lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}");
        match self {
            Self::MySql(_, true) => format!("SET SESSION max_statement_time = {seconds}, {locks}"),
            Self::MySql(_, false) => format!("SET SESSION max_execution_time = {ms}, {locks}"),
            Self::Postgres(..) => format!("SET LOCAL statement_timeout = {ms}"),
            Self::Sqlite(_) => "SELECT 1".into(),
        }
    }

    fn begin(&self, access: Access, limit: Duration) -> String {
        let limit = self.limit(limit);
        let read = |isolation: &str| {
            format!("{limit}; SET TRANSACTION ISOLATION LEVEL {isolation}; START TRANSACTION READ ONLY")
        };
        match (self, access) {
            (Self::MySql(..), Access::Write) => format!("{limit}; START TRANSACTION READ WRITE"),
            (Self::MySql(..), Access::Read) => read("REPEATABLE READ"),
            (Self::MySql(..), Access::ReadUncommitted) => read("READ UNCOMMITTED"),
            (Self::Postgres(_, settings), _) => {
                let access =
                    if access == Access::Write { "READ WRITE" } else { "ISOLATION LEVEL REPEATABLE READ READ ONLY" };
                format!("BEGIN {access}; {limit}; SET LOCAL idle_in_transaction_session_timeout = 30000{settings}")
            }
            (Self::Sqlite(_), Access::Write) => "PRAGMA query_only = 0; BEGIN IMMEDIATE".into(),
            (Self::Sqlite(_), _) => "PRAGMA query_only = 1; BEGIN".into(),
        }
    }
}

impl Shard {
    pub fn new(url: &DatabaseUrl, tables: Vec<String>) -> Result<Self> {
        Ok(Self {
            tables,
            url: url.for_shard()?,
            dialect: url.dialect(),
            address: url.0.address(),
            idle: Mutex::default(),
            connections: Semaphore::new(CONNECTIONS),
            server_zone: OnceCell::new(),
        })
    }

    fn down(&self, cause: impl ToString) -> NoAnswer {
        NoAnswer::new(Store::AttachedLedger, &self.address, cause)
    }

    async fn connect(&self) -> sqlx::Result<Link> {
        let ShardUrl { url, user, password, session } = &self.url;
        let url = url.expose();
        Ok(match self.dialect {
            Dialect::MySql => {
                // The team's statements must mean what they mean in their own sessions.
                let mut options = url
                    .parse::<MySqlConnectOptions>()?
                    .timezone(session.time_zone.clone())
                    .pipes_as_concat(false)
                    .no_engine_substitution(false);
                options = user.iter().fold(options, |options, user| options.username(user));
                options = password.iter().fold(options, |options, password| options.password(password.expose()));
                let mut link = options.connect().await?;
                let version: String = link.fetch_one("SELECT VERSION()").await?.try_get_unchecked(0)?;
                Link::MySql(link, version.contains("MariaDB"))
            }
            Dialect::Postgres => {
                // PgBouncer refuses a client that names `extra_float_digits`.
                let mut options =
                    url.parse::<PgConnectOptions>()?.application_name("stockroom").extra_float_digits(None);
                options = user.iter().fold(options, |options, user| options.username(user));
                options = password.iter().fold(options, |options, password| options.password(password.expose()));
                let mut link = options.connect().await?;
                let zone = match &session.time_zone {
                    Some(zone) => Some(zone.clone()),
                    None => self
                        .server_zone
                        .get_or_try_init(|| postgres::time_zone(&mut link, &options, &self.url))
                        .await?
                        .clone(),
                };
                let settings = postgres::settings(zone.as_deref(), session.schema.as_deref());
                Link::Postgres(link, settings)
            }
            Dialect::Sqlite => {
                Link::Sqlite(format!("sqlite:{}", self.address).parse::<SqliteConnectOptions>()?.connect().await?)
            }
        })
    }

    /// Begins a transaction, which changes nothing unless it is committed. `limit` is the timeout for each statement.
    pub async fn begin(&self, access: Access, limit: Duration) -> Result<Transaction<'_>> {
        let permit = self.connections.acquire().await?;
        let start = async |mut link: Link| {
            let begin = link.begin(access, limit);
            link.raw(&begin).await.map(|()| (link, begin))
        };
        let open = async {
            let reused = self.idle.lock().pop();
            // The server may have closed the idle connection, in which case a new one is opened.
            if let Some(link) = reused
                && let Ok(started) = start(link).await
            {
                return Ok(started);
            }
            start(self.connect().await?).await
        };
        let opened =
            timeout(CONNECT_WITHIN, open).await.map_err(|_| self.down("no answer within 3 s").while_connecting())?;
        let (link, begin) = opened.map_err(|error| self.down(error).while_connecting())?;
        Ok(Transaction { shard: self, link, begin, patience: limit + Duration::from_secs(1), _permit: permit })
    }
}

fn spell(parsed: &Parsed, values: Values<'_>, dialect: Dialect, value: impl Fn(&str, Bound) -> String) -> String {
    parsed.fill(|slot| {
        values.of(slot, dialect).iter().map(|(text, bound)| value(text, *bound)).collect::<Vec<String>>().join(",")
    })
}

type Visit<'a> = &'a mut (dyn FnMut(&[&str], Vec<Cell>) -> Result<()> + Send);

impl Transaction<'_> {
    async fn stream(&mut self, statement: &Statement, values: Values<'_>, visit: Visit<'_>) -> Result<u64> {
        let dialect = self.shard.dialect;
        let parsed = statement.parsed(dialect)?;
        values.check(parsed)?;
        let bound = || parsed.slots().flat_map(|slot| values.of(slot, dialect));
        let marked = || AssertSqlSafe(spell(parsed, values, dialect, |_, _| "?".into()));
        macro_rules! run {
            ($link:expr, $query:expr, $decode:path) => {{
                let mut answers = $link.fetch_many($query);
                let mut changed = 0;
                while let Some(answer) = answers.try_next().await? {
                    match answer {
                        Either::Left(done) => changed += done.rows_affected(),
                        Either::Right(row) => {
                            let names: Vec<&str> = row.columns().iter().map(Column::name).collect();
                            visit(&names, (0..row.len()).map(|index| $decode(&row, index)).collect::<Result<_>>()?)?;
                        }
                    }
                }
                Ok(changed)
            }};
        }
        match &mut self.link {
            Link::MySql(link, _) => {
                let query = bound().fold(sqlx::query(marked()), |query, (text, bound)| {
                    let is_number = bound == Bound::Number;
                    match (text.parse::<i64>(), text.parse::<u64>()) {
                        _ if bound == Bound::Bytes => query.bind(hex::decode(text).unwrap_or_default()),
                        (Ok(number), _) if is_number => query.bind(number),
                        (_, Ok(number)) if is_number => query.bind(number),
                        _ => query.bind(text),
                    }
                });
                run!(link, query, cell::of_mysql)
            }
            Link::Sqlite(link) => {
                let query = bound().fold(sqlx::query(marked()), |query, (text, bound)| match text.parse::<i64>() {
                    _ if bound == Bound::Bytes => query.bind(hex::decode(text).unwrap_or_default()),
                    Ok(number) if bound == Bound::Number => query.bind(number),
                    _ => query.bind(text),
                });
                run!(link, query, cell::of_sqlite)
            }
            // The SQL is sent as plain text, as psql does. PostgreSQL then infers each literal's type, no prepared
            // statement is left behind a pooler, and every value comes back as text.
            Link::Postgres(link, _) => {
                let postgres_literal = |text: &str, bound: Bound| match bound {
                    Bound::Bytes => postgres::literal(&format!("\\x{text}")),
                    _ => postgres::literal(text),
                };
                run!(
                    link,
                    sqlx::raw_sql(AssertSqlSafe(spell(parsed, values, dialect, postgres_literal))),
                    cell::of_postgres
                )
            }
        }
    }

    /// Streams the rows with their columns' names, and returns how many rows the statement changed.
    /// A statement with `<table>` runs once for each table. A failure rolls the transaction back and begins another.
    pub async fn each(
        &mut self,
        statement: &Statement,
        values: Values<'_>,
        mut visit: impl FnMut(&[&str], Vec<Cell>) -> Result<()> + Send,
    ) -> Result<u64> {
        self.visit(statement, values, &mut visit).boxed().await
    }

    async fn visit(&mut self, statement: &Statement, values: Values<'_>, visit: Visit<'_>) -> Result<u64> {
        let shard = self.shard;
        let patience = self.patience;
        let mut statements = statement.for_tables(&shard.tables, shard.dialect).into_iter();
        let mut changed = 0;
        let error = loop {
            let Some(statement) = statements.next() else { return Ok(changed) };
            match timeout(patience, self.stream(&statement, values, visit)).await {
                Ok(Ok(rows)) => changed += rows,
                Ok(Err(error)) => break error,
                Err(_) => return Err(shard.down(format!("no answer within {} s", patience.as_secs())).into()),
            }
        };
        self.finish(&format!("ROLLBACK; {}", self.begin)).await?;
        Err(match error.downcast_ref::<sqlx::Error>().and_then(sqlx::Error::as_database_error) {
            Some(refusal) => anyhow!("{}", refusal.message()),
            None => error,
        })
    }

    pub async fn rows(&mut self, statement: &Statement, values: Values<'_>, most: usize) -> Result<Vec<Vec<Cell>>> {
        let most = most * if statement.is_sharded(self.shard.dialect) { self.shard.tables.len() } else { 1 };
        let mut rows = Vec::new();
        let keep = |_: &[&str], cells| {
            rows.push(cells);
            anyhow::ensure!(rows.len() <= most, "it gave more than {most} rows");
            Ok(())
        };
        self.each(statement, values, keep).await.map(|_| rows)
    }

    /// Gives each later statement of this transaction more time.
    pub async fn allow(&mut self, limit: Duration) -> Result<()> {
        self.patience = limit + Duration::from_secs(1);
        self.finish(&self.link.limit(limit)).await
    }

    async fn finish(&mut self, text: &str) -> Result<()> {
        let finished = timeout(self.patience, self.link.raw(text)).await.map_err(|_| self.shard.down("no answer"))?;
        Ok(finished.map_err(|error| self.shard.down(error))?)
    }

    pub async fn end(mut self, commit: bool) -> Result<()> {
        self.finish(if commit { "COMMIT" } else { "ROLLBACK" }).await?;
        self.shard.idle.lock().push(self.link);
        Ok(())
    }
}
