//! The alert rules, with defaults that work unconfigured. Without a fresh reading a rule has no value.

use anyhow::{Context, Result};
use chrono::{DateTime, TimeDelta, Utc};

use crate::domain::{
    Millis, Units,
    drift::finding::Verdict,
    queue::lag::QueueView,
    snapshot::{Alert, AlertState, Condition, Health, SaleView, Snapshot, Sources, offer::Offer, watcher},
    text,
    text::language::{phrase, say, tr},
};

pub struct Rule {
    pub name: &'static str,
    pub label: &'static str,
    pub unit: &'static str,
    pub warning: Option<i64>,
    pub critical: Option<i64>,
    /// How long the value must stay above a threshold before the rule fires.
    pub hold: Millis,
    /// The rule measures a backlog, so the backlog's age shows how long the value has been high.
    pub of_backlog: bool,
    /// The rule is skipped if the snapshot does not offer this.
    pub needs: Offer,
    pub measure: Measure,
    /// Returns the units of a sale that the alert puts at risk.
    pub at_risk: fn(&SaleView) -> Option<Units>,
}

pub enum Measure {
    Sale(fn(&SaleView, &Sources) -> Option<i64>),
    System(fn(&Snapshot) -> Option<i64>),
    /// The longest that any rule before it has had no value.
    Blindness,
}

pub const MS: &str = "ms";
pub const ORDERS: &str = "orders";
pub const LOST: &str = "lost";
pub const BLIND: &str = "blind";

const fn critical(name: &'static str, label: &'static str, unit: &'static str, measure: Measure) -> Rule {
    Rule {
        name,
        label,
        unit,
        warning: None,
        critical: Some(0),
        hold: 0,
        of_backlog: false,
        needs: Offer::RedisStock,
        measure,
        at_risk: |_| None,
    }
}

const fn warning(name: &'static str, label: &'static str, unit: &'static str, measure: Measure) -> Rule {
    Rule { warning: Some(0), critical: None, ..critical(name, label, unit, measure) }
}

impl Rule {
    const fn backlog(self, warning: i64, critical: i64, hold: Millis) -> Self {
        Self { warning: Some(warning), critical: Some(critical), hold, of_backlog: true, ..self }
    }

    const fn after(self, warning: Millis) -> Self {
        Self { warning: Some(warning), ..self }
    }

    const fn held(self, hold: Millis) -> Self {
        Self { hold, ..self }
    }

    const fn risking(self, at_risk: fn(&SaleView) -> Option<Units>) -> Self {
        Self { at_risk, ..self }
    }

    const fn of(self, needs: Offer) -> Self {
        Self { needs, ..self }
    }

    pub fn is_per_sale(&self) -> bool {
        matches!(self.measure, Measure::Sale(_))
    }
}

fn with_both_stores(value: Option<i64>, sources: &Sources) -> Option<i64> {
    value.filter(|_| sources.show_stock())
}

fn sources_down(snapshot: &Snapshot) -> Option<i64> {
    let with = |state: Health| snapshot.sources.named().iter().filter(|source| source.1.state == state).count() as i64;
    Some(with(Health::Down)).filter(|down| *down > 0 || with(Health::Connecting) == 0)
}

fn drifted_buckets(sale: &SaleView, _: &Sources) -> Option<i64> {
    (sale.verdict != Verdict::Incomplete)
        .then(|| sale.buckets_in(Condition::Drifted).max(sale.drift.len().min(1) as i64))
}

fn outbox_age(sale: &SaleView, sources: &Sources) -> Option<i64> {
    with_both_stores(sale.outbox.oldest_ms.max(sale.outbox.oldest_ms.and(sale.deduction_outbox.oldest_ms)), sources)
}

fn low_buckets(sale: &SaleView, sources: &Sources) -> Option<i64> {
    with_both_stores(sale.redis_stock.map(|_| sale.buckets_in(Condition::Low)), sources)
}

/// One figure per queue, or `None` if a queue could not be read and no other has a figure above zero.
fn of_queues(snapshot: &Snapshot, figure: fn(&QueueView) -> Option<i64>) -> Option<impl Iterator<Item = i64>> {
    let is_read = snapshot.sources.queue.is_up() && snapshot.queues.iter().all(|queue| queue.error.is_none());
    let figures = snapshot.queues.iter().filter_map(figure);
    (is_read || figures.clone().any(|figure| figure > 0) && snapshot.sources.queue.is_up()).then_some(figures)
}

/// The age is 0 if publishing of changes is turned off.
fn unpublished_age(snapshot: &Snapshot) -> Option<i64> {
    snapshot
        .unpublished_changes
        .map_or(Some(0), |backlog| backlog.oldest_ms.filter(|_| snapshot.sources.ledger.is_up()))
}

fn expired_messages(snapshot: &Snapshot) -> Option<i64> {
    snapshot.sources.queue.is_up().then(|| snapshot.queues.iter().map(|queue| queue.expired).sum())
}

/// Counts no failures during a store outage or a halt, because those fail every role and have their own alerts.
fn failing_roles(snapshot: &Snapshot) -> Option<i64> {
    let is_explained = snapshot.halt.is_some() || sources_down(snapshot)? > 0;
    let failing = snapshot.failures().into_iter().filter(|failure| failure.keeps_happening() && !is_explained);
    snapshot.processes.as_ref().map(|_| failing.count() as i64)
}

use Measure::{Sale, System};

/// The rules, most severe first.
#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    critical("halted", phrase!("sales halted"), "causes", System(|all| all.sources.ledger.is_up().then_some(all.halt.is_some().into()))).of(Offer::Journal),
    critical("oversold", phrase!("oversold units"), "units", Sale(|sale, from| sale.oversold.filter(|_| from.ledger.is_up()))).risking(|sale| sale.oversold),
    critical("drift", phrase!("stock mismatch"), "buckets", Sale(drifted_buckets)).of(Offer::InFlight).risking(SaleView::drifted_units),
    critical("stock_missing", phrase!("stock key missing"), "units", Sale(|sale, from| with_both_stores(sale.stock_missing, from))).of(Offer::MissingStock).risking(|sale| sale.stock_missing),
    critical("pause_broken", phrase!("pause broken"), "sales", Sale(|sale, _| sale.pause_broken.map(i64::from))).of(Offer::Selling),
    critical("source_down", phrase!("stores down"), "sources", System(sources_down)),
    critical(LOST, phrase!("lost messages"), "entries", Sale(|sale, from| with_both_stores(sale.lost, from))).of(Offer::Lost).risking(SaleView::lost_units),
    warning("stalled", phrase!("consumer stalled"), MS, System(|all| of_queues(all, |queue| queue.stalled_ms)?.max())).of(Offer::Stalls)
        .backlog(10_000, 20_000, 0),
    warning("undecided", phrase!("recovery to check"), "sales", System(|all| all.sources.ledger.is_up().then_some(all.doubts.len() as i64))).of(Offer::Journal),
    warning("team_in_doubt", phrase!("team in doubt"), "teams", System(|all| all.sources.ledger.is_up().then_some(all.team_in_doubt.into()))).of(Offer::Journal),
    warning("not_selling", phrase!("not selling"), MS, Sale(|sale, _| sale.not_selling_ms)).of(Offer::Selling).after(15_000),
    warning("not_booking", phrase!("not booking"), MS, Sale(|sale, _| sale.not_booking_ms)).of(Offer::Selling).after(15_000),
    warning("in_doubt", phrase!("actions in doubt"), "actions", System(|all| all.in_doubt)).of(Offer::InDoubt),
    warning("primary_changed", phrase!("primary changed"), "changes", Sale(|sale, from| with_both_stores(sale.primary_changed.map(i64::from), from))).of(Offer::Journal),
    warning("unpersisted_age", phrase!("oldest in flight"), MS, Sale(|sale, from| with_both_stores(sale.unpersisted_age_ms, from))).of(Offer::Ages)
        .backlog(5_000, 60_000, 0).risking(|sale| sale.in_flight),
    warning("unpersisted_units", phrase!("units in flight"), "units", Sale(|sale, from| with_both_stores(sale.in_flight, from))).of(Offer::InFlight)
        .backlog(20_000, 150_000, 3_000).risking(|sale| sale.in_flight),
    warning("queue_lag", phrase!("queue lag"), "messages", System(|all| all.lag().filter(|_| all.sources.queue.is_up()))).of(Offer::Queue)
        .backlog(5_000, 100_000, 3_000),
    warning("outbox_age", phrase!("outbox age"), MS, Sale(outbox_age)).of(Offer::OutboxAge)
        .backlog(10_000, 60_000, 0),
    warning("unpublished_age", phrase!("unpublished changes"), MS, System(unpublished_age)).of(Offer::Journal)
        .backlog(60_000, 600_000, 0),
    warning("outbox_rows", phrase!("outbox rows"), "rows", System(|all| all.outbox.pending.filter(|_| all.sources.ledger.is_up()))).of(Offer::OutboxRows)
        .backlog(5_000, 100_000, 3_000),
    warning("dead_letters", phrase!("dead letters"), "messages", System(|all| Some(of_queues(all, |queue| queue.dead_letters)?.sum()))).of(Offer::DeadLetters),
    warning("expired", phrase!("expired unread"), "messages", System(expired_messages)).of(Offer::Queue),
    warning("topic_recreated", phrase!("topic recreated"), "topics", System(|all| Some(of_queues(all, |queue| Some(queue.recreated.into()))?.sum()))).of(Offer::Journal),
    warning("role_failing", phrase!("role failing"), "errors", System(failing_roles)).of(Offer::Journal),
    // The hold gives every process time to report again after Redis has hung.
    warning("process_frozen", phrase!("process frozen"), "processes", System(|all| all.processes.as_ref().map(|_| all.frozen.len() as i64))).of(Offer::Journal)
        .held(1_000),
    warning("set_aside", phrase!("messages set aside"), "messages", System(|all| all.set_aside.filter(|_| all.sources.ledger.is_up()))).of(Offer::SetAside),
    warning("unfinished", phrase!("buckets not selling"), "buckets", Sale(|sale, from| with_both_stores(Some(sale.shut_buckets()), from))).of(Offer::Journal)
        .held(30_000),
    warning("low_bucket", phrase!("low buckets"), "buckets", Sale(low_buckets)).of(Offer::Journal),
    // The hold gives a watch time to report again once the ledger is back.
    warning("watch_stopped", phrase!("watch stopped"), "processes", System(|all| Some(watcher::stopped(all.watchers.as_ref()?).count() as i64))).of(Offer::Watchers)
        .held(4_000),
    warning("delivery_failed", phrase!("delivery failed"), "destinations", System(|all| Some(watcher::failing(all.watchers.as_ref()?).count() as i64))).of(Offer::Watchers),
    warning(BLIND, phrase!("figures unknown"), MS, Measure::Blindness).after(15_000),
];

pub fn known_rule(name: &str) -> Result<&'static Rule> {
    let wanted = name.trim().to_lowercase().replace('-', "_");
    let names = || RULES.iter().map(|rule| rule.name).collect::<Vec<&str>>().join(", ");
    let found = RULES.iter().find(|rule| rule.name == wanted);
    found.with_context(|| format!("there is no alert rule {name:?}; the rules are {}", names()))
}

/// What people call a rule that measures in `unit`.
pub fn label<'a>(rule: &'a str, unit: &str) -> &'a str {
    match RULES.iter().find(|known| known.name == rule) {
        Some(_) if rule == LOST && unit == ORDERS => say(phrase!("lost orders")),
        Some(known) => say(known.label),
        None => rule,
    }
}

impl Alert {
    /// Whether it should have a value, and has none. A rule that is switched off or silenced needs none.
    pub fn is_blind(&self, snapshot: &Snapshot) -> bool {
        let is_unmapped = self.rule == "drift" && !snapshot.can_judge();
        let is_heard = self.warning.or(self.critical).is_some() && self.silenced_until.is_none();
        self.state == AlertState::Unknown && is_heard && !is_unmapped
    }

    pub fn label(&self) -> &str {
        label(&self.rule, &self.unit)
    }

    /// A value or a threshold in this rule's unit.
    pub fn show(&self, number: Option<i64>, otherwise: &str) -> String {
        number.map_or(otherwise.into(), if self.unit == MS { text::span } else { text::count })
    }

    /// Says who acknowledged the alert, and until when it is silenced.
    pub fn handling(&self, now: DateTime<Utc>) -> String {
        let show = |until: DateTime<Utc>| {
            if until - now < TimeDelta::hours(12) { text::clock(until) } else { text::local_time(until) }
        };
        let silenced = self.silenced_until.map(|until| tr!("silenced until {time}", time = show(until)));
        let acknowledged = self.acknowledged_by.as_ref().map(|by| tr!("acknowledged by {by}", by));
        acknowledged.into_iter().chain(silenced).collect::<Vec<String>>().join(", ")
    }

    /// The value against the threshold, as in `412 / 300`.
    pub fn reading(&self) -> String {
        format!("{} / {}", self.show(self.value, "?"), self.show(self.threshold, "-"))
    }
}
