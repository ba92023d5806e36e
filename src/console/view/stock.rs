//! Where a sale's units are: the sum and its bar.

use super::prelude::*;
use crate::{
    console::history::Figures,
    domain::{drift::finding::Verdict, sale::Phase},
};

pub fn title(painter: &Painter<'_>, sale: &SaleView) -> String {
    let until = |at: chrono::DateTime<chrono::Utc>| text::span(at.timestamp_millis() - painter.state.now());
    let next = match (sale.phase, sale.opens_at, sale.closes_at) {
        (Phase::Scheduled, Some(at), _) => Some(tr!("opens in {span}", span = until(at))),
        (Phase::Open | Phase::Paused, _, Some(at)) => Some(tr!("closes in {span}", span = until(at))),
        _ => None,
    };
    let parts = [sale.id.to_string(), sale.labels.name.clone().unwrap_or_default(), sale.phase.name().to_string()]
        .into_iter()
        .chain(next);
    parts.filter(|part| !part.is_empty()).collect::<Vec<String>>().join(" · ")
}

pub fn verdict(painter: &Painter<'_>, sale: &SaleView) -> Span<'static> {
    let word = if sale.estimate {
        tr!("{verdict}, by estimate", verdict = sale.verdict.name())
    } else {
        sale.verdict.name().into()
    };
    match painter.stale_stock() {
        _ if sale.verdict == Verdict::Drift && sale.drift.is_empty() && sale.lost > Some(0) => {
            painter.toned(tr!("lost orders"), Tone::Critical)
        }
        _ if sale.verdict == Verdict::Drift => painter.toned(word, Tone::Critical),
        Some(stale) => stale,
        None if !painter.offers(Offer::InFlight) => painter.dim(tr!("Redis only")),
        None if sale.lost > Some(0) => painter.toned(tr!("lost messages"), Tone::Critical),
        None => painter.toned(word, sale.verdict.into()),
    }
}

/// Each term's figure, name, shade in the bar, and colour.
fn terms(painter: &Painter<'_>, sale: &SaleView) -> Vec<(Option<i64>, String, &'static str, Color)> {
    let theme = painter.theme;
    let terms = [
        (Offer::Sold, (sale.sold, tr!("sold"), "█", theme.sold)),
        (Offer::InFlight, (sale.in_flight, tr!("in flight"), "▓", theme.in_flight)),
        (Offer::Journal, (sale.returning, tr!("returning"), "▒", theme.returning)),
        (Offer::RedisStock, (sale.in_redis, tr!("in Redis"), "░", theme.stock)),
    ];
    let mut terms: Vec<_> = terms.into_iter().filter(|term| painter.offers(term.0)).map(|term| term.1).collect();
    terms.extend(
        sale.drifted.filter(|units| *units != 0).map(|units| (Some(units), tr!("drifted"), "×", theme.critical)),
    );
    terms
}

pub fn sum(painter: &Painter<'_>, sale: &SaleView, width: u16) -> Vec<Line<'static>> {
    let terms = terms(painter, sale);
    // Figures that do not add up are listed, and not shown as a sum.
    let is_sum =
        painter.offers(Offer::Journal) || (sale.total.is_some() && sale.total == terms.iter().map(|term| term.0).sum());
    let total =
        painter.offers(Offer::Total).then(|| vec![strong(figure(sale.total)), plain(format!(" {} ", tr!("total")))]);
    let pieces = terms.into_iter().enumerate().map(|(index, (units, name, _, colour))| {
        let joint = match (is_sum, index) {
            (true, 0) => "= ",
            (true, _) => "+ ",
            (false, 0) if !painter.offers(Offer::Total) => "",
            (false, _) => "· ",
        };
        vec![plain(joint), styled(figure(units), Style::new().fg(colour).bold()), plain(format!(" {name} "))]
    });
    flow(total.into_iter().chain(pieces), width)
}

/// The units that have left Redis, those that the ledger has, and the gap between the two.
pub fn watermarks(painter: &Painter<'_>, sale: &SaleView, width: u16) -> Vec<Line<'static>> {
    let gap = sale.deducted.zip(sale.persisted).map(|(deducted, persisted)| deducted - persisted);
    let terms =
        [("", sale.deducted, tr!("deducted")), ("- ", sale.persisted, tr!("persisted")), ("= ", gap, tr!("gap"))];
    let pieces =
        terms.map(|(joint, units, name)| vec![plain(joint), strong(figure(units)), plain(format!(" {name} "))]);
    flow(pieces.into_iter().filter(|_| painter.offers(Offer::Watermarks)), width)
}

/// Any term that is not zero gets at least one cell.
pub fn bar(painter: &Painter<'_>, sale: &SaleView, width: u16) -> Line<'static> {
    let terms = terms(painter, sale);
    let Some(units) = terms.iter().map(|term| term.0.map(i64::abs)).collect::<Option<Vec<i64>>>() else {
        return Line::default();
    };
    let all = units.iter().sum::<i64>().max(1);
    let mut cells: Vec<i64> = units.iter().map(|units| (units * i64::from(width) / all).max(units.signum())).collect();
    let missing = i64::from(width) - cells.iter().sum::<i64>();
    if let Some(largest) = cells.iter_mut().max().filter(|largest| **largest > 0) {
        *largest = (*largest + missing).max(0);
    }
    terms.iter().zip(cells).map(|(term, cells)| styled(term.2.repeat(cells as usize), term.3)).collect()
}

/// Estimates the time until the sale sells out, at the rate of the last few seconds.
pub fn sells_out_in(painter: &Painter<'_>, sale: &SaleView) -> Option<Millis> {
    let left = Some(sale.in_redis? + sale.returning.unwrap_or(0))
        .filter(|left| *left > 0 && matches!(sale.phase, Phase::Open | Phase::Unknown))?;
    // Use the deducted count where there is one, because stock also falls when Redis loses data.
    let taken = |figures: &Figures| if painter.offers(Offer::Journal) { figures.deducted } else { -figures.stock };
    let selling = painter.state.past().rate(&sale.id, taken).filter(|rate| *rate > 0.0)?;
    Some((left as f64 * 1e3 / selling) as Millis)
}

pub fn outlook(painter: &Painter<'_>, sale: &SaleView) -> Option<String> {
    let left = sale.in_redis? + sale.returning.unwrap_or(0);

    match sale.phase {
        _ if left <= 0 && sale.drifted.unwrap_or(0) != 0 => None,
        // The units in flight may be a transfer to another bucket, so the sale may not be sold out.
        _ if left <= 0 && painter.offers(Offer::Journal) && sale.in_flight > Some(0) => {
            Some(tr!("last units in flight"))
        }
        _ if left <= 0 => Some(tr!("sold out")),
        _ => sells_out_in(painter, sale).map(|span| tr!("sells out in about {span}", span = text::span(span))),
    }
}

pub fn details(painter: &Painter<'_>, sale: &SaleView, width: u16) -> Vec<Line<'static>> {
    let labelled = |name: String, value: Option<i64>, is_bad: bool| {
        let value = format!("{}  ", figure(value));
        vec![painter.dim(format!("{name} ")), if is_bad { painter.toned(value, Tone::Critical) } else { plain(value) }]
    };
    let mut pieces = vec![labelled(tr!("oversold"), sale.oversold, sale.oversold > Some(0))];
    pieces.extend((sale.refused_orders > Some(0)).then(|| labelled(tr!("refused orders"), sale.refused_orders, true)));
    if painter.offers(Offer::Lost) && !painter.offers(Offer::Journal) {
        pieces.push(labelled(tr!("lost orders"), sale.lost, sale.lost > Some(0)));
    }
    pieces.extend(sale.parked.map(|parked| labelled(tr!("parked"), Some(parked), false)));
    pieces.extend(outlook(painter, sale).map(|outlook| vec![strong(format!("{outlook}  "))]));
    if painter.offers(Offer::Payments) {
        pieces.push(labelled(tr!("paid"), sale.paid, false));
        pieces.push(labelled(tr!("unpaid"), sale.sold.zip(sale.paid).map(|(sold, paid)| sold - paid), false));
        let refunds = [(tr!("refunded"), sale.refunded), (tr!("written off"), sale.written_off)];
        pieces.extend(
            refunds.into_iter().filter(|part| part.1 > Some(0)).map(|(name, units)| labelled(name, units, false)),
        );
    }
    pieces.extend(painter.offers(Offer::LedgerStock).then(|| labelled(tr!("in ledger"), sale.ledger_stock, false)));
    flow(pieces, width)
}
