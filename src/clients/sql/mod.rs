//! One way to talk to MySQL, PostgreSQL and SQLite, for the ledger and the audit log.
//! Its futures are boxed, so that they are compiled once, and not into each of their many callers.

mod migrate;
mod statement;

use std::{
    future::Future,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use futures::{
    FutureExt, TryStreamExt,
    future::{BoxFuture, join, lazy},
};
use parking_lot::Mutex;
use sqlx::{
    Any, AnyConnection, AnyPool, ConnectOptions, Connection, Executor, Transaction,
    any::{AnyConnectOptions, AnyPoolOptions},
    pool::PoolConnection,
};
use tokio::sync::OnceCell;

use self::statement::Bound;
pub(crate) use self::statement::args;
pub use self::statement::{Arg, Row, Sql, sql};
pub use crate::config::dialect::Dialect;
use crate::{
    clients::simulation_hook::{Call, Turn, turn},
    config::stores::DatabaseUrl,
    domain::no_answer::{NoAnswer, Store},
};

type Rows<'a> = Box<dyn Iterator<Item = Vec<Arg>> + Send + 'a>;

const CONNECT_WITHIN: Duration = Duration::from_secs(3);
const PROBES_AT_ONCE: usize = 4;
const ANSWER_WITHIN: Duration = Duration::from_secs(20);
/// List items per statement, which keeps every statement under SQLite's 32,766 parameters.
pub const CHUNK: usize = 1_000;

#[derive(Clone)]
pub struct Database {
    /// The connection pool, and when it was created.
    pool: Arc<Mutex<(AnyPool, Instant)>>,
    probing: Arc<tokio::sync::Semaphore>,
    /// Set once the tables have been found not to be of a later format.
    format_check: Arc<OnceCell<()>>,
    options: AnyConnectOptions,
    pub dialect: Dialect,
    pub address: Arc<str>,
}

/// A row violated a unique key.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Duplicate(String);

/// A transaction gave up waiting for a lock. It changed nothing, and can be run again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Busy(String);

/// One of Stockroom's tables does not exist.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NotSetUp(String);

/// Treats a table that does not exist yet as empty.
pub fn unless_not_set_up<T: Default>(read: Result<T>) -> Result<T> {
    read.or_else(|error| if error.is::<NotSetUp>() { Ok(T::default()) } else { Err(error) })
}

/// The pool pings a connection when it comes back, so one that is taken again this soon needs no second ping.
const PING_LASTS: Duration = Duration::from_millis(20);

fn pool(options: &AnyConnectOptions, dialect: Dialect) -> AnyPool {
    // These limits are for reading. A transaction that writes has shorter ones.
    let setup = match dialect {
        // Locking reads see the latest rows and take no gap locks, as they do in PostgreSQL.
        Dialect::MySql => {
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SET innodb_lock_wait_timeout = 15, wait_timeout = 60"
        }

        Dialect::Postgres => "SET lock_timeout = '15s'; SET idle_in_transaction_session_timeout = '60s'",
        Dialect::Sqlite => "PRAGMA busy_timeout = 15000",
    };
    AnyPoolOptions::new()
        .max_connections(12)
        // MySQL closes a connection that is idle for as long as its last transaction allowed.
        .idle_timeout(Duration::from_secs(if dialect == Dialect::MySql { 2 } else { 25 }))
        .acquire_timeout(CONNECT_WITHIN)
        .test_before_acquire(false)
        .before_acquire(|connection, used| {
            Box::pin(async move {
                if used.idle_for < PING_LASTS { Ok(true) } else { connection.ping().await.map(|()| true) }
            })
        })
        .after_connect(move |connection, _| Box::pin(async move { connection.execute(setup).await.map(drop) }))
        .connect_lazy_with(options.clone())
}

impl Database {
    /// Connects at first use. Only `create` makes a missing SQLite file.
    pub fn new(url: &DatabaseUrl, create: bool) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let address: Arc<str> = url.0.address().into();
        let (scheme, rest) = url.0.expose().split_once(':').unwrap_or_default();
        let dialect = Dialect::of(scheme);
        let url = match dialect {
            // Without the slashes, a relative path is not mistaken for a host name.
            Dialect::Sqlite if create && !rest.contains('?') => format!("sqlite:{address}?mode=rwc"),
            Dialect::Sqlite => format!("sqlite:{address}"),
            _ => url.0.expose().to_owned(),
        };
        let options: AnyConnectOptions = url.parse().map_err(|error| anyhow!("the ledger's URL is wrong: {error}"))?;
        let pool = Arc::new(Mutex::new((pool(&options, dialect), Instant::now())));
        Ok(Self {
            pool,
            probing: Arc::new(tokio::sync::Semaphore::new(PROBES_AT_ONCE)),
            format_check: Arc::default(),
            options,
            dialect,
            address,
        })
    }

    fn unreachable(&self, cause: impl ToString) -> anyhow::Error {
        NoAnswer::new(Store::Ledger, &self.address, cause).into()
    }

    fn lacks_a_row(&self) -> anyhow::Error {
        anyhow!("the ledger at {} lacks a row that it should have", self.address)
    }

    fn explain(&self, error: sqlx::Error) -> anyhow::Error {
        let address = &self.address;
        match error {
            sqlx::Error::Database(error) => {
                let message = error.message();
                let no_table = matches!(error.code().as_deref(), Some("42S02" | "42P01"));
                if no_table || message.starts_with("no such table") || message.starts_with("unable to open database") {
                    NotSetUp(format!("the ledger at {address} is not set up ({message}): run `stockroom init`")).into()
                } else if matches!(error.code().as_deref(), Some("42S22" | "42703"))
                    || message.starts_with("no such column")
                {
                    anyhow!("the ledger at {address} has an earlier format ({message}): run `stockroom init`")
                } else if matches!(error.code().as_deref(), Some("57P01" | "57P03" | "25P03" | "08S01")) {
                    self.unreachable(message)
                } else if error.code().as_deref() == Some("55P03") || message.starts_with("Lock wait timeout") {
                    Busy(format!("the ledger at {address} refused: {message}")).into()
                } else if error.is_unique_violation() {
                    Duplicate(format!("the ledger at {address} refused: {message}")).into()
                } else {
                    anyhow!("the ledger at {address} refused: {message}")
                }
            }
            sqlx::Error::Io(error) => self.unreachable(error),
            sqlx::Error::PoolTimedOut => {
                self.unreachable(format!("no connection within {} s", CONNECT_WITHIN.as_secs()))
            }
            other => anyhow!("the ledger at {address} failed: {other}"),
        }
    }

    /// Runs `work` with a deadline. A timeout replaces the pool, because a hung connection would keep its slot.
    async fn bounded<T>(&self, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        let result = tokio::time::timeout(ANSWER_WITHIN, work).await;
        if matches!(result, Err(_) | Ok(Err(sqlx::Error::PoolTimedOut))) {
            // Limit how often the pool is replaced, or many callers waiting for one lock would multiply the connections.
            let mut current = self.pool.lock();
            if current.1.elapsed() > ANSWER_WITHIN {
                *current = (pool(&self.options, self.dialect), Instant::now());
            }
        }
        let result = result.map_err(|_| self.unreachable(format!("no answer within {} s", ANSWER_WITHIN.as_secs())))?;
        result.map_err(|error| self.explain(error))
    }

    async fn acquire(&self) -> Result<PoolConnection<Any>> {
        let pool = self.pool.lock().0.clone();
        if pool.size() == 0
            && self.dialect != Dialect::Sqlite
            && let Ok(_turn) = self.probing.try_acquire()
        {
            // The pool retries a refused connection until its deadline, and then hides the cause.
            let probe = tokio::time::timeout(CONNECT_WITHIN, self.options.connect()).await;
            let probe = probe.unwrap_or(Err(sqlx::Error::PoolTimedOut)).map_err(|error| self.explain(error))?;
            self.bounded(probe.close()).await?;
        }
        let mut connection = self.bounded(pool.acquire()).await?;
        self.format_check.get_or_try_init(|| self.refuse_later_format(&mut connection)).await?;
        Ok(connection)
    }

    /// Returns a connection on which each statement commits by itself.
    pub fn session(&self) -> BoxFuture<'_, Result<Session>> {
        Box::pin(async {
            let _turn = turn(Call::Ledger).await;
            Ok(Session { database: self.clone(), link: Link::Plain(self.acquire().await?), _turn })
        })
    }

    fn begin(&self, statement: &'static str) -> BoxFuture<'_, Result<Session>> {
        Box::pin(async move {
            let _turn = turn(Call::Ledger).await;
            let connection = self.acquire().await?;
            let statement = sqlx::SqlSafeStr::into_sql_str(statement);
            let transaction = self.bounded(Transaction::begin(connection, Some(statement))).await?;
            Ok(Session { database: self.clone(), link: Link::Transaction(transaction), _turn })
        })
    }

    /// Begins a transaction that the server ends if this process is silent for 4 s, so that a frozen one frees its locks.
    /// It waits no longer for a lock, or each of a frozen process's waiting transactions would hold that lock in turn.
    pub fn transaction(&self) -> BoxFuture<'_, Result<Session>> {
        self.begin(match self.dialect {
            Dialect::MySql => {
                "SET wait_timeout = 4, net_read_timeout = 4, net_write_timeout = 4, innodb_lock_wait_timeout = 4; BEGIN"
            }
            Dialect::Postgres => {
                "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '4s'; SET LOCAL tcp_user_timeout = '4s'; \
                 SET LOCAL lock_timeout = '4s'"
            }
            // A read that turns into a write fails at once despite the busy timeout.
            Dialect::Sqlite => "BEGIN IMMEDIATE",
        })
    }

    /// Begins a read-only transaction, in which every read sees the same snapshot.
    pub fn snapshot(&self) -> BoxFuture<'_, Result<Session>> {
        self.begin(match self.dialect {
            Dialect::MySql => {
                "SET wait_timeout = 60, net_write_timeout = 60; \
                 SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY"
            }
            Dialect::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            Dialect::Sqlite => "BEGIN",
        })
    }

    pub fn now(&self) -> BoxFuture<'_, Result<i64>> {
        async { self.session().await?.now().await }.boxed()
    }

    pub fn execute(&self, statement: Sql) -> BoxFuture<'_, Result<u64>> {
        async { self.session().await?.execute(statement).await }.boxed()
    }

    pub async fn all<T: Send>(&self, statement: Sql, read: impl FnMut(&mut Row) -> Result<T> + Send) -> Result<Vec<T>> {
        self.session().await?.all(statement, read).await
    }

    pub async fn first<T: Send>(
        &self,
        statement: Sql,
        read: impl FnMut(&mut Row) -> Result<T> + Send,
    ) -> Result<Option<T>> {
        self.session().await?.first(statement, read).await
    }
}

type Visit<'a> = &'a mut (dyn FnMut(&mut Row) -> Result<()> + Send);

enum Link {
    Plain(PoolConnection<Any>),
    Transaction(Transaction<'static, Any>),
}

/// A connection, or a transaction that rolls back unless it is committed.
pub struct Session {
    database: Database,
    link: Link,
    _turn: Turn,
}

impl Link {
    fn connection(&mut self) -> &mut AnyConnection {
        match self {
            Self::Plain(connection) => connection,
            Self::Transaction(transaction) => transaction,
        }
    }
}

impl Session {
    pub fn execute(&mut self, statement: Sql) -> BoxFuture<'_, Result<u64>> {
        self.run(statement.for_dialect(self.database.dialect))
    }

    fn run(&mut self, query: Bound) -> BoxFuture<'_, Result<u64>> {
        Box::pin(async { Ok(self.database.bounded(query.execute(self.link.connection())).await?.rows_affected()) })
    }

    fn visit<'a>(&'a mut self, statement: Sql, visit: Visit<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            let mut rows = statement.for_dialect(self.database.dialect).fetch(self.link.connection());
            while let Some(row) = self.database.bounded(rows.try_next()).await? {
                visit(&mut Row::new(row))?;
            }
            Ok(())
        })
    }

    /// Streams the rows, so memory does not grow with their number.
    pub async fn each(&mut self, statement: Sql, mut visit: impl FnMut(&mut Row) -> Result<()> + Send) -> Result<()> {
        self.visit(statement, &mut visit).await
    }

    pub async fn all<T: Send>(
        &mut self,
        statement: Sql,
        mut read: impl FnMut(&mut Row) -> Result<T> + Send,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.visit(statement, &mut |row| read(row).map(|item| all.push(item))).await?;
        Ok(all)
    }

    async fn first<T: Send>(
        &mut self,
        statement: Sql,
        mut read: impl FnMut(&mut Row) -> Result<T> + Send,
    ) -> Result<Option<T>> {
        let mut first = None;
        self.visit(statement, &mut |row| read(row).map(|item| _ = first.get_or_insert(item))).await?;
        Ok(first)
    }

    pub async fn one<T: Send>(&mut self, statement: Sql, read: impl FnMut(&mut Row) -> Result<T> + Send) -> Result<T> {
        self.first(statement, read).await?.ok_or_else(|| self.database.lacks_a_row())
    }

    /// `into` is a table with its columns.
    pub fn insert(&mut self, into: &'static str, rows: Vec<Vec<Arg>>) -> BoxFuture<'_, Result<()>> {
        self.insert_lazily(into, Box::new(rows.into_iter()))
    }

    /// Like `insert`, but makes each statement's rows while the database runs the statement before it.
    pub fn insert_lazily<'a>(&'a mut self, into: &'static str, rows: Rows<'a>) -> BoxFuture<'a, Result<()>> {
        self.insert_then(into, rows, String::new()).boxed()
    }

    /// Inserts, or overwrites the rows whose key exists. The key is the first `key_columns` of `into`.
    pub fn upsert(&mut self, into: &'static str, key_columns: usize, rows: Vec<Vec<Arg>>) -> BoxFuture<'_, Result<()>> {
        let clause = self.database.dialect.overwrite(into, key_columns);
        self.insert_then(into, Box::new(rows.into_iter()), clause).boxed()
    }

    async fn insert_then(&mut self, into: &str, rows: Rows<'_>, clause: String) -> Result<()> {
        let dialect = self.database.dialect;
        let mut rows = rows.peekable();
        let mut build = || {
            rows.peek()?;
            Some(Sql::insert(into, rows.by_ref().take(statement::ROWS_PER_INSERT), &clause).for_dialect(dialect))
        };
        let mut next = build();
        while let Some(query) = next {
            let (inserted, built) = join(self.run(query), lazy(|_| build())).await;
            inserted?;
            next = built;
        }
        Ok(())
    }

    pub fn now(&mut self) -> BoxFuture<'_, Result<i64>> {
        self.one(sql("SELECT {now}"), Row::int).boxed()
    }

    pub fn commit(self) -> BoxFuture<'static, Result<()>> {
        Box::pin(async {
            let Self { database, link, _turn } = self;
            match link {
                Link::Plain(_) => Ok(()),
                Link::Transaction(transaction) => database.bounded(transaction.commit()).await,
            }
        })
    }
}
