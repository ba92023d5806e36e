//! The orders that are not placed, as CSV for customer service.

use std::io::Write;

use anyhow::Result;
use chrono::SecondsFormat;

use super::guarded;
use crate::domain::{stock::open_order::OpenOrders, text::harmless};

pub fn write_open_orders(out: impl Write, found: &OpenOrders) -> Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(["accepted_at", "order", "sale", "buyer", "units", "state"])?;
    let words = |cell: Option<&str>| harmless(&guarded(cell.unwrap_or_default()));
    for order in &found.orders {
        csv.write_record([
            found.accepted_at(order).to_rfc3339_opts(SecondsFormat::Secs, true),
            words(order.order.as_deref()),
            words(Some(order.sale.as_str())),
            words(order.buyer.as_deref()),
            order.units.to_string(),
            <&str>::from(order.state).into(),
        ])?;
    }
    Ok(csv.flush()?)
}
