//! What earlier snapshots showed: series for the charts, rates, and the changes of alerts.

use std::collections::{HashMap, VecDeque};

use crate::domain::{
    Millis, Units,
    alerts::{changes::Changes, groups},
    ids::SaleId,
    sale::funnel::Funnel,
    snapshot::{Alert, SaleView, Snapshot, offer::Offer},
};

/// One hour of samples, at one per second.
const SAMPLES: usize = 3_600;
/// This limit is shared among all sales, so thousands of busy sales each keep a shorter history.
const SAMPLES_OF_ALL_SALES: usize = 400_000;
/// Charts draw no line between samples that are further apart than this.
pub const GAP: Millis = 30_000;
/// How far back the trends and the rates look.
pub const IN_DETAIL: Millis = LAG_TREND as Millis * 1_000;
const LAG_TREND: usize = 120;
pub const ALERT_CHANGES: usize = 200;
const SAME_CAUSE_WITHIN: Millis = 15_000;
const RATE_OVER: Millis = 5_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Figures {
    pub deducted: Units,
    pub persisted: Units,
    pub stock: Units,
    pub in_flight: Units,
    /// The age of the oldest unit in flight, if it is known.
    pub age: Option<Millis>,
    pub funnel: Funnel,
}

/// `None` is a gap: a store could not be read.
pub type Series<T> = VecDeque<(Millis, Option<T>)>;

#[derive(Default, Clone)]
pub struct History {
    pub sales: HashMap<SaleId, Series<Figures>>,
    pub all_sales: Series<Figures>,
    pub lag: Series<i64>,
    pub partition_lags: Series<Vec<Option<i64>>>,
    /// Newest first.
    pub alert_changes: VecDeque<(Millis, Alert)>,
    changes: Changes,
    sampled_at: Millis,
}

/// A flat stretch keeps only its two ends, so idle sales cost no memory.
fn extend<T: PartialEq>(series: &mut Series<T>, at: Millis, value: Option<T>) {
    if series.len() >= 2 && series.iter().rev().take(2).all(|sample| sample.1 == value) {
        series.pop_back();
    } else if series.len() >= SAMPLES {
        series.pop_front();
    }
    series.push_back((at, value));
}

fn figures(sale: &SaleView, snapshot: &Snapshot) -> Option<Figures> {
    let mark = |units: Option<Units>| if snapshot.offers(Offer::Watermarks) { units } else { Some(0) };
    let funnel = sale.funnel.unwrap_or_default();
    Some(Figures {
        deducted: mark(sale.deducted)?,
        persisted: mark(sale.persisted)?,
        stock: sale.in_redis?,
        in_flight: mark(sale.in_flight)?,
        age: sale.unpersisted_age_ms,
        funnel,
    })
}

impl History {
    /// Returns whether an alert that nobody has silenced began to fire, or got worse.
    pub fn record(&mut self, snapshot: &Snapshot) -> bool {
        let at = snapshot.taken_at.timestamp_millis();
        let sources = &snapshot.sources;
        // Sample on whole clock seconds, so that a review picks the same snapshots wherever it starts.
        if at / 1_000 > self.sampled_at / 1_000 {
            if at - self.sampled_at > GAP && !self.lag.is_empty() {
                self.sales.values_mut().for_each(|series| extend(series, self.sampled_at + 1, None));
                extend(&mut self.lag, self.sampled_at + 1, None);
                extend(&mut self.all_sales, self.sampled_at + 1, None);
            }
            self.sampled_at = at;
            let is_gone = snapshot.delisted();
            self.sales.retain(|sale, _| !is_gone(sale));
            for sale in &snapshot.sales {
                let live = figures(sale, snapshot).filter(|_| sources.show_stock());
                let series = self.sales.entry(sale.id.clone()).or_default();
                extend(series, at, live);
                if series.len() > (SAMPLES_OF_ALL_SALES / snapshot.sales.len()).max(LAG_TREND) {
                    series.pop_front();
                }
            }
            let sum = SaleView::sum(&Vec::from_iter(&snapshot.sales));
            extend(
                &mut self.all_sales,
                at,
                sum.and_then(|sum| figures(&sum, snapshot)).filter(|_| sources.show_stock()),
            );
            extend(&mut self.lag, at, snapshot.lag().filter(|_| sources.queue.is_up()));
            let lags = snapshot.queues.iter().flat_map(|queue| &queue.partitions).map(|partition| partition.lag);
            self.partition_lags.push_front((at, sources.queue.is_up().then(|| lags.collect())));
            self.partition_lags.truncate(LAG_TREND);
        }
        let is_louder = |alert: &Alert| alert.is_firing() && self.changes.level(alert) < Some(alert.level);
        let louder = snapshot.alerts.iter().any(|alert| is_louder(alert) && alert.silenced_until.is_none());
        let changes = self.changes.follow(snapshot);
        groups::grouped(&changes).into_iter().for_each(|alert| self.note_change(at, alert.into_owned()));
        self.alert_changes.truncate(ALERT_CHANGES);
        louder
    }

    /// Records an alert's change. The same change in many sales within a few seconds is merged into one row.
    fn note_change(&mut self, at: Millis, alert: Alert) {
        let is_alike = |(then, other): &(Millis, Alert)| {
            at - then <= SAME_CAUSE_WITHIN
                && (&other.rule, other.state, other.level) == (&alert.rule, alert.state, alert.level)
        };
        let since_turn =
            self.alert_changes.iter().take_while(|row| row.1.rule != alert.rule || row.1.state == alert.state);
        let rows: Vec<usize> =
            since_turn.enumerate().filter(|(_, row)| is_alike(row)).map(|(place, _)| place).collect();
        let alike: Vec<&Alert> = rows.iter().map(|place| &self.alert_changes[*place].1).chain([&alert]).collect();
        match groups::as_one(&alike).filter(|one| !rows.is_empty() && one.sale_count >= Some(groups::GROUP_FROM)) {
            Some(one) => {
                let began = rows
                    .iter()
                    .rev()
                    .filter_map(|place| self.alert_changes.remove(*place))
                    .map(|row| row.0)
                    .min()
                    .unwrap_or(at);
                let place = self.alert_changes.partition_point(|row| row.0 > began);
                self.alert_changes.insert(place, (began, Alert { owner: None, ..one }));
            }
            None => self.alert_changes.push_front((at, alert)),
        }
    }

    pub fn rate(&self, sale: &SaleId, figure: impl Fn(&Figures) -> i64) -> Option<f64> {
        rate(self.sales.get(sale)?, figure)
    }

    /// The latest lags of one partition or of all, oldest first.
    pub fn lag_trend(&self, partition: Option<usize>, most: usize) -> Vec<Option<i64>> {
        let samples = self.partition_lags.iter().take(most);
        let lag = |all: &Vec<Option<i64>>| {
            partition.map_or_else(|| all.iter().flatten().copied().reduce(|a, b| a + b), |one| *all.get(one)?)
        };
        let mut lags: Vec<Option<i64>> = samples.map(|sample| sample.1.as_ref().and_then(lag)).collect();
        lags.reverse();
        lags
    }
}

/// The change of a figure per second, over the last few seconds.
pub fn rate(series: &Series<Figures>, figure: impl Fn(&Figures) -> i64) -> Option<f64> {
    let mut earlier = series.iter().rev();
    let (latest_at, latest) = earlier.next().map(|(at, figures)| Some((*at, figure(figures.as_ref()?))))??;
    let mut base = None;
    for (at, figures) in earlier.map_while(|(at, figures)| Some((*at, figures.as_ref()?))) {
        base = Some((at.max(latest_at - 2 * RATE_OVER), figure(figures)));
        if latest_at - at >= RATE_OVER {
            break;
        }
    }
    base.map(|(at, then)| (latest - then) as f64 * 1e3 / (latest_at - at) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flat_series_keeps_its_ends_and_a_busy_one_is_bounded() {
        let mut flat = Series::new();
        let mut busy = Series::new();
        for at in 0..10_000 {
            extend(&mut flat, at, Some(7));
            extend(&mut busy, at, Some(at));
        }
        assert_eq!((flat, busy.len()), ([(0, Some(7)), (9_999, Some(7))].into(), SAMPLES));
    }
}
