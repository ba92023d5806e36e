//! The latest snapshot for Prometheus. A figure that could not be read just now has no sample.

use std::sync::Arc;

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::{net::TcpListener, sync::watch::Receiver};

use super::notifier::Notifier;
use crate::domain::{
    ids::Seq,
    snapshot::{Alert, AlertState, BucketView, Level, SaleView, Snapshot, watcher::Delivery},
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
type Figure<T> = (&'static str, &'static str, fn(&T) -> Option<i64>);

#[rustfmt::skip]
const OF_SALES: [Figure<SaleView>; 12] = [
    ("total_units", "Units that the sale has had", |sale| sale.total),
    ("sold_units", "Units in live orders", |sale| sale.sold),
    ("paid_units", "Units in paid orders", |sale| sale.paid),
    ("refunded_units", "Units in refunded orders", |sale| sale.refunded),
    ("written_off_units", "Refunded units that did not go back on sale", |sale| sale.written_off),
    ("in_flight_units", "Units deducted and not yet in the ledger", |sale| sale.in_flight),
    ("returning_units", "Units on their way back to Redis", |sale| sale.returning),
    ("redis_stock_units", "Stock as Redis holds it", |sale| sale.redis_stock),
    ("ledger_stock_units", "Stock as the ledger holds it", |sale| sale.ledger_stock),
    ("oversold_units", "Units in live orders beyond the total", |sale| sale.oversold),
    ("lost_entries", "Accepted orders or journal entries that never reached the ledger", |sale| sale.lost),
    ("parked_units", "Stock that a pause has parked", |sale| sale.parked),
];

#[rustfmt::skip]
const OF_BUCKETS: [Figure<BucketView>; 4] = [
    ("bucket_stock_units", "A bucket's stock in Redis", |bucket| bucket.redis_stock),
    ("bucket_deducted_seq", "The last entry that Redis journaled", |bucket| bucket.deducted.map(|Seq(n)| n)),
    ("bucket_published_seq", "The last entry that reached Kafka", |bucket| bucket.published.map(|Seq(n)| n)),
    ("bucket_persisted_seq", "The last entry booked with no hole below it", |bucket| bucket.persisted.map(|Seq(n)| n)),
];

#[rustfmt::skip]
const OF_ALERTS: [Figure<Alert>; 2] = [
    ("alert_value", "What a rule measures", |alert| alert.value),
    ("alert_level", "0 not firing, 1 warning, 2 critical", |alert| match alert.state {
        AlertState::Unknown => None,
        AlertState::Firing => Some(if alert.level == Level::Critical { 2 } else { 1 }),
        _ => Some(0),
    }),
];

fn gauges<T>(registry: &mut Registry, figures: &[Figure<T>], items: &[(Labels, &T)]) {
    for (name, help, figure) in figures {
        let family = Family::<Labels, Gauge>::default();
        for (labels, item) in items {
            figure(item).map(|value| family.get_or_create(labels).set(value));
        }
        registry.register(*name, *help, family);
    }
}

fn render(snapshot: &Snapshot, deliveries: &[Delivery]) -> String {
    let registry = &mut Registry::with_prefix("stockroom");
    let sources = &snapshot.sources;
    let named = sources.named().into_iter().map(|(name, source)| (vec![("source", name.to_lowercase())], source));
    let up: Figure<_> =
        ("source_up", "Whether a store answers", |source| Some(crate::domain::snapshot::Source::is_up(source).into()));
    gauges(registry, &[up], &named.collect::<Vec<_>>());

    let sales = snapshot.sales.iter().filter(|_| sources.show_stock());
    let sales: Vec<(Labels, &SaleView)> = sales.map(|sale| (vec![("sale", sale.id.to_string())], sale)).collect();
    gauges(registry, &OF_SALES, &sales);
    let mut buckets: Vec<(Labels, &BucketView)> = Vec::new();
    for (labels, sale) in &sales {
        let with_number = |bucket: &BucketView| [labels.clone(), vec![("bucket", bucket.bucket.to_string())]].concat();
        buckets.extend(sale.buckets.iter().map(|bucket| (with_number(bucket), bucket)));
    }
    gauges(registry, &OF_BUCKETS, &buckets);

    let queues = snapshot.queues.iter().filter(|_| sources.queue.is_up());
    let queues = queues.map(|queue| (vec![("queue", queue.name.clone()), ("group", queue.group.clone())], &queue.lag));
    gauges(registry, &[("queue_lag_messages", "Messages not yet committed", |lag| *lag)], &queues.collect::<Vec<_>>());

    let unpublished =
        snapshot.unpublished_changes.filter(|_| sources.ledger.is_up()).and_then(|backlog| backlog.pending);
    gauges(
        registry,
        &[("unpublished_changes", "Order changes that Kafka lacks", |n| *n)],
        &[(Labels::new(), &unpublished)],
    );
    let labels = |alert: &Alert| {
        vec![("rule", alert.rule.clone()), ("sale", alert.sale.as_ref().map(ToString::to_string).unwrap_or_default())]
    };
    gauges(registry, &OF_ALERTS, &snapshot.alerts.iter().map(|alert| (labels(alert), alert)).collect::<Vec<_>>());

    let attempts = Family::<Labels, Counter>::default();
    for delivery in deliveries {
        for (result, count) in [("sent", delivery.sent), ("failed", delivery.failed)] {
            let labels = vec![("destination", delivery.destination.clone()), ("result", result.into())];
            attempts.get_or_create(&labels).inc_by(count);
        }
    }
    registry.register("notifications", "Requests to each destination", attempts);
    let mut text = String::new();
    encode(&mut text, registry).ok();
    text
}

pub async fn serve(listener: TcpListener, snapshots: Receiver<Arc<Snapshot>>, notifiers: Vec<Arc<Notifier>>) {
    let scrape = async move || {
        let snapshot = snapshots.borrow().clone();
        let deliveries = notifiers.iter().map(|notifier| notifier.delivery());
        ([(CONTENT_TYPE, OPEN_METRICS)], render(&snapshot, &deliveries.collect::<Vec<Delivery>>()))
    };
    if let Err(error) = axum::serve(listener, Router::new().route("/metrics", get(scrape))).await {
        tracing::warn!("metrics are no longer served: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::snapshot::Health;

    #[test]
    fn a_label_stays_text_and_a_stale_figure_has_no_sample() {
        let sale = SaleView { sold: Some(7), ..SaleView::unknown("a\"} 1\nb\\".parse().unwrap()) };
        let mut snapshot = Snapshot { sales: vec![sale], ..Snapshot::default() };
        (snapshot.sources.redis.state, snapshot.sources.ledger.state) = (Health::Up, Health::Up);
        let text = render(&snapshot, &[]);
        assert!(
            text.contains(r#"stockroom_sold_units{sale="a\"} 1\nb\\"} 7"#) && !text.contains("total_units{"),
            "{text}"
        );
        snapshot.sources.ledger.state = Health::Down;
        assert!(!render(&snapshot, &[]).contains("sold_units{"));
    }
}
