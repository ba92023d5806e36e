//! One of the team's databases. Reads run in a read-only transaction, under a server-side timeout, on at
//! most two connections.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::TryStreamExt;
use parking_lot::Mutex;
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Either, Executor, MySqlConnection, PgConnection, Row, SqliteConnection,
    mysql::MySqlConnectOptions,
    postgres::{PgConnectOptions, PgRow},
    sqlite::SqliteConnectOptions,
};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::cell::{self, Cell};
use crate::{
    config::{
        shard_url::{Session, ShardUrl},
        statement::{Parsed, Slot, Statement},
        stores::DatabaseUrl,
        template::Placeholder,
    },
    domain::no_answer::{NoAnswer, Store},
    sql::Dialect,
};

const CONNECTIONS: usize = 2;
const CONNECT_WITHIN: Duration = Duration::from_secs(3);

enum Link {
    /// With whether it is MariaDB.
    MySql(MySqlConnection, bool),
    /// With the statements that make a transaction like one in the team's own client.
    Postgres(PgConnection, String),
    Sqlite(SqliteConnection),
}

pub struct Shard {
    url: ShardUrl,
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
    pub buyers: &'a [&'a str],
}

impl Values<'_> {
    /// Each value of a slot, with whether it is a number.
    fn of(&self, slot: Slot, dialect: Dialect) -> Vec<(String, bool)> {
        let as_number = |is_number: bool| is_number && !slot.is_quoted;
        match slot.placeholder {
            Placeholder::Sale => vec![(self.sale.into(), as_number(self.sale_is_number))],
            Placeholder::Bucket => vec![(self.bucket.to_string(), true)],
            Placeholder::Units => vec![(self.units.to_string(), true)],
            Placeholder::Buyers => {
                // MySQL turns text into the column's type, and SQLite finds a number in a column of text.
                let is_number = |buyer: &str| {
                    dialect == Dialect::Sqlite && buyer.parse::<i64>().is_ok_and(|n| n.to_string() == buyer)
                };
                // Few lengths, so that few statements are prepared.
                let padded = self.buyers.iter().cycle().take(self.buyers.len().next_power_of_two());
                padded.map(|buyer| (buyer.to_string(), as_number(is_number(buyer)))).collect()
            }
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
                let access = match writes {
                    true => "START TRANSACTION READ WRITE",
                    // Figures that are compared must come from one snapshot, whatever the server's default.
                    false => "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY",
                };
                format!(
                    "SET SESSION {limit}, lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}; {access}"
                )
            }
            Self::Postgres(_, settings) => {
                let access = if writes { "READ WRITE" } else { "ISOLATION LEVEL REPEATABLE READ READ ONLY" };
                format!(
                    "BEGIN {access}; SET LOCAL statement_timeout = {ms}; SET LOCAL idle_in_transaction_session_timeout = 30000{settings}"
                )
            }
            Self::Sqlite(_) if writes => "PRAGMA query_only = 0; BEGIN IMMEDIATE".into(),
            Self::Sqlite(_) => "PRAGMA query_only = 1; BEGIN".into(),
        }
    }
}

impl Shard {
    pub fn new(url: &DatabaseUrl) -> Result<Self> {
        Ok(Self {
            url: url.for_shard()?,
            dialect: url.dialect(),
            address: url.0.address(),
            idle: Mutex::default(),
            connections: Semaphore::new(CONNECTIONS),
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
                let settings = postgres_settings(&mut link, session).await?;
                Link::Postgres(link, settings)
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

/// The escape form means the same whatever `standard_conforming_strings` is.
fn postgres_literal(text: &str) -> String {
    format!(" E'{}' ", text.replace('\0', "").replace('\\', "\\\\").replace('\'', "''"))
}

/// The driver forces every session to UTC, and the server then shows its own zone only through its catalogs.
async fn postgres_settings(link: &mut PgConnection, session: &Session) -> sqlx::Result<String> {
    const OF_ROLE_OR_DATABASE: &str = "SELECT substr(item, 10) FROM pg_db_role_setting, unnest(setconfig) item \
        WHERE lower(item) LIKE 'timezone=%' AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user)) \
        AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())) \
        ORDER BY setrole = 0, setdatabase = 0 LIMIT 1";
    const OF_FILE: &str =
        "SELECT setting FROM pg_file_settings WHERE lower(name) = 'timezone' ORDER BY seqno DESC LIMIT 1";
    let mut zone = session.time_zone.clone();
    // Few users may read the file, and `initdb` gives the log the same zone.
    for query in [OF_ROLE_OR_DATABASE, OF_FILE, "SHOW log_timezone"] {
        if zone.is_none() {
            zone = match link.fetch_optional(query).await {
                Err(sqlx::Error::Database(_)) => None,
                found => found?.map(|row: PgRow| row.try_get_unchecked(0)).transpose()?,
            };
        }
    }
    let set = |name: &str, value: &String| format!("; SELECT set_config('{name}', {}, true)", postgres_literal(value));
    Ok(zone
        .iter()
        .map(|zone| set("TimeZone", zone))
        .chain(session.schema.iter().map(|path| set("search_path", path)))
        .collect())
}

fn spell(parsed: &Parsed, values: Values<'_>, dialect: Dialect, value: impl Fn(&str) -> String) -> String {
    parsed.fill(|slot| values.of(slot, dialect).iter().map(|(text, _)| value(text)).collect::<Vec<String>>().join(","))
}

impl Transaction<'_> {
    async fn stream(
        &mut self,
        statement: &Statement,
        values: Values<'_>,
        visit: &mut (impl FnMut(&[&str], Vec<Cell>) -> Result<()> + Send),
    ) -> Result<u64> {
        let dialect = self.shard.dialect;
        let parsed = statement.parsed(dialect)?;
        let bound = || parsed.slots().flat_map(|slot| values.of(slot, dialect));
        let marked = || AssertSqlSafe(spell(parsed, values, dialect, |_| "?".into()));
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
                let query = bound().fold(sqlx::query(marked()), |query, (text, is_number)| {
                    match (text.parse::<i64>(), text.parse::<u64>()) {
                        (Ok(number), _) if is_number => query.bind(number),
                        (_, Ok(number)) if is_number => query.bind(number),
                        _ => query.bind(text),
                    }
                });
                run!(link, query, cell::of_mysql)
            }
            Link::Sqlite(link) => {
                let query = bound().fold(sqlx::query(marked()), |query, (text, is_number)| match text.parse::<i64>() {
                    Ok(number) if is_number => query.bind(number),
                    _ => query.bind(text),
                });
                run!(link, query, cell::of_sqlite)
            }
            // As psql sends it: a literal takes the type of its place, nothing stays prepared behind a pooler, and
            // every value comes back as text.
            Link::Postgres(link, _) => {
                run!(
                    link,
                    sqlx::raw_sql(AssertSqlSafe(spell(parsed, values, dialect, postgres_literal))),
                    cell::of_postgres
                )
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
