//! The SQL ledger, which is the truth about stock. One body of logic serves all three databases.

mod books;
mod changes;
mod credits;
mod doubts;
mod entries;
mod epochs;
mod head;
mod orders;
mod payment_clock;
mod queue_marks;
mod recount;
mod recoveries;
mod restoring;
mod sales;
mod set_aside;
mod settings;
mod settlements;
mod withdrawals;

use std::sync::Arc;

use parking_lot::Mutex;

pub use self::{
    head::{Head, KnownPositions},
    recount::{Recount, Tally},
    recoveries::Recovery,
    restoring::Restoring,
    sales::Waiting,
    set_aside::{OF_ANOTHER, OF_NOBODY, SetAside, id_of},
    settlements::Settled,
};
use crate::clients::sql::Database;

#[derive(Clone)]
pub struct Ledger {
    pub database: Database,
    pub positions: Arc<Mutex<KnownPositions>>,
    /// The recovery that this handle works for. While one runs, no other handle can commit.
    recovery: String,
    /// Whether new orders are copied to Redis too, as well as status changes.
    mirrors_orders: bool,
}

impl Ledger {
    pub fn new(database: Database) -> Self {
        Self { database, positions: Arc::default(), recovery: String::new(), mirrors_orders: false }
    }

    /// Returns a handle that also copies new orders to Redis, for a journal that may be deleted before Kafka has it.
    pub fn mirroring_orders(&self) -> Self {
        Self { mirrors_orders: true, ..self.clone() }
    }
}
