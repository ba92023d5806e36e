//! The report's charts, as SVG. They hold no text that anyone typed.

use anyhow::Result;
use plotters::prelude::*;
use serde::Serialize;

use super::{
    account::Account,
    timeline::{Reading, Timeline},
};
use crate::domain::{
    Millis,
    accountability::{lifecycle::Outcome, team::SYSTEM},
    text,
};

const SIZE: (u32, u32) = (860, 210);
/// They differ in lightness too, for a grey print.
const COLOURS: [RGBColor; 2] = [RGBColor(230, 159, 0), RGBColor(0, 70, 140)];
const GREY: RGBColor = RGBColor(110, 110, 110);
const SILENCE: Millis = 30_000;

type Curve = (&'static str, fn(&Reading) -> Option<i64>);

const CHARTS: [(&str, &[Curve]); 3] = [
    ("Stock, in units", &[("total", |now| now.total), ("left in Redis", |now| now.in_redis)]),
    (
        "Watermarks, in units",
        &[("deducted in Redis", |now| now.deducted), ("persisted in the ledger", |now| now.persisted)],
    ),
    ("Queue lag, in messages", &[("all sales", |now| now.lag)]),
];

#[derive(Serialize)]
pub struct Chart {
    title: &'static str,
    /// Each curve's name and colour.
    legend: Vec<(&'static str, String)>,
    svg: String,
}

fn plot(timeline: &Timeline, curves: &[Curve], marks: &[(Millis, i64)]) -> Result<Option<String>> {
    let readings = &timeline.readings;
    let at = |reading: &Reading| reading.at.timestamp_millis();
    let most = curves.iter().flat_map(|curve| readings.iter().filter_map(curve.1)).max();
    let (Some(most), Some(first), Some(last)) = (most, readings.first(), readings.last()) else { return Ok(None) };
    let span = at(first)..at(last).max(at(first) + 5_000);
    let top = most + most / 6 + 5;
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(8)
            .margin_right(30)
            .x_label_area_size(22)
            .y_label_area_size(70)
            .build_cartesian_2d(span.clone(), 0..top)?;
        let layout = if span.end - span.start > 86_400_000 { "%m-%d %H:%M" } else { "%H:%M:%S" };
        chart
            .configure_mesh()
            .x_labels(8)
            .y_labels(5)
            // With none at all, plotters overflows in its search for a step.
            .max_light_lines(1)
            .light_line_style(TRANSPARENT)
            .bold_line_style(RGBColor(228, 228, 228))
            .axis_style(GREY)
            .label_style(("sans-serif", 15))
            .x_label_formatter(&|at| text::local(text::time(*at)).format(layout).to_string())
            .y_label_formatter(&|value| text::count(*value))
            .draw()?;
        let mut free_from = span.start;
        for &(at, seq) in marks.iter().filter(|mark| span.contains(&mark.0)) {
            chart.draw_series(LineSeries::new([(at, 0), (at, top)], GREY.mix(0.5)))?;
            if at >= free_from {
                chart.draw_series([
                    EmptyElement::at((at, top)) + Text::new(format!("#{seq}"), (3, 0), ("sans-serif", 14))
                ])?;
                free_from = at + (span.end - span.start) / 24;
            }
        }
        for ((_, figure), colour) in curves.iter().zip(COLOURS) {
            let joined = |a: &Reading, b: &Reading| {
                figure(a).is_some() == figure(b).is_some() && at(b) - at(a) <= SILENCE + timeline.every_ms
            };
            for stretch in readings.chunk_by(joined) {
                let points = stretch.iter().filter_map(|reading| Some((at(reading), figure(reading)?)));
                chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
            }
        }
        area.present()?;
    }
    Ok(Some(svg))
}

/// A chart whose figures the system does not offer is left out.
pub fn draw(account: &Account) -> Result<Vec<Chart>> {
    let Some(timeline) = &account.timeline else { return Ok(Vec::new()) };
    let by_people = account.actions.iter().filter(|op| op.outcome == Outcome::Done && op.heading.operator != SYSTEM);
    let mut marks: Vec<(Millis, i64)> = by_people.map(|op| (op.acted_at().timestamp_millis(), op.seq)).collect();
    marks.sort_unstable();
    let chart = |(title, curves): (&'static str, &[Curve])| {
        let legend =
            curves.iter().zip(COLOURS).map(|(curve, RGBColor(r, g, b))| (curve.0, format!("rgb({r} {g} {b})")));
        Ok(plot(timeline, curves, &marks)?.map(|svg| Chart { title, legend: legend.collect(), svg }))
    };
    CHARTS.into_iter().map(chart).filter_map(Result::transpose).collect()
}
