//! Each screen's rows, filtered and in order, and which of them is chosen.

use std::{cmp::Reverse, collections::HashMap};

use chrono::{DateTime, Utc};

use super::{
    commands::Screen,
    state::{Sort, State},
};
use crate::{
    domain::{
        accountability::lifecycle::Outcome,
        drift::{
            case::Case,
            finding::{Finding, Kind, Report},
        },
        ids::SaleId,
        queue::lag::{Partition, QueueView},
        sale::{Phase, labels::Labels},
        snapshot::{BucketView, Condition, SaleView, Tone},
        sorting::MergeSort,
        text,
    },
    records::audit::Operation,
};

pub struct Rows<T> {
    pub screen: Screen,
    pub items: Vec<T>,
    pub index: usize,
    key: fn(&T) -> String,
}

impl<T: Clone> Rows<T> {
    pub fn chosen(&self) -> Option<T> {
        self.items.get(self.index).cloned()
    }

    pub fn key(&self, index: usize) -> Option<String> {
        self.items.get(index).map(self.key)
    }

    fn key_after(&self, by: isize) -> Option<String> {
        self.key(self.index.saturating_add_signed(by).min(self.items.len().saturating_sub(1)))
    }
}

fn contains(text: &str, word: &str) -> bool {
    text.to_lowercase().contains(word)
}

fn is_sale(sale: &SaleView, word: &str) -> bool {
    let Labels { name, event, tags, owner, .. } = &sale.labels;
    // A filter is split at spaces, so spaces in a label are ignored.
    let is = |label: &String, wanted: &str| label.to_lowercase().replace(' ', "") == wanted;
    match word.split_once(':') {
        Some(("event", wanted)) => event.iter().any(|event| is(event, wanted)),
        Some(("tag", wanted)) => tags.iter().any(|tag| is(tag, wanted)),
        Some(("owner", wanted)) => owner.iter().any(|owner| is(owner, wanted)),
        _ => {
            contains(sale.id.as_str(), word)
                || name.iter().any(|name| contains(name, word))
                || event.iter().chain(tags).chain(owner).any(|label| is(label, word))
                || sale.phase.name().to_string() == word
        }
    }
}

fn is_about(operation: &Operation, word: &str, now: DateTime<Utc>) -> bool {
    let heading = &operation.heading;
    let outcome = <&str>::from(operation.outcome);
    let sale = &operation.sales().collect::<Vec<&str>>().join(" ");
    match word.split_once(':') {
        Some(("operator", name)) => contains(&heading.operator, name),
        Some(("action", name)) => contains(&heading.action, name),
        Some(("sale", name)) => contains(sale, name),
        Some(("since", typed)) => text::parse_moment(typed, now).is_some_and(|since| operation.at >= since),
        Some(("until", typed)) => text::parse_moment(typed, now).is_some_and(|until| operation.at <= until),
        _ => {
            let approver = operation.approved_by.as_deref().unwrap_or_default();
            let emergency = if operation.emergency.is_some() { "emergency" } else { "" };
            [heading.operator.as_str(), &heading.action, sale, &heading.reason, outcome, approver, emergency]
                .iter()
                .any(|text| contains(text, word))
        }
    }
}

impl State {
    pub(super) fn rows<T>(
        &self,
        screen: Screen,
        mut items: Vec<T>,
        key: fn(&T) -> String,
        matches: impl Fn(&T, &str) -> bool,
    ) -> Rows<T> {
        if let Some(filter) = self.filters.get(&screen).map(|filter| filter.to_lowercase()) {
            items.retain(|item| filter.split_whitespace().all(|word| matches(item, word)));
        }
        let index = self.chosen.get(&screen).and_then(|chosen| items.iter().position(|item| key(item) == *chosen));
        Rows { screen, items, index: index.unwrap_or(0), key }
    }

    /// Returns the sales, worst first.
    pub fn sales(&self) -> Rows<(&SaleView, Tone)> {
        let snapshot = self.snapshot();
        let mut tones = HashMap::new();
        let firing = snapshot
            .alerts
            .iter()
            .filter(|alert| alert.is_firing())
            .map(|alert| (alert.sale.as_ref(), Tone::of(alert)));
        let diagnosed = snapshot
            .diagnosis
            .sale
            .iter()
            .chain(&snapshot.diagnosis.sales)
            .map(|sale| (Some(sale), snapshot.diagnosis.tone));
        for (sale, tone) in firing.chain(diagnosed) {
            tones.entry(sale).and_modify(|worst: &mut Tone| *worst = tone.max(*worst)).or_insert(tone);
        }
        let tone = |sale: &SaleView| tones.get(&Some(&sale.id)).copied().unwrap_or(sale.verdict.into());
        let mut sales: Vec<(&SaleView, Tone)> = snapshot.sales.iter().map(|sale| (sale, tone(sale))).collect();
        sales.merge_sort_by_key(|(sale, tone)| {
            (Reverse(*tone), sale.phase == Phase::Closed, sale.phase == Phase::Scheduled)
        });
        self.rows(Screen::Overview, sales, |row| row.0.id.to_string(), |row, word| is_sale(row.0, word))
    }

    /// Returns the targets of an action on many sales: the marked ones, or else the Event screen's filtered ones.
    pub fn targets(&self) -> Vec<SaleId> {
        let is_filtered = self.screen == Screen::Event && self.filters.contains_key(&Screen::Overview);
        match self.screen.list() {
            Screen::Overview if !self.marked.is_empty() => self.marked.iter().cloned().collect(),
            _ if is_filtered => self.sales().items.iter().map(|row| row.0.id.clone()).collect(),
            _ => Vec::new(),
        }
    }

    /// Returns the sale on screen, which actions apply to. Wall mode shows the worst sale while any has an alert.
    pub fn sale(&self) -> Option<&SaleView> {
        let rows = self.sales();
        let worst = rows.items.first().copied().filter(|row| self.appearance.wall && row.1 >= Tone::Warning);
        worst.or(rows.chosen()).map(|row| row.0)
    }

    pub fn buckets(&self) -> Rows<&BucketView> {
        let mut buckets: Vec<&BucketView> = self.sale().iter().flat_map(|sale| &sale.buckets).collect();
        match self.sort {
            Sort::Number => {}
            Sort::Emptiest => buckets.merge_sort_by_key(|bucket| bucket.redis_stock),
            Sort::Fullest => buckets.merge_sort_by_key(|bucket| Reverse(bucket.redis_stock)),
            Sort::InFlight => buckets.merge_sort_by_key(|bucket| Reverse(bucket.in_flight)),
            Sort::Worst => buckets.merge_sort_by_key(|b| {
                Reverse((b.state == Condition::Drifted, b.lost, b.waiting_ms, b.state != Condition::Ok))
            }),
        }
        let matches = |bucket: &&BucketView, word: &str| {
            bucket.bucket.to_string().starts_with(word) || bucket.state.name().starts_with(word)
        };
        self.rows(Screen::Buckets, buckets, |bucket| bucket.bucket.to_string(), matches)
    }

    /// Returns the partitions, lagging ones first, each with its overall index and its queue.
    pub fn partitions(&self) -> Rows<(usize, (&QueueView, &Partition))> {
        let queues = self.snapshot().queues.iter();
        let all = queues.flat_map(|queue| queue.partitions.iter().map(move |partition| (queue, partition)));
        let mut partitions: Vec<_> = all.enumerate().filter(|(_, (queue, _))| queue.is_partitioned()).collect();
        partitions.merge_sort_by_key(|(_, (_, p))| {
            Reverse(p.backlog().filter(|_| p.stalled_ms > Some(1_000) || p.backlog() > Some(100)))
        });
        self.rows(
            Screen::Queue,
            partitions,
            |row| row.0.to_string(),
            |(_, (_, p)), word| p.partition.to_string().starts_with(word),
        )
    }

    pub fn report(&self) -> Option<&Report> {
        self.reports.get(self.run).map(AsRef::as_ref)
    }

    /// Returns the findings: oversell first, then undersell, then the rest.
    pub fn findings(&self) -> Rows<(usize, &Finding)> {
        let mut findings: Vec<(usize, &Finding)> =
            self.report().iter().flat_map(|report| &report.findings).enumerate().collect();
        findings.merge_sort_by_key(|row| (row.1.kind != Kind::Oversell, row.1.kind != Kind::Undersell));
        let matches = |(_, finding): &(usize, &Finding), word: &str| {
            [finding.kind.name(), finding.cause()]
                .map(|text| text.to_string())
                .iter()
                .chain(&finding.buyers)
                .any(|text| contains(text, word))
        };
        self.rows(Screen::Reconcile, findings, |row| row.0.to_string(), matches)
    }

    pub fn audit(&self) -> Rows<&Operation> {
        let operations = self.operations().collect();
        let now = self.snapshot().taken_at;
        self.rows(
            Screen::Audit,
            operations,
            |operation| operation.seq.to_string(),
            |operation, word| is_about(operation, word, now),
        )
    }

    pub fn move_choice(&mut self, screen: Screen, by: isize) {
        let key = match screen {
            Screen::Event | Screen::Overview => self.sales().key_after(by),
            Screen::Buckets => self.buckets().key_after(by),
            Screen::Queue => self.partitions().key_after(by),
            Screen::Alerts => self.alerts().key_after(by),
            Screen::Reconcile => self.findings().key_after(by),
            Screen::Audit => self.audit().key_after(by),
            Screen::Orders => return self.orders.move_by(by),
        };
        self.chosen.extend(key.map(|key| (screen.list(), key)));
    }

    /// Returns the approval request selected on the Audit screen, or else the oldest, preferring other people's.
    pub fn request(&self) -> Option<&Operation> {
        let is_waiting =
            |chosen: &&Operation| self.screen == Screen::Audit && chosen.outcome == Outcome::AwaitingApproval;
        let oldest = self.audit_view.awaiting().min_by_key(|request| request.heading.operator == self.session.operator);
        oldest.map(|oldest| self.audit().chosen().filter(is_waiting).unwrap_or(oldest))
    }

    pub fn open_cases(&self) -> impl Iterator<Item = &Case> {
        self.audit_view.cases.iter().filter(|case| case.is_open())
    }
}
