//! The report's charts, as SVG. They hold no text that anyone typed.

use anyhow::Result;
use plotters::prelude::*;
use serde::Serialize;

use super::timeline::{Reading, Timeline};
use crate::{
    domain::{
        Millis,
        accountability::{lifecycle::Outcome, team::SYSTEM},
        text::{
            self,
            language::{phrase, say, tr},
        },
    },
    records::audit::Operation,
};

const SIZE: (u32, u32) = (860, 170);
/// The colours also differ in lightness, so that they can be told apart in a greyscale print.
const COLOURS: [RGBColor; 2] = [RGBColor(230, 159, 0), RGBColor(0, 70, 140)];
const GREY: RGBColor = RGBColor(110, 110, 110);
const SILENCE: Millis = 30_000;

const RED: RGBColor = RGBColor(198, 40, 40);
/// A threshold more than this many times the curve's height is named but not drawn, as it would flatten the curve.
const THRESHOLD_WITHIN: i64 = 5;

type Figure = fn(&Reading) -> Option<i64>;

struct Design {
    title: &'static str,
    curves: &'static [(&'static str, Figure)],
    threshold: Figure,
    show: fn(i64) -> String,
    least_top: i64,
}

const fn design(title: &'static str, curves: &'static [(&'static str, Figure)]) -> Design {
    Design { title, curves, threshold: |_| None, show: text::count, least_top: 0 }
}

#[rustfmt::skip]
const CHARTS: [Design; 5] = [
    design(phrase!("Stock, in units"), &[(phrase!("total"), |now| now.total), (phrase!("left in Redis"), |now| now.in_redis)]),
    Design {
        threshold: |now| now.in_flight_threshold,
        ..design(phrase!("Units in flight"), &[(phrase!("deducted, and not yet in the ledger"), |now| now.in_flight)])
    },
    Design {
        threshold: |now| now.age_threshold_ms,
        show: text::span,
        least_top: 1_000,
        ..design(phrase!("Age of what is in flight"), &[(phrase!("oldest"), |now| now.unpersisted_age_ms)])
    },
    design(phrase!("Units a second"), &[(phrase!("deducted"), |now| now.deducted_rate), (phrase!("persisted"), |now| now.persisted_rate)]),
    design(phrase!("Queue lag, in messages"), &[(phrase!("all sales"), |now| now.lag)]),
];

#[derive(Serialize)]
pub struct Chart {
    title: &'static str,
    legend: Vec<Label>,
    svg: String,
}

#[derive(Serialize)]
struct Label {
    name: String,
    colour: String,
}

fn plot(timeline: &Timeline, design: &Design, marks: &[(Millis, i64)]) -> Result<Option<String>> {
    let curves = design.curves;
    let readings = &timeline.readings;
    let at = |reading: &Reading| reading.at.timestamp_millis();
    let most = curves.iter().flat_map(|curve| readings.iter().filter_map(curve.1)).max();
    let (Some(most), Some(first), Some(last)) = (most, readings.first(), readings.last()) else { return Ok(None) };
    let span = at(first)..at(last).max(at(first) + 5_000);
    let least = design.least_top;
    let threshold = (design.threshold)(last).filter(|threshold| *threshold <= most.max(least) * THRESHOLD_WITHIN);
    let most = most.max(threshold.unwrap_or(least));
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
            // With 0 light lines, plotters overflows while it searches for a step.
            .max_light_lines(1)
            .light_line_style(TRANSPARENT)
            .bold_line_style(RGBColor(228, 228, 228))
            .axis_style(GREY)
            .label_style(("sans-serif", 15))
            .x_label_formatter(&|at| text::local(text::time(*at)).format(layout).to_string())
            .y_label_formatter(&|value| (design.show)(*value))
            .draw()?;
        if let Some(level) = threshold {
            chart.draw_series(LineSeries::new([(span.start, level), (span.end, level)], RED))?;
        }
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
pub fn draw(timeline: Option<&Timeline>, actions: &[Operation]) -> Result<Vec<Chart>> {
    let Some(timeline) = timeline else { return Ok(Vec::new()) };
    let by_people = actions.iter().filter(|op| op.outcome == Outcome::Done && op.heading.operator != SYSTEM);
    let mut marks: Vec<(Millis, i64)> = by_people.map(|op| (op.acted_at().timestamp_millis(), op.seq)).collect();
    marks.sort_unstable();
    let chart = |design: &Design| {
        let css = |RGBColor(r, g, b)| format!("rgb({r} {g} {b})");
        let curves = design.curves.iter().zip(COLOURS).map(|(curve, colour)| (say(curve.0).to_owned(), css(colour)));
        let threshold = timeline.readings.last().and_then(design.threshold);
        let threshold = threshold.map(|level| (tr!("alerts above {level}", level = (design.show)(level)), css(RED)));
        Ok(plot(timeline, design, &marks)?.map(|svg| Chart {
            title: say(design.title),
            legend: curves.chain(threshold).map(|(name, colour)| Label { name, colour }).collect(),
            svg,
        }))
    };
    CHARTS.iter().map(chart).filter_map(Result::transpose).collect()
}
