//! The context that an action gets for planning, and for applying its plan.

use anyhow::Result;
use sha2::{Digest, Sha256};

use crate::{
    capabilities::work::Work,
    domain::ids::{OpId, SaleId},
    native::NativeStores,
    records::audit::Author,
    system::Stores,
};

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub stores: &'a Stores,
    pub action: &'static str,
    pub op: &'a OpId,
    pub author: &'a Author,
    /// If set, no write is allowed, not even one that is rolled back.
    pub read_only: bool,
    pub ledger_is_down: bool,
}

impl Job<'_> {
    /// Returns the native system's stores. On any other system it fails with an error that names the action.
    pub fn native(&self) -> Result<&NativeStores> {
        self.stores.native(self.action)
    }
}

/// A job whose start has been recorded under its author's name.
#[derive(derive_more::Deref)]
pub struct Run<'a> {
    #[deref]
    pub job: Job<'a>,
    pub work: Work<'a>,
    /// The author's reason for not waiting for approval, if they gave one.
    pub emergency: Option<&'a str>,
    /// The sale, if this is one part of a run on many sales.
    pub part: Option<&'a SaleId>,
}

impl Run<'_> {
    pub(super) fn for_sale<'b>(&'b self, sale: &'b SaleId) -> Run<'b> {
        Run { job: self.job, work: self.work.part(), emergency: self.emergency, part: Some(sale) }
    }

    /// Returns a key that is unique to this operation and, in a run on many sales, to this sale.
    pub fn key(&self) -> String {
        self.part.map_or(self.op.to_string(), |sale| hex::encode(Sha256::digest(format!("{}\0{sale}", self.op))))
    }
}
