//! A Kafka topic and one group that reads it: its lag, its records and its settings.

mod admin;
pub mod client;
mod monitor;
pub mod records;
mod survey;

use std::sync::Arc;

use anyhow::Result;

pub use self::monitor::stamp_in;
use crate::config::stores::Kafka;

#[derive(Clone)]
pub struct Topic {
    pub config: Arc<Kafka>,
    monitor: client::Lazy<monitor::Monitor>,
}

impl Topic {
    /// Checks the settings, and connects at first use.
    pub fn new(config: &Kafka) -> Result<Self> {
        client::settings(config, &[], &[]).create_native_config().map_err(client::bad_settings)?;
        Ok(Self { config: Arc::new(config.clone()), monitor: client::Lazy::default() })
    }

    /// Returns a handle for another topic or consumer group on the same brokers.
    pub fn other(&self, topic: &str, group: &str) -> Self {
        Self { config: Arc::new(self.config.watching(topic, group)), monitor: client::Lazy::default() }
    }
}
