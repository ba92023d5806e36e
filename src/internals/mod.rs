//! For the simulation, the benchmarks and the fuzzer in this repository. It is no part of the interface.

mod parsers;

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

pub use self::parsers::parse_anything;
use crate::{
    actions::{Actor, Request},
    config::Config,
    domain::ids::OpId,
    observe::{
        NativeWatch, {self},
    },
    pipeline::Pipeline,
    polling::Watch,
    queue::Publisher,
    stores::{NativeStores, Stores},
};
pub use crate::{
    arbiter::{Answer, Attempt},
    domain::{
        ids::{OrderId, SaleId},
        snapshot::Snapshot,
        stock::entry::Message,
    },
    ledger::Settlement,
    pipeline::Chore,
    recorder::{Recording, Writer},
    simulation_hook::{Call, REFEREE},
};

/// One process's work, a piece at a time.
pub struct Steps {
    pub pipeline: Pipeline,
    pub publisher: Publisher,
    stores: Stores,
    native: NativeStores,
}

impl Steps {
    pub fn open(config: &Path) -> Result<Self> {
        let stores = Stores::new(Config::find(Some(config))?)?;
        let native = stores.native("a step")?.clone();
        Ok(Self { pipeline: Pipeline::new(&native), publisher: native.queue.publisher(), stores, native })
    }

    /// Takes the request as the audit log holds it, and returns the receipt.
    pub async fn act(&self, action: &str, request: &Value, op: OpId) -> Result<Value> {
        let actor = Actor::new(&self.stores, false, None);
        let request = Request::stored(action, request)?;
        Ok(serde_json::to_value(actor.run_unconfirmed(request, op, "simulated").await?)?)
    }

    pub async fn status(&self) -> Snapshot {
        observe::once(&self.stores, None).await
    }

    pub fn refresher(&self) -> NativeWatch {
        NativeWatch::new(&self.native, None, std::time::Duration::from_secs(60))
    }
}

impl NativeWatch {
    /// What a console does for one new screen of figures.
    pub async fn refresh(&self) -> Snapshot {
        tokio::join!(self.redis(), self.ledger(), self.queue());
        self.snapshot(true)
    }
}
