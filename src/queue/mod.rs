//! Kafka, which carries journal entries from the relay to the writer.

mod admin;
mod client;
mod monitor;
mod publisher;
pub mod records;
mod scan;
mod stamp;
mod subscription;
mod survey;

use std::sync::Arc;

use anyhow::Result;

pub use self::{publisher::Publisher, scan::Scan, subscription::Subscription};
use crate::config::stores::Kafka;

#[derive(Clone)]
pub struct Queue {
    pub config: Arc<Kafka>,
    monitor: client::Lazy<monitor::Monitor>,
    /// For the group that holds the stamp.
    stamp_monitor: client::Lazy<monitor::Monitor>,
    pub sender: Sender,
}

/// The id of the deployment that messages are sent for, once that is known.
pub type Sender = Arc<parking_lot::Mutex<Option<String>>>;

impl Queue {
    /// Checks the settings, and connects at first use.
    pub fn new(config: &Kafka) -> Result<Self> {
        client::settings(config, &[], &[]).create_native_config().map_err(client::bad_settings)?;
        let (monitor, stamp_monitor, sender) = Default::default();
        Ok(Self { config: Arc::new(config.clone()), monitor, stamp_monitor, sender })
    }

    /// The topic of order changes, unless that is turned off.
    pub fn of_changes(&self) -> Option<Self> {
        let config = self.config.watching(&self.config.changes_topic()?, &self.config.group);
        Some(Self { config: Arc::new(config), monitor: client::Lazy::default(), ..self.clone() })
    }
}
