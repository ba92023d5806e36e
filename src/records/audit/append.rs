//! Appends to the log while locking its head row, and issues the permit that is needed to apply an operation.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{
    admission::{Claim, Forbidden, Rulebook},
    author::Author,
    chain::{Checkpoint, Draft, FORMAT_VERSION, Record},
    entry::{Detail, Entry, Step},
    log::{self, ANY_UNITS, Audit, INTO, UnapprovedWork},
    operation::{Heading, Operation, fold},
};
use crate::{
    clients::sql::{Busy, Session, args, sql},
    domain::{
        Units,
        accountability::{
            lifecycle::{Event, Outcome},
            terms::Trigger,
        },
    },
};

const QUEUES_FOR: Duration = Duration::from_secs(15);

/// Proof that its holder has written the record that lets them apply an operation. Only this layer can make one.
pub struct Permit {
    author: Author,
    heading: Heading,
    rulebook: Rulebook,
}

pub struct Filed {
    pub operation: Operation,
    /// This is set if the record starts work.
    pub permit: Option<Permit>,
}

pub(super) async fn insert(session: &mut Session, records: &[Record], units: Units) -> Result<()> {
    let Some(last) = records.last() else { return Ok(()) };
    let row = |Record { seq, version, intent, at, draft, prev_hash, hash }: &Record| {
        let mut row = args![*seq, *version, *intent, *at, &draft.operator, &draft.action, &draft.sale, &draft.op_id];
        row.extend(args![
            &draft.reason,
            &draft.outcome,
            &draft.detail,
            &draft.anchor,
            &draft.signature,
            prev_hash,
            hash,
            units
        ]);
        row
    };
    session.insert(INTO, records.iter().map(row).collect()).await?;
    let head = sql("UPDATE stockroom_audit_head SET seq = ?, hash = ? WHERE id = 1");
    session.execute(head.bind(last.seq).bind(&last.hash)).await.map(drop)
}

impl Permit {
    pub(super) fn new(author: &Author, heading: &Heading, rulebook: Rulebook) -> Self {
        Self { author: author.clone(), heading: heading.clone(), rulebook }
    }

    pub(super) async fn sign(&self, entry: &Entry) -> Result<Draft> {
        self.author.draft(&self.heading, entry, String::new()).await
    }

    pub fn heading(&self) -> &Heading {
        &self.heading
    }
}

impl Audit {
    /// Signing happens before the lock is taken, so that a slow key holds up nobody else.
    pub async fn sign(&self, author: &Author, heading: &Heading, entry: &Entry) -> Result<Draft> {
        author.draft(heading, entry, self.anchor(author).await?).await
    }

    /// The head that a signature will cover.
    pub async fn anchor(&self, author: &Author) -> Result<String> {
        Ok(if author.is_verified() { self.head().await?.to_string() } else { String::new() })
    }

    /// Every action queues for this lock, which can take longer than one transaction may wait.
    async fn lock_head(&self) -> Result<(Session, Checkpoint)> {
        let began = Instant::now();
        loop {
            let mut session = self.database.transaction().await?;
            match log::head(&mut session, "{lock}").await {
                Err(error) if error.is::<Busy>() && began.elapsed() < QUEUES_FOR => {}
                head => return Ok((session, head?)),
            }
        }
    }

    /// Appends a draft unless `stands` returns true for its operation. Returns the operation if it appended.
    pub(super) async fn append_unless(
        &self,
        draft: Draft,
        rulebook: Rulebook,
        stands: impl Fn(&Operation) -> bool,
    ) -> Result<Option<Operation>> {
        let entry = Entry::read(&draft).map_err(Forbidden::because)?;
        let (mut session, head) = self.lock_head().await?;
        let team = log::team(&mut session).await?;
        let earlier = fold(&session.all(log::with_id(&draft.op_id), log::read).await?).pop();
        if earlier.as_ref().is_some_and(stands) {
            return Ok(None);
        }
        let at = session.now().await?;
        let claim = Claim::new(&draft, &entry, earlier.as_ref(), rulebook).map_err(Forbidden::because)?;
        let triggers = if claim.moves_units() { claim.triggers() } else { &[] };
        let Draft { operator, op_id, .. } = &draft;
        let work = UnapprovedWork { operator, op_id, now: at, thresholds: &team.approvals, triggers };
        let unapproved = log::unapproved(&mut session, work, rulebook).await?;
        let units = Trigger::units_in(triggers).min(ANY_UNITS);
        let judged =
            claim.authenticate(&team).and_then(|()| claim.judge(entry.detail.edition()?, &team, at, &unapproved));
        judged.map_err(Forbidden::because)?;

        let earlier = earlier.filter(|_| !entry.event.opens_operation());
        let seq = head.seq + 1;
        let intent = earlier.as_ref().map_or(seq, |earlier| earlier.seq);
        let mut record =
            Record { seq, version: FORMAT_VERSION, intent, at, draft, prev_hash: head.hash, hash: String::new() };
        record.hash = record.digest();
        insert(&mut session, std::slice::from_ref(&record), units).await?;
        session.commit().await?;
        Ok(Some(match earlier {
            Some(mut operation) => {
                operation.follow(&record, entry);
                operation
            }
            None => Operation::opened_by(&record, entry),
        }))
    }

    /// Appends what `author` has signed. It fails with `Forbidden` if the state machine does not allow it.
    pub async fn file(&self, author: &Author, draft: Draft, rulebook: Rulebook) -> Result<Filed> {
        let starts_work = Entry::read(&draft)?.event.starts_work();
        let reason = draft.reason.clone();
        let operation = self.append_unless(draft, rulebook, |_| false).await?.unwrap_or_default();
        let permit =
            starts_work.then(|| Permit::new(author, &Heading { reason, ..operation.heading.clone() }, rulebook));
        Ok(Filed { operation, permit })
    }

    /// Appends a draft, and retries it as unverified if it is refused. It adds nothing to an operation that is `done`.
    pub async fn file_even_unverified(&self, draft: Draft, rulebook: Rulebook) -> Result<()> {
        let is_ending = Entry::read(&draft).is_ok_and(|entry| !entry.event.opens_operation());
        let stands = |earlier: &Operation| is_ending && earlier.outcome == Outcome::Done;
        match self.append_unless(draft.clone(), rulebook, stands).await {
            Err(error) if error.is::<Forbidden>() => self.append_unless(draft.unverified(), rulebook, stands).await,
            other => other,
        }
        .map(drop)
    }

    /// Records the result of a run, unless another run has finished the operation meanwhile.
    pub async fn end(&self, permit: Permit, entry: &Entry) -> Result<()> {
        let draft = self.sign(&permit.author, &permit.heading, entry).await?;
        self.append_unless(draft, permit.rulebook, |found| found.outcome == Outcome::Done).await.map(drop)
    }

    /// Records that an operation has gone on to the step `to`, if it is still at `from`.
    pub async fn advance(&self, permit: &Permit, from: Option<Step>, to: Step) -> Result<bool> {
        let entry = Entry::new(Event::Stepped, Detail { step: Some(to), ..Detail::default() });
        let draft = self.sign(&permit.author, &permit.heading, &entry).await?;
        let has_moved_on = |found: &Operation| found.detail.step != from || found.outcome == Outcome::Done;
        Ok(self.append_unless(draft, permit.rulebook, has_moved_on).await?.is_some())
    }
}
