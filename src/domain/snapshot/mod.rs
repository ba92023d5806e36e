//! Everything known about the sales at one moment. Alerts, screens and JSON read nothing else.
//! A figure that could not be read is `None`.

pub mod incident;
pub mod offer;
pub mod process;
pub mod watcher;

mod alert;
mod sale;
mod verdict;

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub use self::{
    alert::{Alert, AlertKey, AlertState, AtRisk, Level},
    sale::{Backlog, BucketView, Condition, Doubt, SaleView},
    verdict::{Cause, Diagnosis, Tone},
};
use self::{
    incident::Incident,
    offer::{Offer, Offers},
    process::{Failure, Process, Role},
    watcher::Watcher,
};
use super::{
    Millis,
    deployment::Halt,
    ids::SaleId,
    queue::lag::QueueView,
    text::language::{phrase, say},
};
use crate::domain::sorting::MergeSort;

const MANY_SALES: usize = 12;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: u32,
    pub taken_at: DateTime<Utc>,
    pub offers: Offers,
    pub sources: Sources,
    /// Why no stock and no order may change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
    /// What a recovery left for somebody to decide.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<Doubt>,
    pub sales: Vec<SaleView>,
    /// The age of the oldest reading of an idle sale. It is `None` if all readings are recent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_reading_ms: Option<Millis>,
    pub queues: Vec<QueueView>,
    /// Credits that the ledger has issued, and whose journal entries it has not yet received.
    pub outbox: Backlog,
    /// Journal entries that the relay has not yet published.
    pub deduction_outbox: Backlog,
    /// Order changes that are not yet in Kafka. It is `None` if publishing is turned off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unpublished_changes: Option<Backlog>,
    /// Messages that the writer could not book.
    pub set_aside: Option<i64>,
    /// Restocks that were cut off between the two stores.
    pub in_doubt: Option<i64>,
    /// The `serve` processes that are running.
    pub processes: Option<Vec<Process>>,
    /// The `serve` processes that have stopped reporting and are still connected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub frozen: Vec<Process>,
    /// Audit records were lost, and no admin has confirmed the team since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub team_in_doubt: bool,
    /// The `watch` processes of the last day.
    pub watchers: Option<Vec<Watcher>>,
    /// Set if this console uses a `watch` for snapshots. It is down while the console falls back to polling the stores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feed: Option<Source>,
    pub alerts: Vec<Alert>,
    /// The causes of what is wrong now, worst first.
    #[serde(default)]
    pub incidents: Vec<Incident>,
    /// The incidents that this observer has lately seen end, the latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub past_incidents: Vec<Incident>,
    /// That of the worst incident, if there is one.
    pub diagnosis: Diagnosis,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sources {
    pub redis: Source,
    pub ledger: Source,
    pub queue: Source,
}

impl Sources {
    /// Whether both stores that hold stock answer.
    pub fn show_stock(&self) -> bool {
        self.redis.is_up() && self.ledger.is_up()
    }

    /// The configured sources, with their names.
    pub fn named(&self) -> Vec<(&'static str, &Source)> {
        let all = [("Redis", &self.redis), (phrase!("queue"), &self.queue), (phrase!("ledger"), &self.ledger)];
        all.into_iter().filter(|source| source.1.state != Health::Unmapped).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub state: Health,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The time since this source was last read.
    pub age_ms: Option<Millis>,
    pub latency_ms: Option<f64>,
    /// It is down because it does not answer, and not because it refuses.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub silent: bool,
}

impl Source {
    /// A source that is not configured counts as up.
    pub fn is_up(&self) -> bool {
        matches!(self.state, Health::Up | Health::Unmapped)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Health {
    #[default]
    Connecting,
    Up,
    Down,
    Unmapped,
}

impl Snapshot {
    pub fn offers(&self, offer: Offer) -> bool {
        self.offers.contains(&offer)
    }

    /// `is_fresh` says whether the database that they report to still answers.
    pub fn watched_by(&mut self, watchers: &[Watcher], is_fresh: bool) {
        self.offers.extend(watchers.first().map(|_| Offer::Watchers));
        self.watchers = is_fresh.then(|| watchers.to_vec());
    }

    /// Whether the ledger gives the remaining stock, so that Redis can be compared with it.
    pub fn can_judge(&self) -> bool {
        self.offers(Offer::LedgerStock) || (self.offers(Offer::Total) && self.offers(Offer::Sold))
    }

    /// Whether there are so many sales that screens should show the event and not single sales.
    pub fn has_many_sales(&self) -> bool {
        self.sales.len() >= MANY_SALES
    }

    /// Whether any sale's stock is split, or could be.
    pub fn has_buckets(&self) -> bool {
        self.offers(Offer::Journal) || self.sales.iter().any(|sale| sale.buckets.len() > 1)
    }

    pub fn incident_of(&self, alert: &Alert) -> Option<&Incident> {
        let id = alert.incident.as_ref()?;
        self.incidents.iter().find(|incident| incident.id == *id)
    }

    pub fn sale(&self, id: &SaleId) -> Option<&SaleView> {
        self.sales.iter().find(|sale| sale.id == *id)
    }

    /// Returns a test for sales that an attached system no longer lists, so that their state can be dropped.
    pub fn delisted(&self) -> impl Fn(&SaleId) -> bool {
        let listed: HashSet<&SaleId> = self.sales.iter().map(|sale| &sale.id).collect();
        move |sale| self.sources.ledger.is_up() && !listed.contains(sale)
    }

    /// The available outboxes with their names, for one sale or for all.
    pub fn outboxes(&self, sale: Option<&SaleView>) -> Vec<(&'static str, Backlog)> {
        let (outbox, deductions) =
            sale.map_or((self.outbox, self.deduction_outbox), |sale| (sale.outbox, sale.deduction_outbox));
        match (self.offers(Offer::Journal), self.offers(Offer::Outbox)) {
            (true, _) => {
                let changes = self
                    .unpublished_changes
                    .filter(|_| sale.is_none())
                    .map(|changes| (say(phrase!("change outbox")), changes));
                [(say(phrase!("credit outbox")), outbox), (say(phrase!("deduction outbox")), deductions)]
                    .into_iter()
                    .chain(changes)
                    .collect()
            }
            (_, true) => vec![(say(phrase!("outbox")), outbox)],
            _ => Vec::new(),
        }
    }

    /// The failures of all processes, longest-lasting first.
    pub fn failures(&self) -> Vec<&Failure> {
        let mut failures: Vec<&Failure> =
            self.processes.iter().flatten().flat_map(|process| &process.failures).collect();
        failures.merge_sort_by_key(|failure| -failure.for_ms);
        failures
    }

    /// How many processes run a role.
    pub fn running(&self, role: Role) -> Option<usize> {
        Some(self.processes.as_ref()?.iter().filter(|process| process.roles.contains(&role)).count())
    }

    pub fn lag(&self) -> Option<i64> {
        self.queues
            .iter()
            .map(|queue| if queue.is_dead_letters { Some(0) } else { queue.lag })
            .reduce(|a, b| Some(a? + b?))?
    }
}
