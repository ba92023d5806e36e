//! The commands that only read.

use anyhow::Result;

use super::{
    exit::Exit,
    print::{self, listing},
};
use crate::{
    domain::{
        checks::Grade,
        ids::{Buyer, SaleId},
        sale::selection::Selection,
        text::{self, local_time},
    },
    system::{Stores, readiness::readiness},
};

const LISTED: u32 = 1_000;

pub async fn doctor(stores: &Stores, selection: Selection, json: bool) -> Result<Exit> {
    let mut checks = stores.check_setup().await;
    let is_of_event = !selection.is_empty();
    if is_of_event {
        checks.extend(readiness(stores, selection).await);
    }
    let healthy = checks.iter().all(|check| check.state != Grade::Problem);
    if json {
        print::json(&serde_json::json!({ "healthy": healthy, "checks": checks }))?;
        return Ok(Exit::of_check(healthy));
    }
    for check in &checks {
        print::line(format!("{:8} {:7} {:16} {}", <&str>::from(check.state), check.store, check.check, check.found));
        check.fix.iter().for_each(|fix| print::line(format!("{:34}{fix}", "")));
    }
    if is_of_event {
        print::line(if healthy { "Ready." } else { "NOT READY." });
    }
    Ok(Exit::of_check(healthy))
}

pub async fn suggest(config: &crate::config::Config, json: bool) -> Result<Exit> {
    let draft = crate::attached::suggest(config).await?;
    if json {
        print::json(&draft)?;
    } else {
        draft.config.lines().for_each(print::line);
    }
    Ok(Exit::Done)
}

pub async fn trace(stores: &Stores, sale: &SaleId, buyer: &Buyer, json: bool) -> Result<Exit> {
    let trace = stores.system.trace(sale, buyer).await?;
    if json {
        return print::json(&trace).map(|()| Exit::Done);
    }
    print::line(format!("{} in {}: {}", trace.buyer, trace.sale, trace.answer));
    for (store, found) in [("Redis", &trace.redis), (trace.queue_name, &trace.queue), ("ledger", &trace.ledger)] {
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

pub async fn set_aside(stores: &Stores, json: bool) -> Result<Exit> {
    let stores = stores.native("set-aside")?;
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
    stores.system.require_sale(sale).await?;
    let reports = stores.monitoring.reports(Some(sale), LISTED).await?;
    listing(&reports, json, ["at", "occasion", "result"], |report| {
        [local_time(report.at), report.occasion.name().into(), report.summary().to_string()]
    })
}
