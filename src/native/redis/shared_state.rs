//! State that processes share through Redis. None of it is stock, and all of it can be lost.

use std::collections::HashMap;

use anyhow::Result;
use redis::{RedisResult, Value, cmd, from_redis_value};
use serde::{Serialize, de::DeserializeOwned};

use super::{SaleRedis, scripts};
use crate::domain::{
    alerts::policy::Note,
    ids::SaleId,
    sale::{Sale, funnel::Funnel},
    snapshot::process::Process,
};

const PROCESSES: &str = "processes";
/// Copies of acknowledgements and silences, which must reach every console while the ledger is down.
const ALERT_NOTES: &str = "alerts";
/// Set once any team member is enrolled, for machines whose copy of the team is older than that.
const ENROLLED: &str = "enrolled";

impl SaleRedis {
    async fn post(&self, key: &str, field: &str, value: &impl Serialize) -> Result<()> {
        self.link.query(cmd("HSET").arg(key).arg(field).arg(serde_json::to_string(value)?)).await
    }

    async fn posted<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<T>> {
        let values: Vec<Vec<u8>> = self.link.query(cmd("HVALS").arg(key)).await?;
        Ok(values.iter().filter_map(|value| serde_json::from_slice(value).ok()).collect())
    }

    pub async fn register(&self, sale: &Sale) -> Result<()> {
        self.post(&self.named(scripts::REGISTRY), sale.id.as_str(), sale).await
    }

    pub async fn unregister(&self, sale: &SaleId) -> Result<()> {
        self.link.query(cmd("HDEL").arg(self.named(scripts::REGISTRY)).arg(sale.as_str())).await
    }

    pub async fn registered_sale(&self, sale: &SaleId) -> Result<Option<Sale>> {
        let copy: Option<Vec<u8>> =
            self.link.query(cmd("HGET").arg(self.named(scripts::REGISTRY)).arg(sale.as_str())).await?;
        Ok(copy.and_then(|copy| serde_json::from_slice(&copy).ok()))
    }

    pub async fn registered_count(&self) -> Result<usize> {
        self.link.query(cmd("HLEN").arg(self.named(scripts::REGISTRY))).await
    }

    /// The sales as they were last copied from the ledger.
    pub async fn registered_sales(&self) -> Result<Vec<Sale>> {
        self.posted(&self.named(scripts::REGISTRY)).await
    }

    pub async fn report_process(&self, process: &Process) -> Result<()> {
        self.post(&self.named(PROCESSES), &process.id, process).await
    }

    pub async fn forget_process(&self, id: &str) -> Result<()> {
        self.link.query(cmd("HDEL").arg(self.named(PROCESSES)).arg(id)).await
    }

    pub async fn processes(&self) -> Result<Vec<Process>> {
        self.posted(&self.named(PROCESSES)).await
    }

    pub async fn note_enrolment(&self) -> Result<()> {
        self.post(&self.named(ENROLLED), "anybody", &true).await
    }

    pub async fn has_enrolment(&self) -> Result<bool> {
        Ok(!self.posted::<bool>(&self.named(ENROLLED)).await?.is_empty())
    }

    pub async fn post_alert_note(&self, note: &Note) -> Result<()> {
        self.post(&self.named(ALERT_NOTES), &serde_json::to_string(&note.subject)?, note).await
    }

    pub async fn alert_notes(&self) -> Result<Vec<Note>> {
        self.posted(&self.named(ALERT_NOTES)).await
    }

    /// Each gateway stores its own running totals, so sending them twice counts nothing twice.
    pub async fn store_funnel(&self, sale: &SaleId, gateway: &str, funnel: &Funnel) -> Result<()> {
        self.announcing([sale], self.post(&self.funnel_key(sale), gateway, funnel)).await
    }

    /// Each sale's funnel, summed over all gateways.
    pub async fn funnels(&self, sales: &[Sale]) -> Result<HashMap<SaleId, Funnel>> {
        let commands = sales.iter().map(|sale| cmd("HVALS").arg(self.funnel_key(&sale.id)).to_owned()).collect();
        let sum = |answer: RedisResult<Value>| {
            let parts: Vec<String> = from_redis_value(answer.ok()?).ok()?;
            parts.iter().try_fold(Funnel::default(), |sum, part| {
                Some(sum.plus(1, &serde_json::from_slice(part.as_bytes()).ok()?))
            })
        };
        let answers = self.link.batch(commands).await?;
        Ok(sales.iter().zip(answers).filter_map(|(sale, answer)| Some((sale.id.clone(), sum(answer)?))).collect())
    }
}
