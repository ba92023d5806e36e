//! The kept results of reconciliations.

use anyhow::Result;

use super::Monitoring;
use crate::{
    clients::sql::{Row, args, sql},
    domain::{
        drift::finding::{REPORT_VERSION, Report},
        format,
        ids::SaleId,
    },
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
        let read = |row: &mut Row| {
            let json = row.text()?;
            format::check_json("a stored reconciliation report", json.as_bytes(), REPORT_VERSION)?;
            Ok(serde_json::from_slice(json.as_bytes())?)
        };
        self.database.all(query.bind(limit), read).await
    }
}
