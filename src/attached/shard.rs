//! One of the team's databases. Reads run in a read-only transaction, under a server-side timeout, on at
//! most two connections.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::TryStreamExt;
use parking_lot::Mutex;
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Either, Executor, MySqlConnection, PgConnection, Row, SqlSafeStr,
    SqliteConnection, Statement as _, TypeInfo, mysql::MySqlConnectOptions, postgres::PgConnectOptions,
    sqlite::SqliteConnectOptions,
};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::cell::{
    Cell, {self},
};
use crate::{
    config::{
        stores::DatabaseUrl,
        template::{Placeholder, Statement},
    },
    domain::no_answer::{NoAnswer, Store},
    sql::Dialect,
};

const CONNECTIONS: usize = 2;
const CONNECT_WITHIN: Duration = Duration::from_secs(3);

enum Link {
    /// With whether it is MariaDB.
    MySql(MySqlConnection, bool),
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

pub struct Shard {
    url: DatabaseUrl,
    pub dialect: Dialect,
    pub address: String,
    /// A connection comes back only after its transaction has ended, so one that was abandoned is closed.
    idle: Mutex<Vec<Link>>,
    connections: Semaphore,
}

/// What the placeholders stand for.
#[derive(Clone, Copy, Default)]
pub struct Values<'a> {
    pub sale: &'a str,
    /// The id came from a column of numbers, and is bound as one.
    pub sale_is_number: bool,
    pub bucket: i64,
    pub units: i64,
}

impl Values<'_> {
    fn of(&self, placeholder: Placeholder) -> (String, bool) {
        match placeholder {
            Placeholder::Sale => (self.sale.into(), self.sale_is_number),
            Placeholder::Bucket => (self.bucket.to_string(), true),
            Placeholder::Units => (self.units.to_string(), true),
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
            Self::Postgres(link) => link.execute(text).await.map(drop),
            Self::Sqlite(link) => link.execute(text).await.map(drop),
        }
    }

    fn begin(&self, writes: bool, limit: Duration) -> String {
        let ms = limit.as_millis();
        let seconds = limit.as_secs().max(1);
        match self {
            Self::MySql(_, is_mariadb) => {
                let limit = if *is_mariadb {
                    format!("max_statement_time = {seconds}")
                } else {
                    format!("max_execution_time = {ms}")
                };
                let access = if writes { "READ WRITE" } else { "READ ONLY" };
                format!(
                    "SET SESSION {limit}, lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}; START TRANSACTION {access}"
                )
            }
            Self::Postgres(_) => {
                let access = if writes { "READ WRITE" } else { "ISOLATION LEVEL REPEATABLE READ READ ONLY" };
                format!(
                    "BEGIN {access}; SET LOCAL statement_timeout = {ms}; SET LOCAL idle_in_transaction_session_timeout = 30000"
                )
            }
            Self::Sqlite(_) if writes => "PRAGMA query_only = 0; BEGIN IMMEDIATE".into(),
            Self::Sqlite(_) => "PRAGMA query_only = 1; BEGIN".into(),
        }
    }
}

impl Shard {
    pub fn new(url: &DatabaseUrl) -> Self {
        let dialect = Dialect::of(url.0.expose().split(':').next().unwrap_or_default());
        Self {
            url: url.clone(),
            dialect,
            address: url.0.address(),
            idle: Mutex::default(),
            connections: Semaphore::new(CONNECTIONS),
        }
    }

    fn down(&self, cause: impl ToString) -> NoAnswer {
        NoAnswer::new(Store::AttachedLedger, &self.address, cause)
    }

    async fn connect(&self) -> sqlx::Result<Link> {
        let url = self.url.0.expose();
        Ok(match self.dialect {
            Dialect::MySql => {
                // The team's statements must mean what they mean in their own sessions.
                let options = url
                    .parse::<MySqlConnectOptions>()?
                    .timezone(None)
                    .pipes_as_concat(false)
                    .no_engine_substitution(false);
                let mut link = options.connect().await?;
                let version: String = link.fetch_one("SELECT VERSION()").await?.try_get_unchecked(0)?;
                Link::MySql(link, version.contains("MariaDB"))
            }
            Dialect::Postgres => {
                Link::Postgres(url.parse::<PgConnectOptions>()?.application_name("stockroom").connect().await?)
            }
            Dialect::Sqlite => {
                Link::Sqlite(format!("sqlite:{}", self.address).parse::<SqliteConnectOptions>()?.connect().await?)
            }
        })
    }

    /// `limit` is for each statement. Unless it is committed, the transaction changes nothing.
    pub async fn begin(&self, writes: bool, limit: Duration) -> Result<Transaction<'_>> {
        let permit = self.connections.acquire().await?;
        let start = async |mut link: Link| {
            let begin = link.begin(writes, limit);
            link.raw(&begin).await.map(|()| (link, begin))
        };
        let open = async {
            let reused = self.idle.lock().pop();
            // The server may have closed it meanwhile.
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

/// PostgreSQL compares no text with a number, so each value goes as text with a cast to what its place needs.
async fn with_casts(link: &mut PgConnection, statement: &Statement) -> sqlx::Result<String> {
    let mut numbers = 1..;
    let plain = statement.template.fill(|_| format!("${}", numbers.next().unwrap_or(0)));
    let prepared = link.prepare(AssertSqlSafe(plain).into_sql_str()).await?;
    let mut types = (1..).zip(prepared.parameters().and_then(Either::left).unwrap_or_default());
    let cast = |(n, kind): (u32, &sqlx::postgres::PgTypeInfo)| match kind.name() {
        // CHAR would cut it to one character.
        "CHAR" => format!("${n}::text::bpchar"),
        name => format!("${n}::text::{name}"),
    };
    Ok(statement.template.fill(|_| types.next().map(cast).unwrap_or_default()))
}

impl Transaction<'_> {
    async fn stream(
        &mut self,
        statement: &Statement,
        values: Values<'_>,
        visit: &mut (impl FnMut(&[&str], Vec<Cell>) -> Result<()> + Send),
    ) -> Result<u64> {
        let values = Values { sale_is_number: values.sale_is_number && !statement.sale_is_quoted, ..values };
        let bound = || statement.template.placeholders().map(|placeholder| values.of(placeholder));
        macro_rules! run {
            ($link:expr, $text:expr, $decode:path, $bind:expr) => {{
                let mut answers = $link.fetch_many(bound().fold(sqlx::query(AssertSqlSafe($text)), $bind));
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
        let marked = statement.template.fill(|_| "?".into());
        match &mut self.link {
            Link::MySql(link, _) => run!(link, marked, cell::of_mysql, |query, (text, is_number)| match (
                text.parse::<i64>(),
                text.parse::<u64>()
            ) {
                (Ok(number), _) if is_number => query.bind(number),
                (_, Ok(number)) if is_number => query.bind(number),
                _ => query.bind(text),
            }),
            Link::Sqlite(link) => {
                run!(link, marked, cell::of_sqlite, |query, (text, is_number)| match text.parse::<i64>() {
                    Ok(number) if is_number => query.bind(number),
                    _ => query.bind(text),
                })
            }
            Link::Postgres(link) => {
                let cast = with_casts(link, statement).await?;
                run!(link, cast, cell::of_postgres, |query, (text, _)| query.bind(text))
            }
        }
    }

    /// Streams the rows with their columns' names, and returns how many rows the statement changed.
    /// A failure rolls the transaction back and begins another.
    pub async fn each(
        &mut self,
        statement: &Statement,
        values: Values<'_>,
        mut visit: impl FnMut(&[&str], Vec<Cell>) -> Result<()> + Send,
    ) -> Result<u64> {
        let shard = self.shard;
        let patience = self.patience;
        let error = match timeout(patience, self.stream(statement, values, &mut visit)).await {
            Ok(Ok(changed)) => return Ok(changed),
            Ok(Err(error)) => error,
            Err(_) => return Err(shard.down(format!("no answer within {} s", patience.as_secs())).into()),
        };
        self.finish(&format!("ROLLBACK; {}", self.begin)).await?;
        Err(match error.downcast_ref::<sqlx::Error>().and_then(sqlx::Error::as_database_error) {
            Some(refusal) => anyhow!("{}", refusal.message()),
            None => error,
        })
    }

    pub async fn rows(&mut self, statement: &Statement, values: Values<'_>, most: usize) -> Result<Vec<Vec<Cell>>> {
        let mut rows = Vec::new();
        let keep = |_: &[&str], cells| {
            rows.push(cells);
            anyhow::ensure!(rows.len() <= most, "it gave more than {most} rows");
            Ok(())
        };
        self.each(statement, values, keep).await.map(|_| rows)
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
