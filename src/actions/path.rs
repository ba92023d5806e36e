//! The second half of the action path: writes the audit record, applies the plan if permitted, and records the outcome.

use anyhow::{Result, bail};

use super::{
    Instruction, RULEBOOK, Request,
    actor::{Actor, with_ledger_timeout},
    applied::{Applied, Receipt},
    halts,
    job::Run,
    kinds::check_not_undone,
    merge_spool,
    planning::{Consent, Next, Planned, check_not_archived},
};
use crate::{
    capabilities::work::{Done, Progress, Work},
    domain::{
        accountability::lifecycle::{Event, Outcome, Ruling},
        ids::OpId,
        no_answer::{NoAnswer, Store},
        text::sentence::{Sentence, sentence},
    },
    records::audit::{Detail, Draft, Entry, Filed, Forbidden, Heading, Operation, Permit},
};

/// We retry because another run can open or finish the operation between our read and our append.
const ATTEMPTS: usize = 4;

/// The state of a run once its audit record is written.
enum Begun {
    /// There is nothing to apply. The flag says whether that was already so before this run.
    Stands(Box<Operation>, bool),
    InLog(Box<Next>, Permit, i64),
    InSpool(Box<Next>, Permit, Box<Draft>),
}

impl Planned {
    fn receipt(&self, seq: Option<i64>, outcome: Outcome, done: Done) -> Receipt {
        Receipt { seq, action: self.instruction.name(), op_id: self.op.clone(), outcome, repeated: false, done }
    }

    fn as_it_stands(&self, operation: &Operation, is_old: bool) -> Receipt {
        let seq = Some(operation.seq).filter(|seq| *seq > 0);
        match operation.outcome {
            Outcome::AwaitingApproval => {
                let waiting = sentence!("Nothing has changed yet. {next}", next = operation.result());
                self.receipt(seq, Outcome::AwaitingApproval, waiting.into())
            }
            _ => {
                let done = Done { summary: operation.summary(), result: operation.detail.result().clone() };
                Receipt { repeated: is_old, ..self.receipt(seq, Outcome::Done, done) }
            }
        }
    }

    fn intent(&self, next: &Next, consent: &Consent) -> Result<(Heading, Detail)> {
        let (heading, detail) = self.instruction.opening(&self.op, &consent.reason);
        let detail = Detail { plan: Some(next.task.stored_plan()?), preview: Some(self.preview.clone()), ..detail };
        Ok((heading, detail.waiting_because(next.needs_approval.clone())))
    }

    fn record(&self, next: &Next, event: Event, consent: &Consent) -> Result<(Heading, Entry)> {
        let Consent { reason, emergency } = consent.clone();
        let (heading, mut detail) = match &next.earlier {
            None => self.intent(next, consent)?,
            Some(earlier) => {
                let decides = matches!(event, Event::Decided(..)).then(|| earlier.hash.clone());
                (Heading { reason: reason.clone(), ..earlier.heading.clone() }, Detail { decides, ..Detail::default() })
            }
        };
        if let Event::Decided(Ruling::Rejected, _) = event {
            detail = detail.summarised(sentence!("Rejected by {by}: {reason}", by = self.author.name, reason));
        }
        Ok((heading, Entry::new(event, Detail { emergency, ..detail })))
    }
}

impl Actor {
    pub async fn run(&self, planned: &Planned, consent: &Consent, progress: Progress<'_>) -> Result<Receipt> {
        if let Instruction::Action(request) = &planned.instruction
            && self.job(planned, &planned.op).read_only
            && let Some(done) = request.unrecorded(&self.stores).await
        {
            return Ok(planned.receipt(None, Outcome::Done, done?));
        }
        let begun = match self.begin(planned, consent).await {
            Ok(begun) => begun,
            // The ledger did not answer, so the record may have been written. Do not log a refusal.
            Err(error) if NoAnswer::is_from(Store::Ledger, &error) => return Err(error),
            Err(cause) => return Err(self.refuse(&planned.instruction, &planned.op, &consent.reason, cause).await),
        };
        let (seq, op, applied) = match begun {
            Begun::Stands(operation, is_old) => {
                if !is_old {
                    halts::stamp_outcome(&self.stores).await;
                }
                return Ok(planned.as_it_stands(&operation, is_old));
            }
            Begun::InLog(next, permit, seq) => {
                let op = permit.heading().op_id.clone();
                let applied = self.apply(planned, &next, &permit, consent, progress).await;
                (Some(seq), op, self.conclude(permit, applied).await)
            }
            Begun::InSpool(next, permit, intent) => {
                let offline = Planned { ledger_is_down: true, ..planned.clone() };
                let applied = self.apply(&offline, &next, &permit, consent, progress).await;
                self.stores.spool.end(*intent, permit, &applied.entry()).await?;
                (None, planned.op.to_string(), applied)
            }
        };
        let (outcome, done) = applied.into_outcome(&op)?;
        Ok(planned.receipt(seq, outcome, done))
    }

    /// Plans and runs a request that needs no confirmation. Any outcome short of done is an error.
    pub async fn run_unconfirmed(&self, request: impl Into<Request>, op: OpId, reason: &str) -> Result<Receipt> {
        self.run_unconfirmed_with(request.into(), op, reason, &|_| {}).await
    }

    pub async fn run_unconfirmed_with(
        &self,
        request: Request,
        op: OpId,
        reason: &str,
        progress: Progress<'_>,
    ) -> Result<Receipt> {
        let consent = Consent { reason: reason.into(), emergency: None };
        let planned = self.plan(request.into(), op).await?.unattended();
        let receipt = self.run(&planned, &consent, progress).await?;
        if receipt.outcome == Outcome::Done { Ok(receipt) } else { bail!(receipt.done.summary) }
    }

    async fn begin(&self, planned: &Planned, consent: &Consent) -> Result<Begun> {
        self.may_write(&planned.instruction)?;
        for attempts_left in (0..ATTEMPTS).rev().filter(|_| !planned.ledger_is_down) {
            match self.begin_in_log(planned, consent).await {
                Ok(Some(begun)) => return Ok(begun),
                Ok(None) => break,
                Err(error) if error.is::<Forbidden>() && attempts_left > 0 => {}
                Err(error) => return Err(error),
            }
        }
        self.begin_in_spool(&Planned { ledger_is_down: true, ..planned.clone() }, consent).await
    }

    /// Writes the run's first record. Returns `None` if the ledger is down and the action can run without it.
    async fn begin_in_log(&self, planned: &Planned, consent: &Consent) -> Result<Option<Begun>> {
        let Planned { instruction, author, .. } = planned;
        let audit = &self.stores.audit;
        let read = async {
            merge_spool(&self.stores).await?;
            Ok((self.next(planned, consent).await?, audit.anchor(author).await?))
        };
        let Some((next, anchor)) = instruction.unless_down(read).await? else { return Ok(None) };
        let Some(event) = next.event.clone() else {
            return Ok(next.earlier.map(|earlier| Begun::Stands(earlier.into(), true)));
        };
        if event.starts_work() {
            self.check_assumptions(planned, &next).await?;
        }
        let (heading, entry) = planned.record(&next, event, consent)?;
        let draft = author.draft(&heading, &entry, anchor).await?;
        Ok(instruction.unless_down(audit.file(author, draft, RULEBOOK)).await?.map(|filed| match filed {
            Filed { operation, permit: Some(permit) } => Begun::InLog(next.into(), permit, operation.seq),
            Filed { operation, permit: None } => Begun::Stands(operation.into(), false),
        }))
    }

    async fn begin_in_spool(&self, planned: &Planned, consent: &Consent) -> Result<Begun> {
        let mut next = self.next_without_ledger(planned)?;
        if let Some(done) = next.earlier.take_if(|_| next.event.is_none()) {
            return Ok(Begun::Stands(done.into(), true));
        }
        self.check_assumptions(planned, &next).await?;
        let (heading, detail) = planned.intent(&next, consent)?;
        let (intent, permit) = self.stores.spool.begin(&planned.author, &heading, detail, RULEBOOK).await?;
        Ok(Begun::InSpool(next.into(), permit, intent.into()))
    }

    async fn apply(
        &self,
        planned: &Planned,
        next: &Next,
        permit: &Permit,
        consent: &Consent,
        progress: Progress<'_>,
    ) -> Applied {
        let op = permit.heading().op_id.parse().unwrap_or_else(|_| planned.op.clone());
        let work = Work::new(&op, permit, planned.ledger_is_down, progress);
        let run = Run { job: self.job(planned, &op), work, emergency: consent.emergency.as_deref(), part: None };
        let begun = next.earlier.as_ref().filter(|earlier| earlier.life.may_have_had_effect());
        if let Some(part) = begun.filter(|earlier| earlier.life.has_part()) {
            let summary = sentence!("An earlier run did part of it.");
            run.work.reached(Done { summary, result: part.detail.result().clone() });
        }
        let result = async {
            // Check again now that this run is recorded, so that if it races with an undo, at least one sees the other.
            if let Some(earlier) = begun.filter(|_| !planned.ledger_is_down) {
                check_not_undone(&self.stores, earlier.seq).await?;
            }
            if !planned.ledger_is_down {
                halts::check_before_apply(&self.stores, &next.task.request()).await?;
            }
            check_not_archived(&next.task.request(), &run).await?;
            next.task.apply(&run).await
        };
        let result = result.await;
        Applied::of(result, run.work.so_far(), begun.is_some_and(|earlier| earlier.outcome == Outcome::InDoubt))
    }

    /// Records the outcome. If the audit log cannot store it, the outcome becomes "in doubt".
    async fn conclude(&self, permit: Permit, applied: Applied) -> Applied {
        let entry = applied.entry();
        let ended = self.stores.audit.end(permit, &entry);
        if let Applied::InDoubt(_) = applied {
            // The log already shows the operation as in doubt, and it may be the store that is not answering.
            with_ledger_timeout(ended).await.ok();
            return applied;
        }
        if let Err(error) = ended.await {
            return Applied::InDoubt(Sentence::of_error(&error));
        }
        halts::stamp_outcome(&self.stores).await;
        applied
    }
}
