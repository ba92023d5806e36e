//! The gap between Redis and the ledger over time: the units in flight, and the age of the oldest.

use super::{
    chart::{self, Curve},
    prelude::*,
};
use crate::{
    actions::{Changes, Request},
    console::history::{self, Figures, Series},
    domain::accountability::team::SYSTEM,
    records::audit::Operation,
};

fn mark(operation: &Operation) -> Option<(Millis, String)> {
    let name = &operation.heading.action;
    let label = match Request::of(operation) {
        Some(request) if request.changes() == Changes::Setup => return None,
        Some(Request::Restock(restock)) => format!("{name} +{}", text::count(restock.units)),
        Some(Request::Withdraw(withdraw)) => format!("{name} -{}", text::count(withdraw.taken_by(operation))),
        _ => name.clone(),
    };
    Some((operation.acted_at().timestamp_millis(), label))
}

/// Returns a rule's first threshold for one sale, or the lowest among all sales.
fn threshold(painter: &Painter<'_>, rule: &str, sale: Option<&SaleView>) -> Option<i64> {
    let alerts = painter.state.snapshot().alerts.iter().filter(|alert| alert.rule == rule);
    let own = alerts.filter(|alert| sale.is_none_or(|sale| alert.sale.as_ref() == Some(&sale.id)));
    own.filter_map(|alert| alert.warning.or(alert.critical)).min()
}

fn rates(painter: &Painter<'_>, series: Option<&Series<Figures>>, width: u16) -> Vec<Line<'static>> {
    let rate = |name: String, figure: fn(&Figures) -> i64| {
        let rate = per_second(series.and_then(|series| history::rate(series, figure)));
        vec![painter.dim(format!("{name} ")), strong(rate), plain("/s  ")]
    };
    let [into, out_of] = if width >= 40 { [tr!("deducted"), tr!("persisted")] } else { [tr!("in"), tr!("out")] };
    flow([rate(into, |now| now.deducted), rate(out_of, |now| now.persisted)], width)
}

/// Draws the charts for one sale, or for all sales if `sale` is `None`.
pub fn draw(painter: &mut Painter<'_>, area: Rect, sale: Option<&SaleView>) {
    let state = painter.state;
    let theme = painter.theme;
    let note = painter.stale_stock().unwrap_or(painter.dim(chart::window(painter)));
    let series = sale.map_or(Some(&state.past().all_sales), |sale| state.past().sales.get(&sale.id));
    let is_ours = |op: &&Operation| match sale {
        Some(sale) => op.is_system_wide() || op.names(&sale.id),
        None => op.heading.operator != SYSTEM,
    };
    let marks: Vec<(Millis, String)> =
        state.operations().filter(|op| op.took_effect()).filter(is_ours).filter_map(mark).take(8).collect();
    if !painter.offers(Offer::Watermarks) {
        let inside = painter.panel(area, &tr!("in Redis"), Some(note));
        return chart::draw(
            painter,
            inside,
            series,
            &Curve::of(tr!("stock"), theme.stock, |now| Some(now.stock)),
            &marks,
        );
    }
    let inside =
        painter.panel(area, &if sale.is_some() { tr!("In flight") } else { tr!("In flight, all sales") }, Some(note));
    let mut rates = rates(painter, series, inside.width);
    let has_age = painter.offers(Offer::Ages) && inside.height >= 7;
    let oldest = threshold(painter, "unpersisted_age", sale);
    if let Some(sale) = sale.filter(|_| painter.offers(Offer::Ages) && !has_age) {
        let [age, limit] = [sale.unpersisted_age_ms, oldest].map(|age| age.map_or("?".into(), text::span));
        rates.push(
            vec![painter.dim(tr!("oldest")), strong(format!(" {age}")), painter.dim(format!(" / {limit}"))].into(),
        );
    }
    let [head, units_area, age_area] =
        Layout::vertical([Length(rates.len() as u16), Fill(1), Fill(has_age.into())]).areas(inside);
    painter.lines(head, rates);
    let units = Curve {
        threshold: sale.and_then(|sale| threshold(painter, "unpersisted_units", Some(sale))),
        ..Curve::of(tr!("units"), theme.in_flight, |now: &Figures| Some(now.in_flight))
    };
    chart::draw(painter, units_area, series, &units, &marks);
    let age = Curve {
        threshold: oldest,
        show: text::span,
        least_top: 1_000,
        ..Curve::of(tr!("oldest"), theme.returning, |now: &Figures| now.age)
    };
    if has_age {
        chart::draw(painter, age_area, series, &age, &[]);
    }
}
