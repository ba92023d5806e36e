//! Kafka, which carries journal entries from the relay to the writer.

mod publisher;
mod scan;
mod stamp;
mod subscription;

use std::sync::Arc;

use anyhow::Result;

pub use self::{publisher::Publisher, scan::Scan, subscription::Subscription};
use crate::{clients::kafka::Topic, config::stores::Kafka};

#[derive(Clone, derive_more::Deref)]
pub struct Queue {
    #[deref]
    topic: Topic,
    /// The same topic, with the group whose commit holds the deployment's stamp.
    stamp_group: Topic,
    pub sender: Sender,
}

/// The id of the deployment that messages are sent for, once that is known.
pub type Sender = Arc<parking_lot::Mutex<Option<String>>>;

impl Queue {
    pub fn new(config: &Kafka) -> Result<Self> {
        let topic = Topic::new(config)?;
        Ok(Self { stamp_group: topic.other(&config.topic, &config.stamp_group()), topic, sender: Sender::default() })
    }

    /// Returns a handle for the topic of order changes, or `None` if that topic is turned off.
    pub fn of_changes(&self) -> Option<Self> {
        Some(Self { topic: self.other(&self.config.changes_topic()?, &self.config.group), ..self.clone() })
    }
}
