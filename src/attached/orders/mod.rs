//! Exact knowledge of an attached system's orders, with no change to its application: which are on their way, which are
//! lost, and by how much Redis is off.

mod census;
mod difference;
mod examination;
mod findings;
mod follow;
pub mod journal;
#[cfg(test)]
mod journal_tests;

use std::time::{Duration, Instant};

use anyhow::Result;

pub use self::{
    examination::{Examination, Examined},
    findings::Exact,
    follow::{Followed, Follower},
};
use super::{AttachedStores, figures::Listed};
use crate::domain::{
    Millis, Units,
    ids::SaleId,
    text::sentence::{Sentence, sentence},
};

/// On top of the waits that the grace asks for: for reading a queue from its start, and for a backlog to pass.
const PATIENCE: Duration = Duration::from_secs(20);
/// Longer than a healthy producer keeps a transaction open.
const HIDDEN_FOR: Millis = 10_000;

impl Followed {
    fn has_seen_up_to(&self, at: Millis) -> bool {
        self.seen_up_to.is_none_or(|seen| seen >= at)
    }

    /// Why its figures cannot be relied on, if they cannot.
    pub fn doubt(&self, attached: &AttachedStores) -> Option<Sentence> {
        let now = chrono::Utc::now().timestamp_millis();
        let counts = self.counts.iter().zip(&attached.config.queues);
        match counts.into_iter().find(|(counts, _)| matches!(counts, Some((0, 1..)))) {
            Some((_, queue)) => {
                Some(sentence!("no message in {name} has the fields that its `order` names", name = queue.name))
            }
            None if self.seen_up_to.is_some() && !(self.has_caught_up && self.has_seen_up_to(now - HIDDEN_FOR)) => {
                Some(sentence!("the queue is still being read, or an open transaction hides its latest messages"))
            }
            None => (!self.has_caught_up).then(|| sentence!("the queue is still being read from its start")),
        }
    }

    pub fn of(&self, sale: &SaleId, attached: &AttachedStores) -> Option<journal::Outstanding> {
        let is_sound = attached.config.follows_messages() && self.doubt(attached).is_none();
        is_sound.then(|| self.sales.get(sale).cloned().unwrap_or_default())
    }
}

impl AttachedStores {
    /// Whether a census tells anything.
    pub(super) fn takes_census(&self) -> bool {
        self.config.ledger.placed.is_some()
            && (self.config.redis.buyers.is_some() || self.config.lacks_for_proof().is_none())
    }

    pub(super) fn deadline(&self) -> Instant {
        Instant::now() + 2 * self.config.grace + PATIENCE
    }

    /// The journal's side alone. It fails unless that can be relied on.
    pub(super) async fn lost_orders(&self, sale: &Listed) -> Result<Exact> {
        let followed = self.follow_until_decided(std::slice::from_ref(sale), self.deadline()).await?;
        followed.doubt(self).map_or(Ok(()), Err)?;
        Ok(Exact { outstanding: followed.of(&sale.id, self), examined: None })
    }

    /// By one reading: the units that Redis certainly has too many, and its stock. `None` if nothing can be proved.
    pub(super) async fn excess_now(&self, sale: &Listed) -> Result<Option<(Units, Units)>> {
        if self.config.lacks_for_proof().is_some() {
            return Ok(None);
        }
        Ok(self.census(sale).await?.reading.map(|reading| (reading.least.max(0), reading.stocks.0)))
    }

    /// Waits for a verdict on all that there is now.
    pub(super) async fn exact(&self, sale: &Listed) -> Result<Exact> {
        // First, so that the grace of what is finished already runs while the census is taken.
        self.follow().await?;
        let examined = if self.takes_census() { Some(self.examine(sale, self.deadline()).await?) } else { None };
        Ok(Exact { examined, ..self.lost_orders(sale).await? })
    }
}
