//! The Event screen: the totals, every sale as a cell, what comes next, and the worst first.

use std::collections::{BTreeSet, HashMap};

use ratatui::layout::Margin;

use super::{
    gap,
    heat_map::{self, Tile},
    prelude::*,
    stock, wall,
};
use crate::{
    console::{commands::Screen, rows::Rows},
    domain::{
        ids::SaleId,
        money::Money,
        sale::Phase,
        snapshot::Alert,
        sorting::{CollectOrdered, MergeSort},
    },
};

type Row<'a> = (&'a SaleView, Tone);

pub fn draw(painter: &mut Painter<'_>, area: Rect) {
    let state = painter.state;
    let rows = state.sales();
    let sales: Vec<&SaleView> = rows.items.iter().map(|row| row.0).collect();
    let Some(sum) = SaleView::sum(&sales) else { return list(painter, area, &rows) };
    let is_wall = state.appearance.wall;
    let lines = totals(painter, &sum, &sales, area.width.saturating_sub(2), area.height >= 30);
    let large = if is_wall { (area.height / 4).clamp(6, 10) } else { 0 };
    let [head, tiles, body] = Layout::vertical([Length(lines.len() as u16 + 2), Length(large), Fill(1)]).areas(area);
    let inside = painter.panel(head, &title(painter, &sales), Some(stock::verdict(painter, &sum)));
    painter.lines(inside, lines);
    wall::figures(painter, &Layout::horizontal([Fill(1); 4]).split(tiles), &sum);

    let has_list = !is_wall || body.height >= 24;
    let side = (area.width / 4 + 6).min(48);
    // The map gets a cell for every sale while the list keeps two rows.
    let needed = sales.len().div_ceil(usize::from(area.width.saturating_sub(side + 2)).max(1)).min(500) as u16 + 3;
    let height = match has_list {
        true => {
            needed.min(body.height.saturating_sub(5)).max(if is_wall { body.height * 3 / 5 } else { body.height / 2 })
        }
        false => body.height,
    };
    let [top, bottom] = Layout::vertical([Length(height), Fill(1)]).areas(body);
    let [map_area, next_area] = Layout::horizontal([Fill(1), Length(side)]).areas(top);
    let [list_area, chart] =
        Layout::horizontal([Fill(1), Length(if area.width >= 150 { area.width * 3 / 10 } else { 0 })]).areas(bottom);
    map(painter, map_area, &rows);
    next(painter, next_area, &sales);
    list(painter, list_area, &rows);
    gap::draw(painter, chart, None);
}

fn title(painter: &Painter<'_>, sales: &[&SaleView]) -> String {
    let events: BTreeSet<&String> = sales.iter().filter_map(|sale| sale.labels.event.as_ref()).collect_ordered();
    let all = painter.state.snapshot().sales.len();
    let count = match sales.len() {
        shown if shown < all => tr!("{shown} of {all}", shown, all = text::sales(all)),
        _ => text::sales(all).to_string(),
    };
    if events.is_empty() { count } else { format!("{} · {count}", text::some_of(events)) }
}

fn totals(
    painter: &Painter<'_>,
    sum: &SaleView,
    sales: &[&SaleView],
    width: u16,
    has_room: bool,
) -> Vec<Line<'static>> {
    let piece = |value: String, name: String, tone: Option<Tone>| {
        vec![tone.map_or(strong(&value), |tone| painter.toned(&value, tone)), painter.dim(format!(" {name}  "))]
    };
    let count = |name: String, is_it: &dyn Fn(&SaleView) -> bool, tone| {
        let n = sales.iter().filter(|sale| is_it(sale)).count() as i64;
        (n > 0).then(|| piece(text::count(n), name, tone))
    };
    let in_phase = |phase: Phase| {
        count(phase.name().to_string(), &|sale| sale.phase == phase, (phase == Phase::Paused).then_some(Tone::Warning))
    };
    let mut pieces: Vec<Vec<Span<'static>>> =
        [Phase::Open, Phase::Paused, Phase::Scheduled, Phase::Closed].into_iter().filter_map(in_phase).collect();
    pieces.extend(count(tr!("sold out"), &|sale| sale.in_redis == Some(0), None));
    pieces.push(piece(figure(sum.oversold), tr!("oversold"), (sum.oversold > Some(0)).then_some(Tone::Critical)));
    let takings = Money::sum(sales.iter().map(|sale| sale.labels.worth(sale.sold))).filter(|_| sum.sold.is_some());
    pieces.extend(takings.map(|money| piece(money.shown(), tr!("in sales"), None)));
    let mut lines = stock::sum(painter, sum, width);
    lines.extend(has_room.then(|| stock::bar(painter, sum, width)));
    lines.extend(flow(pieces, width));
    lines
}

fn map(painter: &mut Painter<'_>, area: Rect, rows: &Rows<Row<'_>>) {
    let [cells, legend] = Layout::vertical([Fill(1), Length(1)]).areas(area.inner(Margin::new(1, 1)));
    let share = heat_map::share(rows.items.len(), cells);
    let title = if share > 1 { tr!("Heat map, {share} sales a cell", share) } else { tr!("Heat map") };
    let waited = painter
        .state
        .snapshot()
        .oldest_reading_ms
        .map(|age| painter.dim(tr!("idle ones read within {span}", span = text::span(age))));
    painter.panel(area, &title, painter.stale_stock().or(waited.filter(|_| share == 1 || area.width > 70)));
    painter.line(legend, painter.dim(tr!("█▓▒░ left · out ~ to come = paused _ closed ▲× alert")));
    let theme = painter.theme;
    let chosen = rows.chosen().filter(|_| !painter.state.appearance.wall).map(|row| &row.0.id);
    heat_map::tiles(painter, cells, &rows.items, |group| {
        let (sale, tone) = *group.first()?;
        let (shade, colour) = match (tone, sale.phase, sale.in_redis) {
            (Tone::Critical, ..) => ("×", theme.critical),
            (Tone::Warning, ..) => ("▲", theme.warning),
            (Tone::Unknown, ..) | (.., None) => ("?", theme.dim),
            (_, Phase::Paused, _) => ("=", theme.warning),
            (_, Phase::Scheduled, _) => ("~", theme.dim),
            (_, Phase::Closed, _) => ("_", theme.dim),
            (.., Some(..=0)) => ("·", theme.sold),
            (.., Some(left)) => (heat_map::shade(left, sale.total.unwrap_or(left)), theme.stock),
        };
        let is_chosen = tone < Tone::Warning && group.iter().any(|row| Some(&row.0.id) == chosen);
        let label = [sale.id.to_string(), figure(sale.in_redis)];
        Some(Tile { shade, colour, label, is_chosen, target: Target::Row(Screen::Overview, sale.id.to_string()) })
    });
}

/// Formats the time left as a clock does, so that people in the room can count down.
fn countdown(millis: Millis) -> String {
    match (millis.max(0) + 999) / 1_000 {
        seconds @ ..3_600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}:{:02}:{:02}", seconds / 3_600, seconds / 60 % 60, seconds % 60),
        _ => text::span(millis),
    }
}

fn next(painter: &mut Painter<'_>, area: Rect, sales: &[&SaleView]) {
    let inside = painter.panel(area, &tr!("Next"), None);
    let now = painter.state.snapshot().taken_at;
    let waiting = || sales.iter().filter(|sale| sale.phase != Phase::Closed);
    let mut lines: Vec<Line<'static>> = Vec::new();
    if let Some(at) = waiting().filter_map(|sale| sale.opens_at).filter(|at| *at > now).min() {
        let wave: Vec<_> = waiting().filter(|sale| sale.opens_at == Some(at)).collect();
        let clock = countdown((at - now).num_milliseconds());
        let shared = wave[0].labels.tags.iter().find(|tag| wave.iter().all(|sale| sale.labels.has_tag(tag)));
        lines.push(
            strong(tr!("{wave} opens in {clock}", wave = shared.cloned().unwrap_or(tr!("a wave")), clock)).into(),
        );
        let paused = wave.iter().filter(|sale| sale.phase == Phase::Paused).count();
        lines.push(match paused {
            0 => painter.dim(format!("{}, {}", text::sales(wave.len()), text::recent(at, now))).into(),
            _ => painter
                .toned(tr!("{all}, {paused} paused", all = text::sales(wave.len()), paused), Tone::Warning)
                .into(),
        });
    } else if let Some(at) = waiting().filter_map(|sale| sale.closes_at).min() {
        lines.push(strong(tr!("closing starts in {clock}", clock = countdown((at - now).num_milliseconds()))).into());
    }
    let mut soonest: Vec<(Millis, &SaleView)> =
        sales.iter().filter_map(|sale| Some((stock::sells_out_in(painter, sale)?, *sale))).collect();
    soonest.merge_sort_by_key(|row| row.0);
    lines.push(
        painter.dim(if soonest.is_empty() { tr!("Nothing is selling.") } else { tr!("Sells out soonest:") }).into(),
    );
    let [head, table] = Layout::vertical([Length(lines.len() as u16), Fill(1)]).areas(inside);
    painter.lines(head, lines);
    let row = |(span, sale): &(Millis, &SaleView)| {
        [plain(&sale.id), plain(text::span(*span)), painter.dim(sale.labels.name.as_deref().unwrap_or_default())]
    };
    let rows = soonest.iter().take(table.height.into()).map(row).collect();
    painter.grid(table, &[prose(String::new(), 0, 10), figures(String::new(), 0), prose(String::new(), 1, 12)], rows);
}

/// Returns the sale's id, with a star if the sale is marked.
pub fn id(painter: &Painter<'_>, sale: &SaleView) -> Span<'static> {
    match painter.state.marked.contains(&sale.id) {
        true => styled(format!("*{}", sale.id), Style::new().fg(painter.theme.accent).bold()),
        false => plain(&sale.id),
    }
}

fn list(painter: &mut Painter<'_>, area: Rect, rows: &Rows<Row<'_>>) {
    let state = painter.state;
    let title = match (state.marked.len(), state.filters.contains_key(&rows.screen)) {
        (0, false) => tr!("Worst first"),
        (0, true) => tr!("Actions take all of these"),
        (n, _) => tr!("Actions take the {n} marked", n),
    };
    let inside = painter.panel(area, &title, painter.position(rows));
    if state.snapshot().sales.is_empty() {
        return painter.remark(inside, &tr!("No sale to show."));
    }
    let columns = [
        words(String::new(), 0),
        prose(tr!("sale"), 0, 14),
        prose(tr!("name"), 3, 12),
        words(tr!("state"), 1),
        figures(tr!("total"), 6).only_if(painter.offers(Offer::Total)),
        figures(tr!("sold"), 2).only_if(painter.offers(Offer::Sold)),
        figures(tr!("left"), 0),
        figures(tr!("in flight"), 4).only_if(painter.offers(Offer::InFlight)),
        figures("/s".into(), 7),
        prose(tr!("owner"), 5, 8),
        prose(tr!("tags"), 8, 10),
    ];
    let mut troubles: HashMap<&SaleId, &Alert> = HashMap::new();
    for alert in state.snapshot().alerts.iter().rev().filter(|alert| alert.is_firing()) {
        troubles.extend(alert.sale.as_ref().map(|sale| (sale, alert)));
    }
    painter.table(inside, &columns, rows, |painter, (sale, tone)| {
        let labels = &sale.labels;
        let is_out = sale.in_redis == Some(0) && sale.phase == Phase::Open;
        let phase = if is_out { tr!("sold out") } else { sale.phase.name().to_string() };
        [
            painter.toned(mark(tone), tone),
            id(painter, sale),
            plain(labels.name.as_deref().unwrap_or_default()),
            troubles.get(&sale.id).map_or(plain(phase), |alert| painter.toned(alert.label(), tone)),
            plain(figure(sale.total)),
            plain(figure(sale.sold)),
            plain(figure(sale.in_redis)),
            plain(figure(sale.in_flight)),
            plain(per_second(state.past().rate(&sale.id, |now| now.deducted))),
            plain(labels.owner.as_deref().unwrap_or_default()),
            painter.dim(labels.tags.join(",")),
        ]
    });
}
