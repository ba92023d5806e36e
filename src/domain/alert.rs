//! The alert rules. One fires when its value is above its threshold; without a fresh value it is unknown.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::{
    finding::Verdict,
    ids::SaleId,
    snapshot::{Alert, AlertState, Condition, Health, Level, SaleView, Snapshot, Sources},
    text,
};

pub struct Rule {
    pub name: &'static str,
    pub label: &'static str,
    unit: &'static str,
    level: Level,
    default: i64,
    measure: Measure,
}

enum Measure {
    Sale(fn(&SaleView, &Sources) -> Option<i64>),
    System(fn(&Snapshot) -> Option<i64>),
}

const MS: &str = "ms";

fn with_both_stores(value: Option<i64>, sources: &Sources) -> Option<i64> {
    value.filter(|_| sources.redis.is_up() && sources.ledger.is_up())
}

/// Worst first: the headline speaks of the first that fires.
pub const RULES: &[Rule] = &[
    Rule {
        name: "oversold",
        label: "oversold units",
        unit: "units",
        level: Level::Critical,
        default: 0,
        measure: Measure::Sale(|sale, sources| sale.oversold.filter(|_| sources.ledger.is_up())),
    },
    Rule {
        name: "drift",
        label: "drifted buckets",
        unit: "buckets",
        level: Level::Critical,
        default: 0,
        measure: Measure::Sale(|sale, _| {
            (sale.verdict != Verdict::Incomplete).then(|| sale.buckets_in(Condition::Drifted))
        }),
    },
    Rule {
        name: "source_down",
        label: "sources down",
        unit: "sources",
        level: Level::Critical,
        default: 0,
        measure: Measure::System(|snapshot| {
            let with = |state: Health| snapshot.sources.named().iter().filter(|s| s.1.state == state).count() as i64;
            Some(with(Health::Down)).filter(|down| *down > 0 || with(Health::Connecting) == 0)
        }),
    },
    Rule {
        name: "lost",
        label: "lost entries",
        unit: "entries",
        level: Level::Critical,
        default: 0,
        measure: Measure::Sale(|sale, sources| with_both_stores(sale.lost, sources)),
    },
    Rule {
        name: "primary_changed",
        label: "primary changed",
        unit: "changes",
        level: Level::Warning,
        default: 0,
        measure: Measure::Sale(|sale, sources| sale.primary_changed.filter(|_| sources.redis.is_up()).map(i64::from)),
    },
    Rule {
        name: "unpersisted_age",
        label: "unpersisted age",
        unit: MS,
        level: Level::Warning,
        default: 5_000,
        measure: Measure::Sale(|sale, sources| with_both_stores(sale.unpersisted_age_ms, sources)),
    },
    Rule {
        name: "unpersisted_units",
        label: "unpersisted units",
        unit: "units",
        level: Level::Warning,
        default: 20_000,
        measure: Measure::Sale(|sale, sources| with_both_stores(sale.in_flight, sources)),
    },
    Rule {
        name: "queue_lag",
        label: "queue lag",
        unit: "messages",
        level: Level::Warning,
        default: 5_000,
        measure: Measure::System(|snapshot| snapshot.lag().filter(|_| snapshot.sources.queue.is_up())),
    },
    Rule {
        name: "outbox_age",
        label: "outbox age",
        unit: MS,
        level: Level::Warning,
        default: 10_000,
        measure: Measure::Sale(|sale, sources| {
            with_both_stores(sale.outbox.merge(sale.deduction_outbox).oldest_ms, sources)
        }),
    },
    Rule {
        name: "set_aside",
        label: "set aside",
        unit: "messages",
        level: Level::Warning,
        default: 0,
        measure: Measure::System(|snapshot| snapshot.set_aside.filter(|_| snapshot.sources.ledger.is_up())),
    },
    Rule {
        name: "low_bucket",
        label: "low buckets",
        unit: "buckets",
        level: Level::Warning,
        default: 0,
        measure: Measure::Sale(|sale, sources| {
            with_both_stores(sale.redis_stock.map(|_| sale.buckets_in(Condition::Low)), sources)
        }),
    },
];

pub fn known_rule(name: &str) -> Result<&'static Rule> {
    let names = || RULES.iter().map(|rule| rule.name).collect::<Vec<&str>>().join(", ");
    let found = RULES.iter().find(|rule| rule.name == name);
    found.with_context(|| format!("there is no alert rule {name:?}; the rules are {}", names()))
}

/// Thresholds that differ from the defaults.
#[derive(Debug, Clone, Default)]
pub struct Thresholds(BTreeMap<&'static str, i64>);

impl Thresholds {
    pub fn set(&mut self, name: &str, typed: &str) -> Result<()> {
        let rule = known_rule(name)?;
        let value = match rule.unit {
            MS => super::rules::read_span(typed)?,
            _ => text::parse_count(typed, 0, i64::MAX)?,
        };
        self.0.insert(rule.name, value);
        Ok(())
    }
}

pub fn evaluate(snapshot: &Snapshot, thresholds: &Thresholds) -> Vec<Alert> {
    let mut alerts = Vec::new();
    for rule in RULES {
        let threshold = thresholds.0.get(rule.name).copied().unwrap_or(rule.default);
        let alert = |sale: Option<&SaleId>, value: Option<i64>| {
            let state = match value {
                None => AlertState::Unknown,
                Some(value) if value > threshold => AlertState::Firing,
                Some(_) => AlertState::Ok,
            };
            let (name, unit, sale) = (rule.name.into(), rule.unit.into(), sale.cloned());
            Alert { rule: name, sale, state, level: rule.level, value, threshold, unit }
        };
        match rule.measure {
            Measure::System(measure) => alerts.push(alert(None, measure(snapshot))),
            Measure::Sale(measure) => {
                alerts.extend(snapshot.sales.iter().map(|sale| alert(Some(&sale.id), measure(sale, &snapshot.sources))));
            }
        }
    }
    alerts
}

impl Alert {
    pub fn label(&self) -> &str {
        known_rule(&self.rule).map_or(&self.rule, |rule| rule.label)
    }

    /// The value against the threshold, as in `412 / 300`.
    pub fn reading(&self) -> String {
        let show = if self.unit == MS { text::span } else { text::count };
        format!("{} / {}", self.value.map_or("?".into(), show), show(self.threshold))
    }
}
