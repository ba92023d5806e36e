//! What consoles and watchers share through Stockroom's own database, for either kind of system. None of it is stock.

mod alert_notes;
mod order_notes;
mod reports;
mod watching;

use crate::clients::sql::Database;

#[derive(Clone)]
pub struct Monitoring {
    pub database: Database,
}
