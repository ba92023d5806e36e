//! The commands that only read.

use anyhow::Result;

use super::{exit::Exit, print};
use crate::{
    actions::Desk,
    audit::Operation,
    doctor::{self, Grade},
    domain::{
        ids::{Buyer, SaleId},
        text::{self, local_time},
    },
    stores::Stores,
};

const LISTED: u32 = 1_000;

fn listing<T: serde::Serialize, const N: usize>(
    items: &[T],
    json: bool,
    headings: [&str; N],
    row: fn(&T) -> [String; N],
) -> Result<Exit> {
    if json {
        print::json(&items)?;
    } else {
        print::table(headings, items.iter().map(row));
    }
    Ok(Exit::Done)
}

pub async fn doctor(stores: &Stores, json: bool) -> Result<Exit> {
    let checks = doctor::examine(stores).await;
    let healthy = checks.iter().all(|check| check.state != Grade::Problem);
    if json {
        print::json(&serde_json::json!({ "healthy": healthy, "checks": checks }))?;
        return Ok(Exit::of_check(healthy));
    }
    for check in &checks {
        print::line(format!("{:8} {:7} {:16} {}", <&str>::from(check.state), check.store, check.check, check.found));
        check.fix.iter().for_each(|fix| print::line(format!("{:34}{fix}", "")));
    }
    Ok(Exit::of_check(healthy))
}

pub async fn suggest(config: &crate::config::Config, json: bool) -> Result<Exit> {
    let draft = crate::foreign::suggest(config).await?;
    if json {
        print::json(&draft)?;
    } else {
        draft.config.lines().for_each(print::line);
    }
    Ok(Exit::Done)
}

pub async fn trace(stores: &Stores, sale: &SaleId, buyer: &Buyer, json: bool) -> Result<Exit> {
    let trace = crate::trace::find(stores, sale, buyer).await?;
    if json {
        return print::json(&trace).map(|()| Exit::Done);
    }
    print::line(format!("{} in {}: {}", trace.buyer, trace.sale, trace.answer));
    for (store, found) in [("Redis", &trace.redis), ("Kafka", &trace.queue), ("ledger", &trace.ledger)] {
        print::line(format!("  {store:7} {found}"));
    }
    if !trace.orders.is_empty() {
        print::line("");
        listing(&trace.orders, false, ["order", "status", ">units", "booked", "note"], |order| {
            let status = <&str>::from(order.status).into();
            [
                order.order_id.clone(),
                status,
                text::count(order.quantity),
                local_time(order.booked_at),
                order.note.clone(),
            ]
        })?;
    }
    Ok(Exit::Done)
}

/// A spreadsheet would run a cell that starts like a formula.
fn inert(cell: &str) -> String {
    let cell = text::harmless(cell);
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
}

pub async fn refused(stores: &Stores, sale: &SaleId, json: bool) -> Result<Exit> {
    stores.require_native("refused")?;
    stores.ledger.sale(sale).await?;
    if json {
        let mut orders = Vec::new();
        stores
            .ledger
            .each_refused_order(sale, |order| {
                orders.push(order);
                Ok(())
            })
            .await?;
        return print::json(&orders).map(|()| Exit::Done);
    }
    let mut csv = csv::Writer::from_writer(std::io::stdout());
    csv.write_record(["order_id", "sale", "buyer", "quantity", "refused_at", "cause"])?;
    let write = |order: crate::domain::order::Order| {
        let cells = [
            order.order_id,
            order.sale,
            order.buyer,
            order.quantity.to_string(),
            order.booked_at.to_rfc3339(),
            order.note,
        ];
        Ok(csv.write_record(cells.map(|cell| inert(&cell)))?)
    };
    stores.ledger.each_refused_order(sale, write).await?;
    csv.flush()?;
    Ok(Exit::Done)
}

pub async fn audit_list(desk: &Desk, sale: Option<SaleId>, limit: Option<usize>, json: bool) -> Result<Exit> {
    if !desk.read_only {
        desk.stores.spool.merge_into(&desk.stores.audit).await?;
    }
    let mut operations = desk.stores.audit.list(None).await?;
    operations.retain(|op| sale.as_ref().is_none_or(|sale| op.heading.sale.as_deref() == Some(sale.as_str())));
    let latest = &operations[operations.len().saturating_sub(limit.unwrap_or(usize::MAX))..];
    listing(
        latest,
        json,
        [">seq", "at", "operator", "action", "sale", "outcome", "reason", "result"],
        |op: &Operation| {
            let (heading, outcome) = (op.heading.clone(), <&str>::from(op.outcome).into());
            let result = match op.summary() {
                "" => format!("to settle it, repeat it with --op-id {}", heading.op_id),
                summary => summary.into(),
            };
            [
                op.seq.to_string(),
                local_time(op.at),
                heading.operator,
                heading.action,
                heading.sale.unwrap_or("-".into()),
                outcome,
                heading.reason,
                result,
            ]
        },
    )
}

pub async fn audit_verify(stores: &Stores, json: bool) -> Result<Exit> {
    let verification = stores.audit.verify().await?;
    match &verification.problem {
        _ if json => print::json(&verification)?,
        Some(problem) => print::line(format!("The audit log is broken: {problem}.")),
        None => print::line(format!(
            "The audit log is intact: {} records, ending in {}.",
            verification.records, verification.head
        )),
    }
    Ok(Exit::of_check(verification.intact))
}

pub async fn set_aside(stores: &Stores, json: bool) -> Result<Exit> {
    stores.require_native("set-aside")?;
    let messages = stores.ledger.waiting_messages(None, LISTED).await?;
    listing(&messages, json, ["id", "at", ">partition", ">offset", "cause", "begins"], |message| {
        let begins = message.excerpt.chars().take(40).collect();
        [
            message.id.clone(),
            local_time(message.at),
            message.partition.to_string(),
            message.offset.to_string(),
            message.cause.clone(),
            begins,
        ]
    })
}

pub async fn reports(stores: &Stores, sale: &SaleId, json: bool) -> Result<Exit> {
    stores.require_sale(sale).await?;
    let reports = stores.ledger.reports(Some(sale), LISTED).await?;
    listing(&reports, json, ["at", "occasion", "result"], |report| {
        [local_time(report.at), report.occasion.name().into(), report.summary()]
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_buyer_id_is_never_a_formula() {
        assert_eq!(["=1+1", " @x", "u1", "\t=1"].map(super::inert), ["'=1+1", "' @x", "u1", "\\t=1"]);
    }
}
