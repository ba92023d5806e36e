//! Thresholds, owners, acknowledgements and silences, shared by every console.

use anyhow::Result;

use super::Monitoring;
use crate::{
    clients::sql::{Row, Sql, args, sql},
    domain::{
        alerts::policy::{Note, Subject},
        ids::SaleId,
    },
};

const NOTES: &str = "SELECT sale_id, rule_name, field, setting, operator, created_at FROM stockroom_alert_notes";

impl Monitoring {
    pub async fn keep_alert_notes(&self, notes: &[Note]) -> Result<()> {
        let row = |note: &Note| {
            let Subject { sale, rule, field } = &note.subject;
            args![
                sale.as_ref().map_or("", |sale| sale.as_str()),
                rule,
                <&str>::from(field),
                &note.value,
                &note.by,
                note.at
            ]
        };
        let into = "stockroom_alert_notes (sale_id, rule_name, field, setting, operator, created_at)";
        self.database.session().await?.upsert(into, 3, notes.iter().map(row).collect()).await
    }

    pub async fn alert_notes(&self) -> Result<Vec<Note>> {
        self.notes(sql(NOTES)).await
    }

    /// The sale's own, and those for all sales.
    pub async fn alert_notes_for(&self, sale: Option<&SaleId>) -> Result<Vec<Note>> {
        self.notes(sql(format!("{NOTES} WHERE sale_id IN (?, '')")).bind(sale.map_or("", SaleId::as_str))).await
    }

    async fn notes(&self, query: Sql) -> Result<Vec<Note>> {
        let read = |row: &mut Row| {
            Ok(Note {
                subject: Subject {
                    sale: row.at("sale_id")?.text()?.parse().ok(),
                    rule: row.at("rule_name")?.text()?,
                    field: row.at("field")?.parse()?,
                },
                value: row.at("setting")?.text()?,
                by: row.at("operator")?.text()?,
                at: row.at("created_at")?.int()?,
            })
        };

        self.database.all(query, read).await
    }
}
