//! Checks that the three stores belong to one deployment, and that Kafka keeps what a recovery would need.

use std::collections::HashMap;

use anyhow::Result;
use chrono::Utc;

use crate::{
    domain::{
        Millis, Units,
        checks::{Check, Checks, Grade},
        text,
    },
    native::NativeStores,
};

const SHORTEST_RETENTION: Millis = 3_600_000;
/// The uncompressed size of a message with one order, or of that order's two change messages.
const BYTES_PER_ORDER: i64 = 400;

pub async fn examine(stores: &NativeStores) -> Vec<Check> {
    let mut checks = Checks("stores", Vec::new());
    let (_, topic, view) = tokio::join!(stores.read_redis_stamp(), stores.read_topic_stamp(), stores.queue.read());
    view.iter().for_each(|view| stores.note_group_stamps(view));
    // The ledger's own checks say why it cannot be read.
    let Ok(halt) = stores.judge().await else {
        if stores.ledger.check_format().await.is_ok() {
            checks.attempt("identity", stores.identity().await, ToString::to_string, "Run `stockroom init`.");
        }
        return checks.1;
    };
    let Ok(own) = stores.identity().await else { return checks.1 };
    match halt {
        Some(halt) if halt.is_foreign() => {
            let fix = "Give each deployment its own topic, and its own Redis or [redis] prefix.";
            checks.judge("identity", halt.cause().english(), Some((Grade::Problem, fix)));
            return checks.1;
        }
        halt => {
            checks.judge("identity", own.to_string(), None);
            let found = halt
                .as_ref()
                .map_or("the ledger has all that the others have seen of it".into(), |halt| halt.cause().english());
            checks.judge("continuity", found, halt.map(|_| (Grade::Problem, "Run `stockroom recover`.")));
        }
    }
    if let (Err(error), true) = (topic, view.is_ok()) {
        let fix = "Allow the user to read the group TOPIC.deployment, which holds the topic's stamp.";
        checks.judge("topic's stamp", format!("{error:#}"), Some((Grade::Warning, fix)));
    }
    checks.1
}

/// For the sales that are not closed, returns the longest time from opening to last payment deadline, and all units.
async fn needs(stores: &NativeStores) -> Result<(Millis, Units)> {
    let mut sales = stores.ledger.sales().await?;
    sales.retain(|_, books| !books.is_closed());
    let now = Utc::now().timestamp_millis();
    let mut longest = SHORTEST_RETENTION;
    for (id, created_at) in stores.ledger.created_at(&Vec::from_iter(sales.keys().cloned())).await? {
        let rules = &sales[&id].sale.rules;
        let opens = rules.opens_at.unwrap_or(created_at.timestamp_millis());
        longest = longest.max(rules.closes_at.unwrap_or(now.max(opens)) - opens + rules.pay_within);
    }
    Ok((longest, sales.values().map(|books| books.sum(|book| book.allotted)).sum()))
}

/// `journal` is the settings of the journal's topic.
pub async fn judge_retention(checks: &mut Checks, stores: &NativeStores, journal: &HashMap<String, String>) {
    let (span, units) = needs(stores).await.unwrap_or((SHORTEST_RETENTION, 0));
    let changes = match stores.queue.of_changes() {
        Some(queue) => queue.topic_settings().await.unwrap_or_default(),
        None => {
            let fix = "Set [kafka] changes_topic: recover finds only the latest payments without it.";
            checks.judge("changes kept", "none are published".into(), Some((Grade::Warning, fix)));
            HashMap::new()
        }
    };
    for (check, settings) in [("retention", journal), ("changes kept", &changes)] {
        let number = |name: &str| settings.get(name).and_then(|value| value.parse::<i64>().ok());
        let Some(kept) = number("retention.ms") else { continue };
        let fix = "Raise retention.ms: recover cannot find what Kafka has deleted.";
        let found = format!("retention.ms {kept}, and the sales need {}", text::span(span));
        checks.judge(check, found, (0..span).contains(&kept).then_some((Grade::Warning, fix)));
        // A bucket's entries all go to one partition, and a sale may have only one bucket.
        if let Some(bytes) = number("retention.bytes").filter(|bytes| (0..units * BYTES_PER_ORDER).contains(bytes)) {
            let found = format!("retention.bytes {bytes}, and the sales may need {}", units * BYTES_PER_ORDER);
            checks.judge(check, found, Some((Grade::Warning, "Raise retention.bytes, or set it to -1.")));
        }
    }
}
