//! The SQL ledger, which is the truth about stock. One body of logic serves all three databases.

mod books;
mod changes;
mod credits;
mod entries;
mod epochs;
mod orders;
mod payment_clock;
mod recount;
mod sales;
mod set_aside;
mod settings;
mod settlements;
mod withdrawals;

pub use self::{
    recount::{Recount, Tally},
    sales::Waiting,
    set_aside::SetAside,
    settlements::Settled,
};
use crate::sql::Database;

#[derive(Clone)]
pub struct Ledger {
    pub database: Database,
}
