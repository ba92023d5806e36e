//! Asks the databases and the brokers whether a verdict can be trusted and whether a cure is safe.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::now;
use crate::{
    attached::{
        AttachedStores,
        cell::Cell,
        figures::Listed,
        model::{
            Key,
            observation::{Replica, ResendAudience, Safeguards, Writers},
        },
        shard::{Access, Shard, Transaction, Values},
    },
    clients::sql::Dialect,
    config::{
        attach::Queue,
        search::{By, Search},
        statement::Statement,
    },
    domain::{
        Millis,
        ids::SaleId,
        no_answer::NoAnswer,
        text::sentence::{Sentence, sentence},
    },
};

const LIMIT: Duration = Duration::from_secs(2);
/// A transaction that stays open for longer than this may belong to a slow consumer.
const WRITERS_END_WITHIN: Duration = Duration::from_millis(1_500);
/// MySQL gives a replica's lag in whole seconds, and rounds it down.
const LAG_ROUNDING: Millis = 2_000;
const MOST_ROWS: usize = 10_000;

// In these queries, <sale> is replaced by a table's name and <buyers> by its schema's name.
const MYSQL_KEYS: &str = "SELECT INDEX_NAME, COLUMN_NAME FROM information_schema.STATISTICS WHERE NON_UNIQUE = 0 \
    AND TABLE_NAME = '<sale>' AND TABLE_SCHEMA = COALESCE(NULLIF('<buyers>', ''), DATABASE())";
const POSTGRES_KEYS: &str = "SELECT i.indexrelid::text, a.attname::text FROM pg_index i \
    CROSS JOIN unnest((i.indkey::int2[])[0:i.indnkeyatts - 1]) AS k(n) \
    LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.n \
    WHERE i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indrelid = to_regclass('<sale>')";
const SQLITE_KEYS: &str = "SELECT l.name, i.name FROM pragma_index_list('<sale>') l, pragma_index_info(l.name) i \
    WHERE l.\"unique\" AND NOT l.partial UNION ALL SELECT '', name FROM pragma_table_info('<sale>') WHERE pk > 0";
const POSTGRES_WRITERS: &str = "SELECT virtualtransaction FROM pg_locks WHERE mode = 'RowExclusiveLock' \
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) \
    AND relation = COALESCE(to_regclass(NULLIF('<sale>', ''))::oid, relation)";
/// The replica's lag since its latest commit, or the primary's latest message if it has replayed all before that.
const POSTGRES_REPLICA: &str = "SELECT (extract(epoch FROM clock_timestamp() - GREATEST(pg_last_xact_replay_timestamp(), \
    (SELECT last_msg_send_time FROM pg_stat_wal_receiver WHERE latest_end_lsn <= pg_last_wal_replay_lsn()))) * 1000)::bigint \
    WHERE pg_is_in_recovery()";
/// Detect a replica if the user may not read its status: it is read-only, or its transactions come from another server.
const SIGNS_OF_A_REPLICA: [&str; 3] = [
    "SELECT @@read_only",
    "SELECT @@gtid_slave_pos <> '' AND @@gtid_slave_pos = @@gtid_current_pos",
    "SELECT @@global.gtid_executed <> '' AND INSTR(@@global.gtid_executed, @@server_uuid) = 0",
];
/// Without GTIDs, MySQL shows such a user only which statements it has run since it started.
const REPLICATION_STATEMENTS: &str = "SHOW GLOBAL STATUS WHERE Value > 0 AND Variable_name IN \
    ('Com_change_replication_source', 'Com_replica_start', 'Com_replica_stop', 'Com_reset')";

async fn ask(transaction: &mut Transaction<'_>, sql: &str, table: &str, schema: &str) -> Result<Vec<Vec<Cell>>> {
    let values = Values { sale: table, ids: &[schema], ..Values::default() };
    transaction.rows(&Statement::from(sql.to_owned()), values, MOST_ROWS).await
}

/// Turns an error from the server into `None`. A server that does not answer is still an error.
fn unless_refused<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if !error.is::<NoAnswer>() => Ok(None),
        other => other.map(Some),
    }
}

async fn is_true(transaction: &mut Transaction<'_>, sql: &str) -> Result<bool> {
    let rows = unless_refused(ask(transaction, sql, "", "").await)?.unwrap_or_default();
    Ok(rows.concat().first().and_then(Cell::text).is_some_and(|value| !["0", "OFF"].contains(&value.as_str())))
}

/// Returns `None` for a primary. For a replica it returns the lag, which is `Some(None)` if unknown.
async fn mysql_lag(transaction: &mut Transaction<'_>) -> Result<Option<Option<Millis>>> {
    for status in ["SHOW REPLICA STATUS", "SHOW SLAVE STATUS"] {
        let mut lags = Vec::new();
        let note = |names: &[&str], cells: Vec<Cell>| {
            let lag =
                names.iter().position(|name| name.starts_with("Seconds_Behind_")).map(|index| cells[index].whole());
            lags.push(lag.transpose()?.flatten().map(|seconds| seconds * 1_000 + LAG_ROUNDING));
            Ok(())
        };
        if unless_refused(transaction.each(&Statement::from(status.to_owned()), Values::default(), note).await)?
            .is_some()
        {
            return Ok(match lags.is_empty() {
                true => is_true(transaction, "SELECT @@read_only").await?.then_some(None),
                false => Some(lags.into_iter().try_fold(0, |most, lag| Some(lag?.max(most)))),
            });
        }
    }
    for sign in SIGNS_OF_A_REPLICA {
        if is_true(transaction, sign).await? {
            return Ok(Some(None));
        }
    }
    let run = unless_refused(ask(transaction, REPLICATION_STATEMENTS, "", "").await)?.unwrap_or_default();
    let is_promoted = run.iter().any(|row| row.first().and_then(Cell::text).is_some_and(|name| name == "Com_reset"));
    Ok((!run.is_empty() && !is_promoted).then_some(None))
}

async fn has_unique_key(shard: &Shard, search: &Search) -> Result<bool> {
    let (sql, table) = match shard.dialect {
        Dialect::MySql => (MYSQL_KEYS, &search.table),
        Dialect::Postgres => (POSTGRES_KEYS, &search.written),
        Dialect::Sqlite => (SQLITE_KEYS, &search.table),
    };
    let mut transaction = shard.begin(Access::Read, LIMIT).await?;
    let rows = unless_refused(ask(&mut transaction, sql, table, search.schema.as_deref().unwrap_or_default()).await)?;
    transaction.end(false).await?;
    let mut is_covered: HashMap<Option<String>, bool> = HashMap::new();
    for row in rows.unwrap_or_default() {
        let column = row.get(1).and_then(Cell::text).map(|name| name.to_lowercase());
        *is_covered.entry(row.first().and_then(Cell::text)).or_insert(true) &=
            column.is_some_and(|name| search.columns.contains(&name));
    }
    Ok(is_covered.into_values().any(|is_covered| is_covered))
}

/// Whether all transactions now writing to `table` end within `WRITERS_END_WITHIN`. An empty name means any table.
async fn writers_end(shard: &Shard, table: &str) -> Result<bool> {
    let began = Instant::now();
    let mut transaction = shard.begin(Access::Read, LIMIT).await?;
    let mut open: Option<HashSet<String>> = None;
    while open.as_ref().is_none_or(|open| !open.is_empty()) && began.elapsed() < WRITERS_END_WITHIN {
        if open.is_some() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let Some(rows) = unless_refused(ask(&mut transaction, POSTGRES_WRITERS, table, "").await)? else { break };
        let present = rows
            .concat()
            .iter()
            .filter_map(Cell::text)
            .filter(|id| open.as_ref().is_none_or(|open| open.contains(id)))
            .collect();
        open = Some(present);
    }
    transaction.end(false).await.map(|()| open.is_some_and(|open| open.is_empty()))
}

impl AttachedStores {
    /// The shard that is furthest behind its primary, if any is a replica.
    pub(in crate::attached) async fn replica(&self) -> Result<Option<Replica>> {
        let mut replicas = Vec::new();
        for shard in self.shards.iter().filter(|shard| shard.dialect != Dialect::Sqlite) {
            let asked_at = now();
            let mut transaction = shard.begin(Access::Read, LIMIT).await?;
            let lag = match shard.dialect {
                Dialect::MySql => mysql_lag(&mut transaction).await?,
                _ => match unless_refused(ask(&mut transaction, POSTGRES_REPLICA, "", "").await)? {
                    Some(rows) => rows.concat().first().map(Cell::whole).transpose()?,
                    None => is_true(&mut transaction, "SELECT pg_is_in_recovery()").await?.then_some(None),
                },
            };
            transaction.end(false).await?;
            replicas.extend(
                lag.map(|lag| Replica {
                    name: shard.address.clone(),
                    has_passed: lag.map(|lag| asked_at - lag.max(0)),
                }),
            );
        }
        Ok(replicas.into_iter().min_by_key(|replica| replica.has_passed))
    }

    fn searches(&self, query: Option<&Statement>, by: By) -> Vec<Search> {
        let Some(query) = query else { return Vec::new() };
        let statements = query.for_tables(&self.config.ledger.table_suffixes(), self.dialect());
        let searches: Option<Vec<Vec<Search>>> =
            statements.iter().map(|one| one.searches(by, self.dialect())).collect();
        searches.unwrap_or_default().concat()
    }

    /// Whether a unique key covers the lookup on every shard, in every table that `placed` reads.
    pub(in crate::attached) async fn has_unique_key(&self) -> Result<bool> {
        let ledger = &self.config.ledger;
        let mut searches = self.searches(ledger.placed.as_ref(), By::Ids);
        // A second copy has the same sale and buyer too, so the key may include the columns that hold those.
        let of_sale =
            self.searches(ledger.sold.as_ref(), By::Sale).into_iter().map(|sold| Search { selected: None, ..sold });
        for same in of_sale.chain(self.searches(ledger.buyers.as_ref(), By::Sale)) {
            let of_table = searches.iter_mut().filter(|search| search.written == same.written);
            of_table.for_each(|search| search.columns.extend(same.columns.iter().chain(&same.selected).cloned()));
        }
        let mut is_covered = !searches.is_empty();
        for (shard, search) in
            self.shards.iter().flat_map(|shard| searches.iter().map(move |search| (shard, search))).collect::<Vec<_>>()
        {
            is_covered &= has_unique_key(shard, search).await?;
        }
        Ok(is_covered)
    }

    async fn writers(
        &self,
        sales: &HashMap<SaleId, Listed>,
        lost: HashMap<SaleId, Vec<Key>>,
        is_for_a_cure: bool,
    ) -> Result<Writers> {
        if self.replica().await?.is_some() {
            return Ok(Writers::Unknown);
        }
        let searches = self.searches(self.config.ledger.placed.as_ref(), By::Ids);
        let mut tables: Vec<String> = searches.into_iter().map(|search| search.written).collect();
        tables.extend(tables.is_empty().then(String::new));
        let mut have_ended = true;
        for shard in &self.shards {
            match shard.dialect {
                Dialect::Postgres => {
                    for table in &tables {
                        have_ended &= writers_end(shard, table).await?;
                    }
                }
                // SQLite's writer can be detected only by taking the write lock, which only a cure may do.
                Dialect::Sqlite if is_for_a_cure => match shard.begin(Access::Write, LIMIT).await {
                    Ok(transaction) => transaction.end(false).await?,
                    Err(error) => have_ended &= format!("{error:#}").contains("readonly"),
                },
                _ => {}
            }
        }
        let mut held = HashSet::new();
        for (id, keys) in lost.into_iter().filter(|_| self.dialect() == Dialect::MySql) {
            let Some(sale) = sales.get(&id) else { continue };
            let committed = self.rows(sale, keys.clone(), Access::Read).await?.counts;
            let written = self.rows(sale, keys, Access::ReadUncommitted).await?.counts;
            held.extend(
                written.into_iter().filter(|(key, rows)| *rows > committed[key]).map(|(key, _)| (id.clone(), key)),
            );
        }
        Ok(match () {
            () if !have_ended => Writers::Unknown,
            () if held.is_empty() => Writers::None,
            () => Writers::Holding(held),
        })
    }

    /// Somebody may send these back after their units have been sold again, and their buyers could still be served.
    async fn unread_dead_letters(&self, queue: usize) -> Option<Sentence> {
        let count =
            self.queues[queue].read().await.ok().and_then(|reading| reading.view.into_dead_letters().dead_letters);
        (count != Some(0)).then(|| {
            sentence!(
                "they may be among the dead letters in {name}. Add that queue's `order` to the config, and then run replay",
                name = self.config.queues[queue].name
            )
        })
    }

    pub(super) async fn safeguards(
        &self,
        sales: &HashMap<SaleId, Listed>,
        lost: HashMap<SaleId, Vec<Key>>,
        is_for_a_cure: bool,
    ) -> Result<Safeguards> {
        let at = now();
        let mut queues = vec![ResendAudience::default(); self.queues.len()];
        let is_resent_from = |queue: &Queue| !queue.is_dead_letters || queue.is_moved_from();
        for (index, _, log) in self.logs().into_iter().filter(|(index, ..)| is_resent_from(&self.config.queues[*index]))
        {
            queues[index] = log.audience().await?;
        }
        for (index, queue) in self.config.queues.iter().enumerate() {
            if queue.is_dead_letters && queue.followed().is_none() {
                queues[index].hidden = self.unread_dead_letters(index).await;
            }
        }
        Ok(Safeguards {
            at,
            queues,
            has_unique_key: self.has_unique_key().await?,
            writers: self.writers(sales, lost, is_for_a_cure).await?,
        })
    }
}
