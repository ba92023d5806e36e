//! The head row: whose ledger this is, and how far it has come. Every change of stock or orders commits through it, so a ledger
//! that went back takes none.

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Ledger, changes::PER_ROW};
use crate::{
    domain::{
        Millis,
        deployment::{Halt, Identity, Loss, Mark},
        stock::{
            change::{FORMAT_VERSION, Logged, Mirrored},
            order::OrderStatus,
        },
        text::sentence::sentence,
    },
    sql::{Row, Session, args, sql},
};

/// While Redis is down, older ones are given up.
const MOST_UNMIRRORED: usize = 256;

/// What this process knows the ledger to be, from the ledger itself and from the other stores.
#[derive(Default)]
pub struct Witnessed {
    pub own: Option<Identity>,
    /// Three marks are checked apart, since a later one from another history must not stand in for an earlier one:
    /// the last that this process saw in the ledger, the furthest that another store has, and one that the ledger was found to lack.
    seen: Mark,
    heard: Mark,
    owed: Owed,
    /// The most commits that a recovery of this process has seen.
    recovery_commits: i64,
    /// Transactions that Redis has yet to be told of: each one's last change, and its `Mirrored`.
    pub unmirrored: VecDeque<(i64, Arc<str>)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Owed {
    mark: Mark,
    /// As it was first seen. New records take the numbers of the lost ones.
    records: i64,
}

type Lacked<'a> = (&'a Mark, Loss);

impl Witnessed {
    pub fn hear(&mut self, mark: &Mark) {
        self.heard = self.heard.joined(mark);
    }

    pub fn furthest(&self) -> Mark {
        self.seen.joined(&self.heard).joined(&self.owed.mark)
    }

    /// `lacked` is the marks that the ledger lacks. Returns the worst of their losses.
    fn note_loss(&mut self, lacked: &[Lacked<'_>]) -> Option<Loss> {
        let mark = lacked.iter().map(|(mark, _)| Mark::clone(mark)).reduce(|a, b| a.joined(&b))?;
        let is_still_owed = lacked.iter().any(|(mark, _)| **mark == self.owed.mark);
        let first = Loss { records: if is_still_owed { self.owed.records } else { 0 }, ..Loss::default() };
        let loss = lacked.iter().fold(first, |worst, (_, loss)| worst.or(*loss));
        self.owed = Owed { mark, records: loss.records };
        Some(loss)
    }
}

pub struct Head {
    /// Its id is empty until `init` has given it one.
    pub identity: Identity,
    /// An earlier Stockroom ran sales here, and its messages name no sender.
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

fn read<'a>(row: &mut Row, wanted: &'a [Mark]) -> Result<(Head, Option<Owed>, Vec<Lacked<'a>>)> {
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
    let owed = serde_json::from_str(&row.text()?).ok();
    let mut lacked = Vec::new();
    for wanted in wanted {
        lacked.extend(head.mark.loss(wanted, (row.int()?, &row.text()?)).map(|loss| (wanted, loss)));
    }
    Ok((head, owed, lacked))
}

impl Ledger {
    /// What is witnessed is taken before the row is read, so the ledger must have it by then.
    pub(super) async fn read_head(&self, session: &mut Session, lock: &str) -> Result<Head> {
        let mut stored: Option<Owed> = None;
        loop {
            let wanted = {
                let witnessed = self.witnessed.lock();
                [&witnessed.seen, &witnessed.heard, &stored.as_ref().unwrap_or(&witnessed.owed).mark].map(Mark::clone)
            };
            let query =
                sql(format!("{HEAD}{} FROM stockroom_head WHERE id = 1 {lock}", AT_A_MARK.repeat(wanted.len())));
            let query = wanted.iter().fold(query, |query, mark| query.bind(mark.change).bind(mark.record));
            let (mut head, owed, lacked) = session.one(query, |row| read(row, &wanted)).await?;
            let mut witnessed = self.witnessed.lock();
            let found = Some(&head.identity).filter(|found| !found.id.is_empty());
            if let Some(own) = witnessed.own.as_ref().filter(|own| own.id != head.identity.id) {
                return Err(Halt::Foreign { store: "SQL".into(), owner: found.cloned(), own: own.clone() }.into());
            }
            witnessed.own = found.cloned();
            let is_owed_lacked = lacked.iter().any(|(mark, _)| **mark == wanted[2]);
            if stored.is_none() && !is_owed_lacked && owed.as_ref().is_some_and(|owed| owed.mark != wanted[2]) {
                stored = owed;
                continue;
            }
            if let Some(stored) = stored {
                witnessed.owed = stored;
            }
            head.loss = witnessed.note_loss(&lacked);
            if head.halt().is_none() {
                witnessed.seen = witnessed.seen.joined(&head.mark);
            }
            return Ok(head);
        }
    }

    pub async fn head(&self) -> Result<Head> {
        self.read_head(&mut self.database.session().await?, "").await
    }

    /// Logs a transaction's changes as its last step. The head stays locked until the commit, so no change can
    /// appear below one that a reader has seen.
    pub(super) async fn commit(&self, mut session: Session, changes: Vec<Logged>) -> Result<()> {
        let bodies = changes.chunks(PER_ROW).map(|some| Ok((some.len() as i64, serde_json::to_string(some)?)));
        let bodies: Vec<(i64, String)> = bodies.collect::<Result<_>>()?;
        let recovery_commits = self.witnessed.lock().recovery_commits;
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
        if self.recovery.is_empty() {
            return self.witness(&mark, &changes);
        }
        let mut witnessed = self.witnessed.lock();
        witnessed.recovery_commits = witnessed.recovery_commits.max(mark.commits);
        Ok(())
    }

    /// The handle that commits for a recovery.
    pub(super) fn for_recovery(&self, recovery: String) -> Self {
        self.witnessed.lock().recovery_commits = 0;
        Self { recovery, ..self.clone() }
    }

    fn witness(&self, mark: &Mark, changes: &[Logged]) -> Result<()> {
        let mirrored = serde_json::to_string(&Mirrored {
            v: FORMAT_VERSION,
            first: mark.change + 1 - changes.len() as i64,
            last: mark.change,
            changes: changes.iter().filter(|change| self.mirrors_orders || change.4 != OrderStatus::Unpaid).collect(),
        })?;
        let mut witnessed = self.witnessed.lock();
        witnessed.seen = witnessed.seen.joined(mark);
        witnessed.unmirrored.extend((!changes.is_empty()).then(|| (mark.change, mirrored.into())));
        if witnessed.unmirrored.len() > MOST_UNMIRRORED {
            witnessed.unmirrored.pop_front();
        }
        Ok(())
    }

    /// Leaves in the ledger what it lacks, so that the halt outlasts the other witnesses.
    pub async fn owe(&self) -> Result<()> {
        let owed = serde_json::to_string(&self.witnessed.lock().owed)?;
        self.database
            .execute(sql("UPDATE stockroom_head SET owed = ? WHERE id = 1 AND owed <> ?").bind(&owed).bind(&owed))
            .await
            .map(drop)
    }

    /// Unless somebody else has changed it from `before`.
    pub async fn set_identity(&self, before: &Identity, identity: &Identity) -> Result<()> {
        let update =
            sql("UPDATE stockroom_head SET deployment_id = ?, name = ?, owed = '' WHERE id = 1 AND deployment_id = ?");
        self.database.execute(update.bind_all(args![&identity.id, &identity.name, &before.id])).await?;
        *self.witnessed.lock() = Witnessed::default();
        Ok(())
    }
}
