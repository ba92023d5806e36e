//! The Buckets screen: skew, the heat map, the table, and one bucket in detail.

use super::{heat_map, prelude::*, stock};
use crate::{
    console::state::Sort,
    domain::{
        ids::Seq,
        snapshot::{BucketView, Condition},
        stock::entry::{Change, Entry},
    },
};

pub fn condition(bucket: &BucketView) -> (String, Tone) {
    match bucket.state {
        Condition::Drifted => (bucket.state.name().into(), Tone::Critical),
        _ if bucket.lost > Some(0) => (tr!("lost"), Tone::Critical),
        _ if bucket.waiting_ms > Some(2_000) => (tr!("waiting"), Tone::Warning),
        Condition::Ok => (bucket.state.name().into(), Tone::Ok),
        Condition::Low => (bucket.state.name().into(), Tone::Warning),
        _ => (bucket.state.name().into(), Tone::Unknown),
    }
}

fn number(mark: Option<Seq>) -> String {
    figure(mark.map(|mark| mark.0))
}

pub fn draw(painter: &mut Painter<'_>, area: Rect) {
    let state = painter.state;
    let rows = painter.state.buckets();
    let Some(sale) = state.sale() else {
        let inside = painter.panel(area, &tr!("Buckets"), painter.stale_stock());
        return painter.remark(inside, &tr!("No sale to show."));
    };
    let map_height = heat_map::height(sale.buckets.len(), area.width, area.height * 2 / 5);
    let [skew_area, map, rest] = Layout::vertical([Length(1), Length(map_height), Fill(1)]).areas(area);
    let [list, detail_area] = Layout::horizontal([
        Fill(1),
        Length(if painter.offers(Offer::Journal) { (area.width * 2 / 5).min(76) } else { 0 }),
    ])
    .areas(rest);
    let spare = list.height.saturating_sub(sale.buckets.len() as u16 + 3);
    let [list, chart] = Layout::vertical([Fill(1), Length(if spare >= 8 { spare } else { 0 })]).areas(list);
    super::gap::draw(painter, chart, Some(sale));
    skew(painter, skew_area, sale);
    heat_map::draw(painter, map, sale, rows.chosen().map(|bucket| bucket.bucket));
    let order = match state.sort {
        Sort::Number => tr!("By number"),
        Sort::Emptiest => tr!("Emptiest first"),
        Sort::Fullest => tr!("Fullest first"),
        Sort::InFlight => tr!("Most in flight first"),
        Sort::Worst => tr!("Worst first"),
    };
    let inside = painter.panel(list, &order, painter.stale_stock().or(painter.position(&rows)));
    let journal = painter.offers(Offer::Journal);
    let in_ledger = sale.buckets.iter().any(|bucket| bucket.ledger_stock.is_some());
    let columns = [
        figures("#".into(), 0),
        words(tr!("state"), 0),
        figures(tr!("in Redis"), 0),
        figures(tr!("in ledger"), 1).only_if(journal || in_ledger),
        figures(tr!("in flight"), 2).only_if(journal || in_ledger),
        figures(tr!("deducted"), 3).only_if(journal),
        figures(tr!("published"), 5).only_if(journal),
        figures(tr!("persisted"), 4).only_if(journal),
        words(String::new(), 6),
    ];
    let most = sale.buckets.iter().filter_map(|bucket| bucket.redis_stock).max().unwrap_or(0);
    painter.table(inside, &columns, &rows, |painter, bucket| {
        let (name, tone) = condition(bucket);
        let [redis, ledger, in_flight] =
            [bucket.redis_stock, bucket.ledger_stock, bucket.in_flight].map(|units| plain(figure(units)));
        let [deducted, published, persisted] =
            [bucket.deducted, bucket.published, bucket.persisted].map(|mark| plain(number(mark)));
        let level =
            styled(bar(bucket.redis_stock.unwrap_or(0), most, inside.width.saturating_sub(98)), painter.theme.stock);
        [
            plain(bucket.bucket.to_string()),
            painter.toned(name, tone),
            redis,
            ledger,
            in_flight,
            deducted,
            published,
            persisted,
            level,
        ]
    });
    if let Some(bucket) = rows.chosen() {
        detail(painter, detail_area, sale, bucket);
    }
}

fn skew(painter: &mut Painter<'_>, area: Rect, sale: &SaleView) {
    let stocks = || sale.buckets.iter().filter_map(|bucket| bucket.redis_stock);
    let mean = sale.redis_stock.map(|stock| stock as f64 / sale.buckets.len() as f64).filter(|mean| *mean > 0.0);
    let skew = stocks().max().zip(mean).map_or("-".into(), |(most, mean)| format!("{:.1}×", most as f64 / mean));
    let stranded = format!("{}  ", figure(sale.stranded));
    let mut spans = vec![strong(format!(" {}  ", sale.id))];
    if painter.offers(Offer::Journal) {
        spans.push(painter.dim(format!("{} ", tr!("stranded"))));
        spans.push(if sale.stranded > Some(0) { painter.toned(stranded, Tone::Warning) } else { plain(stranded) });
    }
    let dry = stocks().filter(|stock| *stock <= 0).count().to_string();
    let range = format!("{}..{}", figure(stocks().min()), figure(stocks().max()));
    for (name, value) in [(tr!("skew"), skew), (tr!("dry"), dry), (tr!("stock"), range)] {
        spans.extend([painter.dim(format!("{name} ")), plain(format!("{value}  "))]);
    }
    spans.push(stock::verdict(painter, sale));
    painter.line(area, spans);
}

fn describe(entry: &Entry) -> String {
    let units = count(entry.change.debit());
    match &entry.change {
        Change::Deduct(orders) => format!(
            "-{units} {}",
            orders.iter().take(12).map(|order| order.1.as_str()).collect::<Vec<&str>>().join(" ")
        ),
        Change::Withdraw { .. } => tr!("-{units} withdrawn", units),
        Change::Transfer { to, .. } => tr!("-{units} to bucket {to}", units, to),
        Change::Credit(credits) => tr!("credits: {n}", n = credits.len()),
    }
}

fn detail(painter: &mut Painter<'_>, area: Rect, sale: &SaleView, bucket: &BucketView) {
    let epoch = painter.dim(tr!("epoch {n}", n = figure(bucket.epoch.map(|epoch| epoch.0))));
    let inside = painter.panel(area, &tr!("Bucket {n}", n = bucket.bucket), Some(epoch));
    let marks = [
        (tr!("deducted"), bucket.deducted),
        (tr!("published"), bucket.published),
        (tr!("persisted"), bucket.persisted),
    ];
    let mut lines: Vec<Line<'static>> = flow(
        marks.map(|(name, mark)| vec![painter.dim(format!("{name} ")), plain(format!("{} ", number(mark)))]),
        inside.width,
    );
    let holes: Vec<String> = bucket
        .holes
        .iter()
        .map(|(first, last)| if first == last { first.0.to_string() } else { format!("{}-{}", first.0, last.0) })
        .collect();
    lines.push(match holes.is_empty() {
        true => painter.dim(tr!("no holes")).into(),
        false => painter
            .toned(
                tr!("holes {holes}", holes = holes.join(" ")),
                if bucket.lost > Some(0) { Tone::Critical } else { Tone::Warning },
            )
            .into(),
    });
    for finding in sale.drift.iter().filter(|finding| finding.bucket == Some(bucket.bucket)) {
        lines.extend(wrapped(&finding.cause(), inside.width, painter.theme.critical));
    }
    let [top, journal] = Layout::vertical([Length(lines.len() as u16), Fill(1)]).areas(inside);
    painter.lines(top, lines);
    match &painter.state.journal {
        Some((key, Ok(entries))) if *key == sale.id.bucket(bucket.bucket) => {
            let row = |entry: &Entry| {
                [plain(count(entry.seq.0)), painter.dim(text::clock(text::time(entry.at))), plain(describe(entry))]
            };
            let rows = entries.iter().take(journal.height.into()).map(row).collect();
            painter.grid(journal, &[figures(tr!("entry"), 0), words(tr!("at"), 1), prose(tr!("change"), 0, 16)], rows);
        }
        Some((_, Err(error))) => painter.remark(journal, error),
        _ => {}
    }
}
