//! The first screen: the verdict, then where the units are, then the detail.

use std::cmp::Reverse;

use super::{alerts, buckets, event, gap, pipeline, prelude::*, stock};
use crate::{
    console::history::Figures,
    domain::{
        money::Money,
        sale::Phase,
        snapshot::{Alert, BucketView},
        sorting::MergeSort,
    },
};

/// A panel with fewer rows has no room inside for a figure and a curve.
const LEAST_CHART: u16 = 4;

pub fn draw(painter: &mut Painter<'_>, area: Rect) {
    let sale = painter.state.sale();
    let tall = area.height >= 32;
    let side = (area.width / 5).clamp(24, 38).min(area.width / 3);
    let [top, bottom] =
        Layout::vertical([Fill(1), Length(if tall { 14 } else { (area.height / 3).min(8) })]).areas(area);
    let [left, right] = Layout::horizontal([Length(side), Fill(1)]).areas(top);
    let [list, funnel_area] =
        Layout::vertical([Fill(1), Length(if painter.offers(Offer::Funnel) { 7 } else { 0 })]).areas(left);
    let summary = sale.map(|sale| summary(painter, sale, right)).unwrap_or_default();
    // The height changes only if a narrow screen needs more rows, so that the chart below stays still.
    let rows = (summary.len() as u16 + 2).max(if right.width >= 92 { 6 } else { 7 });
    let rows = if right.height.saturating_sub(rows) < LEAST_CHART { right.height } else { rows };
    let [summary_area, middle] = Layout::vertical([Length(rows), Fill(1)]).areas(right);
    let has_buckets = sale.is_some_and(|sale| sale.buckets.len() > 1);
    let [chart, stock_area] = Layout::horizontal([
        Fill(1),
        Length(if has_buckets { (area.width / 4 + 4).min(56).min(right.width / 2) } else { 0 }),
    ])
    .areas(middle);
    let [flow, rules] = Layout::horizontal([Fill(1), Length((area.width * 2 / 5 + 5).min(70))]).areas(bottom);
    let [flow, actions] = Layout::vertical([Fill(1), Length(if tall { 7 } else { 0 })]).areas(flow);
    sales(painter, list);
    pipeline::draw(painter, flow, sale);
    latest_actions(painter, actions);
    thresholds(painter, rules, sale);
    funnel(painter, funnel_area, sale);
    let Some(sale) = sale else {
        let inside = painter.panel(right, &tr!("Sale"), painter.stale_stock());
        return painter.remark(inside, &tr!("No sale to show."));
    };
    let inside = painter.panel(summary_area, &stock::title(painter, sale), Some(stock::verdict(painter, sale)));
    painter.lines(inside, summary);
    gap::draw(painter, chart, Some(sale));
    stock_per_bucket(painter, stock_area, sale);
}

/// The bar is left out before any figure is.
fn summary(painter: &Painter<'_>, sale: &SaleView, area: Rect) -> Vec<Line<'static>> {
    let width = area.width.saturating_sub(2);
    let mut lines = stock::sum(painter, sale, width);
    let bar_at = lines.len();
    lines.extend(stock::watermarks(painter, sale, width));
    lines.extend(stock::details(painter, sale, width));
    if lines.len() + 2 < usize::from(area.height) {
        lines.insert(bar_at, stock::bar(painter, sale, width));
    }
    lines
}

fn sales(painter: &mut Painter<'_>, area: Rect) {
    let rows = painter.state.sales();
    let inside = painter.panel(area, &tr!("Sales"), painter.position(&rows));
    let columns =
        [words(String::new(), 0), prose(String::new(), 0, 12), figures(String::new(), 0), prose(String::new(), 1, 6)];
    painter.table(inside, &columns, &rows, |painter, (sale, tone)| {
        let share = match painter.offers(Offer::Total) {
            true => sale
                .persisted
                .or(sale.sold)
                .zip(sale.total)
                .map_or("?".into(), |(sold, total)| format!("{}%", sold * 100 / total.max(1))),
            false => figure(sale.redis_stock),
        };
        let phase = if sale.phase == Phase::Open { String::new() } else { sale.phase.name().to_string() };
        let note = sale
            .labels
            .name
            .as_deref()
            .filter(|_| matches!(sale.phase, Phase::Open | Phase::Unknown))
            .unwrap_or(&phase);
        [painter.toned(mark(tone), tone), event::id(painter, sale), plain(share), painter.dim(note)]
    });
}

type Pick = fn(&Figures) -> i64;

fn funnel(painter: &mut Painter<'_>, area: Rect, sale: Option<&SaleView>) {
    let state = painter.state;
    let stale = painter.stale_stock();
    let inside = painter.panel(area, &tr!("Funnel, per second"), stale);
    let layers: [(String, Pick); 5] = [
        (tr!("requests"), |now| now.funnel.rate_limit.total()),
        (tr!("admitted"), |now| now.funnel.rate_limit.passed),
        (tr!("to Redis"), |now| now.funnel.filter.passed),
        (tr!("deducted"), |now| now.funnel.redis.passed),
        (tr!("persisted"), |now| now.persisted),
    ];
    let rates = layers.map(|(name, figure)| (name, sale.and_then(|sale| state.past().rate(&sale.id, figure))));
    let most = rates.iter().filter_map(|rate| rate.1).fold(0.0, f64::max).round() as i64;
    let room = inside.width.saturating_sub(13 + text::count(most).len() as u16);
    let rows = rates.map(|(name, rate)| {
        [
            plain(name),
            plain(per_second(rate)),
            styled(bar(rate.unwrap_or(0.0).round() as i64, most, room), painter.theme.sold),
        ]
    });
    painter.grid(inside, &[words(String::new(), 0), figures(String::new(), 0), words(String::new(), 1)], rows.to_vec());
}

fn stock_per_bucket(painter: &mut Painter<'_>, area: Rect, sale: &SaleView) {
    let redis = &painter.state.snapshot().sources.redis;
    let inside = painter.panel(area, &tr!("Stock per bucket"), painter.stale(&[redis]));
    let mut shown: Vec<&BucketView> = sale.buckets.iter().collect();
    let height: usize = inside.height.into();
    let hidden = if shown.len() > height { shown.len() + 1 - height.max(1) } else { 0 };
    if hidden > 0 {
        shown.merge_sort_by_key(|bucket| Reverse(buckets::condition(bucket).1));
        shown.truncate(shown.len() - hidden);
    }
    let most = sale.buckets.iter().filter_map(|bucket| bucket.redis_stock).max().unwrap_or(0);
    let notes = shown.iter().map(|bucket| match (buckets::condition(bucket), bucket.in_flight) {
        ((_, Tone::Ok), Some(units @ 1..)) => styled(format!("+{}", text::count(units)), painter.theme.in_flight),
        ((_, Tone::Ok), _) => plain(""),
        ((name, tone), _) => painter.toned(name, tone),
    });
    let notes: Vec<_> = notes.collect();
    let number_width = sale.buckets.len().saturating_sub(1).to_string().len();
    let stock_width = text::count(most).len();
    let note_width = notes.iter().map(|note| note.width()).max().unwrap_or(0).max(4);
    let room = inside.width.saturating_sub((number_width + stock_width + note_width + 3) as u16);
    let mut lines: Vec<Line<'static>> = Vec::new();
    for (bucket, note) in shown.iter().zip(notes) {
        let filled = bar(bucket.redis_stock.unwrap_or(0), most, room);
        let empty = painter.dim("·".repeat(usize::from(room) - filled.chars().count()));
        let number = format!("{:>number_width$} ", bucket.bucket);
        let stock = format!(" {:>stock_width$} ", figure(bucket.redis_stock));
        lines.push(vec![painter.dim(number), styled(filled, painter.theme.stock), empty, plain(stock), note].into());
        // With room to spare, the bars stand apart.
        lines.extend((height >= 2 * shown.len() + hidden).then(Line::default));
    }
    lines.extend((hidden > 0).then(|| painter.dim(tr!("… {hidden} more", hidden)).into()));
    painter.lines(inside, lines);
}

fn thresholds(painter: &mut Painter<'_>, area: Rect, sale: Option<&SaleView>) {
    let is_ours = |alert: &&Alert| alert.sale.is_none() || alert.sale.as_ref() == sale.map(|sale| &sale.id);
    let mut shown: Vec<&Alert> = painter.state.snapshot().alerts.iter().filter(is_ours).collect();
    let key_figure = |alert: &Alert| {
        ["oversold", "unpersisted_units", "unpersisted_age", "queue_lag"].contains(&alert.rule.as_str())
    };
    shown.merge_sort_by_key(|alert| Reverse((alert.state, Tone::of(alert), key_figure(alert))));
    let inside = painter.panel(area, &tr!("Thresholds"), None);
    let row = |alert: &&Alert| {
        let tone = Tone::of(alert);
        let note = [
            alerts::duration(painter, alert),
            alert.handling(painter.state.snapshot().taken_at),
            alert.at_risk.money_at_risk.map(Money::shown).unwrap_or_default(),
            alert.owner.clone().unwrap_or_default(),
        ];
        let note = note.into_iter().filter(|part| !part.is_empty()).collect::<Vec<String>>().join(" · ");
        [painter.toned(mark(tone), tone), plain(alert.label()), plain(alert.reading()), painter.dim(note)]
    };
    let rows = shown.iter().take(inside.height.into()).map(row).collect();
    let columns =
        [words(String::new(), 0), prose(String::new(), 0, 17), figures(String::new(), 0), prose(String::new(), 1, 8)];
    painter.grid(inside, &columns, rows);
}

fn latest_actions(painter: &mut Painter<'_>, area: Rect) {
    let inside = painter.panel(area, &tr!("Latest actions"), None);
    let row = |op: &crate::records::audit::Operation| {
        let heading = &op.heading;
        [
            painter.dim(text::clock(op.at)),
            plain(&heading.operator),
            plain(&heading.action),
            super::audit::outcome(painter, op),
            plain(op.summary()),
        ]
    };
    let rows = painter.state.operations().take(inside.height.into()).map(row).collect();
    let none = String::new;
    painter.grid(
        inside,
        &[words(none(), 0), prose(none(), 1, 8), words(none(), 0), words(none(), 0), prose(none(), 2, 10)],
        rows,
    );
}
