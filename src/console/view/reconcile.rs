//! The Reconcile screen: runs, their findings, and the remedy of each.

use super::prelude::*;
use crate::{
    actions::kinds::Reconcile,
    console::commands::{Command, act},
    domain::drift::{
        case::Case,
        finding::{Cure, Finding, Kind, Report},
    },
};

fn tone(kind: Kind) -> Tone {
    if kind == Kind::Oversell { Tone::Critical } else { Tone::Warning }
}

pub fn draw(painter: &mut Painter<'_>, area: Rect) {
    let state = painter.state;
    let open = state.open_cases().count() as u16;
    let open_height = if open == 0 { 0 } else { (open + 2).min((area.height / 5).max(3)) };
    let [area, open_area] = Layout::vertical([Fill(1), Length(open_height)]).areas(area);
    open_findings(painter, open_area);
    let Some(report) = state.report() else {
        let inside = painter.panel(area, &tr!("Runs"), painter.stale(&[&state.snapshot().sources.ledger]));
        let key = state.appearance.keymap.hint(act::<Reconcile>());
        return painter.remark(
            inside,
            &tr!("No reconciliation has run yet. Press {key} to check the chosen sale against its rows.", key),
        );
    };
    let [runs_area, rest] = match area.width >= 150 {
        true => Layout::horizontal([Length(area.width * 2 / 5 + 8), Fill(1)]).areas(area),
        false => Layout::vertical([Length((state.reports.len() as u16 + 3).min(area.height / 3)), Fill(1)]).areas(area),
    };
    let statement_height = if runs_area.height >= 20 && !report.findings.is_empty() { 8 } else { 0 };
    let [runs_area, statement_area] = Layout::vertical([Fill(1), Length(statement_height)]).areas(runs_area);
    runs(painter, runs_area);
    let inside = painter.panel(statement_area, report.sale.as_str(), Some(painter.dim(text::local_time(report.at))));
    statement(painter, inside, report);
    let rows = state.findings();
    let detail_height = if rows.items.is_empty() { 0 } else { (rest.height / 2).min(16) };
    let [list, detail_area] = Layout::vertical([Fill(1), Length(detail_height)]).areas(rest);
    let title = tr!(
        "Findings: {over} oversell, {under} undersell",
        over = count(report.units(Kind::Oversell)),
        under = count(report.units(Kind::Undersell))
    );
    let inside = painter.panel(list, &title, painter.position(&rows));
    if report.findings.is_empty() {
        return statement(painter, inside, report);
    }
    let columns = [
        words(tr!("kind"), 0),
        figures(tr!("bucket"), 0).only_if(state.snapshot().has_buckets()),
        figures(tr!("units"), 0),
        figures(tr!("buyers"), 1),
        prose(tr!("cause"), 0, 20),
    ];
    painter.table(inside, &columns, &rows, |painter, (_, finding)| {
        let bucket = plain(finding.bucket.map_or("-".into(), |bucket| bucket.to_string()));
        [
            painter.toned(finding.kind.name(), tone(finding.kind)),
            bucket,
            plain(count(finding.units)),
            plain(count(finding.buyers.len() as i64)),
            plain(finding.cause()),
        ]
    });
    if let Some((_, finding)) = rows.chosen() {
        detail(painter, detail_area, finding);
    }
}

/// Draws the open findings. A fixed finding is gone from the next run, but stays here until it is signed off.
fn open_findings(painter: &mut Painter<'_>, area: Rect) {
    let state = painter.state;
    let inside = painter.panel(area, &tr!("Not signed off: {n}", n = state.open_cases().count()), None);
    let row = |case: &Case| {
        [
            plain(&case.id),
            painter.dim(text::recent(case.found_at, state.snapshot().taken_at)),
            plain(&case.sale),
            painter.toned(case.finding.kind.name(), tone(case.finding.kind)),
            plain(text::units(case.finding.units)),
            plain(case.finding.cause()),
        ]
    };
    let rows = state.open_cases().take(inside.height.into()).map(row).collect();
    let none = String::new;
    let columns = [
        words(none(), 0),
        words(none(), 1),
        prose(none(), 0, 12),
        words(none(), 0),
        figures(none(), 0),
        prose(none(), 0, 10),
    ];
    painter.grid(inside, &columns, rows);
}

fn runs(painter: &mut Painter<'_>, area: Rect) {
    let state = painter.state;
    let keys = [-1, 1].map(|by| state.appearance.keymap.hint(Command::Step(by))).join("/");
    let inside = painter.panel(
        area,
        &tr!("Runs"),
        Some(painter.dim(format!("{keys} {}/{}", state.run + 1, state.reports.len()))),
    );
    let columns = [
        words(tr!("at"), 0),
        prose(tr!("sale"), 0, 12),
        words(tr!("occasion"), 1),
        words(tr!("verdict"), 0),
        figures(tr!("oversell"), 0),
        figures(tr!("undersell"), 0),
    ];
    let cells = |painter: &Painter<'_>, report: &std::sync::Arc<Report>| {
        let [over, under] = [Kind::Oversell, Kind::Undersell].map(|kind| plain(count(report.units(kind))));
        let verdict = painter.toned(report.verdict.name(), report.verdict.into());
        [
            plain(text::recent(report.at, state.snapshot().taken_at)),
            plain(report.sale.as_str()),
            painter.dim(report.occasion.name()),
            verdict,
            over,
            under,
        ]
    };
    painter.choices(inside, &columns, (&state.reports, state.run), cells, |index| Some(Target::Run(index)));
}

fn statement(painter: &mut Painter<'_>, area: Rect, report: &Report) {
    let mut lines = wrapped(&report.summary(), area.width, painter.theme.tone(report.verdict.into()));
    lines.push(Line::default());
    if let Some(stock) = &report.statement {
        let figures = [
            (tr!("total"), Some(stock.total)),
            (tr!("paid"), stock.paid),
            (tr!("unpaid"), stock.unpaid),
            (tr!("refunded"), stock.refunded.filter(|units| *units > 0)),
            (tr!("written off"), stock.written_off.filter(|units| *units > 0)),
            (tr!("refused orders"), stock.refused_orders),
        ];
        lines.extend(flow(
            figures.into_iter().filter_map(|(name, value)| {
                Some(vec![painter.dim(format!("{name} ")), strong(format!("{}   ", count(value?)))])
            }),
            area.width,
        ));
    }
    lines.extend(
        report.unread().skip(1).chain(report.evidence()).flat_map(|why| wrapped(&why, area.width, painter.theme.dim)),
    );
    painter.lines(area, lines);
}

fn detail(painter: &mut Painter<'_>, area: Rect, finding: &Finding) {
    let key = painter.state.appearance.keymap.hint(Command::Open);
    let inside = painter.panel(
        area,
        &finding.kind.name().to_string(),
        (finding.action != Cure::ByHand && painter.state.has(Command::Fix))
            .then(|| strong(tr!("{key} previews the cure", key))),
    );
    let mut lines = wrapped(&finding.cause(), inside.width, Style::new());
    lines.extend(wrapped(&finding.remedy(), inside.width, painter.theme.accent));
    if !finding.buyers.is_empty() {
        lines.extend(wrapped(
            &tr!("Buyers: {buyers}", buyers = finding.buyers[..finding.buyers.len().min(200)].join(", ")),
            inside.width,
            Style::new(),
        ));
    }
    painter.lines(inside, lines);
}
