//! The Redis servers themselves: who they are, how they are set up, and the roles' leases.

use std::time::Duration;

use anyhow::Result;
use redis::{InfoDict, cmd};

use super::SaleRedis;
use crate::domain::{ids::SaleId, sorting::MergeSort};

/// One primary, from INFO: managed services often forbid CONFIG.
pub struct Server {
    pub address: String,
    pub version: String,
    pub eviction_policy: String,
    pub append_only: bool,
    pub replicas: u32,
    pub is_primary: bool,
}

impl SaleRedis {
    /// The primaries' run ids, in order. A restart or a failover changes one.
    pub async fn primaries(&self) -> Result<Vec<String>> {
        let infos = self.link.query_primaries::<InfoDict>(cmd("INFO").arg("server").to_owned()).await?;
        let mut ids: Vec<String> = infos.iter().filter_map(|(_, info)| info.get("run_id")).collect();
        ids.merge_sort();
        Ok(ids)
    }

    /// The run ids as one text for a script, with those behind a proxy. An empty list stays empty.
    pub fn with_hidden_servers(&self, primaries: &[String]) -> String {
        if primaries.is_empty() { String::new() } else { primaries.concat() + &self.hidden_servers.lock().concat() }
    }

    /// Whether `server` has replaced none of the `recorded` primaries: it was added to a cluster, or is behind a proxy.
    pub(super) async fn is_beside(&self, server: &String, recorded: &[String]) -> Result<bool> {
        let present = self.primaries().await?;
        if recorded.iter().any(|id| !present.contains(id)) {
            return Ok(false);
        }
        let is_hidden = !present.contains(server) && !self.link.is_cluster();
        if is_hidden {
            self.hidden_servers.lock().push(server.clone());
        }
        Ok(is_hidden || present.contains(server))
    }

    pub async fn servers(&self) -> Result<Vec<Server>> {
        let server = |(address, info): (String, InfoDict)| {
            let text = |field: &str| info.get::<String>(field).unwrap_or_default();
            let version = match info.get::<String>("valkey_version") {
                Some(version) => format!("Valkey {version}"),
                None => format!("Redis {}", text("redis_version")),
            };
            Server {
                address,
                version,
                eviction_policy: text("maxmemory_policy"),
                append_only: text("aof_enabled") == "1",
                replicas: info.get("connected_slaves").unwrap_or(0),
                is_primary: text("role") == "master",
            }
        };
        Ok(self.link.query_primaries(cmd("INFO")).await?.into_iter().map(server).collect())
    }

    /// Fails unless this user may run scripts and write to bucket keys. It leaves nothing behind.
    pub async fn check_rights(&self) -> Result<()> {
        let probe = redis::Script::new(include_str!("../../../lua/probe.lua"));
        let unused: SaleId = format!("doctor-{}", uuid::Uuid::new_v4().simple()).parse()?;
        let mut call = probe.prepare_invoke();
        for part in ["state", "journal", "unbooked"] {
            call.key(self.key(&unused.bucket(0), part));
        }
        self.link.run(&call).await
    }

    /// Whether `holder` has the lease `name`, which then lasts for `term` more.
    pub async fn lease(&self, name: &str, holder: &str, term: Duration) -> Result<bool> {
        self.link.lease(&self.named(&format!("lease:{name}")), holder, term, true).await
    }
}
