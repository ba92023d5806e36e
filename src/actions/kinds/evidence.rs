//! A saved `load` result, cited for a change of limits. Its figures and its hash go into the audit record.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    config::file::read_text,
    domain::{
        text,
        text::sentence::{Sentence, sentence},
    },
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    #[serde(default)]
    sha256: String,
    sale: String,
    at: DateTime<Utc>,
    requests: i64,
    rate: f64,
    answers: BTreeMap<String, i64>,
    latency_ms: Latency,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Latency {
    p50: f64,
    p99: f64,
}

impl Evidence {
    pub fn read(path: &Path) -> Result<Self> {
        let parsed = serde_json::from_slice(read_text(path)?.as_bytes());
        let evidence = parsed.with_context(|| format!("{} is not what `load --save` writes", path.display()))?;
        Ok(Self { sha256: hex::encode(Sha256::digest(std::fs::read(path)?)), ..evidence })
    }

    pub fn sentence(&self) -> Sentence {
        let failed: i64 = ["no_answer", "unavailable"].iter().filter_map(|status| self.answers.get(*status)).sum();
        let [requests, rate, failed] = [self.requests, self.rate as i64, failed].map(text::count);
        let sale = &self.sale;
        let at = text::local_time(self.at);
        let p99 = format!("{:.1}", self.latency_ms.p99);
        sentence!(
            "Evidence: a load of {requests} requests on {sale} at {at}, {rate} a second, p99 {p99} ms, {failed} unserved.",
            requests,
            sale,
            at,
            rate,
            p99,
            failed
        )
    }
}
