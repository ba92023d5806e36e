//! `status` and `alerts list`: one snapshot, as tables.

use anyhow::{Result, bail, ensure};

use super::{exit::Exit, print};
use crate::{
    capabilities::Archived,
    domain::{
        alerts::groups,
        ids::Seq,
        sale::{is_archived, no_such_sale, selection::Scope},
        snapshot::{
            Alert, AlertState, BucketView, Level, SaleView, Snapshot,
            offer::Offer::{self, InFlight, Journal, LedgerStock, Sold, Total},
        },
        text::{self, figure},
    },
    system::Stores,
};

async fn snapshot(stores: &Stores, scope: &Scope) -> Result<Snapshot> {
    let snapshot = stores.snapshot(scope).await;
    if snapshot.sales.is_empty() && snapshot.sources.ledger.is_up() {
        let with_archived = stores.select(&scope.selection, Archived::Too).await?;
        if let Some(id) = &scope.sale {
            bail!(if with_archived.iter().any(|(other, _)| other == id) { is_archived(id) } else { no_such_sale(id) });
        }
        ensure!(
            scope.selection.is_empty(),
            "the sales of {} are archived: `stockroom report` has them",
            scope.selection.name()
        );
    }
    Ok(snapshot)
}

fn sale_row(sale: &SaleView) -> [String; 14] {
    let [total, sold, in_flight, returning, in_redis, drifted, oversold] =
        [sale.total, sale.sold, sale.in_flight, sale.returning, sale.in_redis, sale.drifted, sale.oversold].map(figure);
    let verdict = format!("{}{}", sale.verdict.name(), if sale.estimate { " (estimate)" } else { "" });
    let id = sale.id.to_string();
    let phase = sale.phase.name().to_string();
    let in_ledger = figure(sale.ledger_stock);
    [
        id,
        phase,
        total,
        sold,
        in_flight,
        returning,
        in_redis,
        drifted,
        in_ledger,
        figure(sale.parked.or(Some(0))),
        figure(sale.lost),
        oversold,
        verdict,
        sale.labels.name.clone().unwrap_or_default(),
    ]
}

fn bucket_row(bucket: &BucketView) -> [String; 8] {
    let [deducted, published, persisted] =
        [bucket.deducted, bucket.published, bucket.persisted].map(|mark| figure(mark.map(|Seq(n)| n)));
    let [redis, ledger, lost] = [bucket.redis_stock, bucket.ledger_stock, bucket.lost].map(figure);
    [bucket.bucket.to_string(), bucket.state.name().into(), redis, ledger, deducted, published, persisted, lost]
}

fn alert_table<'a>(alerts: impl Iterator<Item = &'a Alert>) {
    let row = |alert: &Alert| {
        let critical = if alert.is_firing() && alert.level == Level::Critical { ", critical" } else { "" };
        let sale = alert.subject().unwrap_or("-".into());
        let [warning, critical_at] = [alert.warning, alert.critical].map(|threshold| alert.show(threshold, "-"));
        let state = format!("{}{critical}", <&str>::from(alert.state));
        [
            alert.rule.clone(),
            sale,
            state,
            alert.show(alert.value, "?"),
            warning,
            critical_at,
            alert.incident.clone().unwrap_or_default(),
            alert.at_risk.shown().unwrap_or_default(),
            alert.owner.clone().unwrap_or_default(),
            alert.handling(chrono::Utc::now()),
        ]
    };
    print::table(
        ["rule", "sale", "state", ">value", ">warning", ">critical", "incident", "at risk", "owner", ""],
        groups::grouped(alerts).iter().map(|alert| row(alert)),
    );
}

pub async fn status(stores: &Stores, scope: &Scope, json: bool) -> Result<Exit> {
    let snapshot = snapshot(stores, scope).await?;
    if json {
        return print::json(&snapshot).map(|()| Exit::Done);
    }
    let others = snapshot.incidents.iter().skip(1).map(|incident| &incident.diagnosis);
    for diagnosis in [&snapshot.diagnosis].into_iter().chain(others) {
        print::line(format!("{}  {}", diagnosis.tone.word(), diagnosis.text));
    }
    print::line("");
    let only = |offer: Offer, heading: &'static str| if snapshot.offers(offer) { heading } else { "-" };
    let headings = [
        "sale",
        if snapshot.offers(Journal) { "state" } else { "" },
        only(Total, ">total"),
        only(Sold, ">sold"),
        only(InFlight, ">in flight"),
        only(Journal, ">returning"),
        ">in Redis",
        only(Journal, ">drifted"),
        only(LedgerStock, ">in ledger"),
        if snapshot.sales.iter().any(|sale| sale.parked.is_some()) { ">parked" } else { "-" },
        if snapshot.offers(Journal) { "-" } else { only(Offer::Lost, ">lost") },
        ">oversold",
        only(InFlight, "verdict"),
        if snapshot.sales.iter().any(|sale| sale.labels.name.is_some()) { "name" } else { "-" },
    ];
    print::table(headings, snapshot.sales.iter().map(sale_row));
    if let [sale] = snapshot.sales.as_slice()
        && snapshot.has_buckets()
    {
        print::line("");
        let [deducted, published, persisted, lost] =
            [">deducted", ">published", ">persisted", ">lost"].map(|heading| only(Journal, heading));
        let headings =
            [">bucket", "state", ">in Redis", only(LedgerStock, ">in ledger"), deducted, published, persisted, lost];
        print::table(headings, sale.buckets.iter().map(bucket_row));
    }
    print::line("");
    let source = |(name, source): (&str, &crate::domain::snapshot::Source)| {
        let detail = source.error.clone().or(source.latency_ms.map(|ms| format!("{ms:.1} ms")));
        [name.to_owned(), <&str>::from(source.state).into(), detail.unwrap_or_default()]
    };
    print::table(["source", "state", ""], snapshot.sources.named().into_iter().map(source));
    print::line("");
    for queue in &snapshot.queues {
        let partial = if queue.partial && queue.lag.is_some() { " or more" } else { "" };
        let pending = queue.pending.map(|pending| format!(", pending {}", text::count(pending))).unwrap_or_default();
        let troubles: String = queue.troubles().map(|trouble| format!(", {trouble}")).collect();
        let group = if queue.group.is_empty() { String::new() } else { format!(", group {}", queue.group) };
        print::line(format!("queue lag {}{partial}{pending}{troubles} ({}{group})", figure(queue.lag), queue.name));
    }
    for sale in &snapshot.sales {
        sale.unread.iter().for_each(|why| print::line(format!("{}: {why}", sale.id)));
    }
    for (name, outbox) in snapshot.outboxes(None) {
        print::line(format!(
            "{name} {} pending, oldest {}",
            figure(outbox.pending),
            outbox.oldest_ms.map_or("?".into(), text::span)
        ));
    }
    let mut raised = snapshot.alerts.iter().filter(|alert| alert.state >= AlertState::Pending).peekable();
    if raised.peek().is_some() {
        print::line("");
        alert_table(raised);
    }
    Ok(Exit::Done)
}

pub async fn alerts(stores: &Stores, scope: &Scope, json: bool) -> Result<Exit> {
    let alerts = snapshot(stores, scope).await?.alerts;
    if json {
        print::json(&alerts)?;
    } else {
        alert_table(alerts.iter());
    }
    Ok(Exit::Done)
}
