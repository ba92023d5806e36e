//! Redis, which decides who gets a unit. Every change to a bucket is one of the scripts in `lua/`.

mod activity;
mod audit_copy;
mod buyers;
mod changes;
mod faults;
mod journal;

mod presence;
mod reading;
mod retirement;
mod scripts;
mod server;
mod shared_state;
mod spending;
mod stamp;

use std::{collections::HashMap, sync::Arc, time::Instant};

use parking_lot::Mutex;

pub use self::{
    activity::ActivityCursor,
    changes::{Answer, Attempt, Decision, Receipt, Refusal},
    journal::{JOURNAL_PAGE, Journaled},
    server::Server,
    spending::SpendingCursor,
};
use crate::{clients::redis::Link, config::stores, domain::ids::SaleId};

#[derive(Clone)]
pub struct SaleRedis {
    link: Link,
    /// WAIT blocks its connection, so deductions get their own connection when `wait_replicas` is set.
    for_deductions: Link,
    wait_replicas: u32,
    prefix: Arc<str>,
    /// When this process last announced each sale.
    announced: Arc<Mutex<HashMap<SaleId, Instant>>>,
    /// The run ids of servers behind a proxy, which scripts see and INFO does not.
    hidden_servers: Arc<Mutex<Vec<String>>>,
}

impl SaleRedis {
    /// Connects at first use.
    pub fn new(config: &stores::Redis) -> Self {
        let link = Link::new(&config.topology);
        let for_deductions = if config.wait_replicas > 0 { link.separate() } else { link.clone() };
        Self {
            link,
            for_deductions,
            wait_replicas: config.wait_replicas,
            prefix: config.prefix.as_str().into(),
            announced: Arc::default(),
            hidden_servers: Arc::default(),
        }
    }

    pub fn address(&self) -> &str {
        &self.link.address
    }
}
