//! What the ledger has booked of a withdrawal.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Ledger;
use crate::{
    clients::sql::{Row, sql},
    domain::{
        Units,
        ids::{BucketKey, Epoch, OpId},
        stock::entry::{Change, Entry},
    },
};

impl Ledger {
    /// The units that one operation took from one bucket, by epoch.
    pub async fn withdrawn(&self, key: &BucketKey, by: &OpId) -> Result<BTreeMap<Epoch, Units>> {
        let query =
            sql("SELECT booked, body FROM stockroom_movements WHERE sale_id = ? AND bucket = ? AND kind = 'withdraw'");
        let mut booked = BTreeMap::new();
        let add = |row: &mut Row| {
            let entry: Entry = row.at("body")?.json()?;
            if matches!(&entry.change, Change::Withdraw { op, .. } if op == by) {
                *booked.entry(entry.epoch).or_default() += row.at("booked")?.int()?;
            }
            Ok(())
        };
        self.database.session().await?.each(query.bind(key.sale.as_str()).bind(key.bucket), add).await?;
        Ok(booked)
    }
}
