//! The SQL mappings. Each runs on every shard, and the results add up.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use chrono::Utc;

use super::{
    AttachedStores,
    cell::Cell,
    figures::{Figure, InSql, Listed, Outbox},
    shard::{Access, Transaction, Values},
};
use crate::{
    clients::sql::Dialect,
    config::statement::Statement,
    domain::{
        Millis, Units, limits,
        no_answer::NoAnswer,
        snapshot::Backlog,
        text::{
            self,
            sentence::{Sentence, sentence},
        },
    },
};

const STATEMENT_LIMIT: Duration = Duration::from_secs(2);
/// A query that takes this long is not run again for ten times as long as it took.
const SLOW: Duration = Duration::from_secs(1);

fn add_stock(rows: Vec<Vec<Cell>>) -> Result<BTreeMap<Option<i64>, Units>> {
    let mut stock = BTreeMap::new();
    for row in rows {
        let (bucket, units) = match row.as_slice() {
            [units] => (None, units.whole()?),
            [bucket, units] => (bucket.whole()?, units.whole()?),
            _ => bail!("it must give one number, or rows of a bucket and its stock"),
        };
        if let Some(units) = units {
            *stock.entry(bucket).or_default() += units;
        }
    }
    ensure!(!stock.is_empty(), "it gave no row");
    Ok(stock)
}

fn add_up(rows: Vec<Vec<Cell>>) -> Result<Option<Units>> {
    ensure!(rows.iter().all(|row| row.len() == 1), "it must give one number");
    Ok(rows.iter().map(|row| row[0].whole()).collect::<Result<Vec<_>>>()?.into_iter().flatten().reduce(|a, b| a + b))
}

/// A read-only transaction on every shard.
pub struct LedgerSession<'a> {
    pub attached: &'a AttachedStores,
    pub shards: Vec<Transaction<'a>>,
    /// The cached backlog of an outbox whose query does not depend on the sale.
    outbox: Option<Figure<Outbox>>,
    /// Whether a person requested this reading. If so, slow queries run without waiting for their backoff.
    pub is_asked_for: bool,
}

impl LedgerSession<'_> {
    /// Runs a query and returns each shard's rows. The outer result fails only if a shard is down.
    async fn ask(
        &mut self,
        name: &'static str,
        statement: &Statement,
        values: Values<'_>,
    ) -> Result<Result<Vec<Vec<Vec<Cell>>>>> {
        let rest =
            self.attached.resting.lock().get(name).and_then(|until| until.checked_duration_since(Instant::now()));
        if let Some(rest) = rest.filter(|_| !self.is_asked_for) {
            return Ok(Err(anyhow::anyhow!(sentence!(
                "it was slow, and is not run for another {span}",
                span = text::span(rest.as_millis() as Millis)
            ))));
        }
        let started = Instant::now();
        let most = usize::from(limits::BUCKETS);
        let answers = futures::future::join_all(
            self.shards.iter_mut().map(|shard| shard.rows(statement, values, most)).collect::<Vec<_>>(),
        )
        .await;
        let took = started.elapsed();
        if took >= SLOW {
            self.attached.resting.lock().insert(name, Instant::now() + took * 10);
        }
        match answers.into_iter().collect::<Result<Vec<_>>>() {
            Err(error) if error.is::<NoAnswer>() => Err(error),
            Err(error) if took >= SLOW => Ok(Err(error.context(sentence!("it was slow, and backs off")))),
            other => Ok(other),
        }
    }

    async fn figure<T>(
        &mut self,
        name: &'static str,
        statement: Option<&Statement>,
        sale: &Listed,
        read: fn(Vec<Vec<Cell>>) -> Result<T>,
    ) -> Result<Option<Figure<T>>> {
        let Some(statement) = statement else { return Ok(None) };
        let figure = self.ask(name, statement, sale.values()).await?.and_then(|rows| read(rows.concat()));
        Ok(Some(figure.map_err(|error| Sentence::of_error(&error.context(name)))))
    }

    async fn backlog(&mut self, by_shard: Vec<Vec<Vec<Cell>>>) -> Result<Outbox> {
        let mut unknown_age = None;
        let mut backlog = Backlog { pending: Some(0), oldest_ms: None };
        for ((rows, transaction), shard) in by_shard.into_iter().zip(&mut self.shards).zip(&self.attached.shards) {
            let mut now = Utc::now().naive_utc();
            // A time without a zone is in the session's time zone. SQLite has no such setting, and uses UTC.
            if shard.dialect != Dialect::Sqlite
                && rows.iter().any(|row| row.get(1).is_some_and(|oldest| *oldest != Cell::Null))
            {
                let clock = Statement::from("SELECT LOCALTIMESTAMP(3)".to_owned());
                if let [Cell::Time(theirs)] = transaction.rows(&clock, Values::default(), 1).await?.concat().as_slice()
                {
                    now = *theirs;
                }
            }
            for row in rows {
                let pending = row.first().context("it must give a count")?.whole()?.unwrap_or(0);
                let age = row.get(1).map(|oldest| oldest.age(now)).transpose()?;
                // MIN() returns the zero date if any row has it, which hides the oldest real time.
                if pending > 0 && age == Some(None) {
                    unknown_age = Some(sentence!(
                        "[attach.outbox] pending: its oldest time is a zero date or NULL, so leave such rows out of that column"
                    ));
                }
                let oldest = age.map(|age| age.unwrap_or(0));
                backlog = Backlog {
                    pending: backlog.pending.map(|sum| sum + pending),
                    oldest_ms: backlog.oldest_ms.max(oldest),
                };
            }
        }
        backlog.oldest_ms.take_if(|_| unknown_age.is_some());
        Ok(Outbox { backlog, unknown_age })
    }

    pub async fn outbox(&mut self, sale: Option<&Listed>) -> Result<Option<Figure<Outbox>>> {
        const NAME: &str = "[attach.outbox] pending";
        let Some(statement) = &self.attached.config.outbox.pending else { return Ok(None) };
        let by_sale = statement.is_by_sale(self.attached.dialect());
        if by_sale && sale.is_none() {
            return Ok(None);
        }
        if by_sale || self.outbox.is_none() {
            let backlog = match self.ask(NAME, statement, sale.map(Listed::values).unwrap_or_default()).await? {
                Ok(rows) => self.backlog(rows).await,
                Err(error) => Err(error),
            };
            self.outbox = Some(backlog.map_err(|error| Sentence::of_error(&error.context(NAME))));
        }
        Ok(self.outbox.clone())
    }

    pub async fn stock(&mut self, sale: &Listed) -> Result<Option<Figure<BTreeMap<Option<i64>, Units>>>> {
        self.figure("[attach.ledger] stock", self.attached.config.ledger.stock.as_ref(), sale, add_stock).await
    }

    pub async fn total(&mut self, sale: &Listed) -> Result<Option<Figure<Units>>> {
        self.figure("[attach.ledger] total", self.attached.config.ledger.total.as_ref(), sale, |rows| {
            add_up(rows)?.context("it gave no row")
        })
        .await
    }

    /// NULL counts as zero, because SUM over no orders is NULL.
    pub async fn sold(&mut self, sale: &Listed) -> Result<Option<Figure<Units>>> {
        self.figure("[attach.ledger] sold", self.attached.config.ledger.sold.as_ref(), sale, |rows| {
            Ok(add_up(rows)?.unwrap_or(0))
        })
        .await
    }

    pub async fn sale(&mut self, sale: &Listed) -> Result<InSql> {
        Ok(InSql {
            stock: self.stock(sale).await?,
            total: self.total(sale).await?,
            sold: self.sold(sale).await?,
            outbox: self.outbox(Some(sale)).await?,
        })
    }

    pub async fn end(self) -> Result<()> {
        futures::future::try_join_all(self.shards.into_iter().map(|shard| shard.end(false)).collect::<Vec<_>>())
            .await
            .map(drop)
    }
}

impl AttachedStores {
    pub fn dialect(&self) -> Dialect {
        self.shards.first().map_or(Dialect::Sqlite, |shard| shard.dialect)
    }

    pub async fn visit(&self) -> Result<LedgerSession<'_>> {
        self.visit_with(Access::Read).await
    }

    pub async fn visit_with(&self, access: Access) -> Result<LedgerSession<'_>> {
        let shards = futures::future::try_join_all(
            self.shards.iter().map(|shard| shard.begin(access, STATEMENT_LIMIT)).collect::<Vec<_>>(),
        )
        .await?;
        Ok(LedgerSession { attached: self, shards, outbox: None, is_asked_for: false })
    }

    pub async fn in_sql(&self, sale: &Listed) -> Result<InSql> {
        let mut visit = LedgerSession { is_asked_for: true, ..self.visit().await? };
        let figures = visit.sale(sale).await?;
        visit.end().await.map(|()| figures)
    }

    /// Adds up a query that gives one number.
    pub async fn count(&self, query: &Statement, sale: &Listed) -> Result<Units> {
        let mut visit = self.visit().await?;
        let mut rows = Vec::new();
        for shard in &mut visit.shards {
            rows.extend(shard.rows(query, sale.values(), 1).await?);
        }
        visit.end().await?;
        Ok(add_up(rows)?.unwrap_or(0))
    }

    /// Runs a statement on every shard. Returns each uncommitted transaction with the number of rows changed.
    pub async fn change(
        &self,
        statement: &Statement,
        sale: &Listed,
        bucket: i64,
        units: Units,
    ) -> Result<Vec<(Transaction<'_>, u64)>> {
        let mut changes = Vec::new();
        for shard in &self.shards {
            let mut transaction = shard.begin(Access::Write, STATEMENT_LIMIT * 5).await?;
            let changed = transaction.each(statement, Values { bucket, units, ..sale.values() }, |_, _| Ok(())).await?;
            changes.push((transaction, changed));
        }
        Ok(changes)
    }
}
