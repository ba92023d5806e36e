//! The head row holds the ledger's deployment identity and commit position. Every change of stock or orders checks it
//! before committing, so a ledger that was rolled back accepts no writes.

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Ledger, changes::PER_ROW};
use crate::{
    clients::sql::{Row, Session, args, sql},
    domain::{
        Millis,
        deployment::{Halt, Identity, Loss, Mark},
        stock::{
            change::{FORMAT_VERSION, Logged, Mirrored},
            order::{Order, OrderStatus},
        },
        text::sentence::sentence,
    },
};

/// The most transactions queued for copying to Redis. While Redis is down, older ones are dropped.
const MOST_UNMIRRORED: usize = 256;

/// The ledger's identity and commit positions, as this process has read them from the ledger and the other stores.
#[derive(Default)]
pub struct KnownPositions {
    pub own: Option<Identity>,
    /// The last position this process saw in the ledger, the furthest in Redis and in Kafka, and one the ledger lacked.
    /// Each is checked separately, because a later position from after a restore must not hide an earlier lost one.
    seen: Mark,
    in_redis: Mark,
    in_kafka: Mark,
    rollback: Rollback,
    /// The highest commit count that a recovery in this process has reached.
    recovery_commits: i64,
    /// Transactions not yet copied to Redis: the number of each one's last change, and its `Mirrored` as JSON.
    pub unmirrored: VecDeque<(i64, Arc<str>)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Rollback {
    mark: Mark,
    /// The number of lost audit records when the rollback was first seen. New records reuse their numbers.
    records: i64,
}

type MissingCommit<'a> = (&'a Mark, Loss);

impl KnownPositions {
    pub fn add_redis_stamp(&mut self, mark: &Mark) {
        self.in_redis = self.in_redis.joined(mark);
    }

    pub fn add_kafka_stamp(&mut self, mark: &Mark) {
        self.in_kafka = self.in_kafka.joined(mark);
    }

    pub fn furthest(&self) -> Mark {
        self.seen.joined(&self.in_redis).joined(&self.in_kafka).joined(&self.rollback.mark)
    }

    /// Remembers the commit positions that the ledger lacks, and returns the worst of their losses.
    fn note_loss(&mut self, missing: &[MissingCommit<'_>]) -> Option<Loss> {
        let mark = missing.iter().map(|(mark, _)| Mark::clone(mark)).reduce(|a, b| a.joined(&b))?;
        let is_same_rollback = missing.iter().any(|(mark, _)| **mark == self.rollback.mark);
        let mut loss = missing.iter().fold(Loss::default(), |worst, (_, loss)| worst.or(*loss));
        if is_same_rollback && loss.records > 0 {
            loss.records = loss.records.max(self.rollback.records);
        }
        self.rollback = Rollback { mark, records: loss.records };
        Some(loss)
    }
}

pub struct Head {
    /// Its id is empty until `init` has given it one.
    pub identity: Identity,
    /// Whether an older Stockroom, whose Kafka messages name no sender, ran sales on this ledger.
    pub adopted: bool,
    pub mark: Mark,
    pub loss: Option<Loss>,
    pub(super) recovery: String,
    now: Millis,
}

impl Head {
    pub fn halt(&self) -> Option<Halt> {
        self.loss.map(Halt::WentBack).or((!self.recovery.is_empty()).then_some(Halt::Recovering))
    }
}

const HEAD: &str = "SELECT deployment_id, name, adopted, generation, commits, last_change, logged_at, \
    COALESCE((SELECT MAX(seq) FROM stockroom_audit), 0), COALESCE((SELECT hash FROM stockroom_audit ORDER BY seq DESC LIMIT 1), ''), recovery, {now}, owed";
const AT_A_MARK: &str = ", COALESCE((SELECT created_at FROM stockroom_order_changes WHERE last_seq = ?), 0), \
    COALESCE((SELECT hash FROM stockroom_audit WHERE seq = ?), '')";

fn read<'a>(row: &mut Row, wanted: &'a [Mark]) -> Result<(Head, Option<Rollback>, Vec<MissingCommit<'a>>)> {
    let identity = Identity { id: row.text()?, name: row.text()? };
    let adopted = row.int()? != 0;
    let mark = Mark {
        generation: row.int()?,
        commits: row.int()?,
        change: row.int()?,
        logged_at: row.int()?,
        record: row.int()?,
        hash: row.text()?,
    };
    let head = Head { identity, adopted, mark, loss: None, recovery: row.text()?, now: row.int()? };
    let rollback = serde_json::from_slice(row.text()?.as_bytes()).ok();
    let mut missing = Vec::new();
    for wanted in wanted {
        missing.extend(head.mark.loss(wanted, (row.int()?, &row.text()?)).map(|loss| (wanted, loss)));
    }
    Ok((head, rollback, missing))
}

impl Ledger {
    /// Reads the head row and checks the known positions. They are copied before the read, so the ledger must have them.
    pub(super) async fn read_head(&self, session: &mut Session, lock: &str) -> Result<Head> {
        let mut stored: Option<Rollback> = None;
        loop {
            let wanted = {
                let positions = self.positions.lock();
                [
                    &stored.as_ref().unwrap_or(&positions.rollback).mark,
                    &positions.seen,
                    &positions.in_redis,
                    &positions.in_kafka,
                ]
                .map(Mark::clone)
            };
            let query =
                sql(format!("{HEAD}{} FROM stockroom_head WHERE id = 1 {lock}", AT_A_MARK.repeat(wanted.len())));
            let query = wanted.iter().fold(query, |query, mark| query.bind(mark.change).bind(mark.record));
            let (mut head, rollback, missing) = session.one(query, |row| read(row, &wanted)).await?;
            let mut positions = self.positions.lock();
            let found = Some(&head.identity).filter(|found| !found.id.is_empty());
            if let Some(own) = positions.own.as_ref().filter(|own| own.id != head.identity.id) {
                return Err(Halt::Foreign { store: "SQL".into(), owner: found.cloned(), own: own.clone() }.into());
            }
            positions.own = found.cloned();
            let lacks_known_rollback = missing.iter().any(|(mark, _)| **mark == wanted[0]);
            if stored.is_none()
                && !lacks_known_rollback
                && rollback.as_ref().is_some_and(|rollback| rollback.mark != wanted[0])
            {
                stored = rollback;
                continue;
            }
            if let Some(stored) = stored {
                positions.rollback = stored;
            }
            head.loss = positions.note_loss(&missing);
            if head.halt().is_none() {
                positions.seen = positions.seen.joined(&head.mark);
            }
            return Ok(head);
        }
    }

    /// Reads the identity alone, which every format since 2 stores in the same way.
    pub async fn stored_identity(&self) -> Result<Identity> {
        let read = |row: &mut Row| Ok(Identity { id: row.text()?, name: row.text()? });
        Ok(self
            .database
            .first(sql("SELECT deployment_id, name FROM stockroom_head WHERE id = 1"), read)
            .await?
            .unwrap_or_default())
    }

    pub async fn head(&self) -> Result<Head> {
        self.read_head(&mut self.database.session().await?, "").await
    }

    /// Logs a transaction's changes as its last step. The head stays locked until the commit, so no change can
    /// appear below one that a reader has seen.
    pub(super) async fn commit(&self, session: Session, changes: Vec<Logged>) -> Result<()> {
        self.commit_booking(session, changes, Vec::new()).await
    }

    /// Like `commit`, for the new orders of `entries`. Redis's copy names these entries in place of their orders.
    pub(super) async fn commit_booking(
        &self,
        mut session: Session,
        changes: Vec<Logged>,
        entries: Vec<String>,
    ) -> Result<()> {
        let bodies = changes.chunks(PER_ROW).map(|some| Ok((some.len() as i64, serde_json::to_string(some)?)));
        let bodies: Vec<(i64, String)> = bodies.collect::<Result<_>>()?;
        let recovery_commits = self.positions.lock().recovery_commits;
        let head = self.read_head(&mut session, "{lock}").await?;
        if let Some(loss) = head.loss {
            return Err(Halt::WentBack(loss).into());
        }
        ensure!(head.recovery == self.recovery, Halt::Recovering);
        ensure!(
            self.recovery.is_empty() || head.mark.commits >= recovery_commits,
            sentence!("the ledger went back again during the recovery")
        );
        let mut mark = Mark { commits: head.mark.commits + 1, ..head.mark };
        for (count, body) in bodies {
            (mark.change, mark.logged_at) = (mark.change + count, head.now);
            session
                .insert(
                    "stockroom_order_changes (last_seq, created_at, body)",
                    vec![args![mark.change, head.now, body]],
                )
                .await?;
        }
        let update = sql("UPDATE stockroom_head SET commits = ?, last_change = ?, logged_at = ? WHERE id = 1");
        session.execute(update.bind(mark.commits).bind(mark.change).bind(mark.logged_at)).await?;
        session.commit().await?;
        let are_left_out = !entries.is_empty() && !self.mirrors_orders;
        let mirrored = Mirrored {
            v: FORMAT_VERSION,
            first: mark.change + 1 - changes.len() as i64,
            last: mark.change,
            changes: changes.iter().filter(|change| !are_left_out || change.4 != OrderStatus::Unpaid).collect(),
            booked: changes.first().filter(|_| are_left_out).map(|first| (entries, first.7)),
        };
        if !changes.is_empty() {
            self.queue_for_redis(&mirrored)?;
        }
        let mut positions = self.positions.lock();
        match self.recovery.is_empty() {
            true => positions.seen = positions.seen.joined(&mark),
            false => positions.recovery_commits = positions.recovery_commits.max(mark.commits),
        }
        Ok(())
    }

    /// Returns a handle that may commit during the given recovery.
    pub(super) fn for_recovery(&self, recovery: String) -> Self {
        self.positions.lock().recovery_commits = 0;
        Self { recovery, ..self.clone() }
    }

    /// Queues the orders' present state for Redis, in case the copy of an earlier change to them has failed.
    pub async fn mirror_again(&self, orders: Vec<Order>) -> Result<()> {
        let last = self.head().await?.mark.change;
        let changes: Vec<Logged> = orders.into_iter().map(Logged::of).collect();
        self.queue_for_redis(&Mirrored {
            v: FORMAT_VERSION,
            first: last + 1,
            last,
            changes: changes.iter().collect(),
            booked: None,
        })
    }

    fn queue_for_redis(&self, transaction: &Mirrored<&Logged>) -> Result<()> {
        let json = serde_json::to_string(transaction)?;
        let mut positions = self.positions.lock();
        positions.unmirrored.push_back((transaction.last, json.into()));
        if positions.unmirrored.len() > MOST_UNMIRRORED {
            positions.unmirrored.pop_front();
        }
        Ok(())
    }

    /// Stores the missing commit position in the ledger, so that the halt lasts even if all other copies are lost.
    pub async fn record_rollback(&self) -> Result<()> {
        let rollback = serde_json::to_string(&self.positions.lock().rollback)?;
        self.database
            .execute(
                sql("UPDATE stockroom_head SET owed = ? WHERE id = 1 AND owed <> ?").bind(&rollback).bind(&rollback),
            )
            .await
            .map(drop)
    }

    /// Sets the identity, unless somebody else has already changed it from `before`.
    pub async fn set_identity(&self, before: &Identity, identity: &Identity) -> Result<()> {
        let update =
            sql("UPDATE stockroom_head SET deployment_id = ?, name = ?, owed = '' WHERE id = 1 AND deployment_id = ?");
        self.database.execute(update.bind_all(args![&identity.id, &identity.name, &before.id])).await?;
        *self.positions.lock() = KnownPositions::default();
        Ok(())
    }
}
