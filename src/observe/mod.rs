//! Turns the three stores into a `Snapshot`, whoever runs the sale.

mod alert_history;
mod attached;
mod audit_view;
mod native;
mod polled;
mod watch;

use std::time::Duration;

use self::attached::Attached;
#[cfg(feature = "internals")]
pub use self::watch::Watch;
pub use self::{native::Native, watch::Observer};
use crate::{
    domain::{ids::SaleId, snapshot::Snapshot},
    stores::Stores,
};

/// A poll that takes longer is given up, and the next starts on another connection.
const POLL_DEADLINE: Duration = Duration::from_secs(8);
const ONE_SHOT_DEADLINE: Duration = Duration::from_secs(5);

pub async fn once(stores: &Stores, only: Option<&SaleId>) -> Snapshot {
    match &stores.foreign {
        Some(foreign) => Attached::new(stores, foreign, only, false).once().await,
        None => Native::new(stores, only, ONE_SHOT_DEADLINE).once().await,
    }
}

impl Observer {
    pub fn start(stores: &Stores, refresh: Duration) -> Self {
        match &stores.foreign {
            Some(foreign) => Self::of(Attached::new(stores, foreign, None, true), refresh),
            None => Self::of(Native::new(stores, None, POLL_DEADLINE), refresh),
        }
    }
}
