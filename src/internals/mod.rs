//! For the simulation, the benchmarks and the fuzzer in this repository. It is no part of the interface.

mod parsers;

use std::{any::Any, path::Path};

use anyhow::{Context, Result};
use serde_json::Value;

pub use self::parsers::parse_anything;
use crate::{
    actions::{Actor, Request},
    attached::AttachedStores,
    capabilities::watch::Watch,
    config::Config,
    domain::{ids::OpId, sale::selection::Scope},
    native::{NativeStores, kafka::Publisher, observe::NativeWatch, pipeline::Pipeline},
    system::Stores,
};
pub use crate::{
    clients::simulation_hook::{Call, REFEREE},
    domain::{
        ids::{OrderId, OrderKey, SaleId},
        snapshot::Snapshot,
        stock::{
            entry::{Limit, Message},
            settlement::Settlement,
        },
    },
    native::{
        pipeline::KeeperJob,
        redis::{Answer, Attempt},
    },
    records::recorder::{Recording, Writer},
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
        act(&self.stores, action, request, op).await
    }

    pub async fn status(&self) -> Snapshot {
        self.stores.snapshot(&Scope::ALL).await
    }

    pub fn refresher(&self) -> NativeWatch {
        NativeWatch::new(&self.native, &Scope::ALL, std::time::Duration::from_secs(60))
    }
}

/// An attached system, as the same commands see it.
pub struct Attached(Stores);

impl Attached {
    pub fn open(config: &Path, checkpoints: &Path) -> Result<Self> {
        let mut config = Config::find(Some(config))?;
        config.attach.iter_mut().for_each(|attach| attach.checkpoints = Some(checkpoints.into()));
        Stores::new(config).map(Self)
    }

    pub async fn act(&self, action: &str, request: &Value) -> Result<Value> {
        act(&self.0, action, request, OpId::random()).await
    }

    /// One round of reading its messages. Returns whether that reached their end.
    pub async fn follow(&self) -> Result<bool> {
        let attached: &AttachedStores = (&*self.0.system as &dyn Any).downcast_ref().context("there is no [attach]")?;
        attached.follow().await
    }
}

async fn act(stores: &Stores, action: &str, request: &Value, op: OpId) -> Result<Value> {
    let request = Request::stored(action, request)?;
    Ok(serde_json::to_value(Actor::new(stores, false, None).run_unconfirmed(request, op, "simulated").await?)?)
}

impl NativeWatch {
    /// What a console does for one new screen of figures.
    pub async fn refresh(&self) -> Snapshot {
        tokio::join!(self.redis(), self.ledger(), self.queue());
        self.snapshot(true)
    }
}
