//! Wall mode: the worst sale's figures, large enough to read across a room.

use font8x8::{BASIC_FONTS, UnicodeFonts};
use ratatui::symbols::pixel::QUADRANTS;

use super::{gap, prelude::*, stock};

/// The font sizes, as a character's width and height in cells. Only the first can be drawn in ASCII.
const SIZES: [(u16, u16); 3] = [(8, 8), (8, 4), (4, 4)];

/// One row of cells of a character from the font, whose characters have 8 by 8 pixels.
fn cells(character: char, row: u16, (width, height): (u16, u16)) -> impl Iterator<Item = char> {
    let pixels = BASIC_FONTS.get(character).unwrap_or_default();
    (0..width).map(move |column| {
        let corner = |index: u16| {
            let (x, y) = ((2 * column + index % 2) * 4 / width, (2 * row + index / 2) * 4 / height);
            usize::from(pixels[usize::from(y)] >> x & 1) << index
        };
        QUADRANTS[(0..4).map(corner).sum::<usize>()]
    })
}

fn large(painter: &mut Painter<'_>, area: Rect, text: String, colour: Color, longest: u16) {
    let sizes = if painter.state.appearance.ascii { &SIZES[..1] } else { &SIZES[..] };
    let style = Style::new().fg(colour).bold();
    match sizes.iter().find(|(width, height)| width * longest <= area.width && *height <= area.height) {
        Some(&size) => {
            let row = |row: u16| text.chars().flat_map(|character| cells(character, row, size)).collect::<String>();
            let rows = (0..size.1).map(|index| Line::from(styled(row(index), style)).centered());
            painter.lines(area.centered_vertically(Length(size.1)), rows);
        }
        None => painter.line(area.centered_vertically(Length(1)), Line::from(styled(text, style)).centered()),
    }
}

pub fn draw(painter: &mut Painter<'_>, area: Rect) {
    let state = painter.state;
    let Some(sale) = state.sale() else { return painter.remark(area, &tr!("No sale to show.")) };
    let chart_height = if area.height >= 40 { area.height - 28 } else { 0 };
    let [head, tiles, chart] = Layout::vertical([Length(4), Fill(1), Length(chart_height)]).areas(area);
    let inside = painter.panel(head, &stock::title(painter, sale), Some(stock::verdict(painter, sale)));
    let total = painter.offers(Offer::Total).then(|| plain(format!("{} {}  ", figure(sale.total), tr!("total"))));
    let outlook: Line<'static> = total.into_iter().chain(stock::outlook(painter, sale).map(strong)).collect();
    painter.lines(inside, [outlook, stock::bar(painter, sale, inside.width)]);
    let places =
        Layout::vertical([Fill(1); 2]).areas::<2>(tiles).map(|row| Layout::horizontal([Fill(1); 2]).areas::<2>(row));
    figures(painter, places.as_flattened(), sale);
    if chart_height > 0 && state.past().sales.contains_key(&sale.id) {
        gap::draw(painter, chart, Some(sale));
    }
}

/// Draws four figures, each in its own panel.
pub fn figures(painter: &mut Painter<'_>, places: &[Rect], sale: &SaleView) {
    let theme = painter.theme;
    let figures = [
        (tr!("sold"), sale.sold, theme.sold),
        (tr!("in Redis"), sale.in_redis, theme.stock),
        (tr!("in flight"), sale.in_flight, theme.in_flight),
        (tr!("oversold"), sale.oversold, if sale.oversold == Some(0) { theme.ok } else { theme.critical }),
    ];
    let needs = [Offer::Sold, Offer::RedisStock, Offer::InFlight, Offer::RedisStock];
    let figures: Vec<_> =
        figures.into_iter().zip(needs).filter(|tile| painter.offers(tile.1)).map(|tile| tile.0).collect();
    let longest = figures.iter().map(|tile| figure(tile.1).len()).max().unwrap_or(1) as u16;
    for ((name, value, colour), place) in figures.into_iter().zip(places) {
        let inside = painter.panel(*place, &name, painter.stale_stock());
        large(painter, inside, figure(value), colour, longest);
    }
}
