//! The Lua scripts, and the names of the keys that they work on.

use std::sync::LazyLock;

use redis::{Script, ScriptInvocation};

use super::SaleRedis;
use crate::domain::ids::{BucketKey, SaleId};

macro_rules! bucket_scripts {
    ($($name:ident = $file:literal;)*) => {$(
        pub static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(concat!(include_str!("../../../lua/prelude.lua"), include_str!(concat!("../../../lua/", $file))))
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

pub static STAMP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../../../lua/stamp.lua")));

/// A copy of the ledger's sales, for processes that start while the ledger is down.
pub const REGISTRY: &str = "sales";

/// A bucket's keys, in the order that the scripts take them.
pub const PARTS: [&str; 5] = ["state", "buyers", "journal", "applied", "unbooked"];

impl SaleRedis {
    pub(super) fn named(&self, name: &str) -> String {
        format!("{}:{name}", self.prefix)
    }

    pub(super) fn key(&self, bucket: &BucketKey, part: &str) -> String {
        format!("{}:{{{bucket}}}:{part}", self.prefix)
    }

    pub(super) fn funnel_key(&self, sale: &SaleId) -> String {
        format!("{}:{{{sale}}}:funnel", self.prefix)
    }

    /// A call with the keys and the first two arguments that every bucket script takes.
    pub(super) fn call(&self, script: &'static Script, bucket: &BucketKey) -> ScriptInvocation<'static> {
        let mut call = script.prepare_invoke();
        for part in PARTS {
            call.key(self.key(bucket, part));
        }
        call.arg(bucket.sale.as_str()).arg(bucket.bucket);
        call
    }
}

#[cfg(test)]
mod tests {
    use regex::Regex;

    /// The proxy's rules, from "Lua scripting in Tair" in Alibaba Cloud's manual.
    #[test]
    fn every_call_names_its_command_and_its_keys_as_a_cluster_proxy_wants() {
        let any = Regex::new(r"redis\.p?call\b").unwrap();
        let plain = Regex::new(
            r"^redis\.p?call\(('TIME'\)|'INFO', 'server'\)|'UNLINK'(, KEYS\[\d\])+\)|'[A-Z]+', KEYS\[\d\][,)])",
        )
        .unwrap();
        let mut calls = 0;
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/lua")).unwrap() {
            for line in std::fs::read_to_string(file.unwrap().path()).unwrap().lines() {
                let Some(call) = any.find(line) else { continue };
                assert!(plain.is_match(&line[call.start()..]) && any.find_iter(line).count() == 1, "{line}");
                calls += 1;
            }
        }
        assert!(calls > 80);
    }
}
