//! The SQL ledger, which is the truth about stock. One body of logic serves all three databases.

mod books;
mod credits;
mod entries;
mod epochs;
mod orders;
mod recount;
mod sales;
mod set_aside;
mod settings;
mod withdrawals;

pub use self::{
    orders::Settlement,
    recount::{Recount, Tally},
    sales::Waiting,
    set_aside::SetAside,
};
use crate::sql::Database;

#[derive(Clone)]
pub struct Ledger {
    pub database: Database,
}
