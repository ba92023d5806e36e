//! Lines over the chosen time window. A gap in a series stays a gap.

use ratatui::{
    symbols::Marker,
    widgets::canvas::{self, Canvas},
};

use super::prelude::*;
use crate::console::{history::Series, state::WINDOWS};

/// The shortest time span of a chart. A new chart uses it instead of a window that is still mostly empty.
const SHORTEST: Millis = 15_000;
/// A threshold more than this many times the curve's height is named but not drawn, as it would flatten the curve.
const THRESHOLD_WITHIN: i64 = 5;
/// The minimum width of the axis labels, so that stacked charts line up.
const LEAST_AXIS: usize = 5;

pub struct Curve<T> {
    pub name: String,
    pub colour: Color,
    pub value: fn(&T) -> Option<i64>,
    pub show: fn(i64) -> String,
    /// The axis goes at least this high, so that noise does not fill the chart.
    pub least_top: i64,
    pub threshold: Option<i64>,
}

impl<T> Curve<T> {
    pub fn of(name: String, colour: Color, value: fn(&T) -> Option<i64>) -> Self {
        Self { name, colour, value, show: text::count, least_top: 10, threshold: None }
    }
}

pub fn window(painter: &Painter<'_>) -> String {
    let millis = WINDOWS[painter.state.window];
    if millis < 60_000 { text::span(millis) } else { format!("{} min", millis / 60_000) }
}

pub fn draw<T>(
    painter: &mut Painter<'_>,
    area: Rect,
    series: Option<&Series<T>>,
    curve: &Curve<T>,
    marks: &[(Millis, String)],
) {
    let now = painter.state.now();
    let window = WINDOWS[painter.state.window];
    let samples: Vec<&(Millis, Option<T>)> = series.into_iter().flatten().filter(|sample| sample.0 <= now).collect();
    let start = samples.first().map_or(now, |first| first.0).clamp(now - window, now - SHORTEST);
    let shown = &samples[samples.partition_point(|sample| sample.0 <= start).saturating_sub(1)..];
    let value = |sample: &(Millis, Option<T>)| sample.1.as_ref().and_then(curve.value);
    let Some(peak) = shown.iter().filter_map(|sample| value(sample)).max() else {
        return painter.remark(area, &tr!("No readings yet."));
    };
    let high = peak.max(curve.least_top);
    let threshold = curve.threshold.filter(|threshold| *threshold <= high * THRESHOLD_WITHIN);
    let high = high.max(threshold.unwrap_or(0));
    let labels = [high, high / 2, 0].map(curve.show);
    let [plot, foot] = Layout::vertical([Fill(1), Length(u16::from(area.height > 2))]).areas(area);
    let [axis, plot] =
        Layout::horizontal([Length(labels.iter().map(String::len).fold(LEAST_AXIS, usize::max) as u16 + 1), Fill(1)])
            .areas(plot);
    if plot.is_empty() {
        return;
    }
    for (row, place) in (0..).zip(axis.rows()) {
        let label = [0, plot.height / 2, plot.height - 1]
            .iter()
            .zip(0..)
            .position(|(at, index)| *at == row && (index != 1 || plot.height > 4));
        painter.line(
            place,
            Line::from(painter.dim(label.map_or("│".into(), |index| format!("{}┤", labels[index])))).right_aligned(),
        );
    }
    let canvas = Canvas::default().marker(Marker::Braille).background_color(painter.theme.background);
    let warning = painter.theme.warning;
    let paint = |context: &mut canvas::Context<'_>| {
        if let Some(level) = threshold {
            let dots = (0..=i64::from(plot.width))
                .map(|x| ((start + (now - start) * x / i64::from(plot.width)) as f64, level as f64));
            context.draw(&canvas::Points { coords: &Vec::from_iter(dots), color: warning });
        }
        for pair in shown.windows(2) {
            if let Some((a, b)) = value(pair[0]).zip(value(pair[1])) {
                context.draw(&canvas::Line::new(
                    pair[0].0.max(start) as f64,
                    a as f64,
                    pair[1].0 as f64,
                    b as f64,
                    curve.colour,
                ));
            }
        }
    };
    canvas.x_bounds([start as f64, now as f64]).y_bounds([0.0, high as f64]).paint(paint).render(plot, painter.buffer);

    label_marks(painter, plot, (start, now), marks);
    let latest = shown.last().and_then(|sample| value(sample)).map_or("?".into(), curve.show);
    let limit = curve.threshold.map(|threshold| styled(format!(" / {}", (curve.show)(threshold)), warning));
    let legend: Line<'static> =
        [styled(format!(" ─{} {latest}", curve.name), curve.colour)].into_iter().chain(limit).collect();
    let [since, names] = Layout::horizontal([Fill(1), Length(legend.width() as u16)]).areas(foot);
    painter.line(names, legend);
    painter.line(since, painter.dim(format!("-{}", text::span(now - start))));
}

/// Labels the action marks. A cut or overlapping number would mislead, so a label is shortened to its action or omitted.
fn label_marks(painter: &mut Painter<'_>, plot: Rect, (start, now): (Millis, Millis), marks: &[(Millis, String)]) {
    let mut taken: Vec<Rect> = Vec::new();
    for (at, label) in marks.iter().filter(|mark| (start..=now).contains(&mark.0)).take(8) {
        let x = plot.x + ((at - start) * Millis::from(plot.width - 1) / (now - start)) as u16;
        let left = x - plot.x + 1;
        let right = plot.right() - x;
        let fits = |label: &&str| (plain(label).width() as u16) < left.max(right);
        let label =
            [label.as_str(), label.split(' ').next().unwrap_or_default()].into_iter().find(fits).unwrap_or_default();
        let span = plain(label).width() as u16 + 1;
        let (x, text) = if span <= right { (x, format!("↑{label}")) } else { (x + 1 - span, format!("{label}↑")) };
        let mut places = plot.rows().rev().take(4).map(|row| Rect::new(x, row.y, span + 1, 1));
        if let Some(place) = places.find(|place| !taken.iter().any(|other| other.intersects(*place))) {
            taken.push(place);
            painter.line(Rect { width: span, ..place }.intersection(plot), styled(text, painter.theme.accent));
        }
    }
}
