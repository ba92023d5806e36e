//! Matches every credit in the ledger to the action, the release or the transfer that it names as its cause.

use std::collections::HashMap;

use anyhow::Result;

use super::{admission::Rulebook, operation::Operation, walk::Credits};
use crate::{
    domain::{
        Units,
        accountability::{lifecycle::Outcome, terms::Allowance},
        stock::order::CreditKind,
        text,
    },
    sql::{Row, Session, sql},
};

const LISTED: usize = 100;

/// A kind of credit, the table and key of its cause, what that must be, and its units.
const CAUSES: [[&str; 5]; 2] = [
    ["release", "stockroom_orders", "order_id", "status = 'released'", "quantity"],
    ["transfer", "stockroom_movements", "entry_id", "kind = 'transfer'", "booked"],
];

/// The credits of one kind that one cause gave one sale.
struct Credited {
    sale: String,
    kind: String,
    cause: String,
    units: Units,
}

impl Credited {
    fn read(row: &mut Row) -> Result<Self> {
        Ok(Self {
            sale: row.at("sale_id")?.text()?,
            kind: row.at("kind")?.text()?,
            cause: row.at("cause")?.text()?,
            units: row.at("units")?.int()?,
        })
    }

    /// `first_epoch` tells a sale's warm-up from a repair's load.
    fn fits(&self, allowance: &Allowance, first_epoch: i64) -> bool {
        let (sale, kind, is_in_full) = match allowance {
            Allowance::Restock(sale, units) => (sale, CreditKind::Restock, *units == self.units),
            Allowance::WarmUp(sale, units) => (sale, CreditKind::Load, *units == self.units),
            Allowance::Recount(sale) => (sale, CreditKind::Load, first_epoch > 1),
        };
        sale.as_str() == self.sale && self.kind.parse() == Ok(kind) && is_in_full
    }
}

fn allowances(Operation { outcome, heading, detail, .. }: &Operation, rulebook: Rulebook) -> Vec<Allowance> {
    let went_ahead = !matches!(outcome, Outcome::Refused | Outcome::AwaitingApproval);
    let terms = rulebook(&heading.action, detail.request(), detail.plan()).ok().filter(|_| went_ahead);
    terms.map(|terms| terms.credits).unwrap_or_default()
}

pub async fn check(
    session: &mut Session,
    operations: &HashMap<String, Operation>,
    rulebook: Rulebook,
) -> Result<Credits> {
    let checked = session.one(sql("SELECT COUNT(*) FROM stockroom_credits"), Row::int).await?;
    let mut unmatched = Vec::new();
    let mut note = |Credited { sale, kind, cause, units }: Credited| {
        let line = format!("the {kind} credit of {} to {sale} does not match its cause {cause:?}", text::units(units));
        unmatched.extend((unmatched.len() < LISTED).then_some(line));
    };
    let by_action = sql("SELECT sale_id, kind, cause, CAST(SUM(units) AS {int}) AS units, MIN(epoch) AS first_epoch \
         FROM stockroom_credits WHERE kind NOT IN ('release', 'transfer') GROUP BY sale_id, kind, cause");
    let mut allowed: HashMap<String, Vec<Allowance>> = HashMap::new();
    let of_action = |row: &mut Row| {
        let credited = Credited::read(row)?;
        let first_epoch = row.at("first_epoch")?.int()?;
        let of_cause =
            |cause: &String| operations.get(cause).map(|found| allowances(found, rulebook)).unwrap_or_default();
        let allowed = allowed.entry(credited.cause.clone()).or_insert_with_key(of_cause);
        if !allowed.iter().any(|allowance| credited.fits(allowance, first_epoch)) {
            note(credited);
        }
        Ok(())
    };
    session.each(by_action, of_action).await?;
    for [kind, table, key, condition, units] in CAUSES {
        let strays = sql(format!(
            "SELECT c.sale_id, c.kind, c.cause, CAST(SUM(c.units) AS {{int}}) AS units FROM stockroom_credits c \
             LEFT JOIN {table} t ON t.{key} = c.cause AND t.sale_id = c.sale_id AND t.{condition} \
             WHERE c.kind = '{kind}' GROUP BY c.sale_id, c.kind, c.cause \
             HAVING SUM(c.units) <> COALESCE(MAX(t.{units}), 0)"
        ));
        session.each(strays, |row| Credited::read(row).map(&mut note)).await?;
    }
    Ok(Credits { checked, unmatched })
}
