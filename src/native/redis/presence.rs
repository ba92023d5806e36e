//! Tells a frozen process from one that has ended. Each process subscribes to a channel of its own, and the operating
//! system keeps that connection open for as long as the process exists.

use anyhow::Result;
use redis::{Value, cmd};

use super::SaleRedis;
use crate::{
    clients::redis::Link,
    domain::{
        Millis,
        snapshot::process::{FROZEN_AFTER, Process},
    },
};

pub struct Presence {
    /// A subscribed connection takes no other command, so this one is not shared.
    link: Link,
    channel: String,
}

impl Presence {
    /// Subscribes, on a new connection if the old one is gone.
    pub async fn renew(&self) -> Result<()> {
        self.link.query_at::<Value>(&self.channel, cmd("SUBSCRIBE").arg(&self.channel).take()).await.map(drop)
    }
}

impl SaleRedis {
    fn channel_of(&self, process: &str) -> String {
        self.named(&format!("process:{process}"))
    }

    pub fn presence(&self, process: &str) -> Presence {
        Presence { link: self.link.separate(), channel: self.channel_of(process) }
    }

    /// Whether the process has stopped reporting and is still connected. It is false if Redis will not say.
    pub async fn is_frozen(&self, process: &Process, now: Millis) -> bool {
        if now - process.at < FROZEN_AFTER {
            return false;
        }
        let channel = self.channel_of(&process.id);
        let count =
            self.link.query_at::<Vec<(String, i64)>>(&channel, cmd("PUBSUB").arg("NUMSUB").arg(&channel).take());
        count.await.is_ok_and(|counts| counts.iter().any(|(_, subscribers)| *subscribers > 0))
    }
}
