//! Parsers for argument values.

use std::time::Duration;

use anyhow::Result;

use crate::domain::{snapshot::process::Role, stock::order::OrderStatus, text::parse_count};

pub fn role(typed: &str) -> Result<Role, &'static str> {
    typed.trim().parse().map_err(|_| "the roles are gateway, relay, writer and keeper")
}

pub fn language(typed: &str) -> Result<crate::domain::text::language::Language, &'static str> {
    crate::domain::text::language::Language::named(typed).ok_or("the languages are en and zh-CN")
}

pub fn percent(typed: &str) -> Result<f64> {
    Ok(parse_count(typed.trim_end_matches('%'), 0, 100)? as f64 / 100.0)
}

pub fn up_to_an_hour(typed: &str) -> Result<Duration> {
    let span = humantime::parse_duration(typed)?;
    anyhow::ensure!(span <= Duration::from_secs(3_600), "it must be at most 1h");
    Ok(span)
}

pub fn booked_status(typed: &str) -> anyhow::Result<OrderStatus> {
    let status = typed
        .trim()
        .to_lowercase()
        .parse()
        .ok()
        .filter(|status| !matches!(status, OrderStatus::Pending | OrderStatus::Placed));
    status.ok_or_else(|| anyhow::anyhow!("write unpaid, paid, released, refunded or refused"))
}
