//! The Lua scripts, and the names of the keys that they work on.

use std::sync::LazyLock;

use redis::{Script, ScriptInvocation};

use crate::domain::ids::{BucketKey, SaleId};

macro_rules! bucket_scripts {
    ($($name:ident = $file:literal;)*) => {$(
        pub static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(concat!(include_str!("../../lua/prelude.lua"), include_str!(concat!("../../lua/", $file))))
        });
    )*};
}

bucket_scripts! {
    CREDIT = "credit.lua";
    DEBIT = "debit.lua";
    DEDUCT = "deduct.lua";
    FENCE = "fence.lua";
    LOAD = "load.lua";
    LOAD_BUYERS = "load_buyers.lua";
    PUBLISHED = "published.lua";
    RULES = "rules.lua";
    TRIM = "trim.lua";
}

pub static LEASE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../../lua/lease.lua")));

/// A copy of the ledger's sales, for processes that start while the ledger is down.
pub const REGISTRY: &str = "stockroom:sales";

/// A bucket's keys, in the order that the scripts take them.
pub const PARTS: [&str; 5] = ["state", "buyers", "journal", "applied", "unbooked"];

pub fn key(bucket: &BucketKey, part: &str) -> String {
    format!("stockroom:{{{bucket}}}:{part}")
}

pub fn funnel_key(sale: &SaleId) -> String {
    format!("stockroom:{{{sale}}}:funnel")
}

/// A call with the keys and the first two arguments that every bucket script takes.
pub fn call(script: &'static Script, bucket: &BucketKey) -> ScriptInvocation<'static> {
    let mut call = script.prepare_invoke();
    for part in PARTS {
        call.key(key(bucket, part));
    }
    call.arg(bucket.sale.as_str()).arg(bucket.bucket);
    call
}
