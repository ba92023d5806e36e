//! The head row: whose ledger this is, and how far it has come. Every change of stock or orders commits through it, so a ledger
//! that went back takes none.

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Result, ensure};

use super::{Ledger, changes::PER_ROW};
use crate::{
    domain::{
        Millis,
        deployment::{Halt, Identity, Loss, Mark},
        stock::{
            change::{FORMAT_VERSION, Logged, Mirrored},
            order::OrderStatus,
        },
    },
    sql::{Row, Session, args, sql},
};

/// While Redis is down, older ones are given up.
const MOST_UNMIRRORED: usize = 256;

/// What this process knows the ledger to be, from the ledger itself and from the other stores.
#[derive(Default)]
pub struct Witnessed {
    pub own: Option<Identity>,
    pub mark: Mark,
    /// Transactions that Redis has yet to be told of: each one's last change, and its `Mirrored`.
    pub unmirrored: VecDeque<(i64, Arc<str>)>,
}

impl Witnessed {
    pub fn join(&mut self, mark: &Mark) {
        self.mark = self.mark.joined(mark);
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

/// With the mark that it was once found to lack.
fn read(row: &mut Row, wanted: &Mark) -> Result<(Head, Option<Mark>)> {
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
    let loss = mark.loss(wanted, (row.int()?, &row.text()?));
    Ok((
        Head { identity, adopted, mark, loss, recovery: row.text()?, now: row.int()? },
        serde_json::from_str(&row.text()?).ok(),
    ))
}

impl Ledger {
    /// What is witnessed is taken before the row is read, so the ledger must have it by then.
    pub(super) async fn read_head(&self, session: &mut Session, lock: &str) -> Result<Head> {
        loop {
            let wanted = self.witnessed.lock().mark.clone();
            let query = sql(format!(
                "SELECT deployment_id, name, adopted, generation, commits, last_change, logged_at, \
                 COALESCE((SELECT MAX(seq) FROM stockroom_audit), 0), \
                 COALESCE((SELECT hash FROM stockroom_audit ORDER BY seq DESC LIMIT 1), ''), \
                 COALESCE((SELECT created_at FROM stockroom_order_changes WHERE last_seq = ?), 0), \
                 COALESCE((SELECT hash FROM stockroom_audit WHERE seq = ?), ''), \
                 recovery, {{now}}, owed FROM stockroom_head WHERE id = 1 {lock}"
            ));
            let (head, owed) =
                session.one(query.bind(wanted.change).bind(wanted.record), |row| read(row, &wanted)).await?;
            let mut witnessed = self.witnessed.lock();
            let found = Some(&head.identity).filter(|found| !found.id.is_empty());
            if let Some(own) = witnessed.own.as_ref().filter(|own| own.id != head.identity.id) {
                return Err(Halt::Foreign { store: "SQL".into(), owner: found.cloned(), own: own.clone() }.into());
            }
            witnessed.own = found.cloned();
            match owed.filter(|owed| owed.generation >= head.mark.generation && !wanted.covers(owed)) {
                Some(owed) => witnessed.join(&owed),
                None if head.halt().is_some() => return Ok(head),
                None => {
                    witnessed.join(&head.mark);
                    return Ok(head);
                }
            }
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
        let head = self.read_head(&mut session, "{lock}").await?;
        if let Some(loss) = head.loss {
            return Err(Halt::WentBack(loss).into());
        }
        ensure!(head.recovery == self.recovery, Halt::Recovering);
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
        if self.recovery.is_empty() { self.witness(&mark, &changes) } else { Ok(()) }
    }

    fn witness(&self, mark: &Mark, changes: &[Logged]) -> Result<()> {
        let mirrored = serde_json::to_string(&Mirrored {
            v: FORMAT_VERSION,
            first: mark.change + 1 - changes.len() as i64,
            last: mark.change,
            changes: changes.iter().filter(|change| change.4 != OrderStatus::Unpaid).collect(),
        })?;
        let mut witnessed = self.witnessed.lock();
        witnessed.join(mark);
        witnessed.unmirrored.extend((!changes.is_empty()).then(|| (mark.change, mirrored.into())));
        if witnessed.unmirrored.len() > MOST_UNMIRRORED {
            witnessed.unmirrored.pop_front();
        }
        Ok(())
    }

    /// Leaves in the ledger what it lacks, so that the halt outlasts the other witnesses.
    pub async fn owe(&self) -> Result<()> {
        let owed = serde_json::to_string(&self.witnessed.lock().mark)?;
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
