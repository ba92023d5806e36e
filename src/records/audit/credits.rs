//! Matches every credit in the ledger to the action, the release or the transfer that it names as its cause.

use std::collections::HashMap;

use anyhow::Result;

use super::{admission::Rulebook, operation::Operation, walk::Credits};
use crate::{
    clients::sql::{Row, Session, sql},
    domain::{
        Units,
        accountability::{lifecycle::Outcome, terms::Allowance},
        stock::order::CreditKind,
        text,
    },
};

const LISTED: usize = 100;

/// The releases and the transfers whose units are not those of their orders, or of their journal entry.
const STRAYS: [&str; 2] = [
    "SELECT c.sale_id, c.kind, c.cause, c.units FROM stockroom_credits c LEFT JOIN ( \
       SELECT credit_id, sale_id, SUM(CASE WHEN refund = 'written_off' THEN 0 ELSE quantity END) AS freed \
       FROM stockroom_orders WHERE status = 'released' GROUP BY credit_id, sale_id \
     ) t ON t.credit_id = c.credit_id AND t.sale_id = c.sale_id \
     WHERE c.kind = 'release' AND (t.freed IS NULL OR c.units <> t.freed)",
    "SELECT c.sale_id, c.kind, c.cause, CAST(SUM(c.units) AS {int}) AS units FROM stockroom_credits c \
     LEFT JOIN stockroom_movements t ON t.entry_id = c.cause AND t.sale_id = c.sale_id AND t.kind = 'transfer' \
     WHERE c.kind = 'transfer' GROUP BY c.sale_id, c.kind, c.cause HAVING SUM(c.units) <> COALESCE(MAX(t.booked), 0)",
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
        let (kind, is_in_full) = match allowance {
            Allowance::Restock(_, units) => (CreditKind::Restock, *units == self.units),
            Allowance::WarmUp(_, units) => (CreditKind::Load, *units == self.units),
            Allowance::Recount(_) => (CreditKind::Load, first_epoch > 1),
            Allowance::Recovery => return true,
        };
        self.kind.parse() == Ok(kind) && is_in_full
    }
}

/// An operation's allowances by sale id. Those for any sale are under the empty string.
fn allowances(
    Operation { outcome, heading, detail, .. }: &Operation,
    rulebook: Rulebook,
) -> HashMap<String, Vec<Allowance>> {
    let went_ahead = !matches!(outcome, Outcome::Refused | Outcome::AwaitingApproval);
    let terms = rulebook(&heading.action, detail.request(), detail.plan()).ok().filter(|_| went_ahead);
    let mut by_sale: HashMap<String, Vec<Allowance>> = HashMap::new();
    for allowance in terms.into_iter().flat_map(|terms| terms.credits) {
        let sale = match &allowance {
            Allowance::Restock(sale, _) | Allowance::WarmUp(sale, _) | Allowance::Recount(sale) => sale.to_string(),
            Allowance::Recovery => String::new(),
        };
        by_sale.entry(sale).or_default().push(allowance);
    }
    by_sale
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
    let by_action =
        sql("SELECT sale_id, kind, cause, first_buyer, CAST(SUM(units) AS {int}) AS units, MIN(epoch) AS first_epoch \
         FROM stockroom_credits WHERE kind NOT IN ('release', 'transfer') GROUP BY sale_id, kind, cause, first_buyer");
    let mut allowed: HashMap<String, HashMap<String, Vec<Allowance>>> = HashMap::new();
    let of_action = |row: &mut Row| {
        let credited = Credited::read(row)?;
        let first_epoch = row.at("first_epoch")?.int()?;
        let of_cause =
            |cause: &String| operations.get(cause).map(|found| allowances(found, rulebook)).unwrap_or_default();
        // A recovered credit names the recovery in `first_buyer`, as its own operation may be gone from the log.
        let vouching = Some(row.at("first_buyer")?.text()?).filter(|recovery| !recovery.is_empty());
        let allowed = allowed.entry(vouching.unwrap_or(credited.cause.clone())).or_insert_with_key(of_cause);
        if !allowed
            .get(&credited.sale)
            .or(allowed.get(""))
            .into_iter()
            .flatten()
            .any(|allowance| credited.fits(allowance, first_epoch))
        {
            note(credited);
        }
        Ok(())
    };
    session.each(by_action, of_action).await?;
    for strays in STRAYS.map(sql) {
        session.each(strays, |row| Credited::read(row).map(&mut note)).await?;
    }
    Ok(Credits { checked, unmatched })
}
