//! The kept results of reconciliations.

use anyhow::Result;

use super::Monitoring;
use crate::{
    domain::{drift::finding::Report, ids::SaleId},
    sql::{Row, args, sql},
};

impl Monitoring {
    pub async fn keep_report(&self, run: &str, report: &Report) -> Result<()> {
        let row = args![run, report.sale.as_str(), report.at.timestamp_millis(), serde_json::to_string(report)?];
        let into = "stockroom_reconciliations (op_id, sale_id, created_at, report)";
        self.database.session().await?.upsert(into, 1, vec![row]).await
    }

    /// The latest reports, newest first.
    pub async fn reports(&self, sale: Option<&SaleId>, limit: u32) -> Result<Vec<Report>> {
        let filter = if sale.is_some() { "WHERE sale_id = ?" } else { "" };
        let query =
            sql(format!("SELECT report FROM stockroom_reconciliations {filter} ORDER BY created_at DESC LIMIT ?"));
        let query = query.bind_all(sale.map(|sale| args![sale.as_str()]).unwrap_or_default());
        self.database.all(query.bind(limit), Row::json).await
    }
}
