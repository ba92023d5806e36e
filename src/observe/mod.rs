//! Turns the three stores into a `Snapshot`, whoever runs the sale.

mod alert_history;
mod audit_view;
pub mod feed;
mod native;
mod observer;

use std::{sync::Arc, time::Duration};

pub use self::{native::NativeWatch, observer::Observer};
use crate::{
    attached::{AttachedStores, AttachedWatch},
    domain::{sale::selection::Scope, snapshot::Snapshot},
    polling::Watch,
    stores::{Stores, System},
};

/// A poll that takes longer is given up, and the next starts on another connection.
const POLL_DEADLINE: Duration = Duration::from_secs(8);
const ONE_SHOT_DEADLINE: Duration = Duration::from_secs(5);

fn watch_attached(stores: &Stores, attached: &Arc<AttachedStores>) -> AttachedWatch {
    AttachedWatch::new(attached, &stores.monitoring, &stores.audit, &stores.config.alerts)
}

pub async fn once(stores: &Stores, scope: &Scope) -> Snapshot {
    match &stores.system {
        System::Native(native) => NativeWatch::new(native, scope, ONE_SHOT_DEADLINE).once().await,
        System::Attached(attached) => watch_attached(stores, attached).once(scope).await,
    }
}

fn before_any_reading(stores: &Stores) -> Snapshot {
    match &stores.system {
        System::Native(native) => NativeWatch::new(native, &Scope::ALL, POLL_DEADLINE).snapshot(true),
        System::Attached(attached) => watch_attached(stores, attached).snapshot(true),
    }
}

impl Observer {
    pub fn start(stores: &Stores, refresh: Duration) -> Self {
        match &stores.system {
            System::Native(native) => Self::of(NativeWatch::new(native, &Scope::ALL, POLL_DEADLINE), refresh),
            System::Attached(attached) => Self::of(watch_attached(stores, attached), refresh),
        }
    }
}
