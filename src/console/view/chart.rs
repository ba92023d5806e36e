//! Lines over the chosen time window. A gap in a series stays a gap.

use ratatui::{
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::Color,
    symbols::Marker,
    text::Line,
    widgets::{
        Widget,
        canvas::{self, Canvas},
    },
};

use super::painter::{Painter, plain, styled};
use crate::{
    console::{history::Series, state::WINDOWS},
    domain::{Millis, text, text::language::tr},
};

/// A young chart spreads over this much, and not over a window that is still mostly empty.
const SHORTEST: Millis = 15_000;

pub struct Curve<T> {
    pub name: String,
    pub colour: Color,
    pub value: fn(&T) -> i64,
}

pub fn window(painter: &Painter<'_>) -> String {
    let millis = WINDOWS[painter.state.window];
    if millis < 60_000 { text::span(millis) } else { format!("{} min", millis / 60_000) }
}

pub fn draw<T>(
    painter: &mut Painter<'_>,
    area: Rect,
    series: Option<&Series<T>>,
    curves: &[Curve<T>],
    marks: &[(Millis, String)],
) {
    let now = painter.state.now();
    let window = WINDOWS[painter.state.window];
    let samples: Vec<&(Millis, Option<T>)> = series.into_iter().flatten().filter(|sample| sample.0 <= now).collect();
    let start = samples.first().map_or(now, |first| first.0).clamp(now - window, now - SHORTEST);
    let shown = &samples[samples.partition_point(|sample| sample.0 <= start).saturating_sub(1)..];
    let values = || {
        shown
            .iter()
            .filter_map(|sample| sample.1.as_ref())
            .flat_map(|sample| curves.iter().map(|curve| (curve.value)(sample)))
    };
    let (Some(low), Some(high)) = (values().min(), values().max()) else {
        return painter.remark(area, &tr!("No readings yet."));
    };
    let high = high.max(low + 10);

    let labels = [high, (low + high) / 2, low].map(text::count);
    let [plot, foot] = Layout::vertical([Fill(1), Length(u16::from(area.height > 3))]).areas(area);
    let [axis, plot] =
        Layout::horizontal([Length(labels[0].len().max(labels[2].len()) as u16 + 1), Fill(1)]).areas(plot);
    if plot.is_empty() {
        return;
    }
    for (row, place) in (0..).zip(axis.rows()) {
        let label = [0, plot.height / 2, plot.height - 1]
            .iter()
            .rposition(|at| *at == row)
            .filter(|index| *index != 1 || plot.height > 4);
        painter.line(
            place,
            Line::from(painter.dim(label.map_or("│".into(), |index| format!("{}┤", labels[index])))).right_aligned(),
        );
    }
    let canvas = Canvas::default().marker(Marker::Braille).background_color(painter.theme.background);
    let paint = |context: &mut canvas::Context<'_>| {
        for curve in curves {
            for pair in shown.windows(2) {
                if let ((from, Some(a)), (to, Some(b))) = (pair[0], pair[1]) {
                    let y1 = (curve.value)(a) as f64;
                    let y2 = (curve.value)(b) as f64;
                    context.draw(&canvas::Line::new((*from).max(start) as f64, y1, *to as f64, y2, curve.colour));
                }
            }
        }
    };
    canvas
        .x_bounds([start as f64, now as f64])
        .y_bounds([low as f64, high as f64])
        .paint(paint)
        .render(plot, painter.buffer);

    label_marks(painter, plot, (start, now), marks);
    let legend: Line<'static> = curves.iter().map(|curve| styled(format!(" ─{}", curve.name), curve.colour)).collect();
    let [since, names] = Layout::horizontal([Fill(1), Length(legend.width() as u16)]).areas(foot);
    painter.line(names, legend);
    painter.line(since, painter.dim(format!("-{}", text::span(now - start))));
}

/// A figure that is cut or runs into another would mislead. So a label is shortened to its action, or left out.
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
