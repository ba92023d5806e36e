//! What a recording shows of some sales: their figures over time, added up, and the alerts.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::{
    domain::{
        Millis, Units,
        alerts::episodes::{Episode, Episodes},
        ids::SaleId,
        snapshot::{SaleView, Snapshot},
    },
    records::recorder::Recording,
};

const MOST_READINGS: Millis = 1_000;
/// An acknowledgement shows in the snapshots a little after its record.
const AFTER_A_MARK: Millis = 3_000;
const MARGIN: Millis = 30_000;

/// A figure is unknown while its store could not be read.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Reading {
    pub at: DateTime<Utc>,
    pub total: Option<Units>,
    pub in_redis: Option<Units>,
    pub deducted: Option<Units>,
    pub persisted: Option<Units>,
    pub lag: Option<i64>,
    pub in_flight: Option<Units>,
    pub unpersisted_age_ms: Option<Millis>,
    /// The alert thresholds for `in_flight` and `unpersisted_age_ms`.
    pub in_flight_threshold: Option<Units>,
    pub age_threshold_ms: Option<Millis>,
    /// The rates in units per second, since the previous reading.
    pub deducted_rate: Option<i64>,
    pub persisted_rate: Option<i64>,
}

impl Reading {
    fn of(snapshot: &Snapshot, sales: &HashSet<&SaleId>) -> Option<Self> {
        let sale = SaleView::sum(&Vec::from_iter(snapshot.sales.iter().filter(|sale| sales.contains(&sale.id))))?;
        let threshold = |rule: &str| {
            let own = snapshot
                .alerts
                .iter()
                .filter(|alert| alert.rule == rule && alert.sale.iter().any(|sale| sales.contains(sale)));
            own.filter_map(|alert| alert.warning.or(alert.critical)).min()
        };
        let sources = &snapshot.sources;
        let redis = sources.redis.is_up();
        let ledger = sources.ledger.is_up();
        Some(Self {
            at: snapshot.taken_at,
            total: sale.total.filter(|_| ledger),
            in_redis: sale.in_redis.filter(|_| redis),
            deducted: sale.deducted.filter(|_| redis),
            persisted: sale.persisted.filter(|_| ledger),
            lag: snapshot.lag().filter(|_| sources.queue.is_up()),
            in_flight: sale.in_flight.filter(|_| redis && ledger),
            unpersisted_age_ms: sale.unpersisted_age_ms.filter(|_| redis && ledger),
            in_flight_threshold: threshold("unpersisted_units").filter(|_| sales.len() == 1),
            age_threshold_ms: threshold("unpersisted_age"),
            deducted_rate: None,
            persisted_rate: None,
        })
    }

    fn after(self, before: Option<&Self>) -> Self {
        let rate = |figure: fn(&Self) -> Option<Units>| {
            let before = before?;
            Some((figure(&self)? - figure(before)?).max(0) * 1_000 / (self.at - before.at).num_milliseconds().max(1))
        };
        Self { deducted_rate: rate(|at| at.deducted), persisted_rate: rate(|at| at.persisted), ..self }
    }

    fn figures(&self) -> [Option<Units>; 4] {
        [self.total, self.in_redis, self.deducted, self.persisted]
    }
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Timeline {
    pub every_ms: Millis,
    pub readings: Vec<Reading>,
    #[serde(skip)]
    pub episodes: Vec<Episode>,
}

/// Tracks when a sale's figures changed. A figure that becomes unknown and returns with the same value has not changed.
#[derive(Default)]
struct Motion {
    last_known: [Option<Units>; 4],
    read_at: Millis,
    span: Option<(Millis, Millis)>,
}

impl Motion {
    fn follow(&mut self, reading: &Reading) {
        let at = reading.at.timestamp_millis();
        for (known, now) in self.last_known.iter_mut().zip(reading.figures()) {
            if known.zip(now).is_some_and(|(before, now)| before != now) {
                self.span = Some((self.span.map_or(self.read_at, |span| span.0), at));
            }
            *known = now.or(*known);
        }
        self.read_at = at;
    }
}

fn first_in_each(step: Millis) -> impl FnMut(Millis) -> bool {
    let mut last = None;
    move |at| last.replace(at / step) != Some(at / step)
}

fn step_for((from, to): (Millis, Millis)) -> Millis {
    ((to - from) / MOST_READINGS / 1_000 + 1) * 1_000
}

impl Timeline {
    /// A first pass finds when the sale was active, so that a quiet week does not dwarf ten busy minutes in the charts.
    pub fn read(recording: &Recording, sales: &HashSet<&SaleId>) -> Result<Self> {
        let whole = (recording.start(), recording.end());
        let marks = &recording.marks;
        let mut coarse = first_in_each(step_for(whole));
        let mut episodes = Episodes::default();
        let mut seen = BTreeMap::new();
        let follows_mark = |at: Millis| {
            marks[..marks.partition_point(|mark| *mark <= at)].last().is_some_and(|mark| at - mark <= AFTER_A_MARK)
        };
        let mut motion = Motion::default();
        recording.each(
            whole,
            |at| coarse(at) || follows_mark(at) || at == whole.1,
            |snapshot| {
                let news = episodes.follow(&snapshot).into_iter();
                seen.extend(news.map(|news| ((news.fired_at, news.subject()), news)));
                Reading::of(&snapshot, sales).iter().for_each(|reading| motion.follow(reading));
            },
        )?;
        let span = motion.span.map_or(whole, |(from, to)| (from - MARGIN, to + MARGIN));
        let mut timeline =
            Self { every_ms: step_for(span), readings: Vec::new(), episodes: seen.into_values().collect() };
        recording.each(span, first_in_each(timeline.every_ms), |snapshot| {
            let reading = Reading::of(&snapshot, sales).map(|reading| reading.after(timeline.readings.last()));
            timeline.readings.extend(reading)
        })?;
        Ok(timeline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::text;

    #[test]
    fn an_outage_long_after_the_sale_is_not_part_of_it() {
        let mut motion = Motion::default();
        for (at, in_redis) in [(1, Some(9)), (2, Some(9)), (3, Some(0)), (900, None), (901, Some(0))] {
            motion.follow(&Reading {
                at: text::time(at),
                total: Some(9),
                in_redis,
                deducted: None,
                persisted: None,
                lag: None,
                ..Reading::default()
            });
        }
        assert_eq!(motion.span, Some((2, 3)));
    }
}
