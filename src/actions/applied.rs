//! The outcome of a run, as a record for the audit log and a receipt for its author.

use anyhow::Result;
use serde::Serialize;

use crate::{
    capabilities::work::{Done, SoFar},
    domain::{
        accountability::lifecycle::{Ending, Event, Outcome},
        ids::{OpId, SaleId},
        no_answer::{InDoubt, NoAnswer},
        text::sentence::{Sentence, sentence},
    },
    records::audit::{Detail, Entry, Forbidden, SaleResult, with_next_step},
};

#[derive(Debug)]
pub enum Applied {
    All(Done),
    /// Holds what was done, and why the rest was not.
    Part(Done, Sentence),
    Nothing(Sentence),
    InDoubt(Sentence),
}

#[derive(Debug, Clone, Serialize)]
pub struct Receipt {
    /// The audit record's number. It is `None` while the record is in the spool.
    pub seq: Option<i64>,
    pub action: &'static str,
    pub op_id: OpId,
    /// Done, partial, or awaiting approval. Anything else is an error.
    pub outcome: Outcome,
    pub repeated: bool,
    #[serde(flatten)]
    pub done: Done,
}

impl Applied {
    /// `was_in_doubt` says whether an earlier run left the operation in doubt.
    pub fn of(result: Result<Done>, so_far: SoFar, was_in_doubt: bool) -> Self {
        let error = match result {
            Ok(done) => return Self::All(done),
            Err(error) => error,
        };
        if let Some(InDoubt(why)) = error.downcast_ref() {
            return Self::InDoubt(why.clone());
        }
        let why = Forbidden::sentence_of(&error);
        // A write whose answer was lost may have gone through.
        let is_unanswered = error.downcast_ref::<NoAnswer>().is_some_and(|silence| silence.was_sent);
        let is_in_doubt = is_unanswered || (was_in_doubt && !so_far.covers_earlier_runs);
        match so_far.part {
            Some(part) if is_in_doubt => Self::InDoubt(stopped(part.summary, why)),
            None if is_in_doubt => Self::InDoubt(why),
            Some(part) => Self::Part(part, why),
            None => Self::Nothing(why),
        }
    }

    fn parts(&self) -> (Ending, Done) {
        match self {
            Self::All(done) => (Ending::All, done.clone()),
            Self::Part(part, why) => {
                (Ending::Part, Done { summary: stopped(part.summary.clone(), why.clone()), ..part.clone() })
            }
            Self::Nothing(why) => (Ending::Nothing, why.clone().into()),
            Self::InDoubt(why) => (Ending::InDoubt, why.clone().into()),
        }
    }

    /// Converts this outcome to one sale's result in an action on many sales.
    pub(super) fn for_sale(&self, sale: &SaleId) -> SaleResult {
        let (ending, Done { summary, result }) = self.parts();
        let outcome = match ending {
            Ending::All => Outcome::Done,
            Ending::Part => Outcome::Partial,
            Ending::Nothing => Outcome::Failed,
            Ending::InDoubt => Outcome::InDoubt,
        };
        SaleResult { sale: sale.clone(), outcome, summary: summary.english(), result }
    }

    pub fn entry(&self) -> Entry {
        let (ending, done) = self.parts();
        let result = matches!(ending, Ending::All | Ending::Part).then_some(done.result);
        Entry::new(Event::Ended(ending), Detail { result, ..Detail::default() }.summarised(done.summary))
    }

    /// Returns the outcome to show to the author, with advice on what to do next.
    pub fn into_outcome(self, op: &str) -> Result<(Outcome, Done)> {
        let (ending, done) = self.parts();
        let summary = with_next_step(ending, done.summary.clone(), op);
        match ending {
            Ending::All => Ok((Outcome::Done, done)),
            Ending::Part => Ok((Outcome::Partial, Done { summary, ..done })),
            Ending::Nothing | Ending::InDoubt => Err(summary.into()),
        }
    }
}

fn stopped(part: Sentence, why: Sentence) -> Sentence {
    sentence!("{part} Then it stopped: {why}", part, why)
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;
    use crate::domain::no_answer::Store;

    #[test]
    fn an_error_is_nothing_part_or_doubt_by_what_was_reached_and_what_was_sent() {
        let sent = NoAnswer::new(Store::Redis, "here", "timed out");
        let unsent = sent.clone().while_connecting();
        for (error, has_part, was_in_doubt, ending) in [
            (anyhow!("refused"), false, false, Ending::Nothing),
            (anyhow!("refused"), true, false, Ending::Part),
            (unsent.clone().into(), false, false, Ending::Nothing),
            (unsent.clone().into(), true, false, Ending::Part),
            (anyhow!("refused"), false, true, Ending::InDoubt),
            (unsent.into(), false, true, Ending::InDoubt),
            (anyhow::Error::new(sent).context("[attach]"), true, false, Ending::InDoubt),
            (InDoubt("halfway".into()).into(), false, false, Ending::InDoubt),
        ] {
            let part = has_part.then(|| Sentence::from("Took 3.").into());
            let applied = Applied::of(Err(error), SoFar { part, covers_earlier_runs: false }, was_in_doubt);
            assert_eq!(applied.entry().event, Event::Ended(ending), "{applied:?}");
        }
    }
}
