//! The verdict in one sentence: what is worst right now, and the next step.

use super::{
    finding::Verdict,
    snapshot::{Alert, AlertState, Health, Level, SaleView, Snapshot},
    text,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Ok,
    Unknown,
    Warning,
    Critical,
}

impl Tone {
    pub fn of(alert: &Alert) -> Self {
        match (alert.state, alert.level) {
            (AlertState::Ok, _) => Self::Ok,
            (AlertState::Unknown, _) => Self::Unknown,
            (AlertState::Firing, Level::Warning) => Self::Warning,
            (AlertState::Firing, Level::Critical) => Self::Critical,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Ok => "OK",
            Self::Unknown => "WAIT",
            Self::Warning => "WARN",
            Self::Critical => "CRIT",
        }
    }
}

pub fn headline(snapshot: &Snapshot) -> (Tone, String) {
    if let Some(alert) = snapshot.alerts.iter().find(|alert| alert.is_firing()) {
        let sale = alert.sale.as_ref().and_then(|id| snapshot.sale(id));
        let sentence = match sale {
            Some(sale) => format!("{}: {}", sale.id, about_sale(alert, sale)),
            None => about_system(alert, snapshot),
        };
        return (Tone::of(alert), sentence);
    }
    if let Some((name, _)) = snapshot.sources.named().iter().find(|(_, source)| !source.is_up()) {
        return (Tone::Unknown, format!("Waiting for a reading: {name}."));
    }
    match snapshot.sales.iter().find(|sale| sale.verdict == Verdict::Incomplete) {
        Some(sale) => (Tone::Unknown, format!("{}: some buckets are loading or could not be read.", sale.id)),
        None if snapshot.sales.is_empty() => (Tone::Ok, "No sales yet. Start one with `stockroom sale create`.".into()),
        None => (Tone::Ok, "Every unit is accounted for.".into()),
    }
}

fn about_system(alert: &Alert, snapshot: &Snapshot) -> String {
    let messages = text::counted(alert.value.unwrap_or(0), "message is", "messages are");
    match alert.rule.as_str() {
        "queue_lag" => format!("{messages} waiting in Kafka for the writer."),
        "set_aside" => format!("{messages} set aside, unbooked. See `stockroom set-aside list`."),
        _ => {
            let down = snapshot.sources.named().into_iter().filter(|(_, source)| source.state == Health::Down);
            down.filter_map(|(_, source)| source.error.clone()).collect::<Vec<String>>().join("; ")
        }
    }
}

fn about_sale(alert: &Alert, sale: &SaleView) -> String {
    let value = alert.value.unwrap_or(0);
    match (alert.rule.as_str(), sale.drift.first()) {
        ("oversold", _) => format!("{} more sold than exist. Restock, or cancel orders.", text::units(value)),
        ("drift", Some(first)) => {
            let others = if value > 1 { format!(" and {} more", value - 1) } else { String::new() };
            format!("bucket {}{others} drifted. {} Run repair.", first.bucket.unwrap_or(0), first.cause)
        }
        ("lost", _) => format!("Kafka lost {} that the journal still holds. Run replay.", text::entries(value)),
        ("primary_changed", _) => {
            "a Redis primary restarted or failed over, and may have lost accepted orders. Run repair.".into()
        }
        ("low_bucket", _) => {
            format!("{} nearly dry while others hold stock. Run rebalance.", text::counted(value, "bucket is", "buckets are"))
        }
        _ => about_delay(sale),
    }
}

/// Blames the stage that holds the most entries.
fn about_delay(sale: &SaleView) -> String {
    let at_relay = sale.deduction_outbox.pending.unwrap_or(0);
    let at_writer = sale.gap(|bucket| (bucket.published, bucket.persisted)).unwrap_or(0);
    let (credits_age, entries_age) = (sale.outbox.oldest_ms.unwrap_or(0), sale.unpersisted_age_ms.unwrap_or(0));
    if sale.returning > Some(0) && credits_age > entries_age {
        let (units, age) = (text::units(sale.returning.unwrap_or(0)), text::span(credits_age));
        return format!("the keeper is behind: {units} not yet back in Redis, oldest {age}. Run replay.");
    }
    let stage = if at_relay > at_writer { "relay" } else { "writer" };
    let (units, age) = (text::units(sale.in_flight.unwrap_or(0)), text::span(entries_age));
    format!("the {stage} is behind: {units} in {} not yet persisted, oldest {age}.", text::entries(at_relay + at_writer))
}
