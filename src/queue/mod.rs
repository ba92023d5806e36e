//! Kafka, which carries journal entries from the relay to the writer.

mod admin;
mod client;
mod monitor;
mod publisher;
pub mod records;
mod subscription;
mod survey;

use std::sync::Arc;

use anyhow::Result;

pub use self::{publisher::Publisher, subscription::Subscription};
use crate::config::stores::Kafka;

#[derive(Clone)]
pub struct Queue {
    pub config: Arc<Kafka>,
    monitor: client::Lazy<monitor::Monitor>,
}

impl Queue {
    /// Checks the settings, and connects at first use.
    pub fn new(config: &Kafka) -> Result<Self> {
        client::settings(config, &[], &[]).create_native_config().map_err(client::bad_settings)?;
        Ok(Self { config: Arc::new(config.clone()), monitor: client::Lazy::default() })
    }

    /// The topic of order changes, unless that is turned off.
    pub fn of_changes(&self) -> Option<Self> {
        let config = self.config.watching(&self.config.changes_topic()?, &self.config.group);
        Some(Self { config: Arc::new(config), monitor: client::Lazy::default() })
    }
}
