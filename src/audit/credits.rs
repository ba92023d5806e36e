//! Matches every credit in the ledger to the action, the release or the transfer that it names as its cause.

use std::collections::HashMap;

use anyhow::Result;

use super::{
    operation::{Operation, Outcome},
    walk::Credits,
};
use crate::{
    domain::{Units, text},
    sql::{Row, Session, sql},
};

const LISTED: usize = 100;

/// A kind of credit, the table and key of its cause, what that must be, and its units.
const CAUSES: [[&str; 5]; 2] = [
    ["release", "stockroom_orders", "order_id", "status = 'released'", "quantity"],
    ["transfer", "stockroom_movements", "entry_id", "kind = 'transfer'", "booked"],
];

/// `first_epoch` tells a sale's warm-up from a repair's load, whose units are a recount and add no stock.
fn allows(operation: &Operation, sale: &str, kind: &str, units: Units, first_epoch: i64) -> bool {
    let request = &operation.detail["request"];
    let plan = &operation.detail["plan"];
    let went_ahead = !matches!(operation.outcome, Outcome::Refused | Outcome::AwaitingApproval);
    let fits = match (kind, operation.heading.action.as_str()) {
        ("load", "sale create") => request["stock"] == units,
        ("load", "repair") => first_epoch > 1,
        ("restock", "restock") => request["units"] == units,
        ("restock", "undo") => plan["restock"][0]["units"] == units,
        _ => false,
    };
    went_ahead && fits && operation.heading.sale.as_deref() == Some(sale)
}

pub async fn check(session: &mut Session, operations: &HashMap<String, Operation>) -> Result<Credits> {
    let checked = session.one(sql("SELECT COUNT(*) FROM stockroom_credits"), Row::int).await?;
    let mut unmatched = Vec::new();
    let mut note = |sale: &str, kind: &str, cause: &str, units: Units| {
        let line = format!("the {kind} credit of {} to {sale} does not match its cause {cause:?}", text::units(units));
        unmatched.extend((unmatched.len() < LISTED).then_some(line));
    };
    let by_action = sql("SELECT sale_id, kind, cause, CAST(SUM(units) AS {int}), MIN(epoch) FROM stockroom_credits \
         WHERE kind NOT IN ('release', 'transfer') GROUP BY sale_id, kind, cause");
    let of_action = |row: &mut Row| {
        let sale = row.text()?;
        let kind = row.text()?;
        let cause = row.text()?;
        let units = row.int()?;
        let epoch = row.int()?;
        if !operations.get(&cause).is_some_and(|operation| allows(operation, &sale, &kind, units, epoch)) {
            note(&sale, &kind, &cause, units);
        }
        Ok(())
    };
    session.each(by_action, of_action).await?;
    for [kind, table, key, condition, units] in CAUSES {
        let strays = sql(format!(
            "SELECT c.sale_id, c.cause, CAST(SUM(c.units) AS {{int}}) FROM stockroom_credits c LEFT JOIN {table} t \
             ON t.{key} = c.cause AND t.sale_id = c.sale_id AND t.{condition} WHERE c.kind = '{kind}' \
             GROUP BY c.sale_id, c.cause HAVING SUM(c.units) <> COALESCE(MAX(t.{units}), 0)"
        ));
        let stray = |row: &mut Row| {
            note(&row.text()?, kind, &row.text()?, row.int()?);
            Ok(())
        };
        session.each(strays, stray).await?;
    }
    Ok(Credits { checked, unmatched })
}
