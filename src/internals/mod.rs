//! For the simulation, the benchmarks and the fuzzer in this repository. It is no part of the interface.

mod parsers;

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

pub use self::parsers::parse_anything;
use crate::{
    actions::{Desk, Request},
    config::Config,
    domain::ids::OpId,
    observe::{self, Native},
    pipeline::Pipeline,
    queue::Publisher,
    stores::Stores,
};
pub use crate::{
    arbiter::{Answer, Attempt},
    domain::{
        entry::Message,
        ids::{OrderId, SaleId},
        snapshot::Snapshot,
    },
    ledger::Settlement,
    pipeline::Chore,
    recorder::{Recording, Writer},
    turns::{REFEREE, Store},
};

/// One process's work, a piece at a time.
pub struct Steps {
    pub pipeline: Pipeline,
    pub publisher: Publisher,
    stores: Stores,
}

impl Steps {
    pub fn open(config: &Path) -> Result<Self> {
        let stores = Stores::new(Config::find(Some(config))?)?;
        Ok(Self { pipeline: Pipeline::new(&stores), publisher: stores.queue.publisher(), stores })
    }

    /// Takes the request as the audit log holds it, and returns the receipt.
    pub async fn act(&self, action: &str, request: &Value, op: OpId) -> Result<Value> {
        let (desk, request) = (Desk::new(&self.stores, false, None), Request::stored(action, request)?);
        Ok(serde_json::to_value(desk.run_unconfirmed(request, op, "simulated").await?)?)
    }

    pub async fn status(&self) -> Snapshot {
        observe::once(&self.stores, None).await
    }

    pub fn refresher(&self) -> Native {
        Native::new(&self.stores, None, std::time::Duration::from_secs(60))
    }
}

impl Native {
    /// What a console does for one new screen of figures.
    pub async fn refresh(&self) -> Snapshot {
        use observe::Watch;
        tokio::join!(self.redis(), self.ledger(), self.queue());
        self.snapshot(true)
    }
}
