//! A heat map of a sale's buckets, or of all sales. If items outnumber cells, a cell shows the worst of its items.

use ratatui::layout::Margin;

use super::prelude::*;
use crate::{
    console::commands::Screen,
    domain::{BucketNo, snapshot::Condition},
};

/// The width and height of a cell, largest first. Those that are 9 or more wide are labelled.
const CELLS: [(u16, u16); 12] =
    [(24, 6), (19, 4), (19, 2), (12, 3), (9, 2), (9, 1), (6, 2), (4, 2), (4, 1), (3, 1), (2, 1), (1, 1)];

fn cell_size(buckets: usize, inside: Rect) -> (u16, u16) {
    CELLS
        .into_iter()
        .find(|(width, height)| usize::from(inside.width / width) * usize::from(inside.height / height) >= buckets)
        .unwrap_or((1, 1))
}

/// The height that the map needs, up to `most`.
pub fn height(buckets: usize, width: u16, most: u16) -> u16 {
    let inside = Rect::new(0, 0, width.saturating_sub(2), most.saturating_sub(2));
    let (cell_width, cell_height) = cell_size(buckets, inside);
    (buckets.div_ceil(usize::from(inside.width / cell_width).max(1)) as u16 * cell_height + 2
        - u16::from(cell_height > 2))
    .min(most)
}

pub struct Tile {
    pub shade: &'static str,
    pub colour: Color,
    /// The label is drawn only if there is room. Its second part needs a tall cell.
    pub label: [String; 2],
    pub is_chosen: bool,
    pub target: Target,
}

/// Returns one of four shades, from a quarter full or less up to full.
pub fn shade(part: i64, whole: i64) -> &'static str {
    ["░", "▒", "▓", "█"][((part * 4 - 1) / whole.max(1)).clamp(0, 3) as usize]
}

/// How many items a cell stands for.
pub fn share(items: usize, inside: Rect) -> usize {
    items.div_ceil((inside.area() as usize).max(1)).max(1)
}

/// `tile` gets the items of one cell.
pub fn tiles<T>(painter: &mut Painter<'_>, inside: Rect, items: &[T], tile: impl Fn(&[T]) -> Option<Tile>) {
    // Tall cells end in a blank row, which the bottom cells do not need.
    let roomier = cell_size(items.len(), Rect { height: inside.height + 1, ..inside });
    let (width, height) = if roomier.1 > 2 { roomier } else { cell_size(items.len(), inside) };
    let across = (inside.width / width).max(1);
    for (index, group) in (0..).zip(items.chunks(share(items.len(), inside))) {
        let Some(Tile { shade, colour, label: [name, figure], is_chosen, target }) = tile(group) else { continue };
        let place = Rect::new(
            inside.x + index % across * width,
            inside.y + index / across * height,
            width - u16::from(width > 2),
            height,
        );
        let place = place.intersection(inside);
        let style = Style::new().fg(if is_chosen { painter.theme.accent } else { colour });
        let mut lines: Vec<Line<'static>> =
            vec![styled(shade.repeat(place.width.into()), style).into(); usize::from(height - u16::from(height > 2))];
        let label = plain(if height > 1 { format!("{name} {figure}") } else { name });
        // A label that would leave no room for the shade is left out.
        if width >= 9 && (height > 1 || label.width() < usize::from(place.width)) {
            let room = usize::from(place.width).saturating_sub(label.width());
            let rest = if height > 1 { String::new() } else { format!("{:>room$}", shade.repeat((room - 1).max(1))) };
            lines[0] = vec![if is_chosen { label.style(style.reversed()) } else { label }, styled(rest, style)].into();
        } else if is_chosen {
            lines[0] = styled("▸".repeat(place.width.into()), style.reversed()).into();
        }
        painter.lines(place, lines);
        painter.targets.push((place, target));
    }
}

pub fn draw(painter: &mut Painter<'_>, area: Rect, sale: &SaleView, chosen: Option<BucketNo>) {
    let share = share(sale.buckets.len(), area.inner(Margin::new(1, 1)));
    let title = if share > 1 { tr!("Heat map, {share} buckets a cell", share) } else { tr!("Heat map") };
    let legend = painter.stale_stock().unwrap_or(painter.dim(tr!("· dry ░▒▓█ full × drifted")));
    let inside = painter.panel(area, &title, Some(legend));
    let theme = painter.theme;
    let most = sale.buckets.iter().filter_map(|bucket| bucket.redis_stock).max().unwrap_or(0);
    tiles(painter, inside, &sale.buckets, |group| {
        let bucket = group.iter().min_by_key(|bucket| (bucket.state != Condition::Drifted, bucket.redis_stock))?;
        let (shade, colour) = match bucket.redis_stock {
            _ if bucket.state == Condition::Drifted => ("×", theme.critical),
            None => ("?", theme.dim),
            Some(..=0) => ("·", if bucket.waiting_ms.is_some() { theme.warning } else { theme.dim }),
            Some(stock) => {
                (shade(stock, most), if bucket.state == Condition::Low { theme.warning } else { theme.stock })
            }
        };
        Some(Tile {
            shade,
            colour,
            label: [format!("#{}", bucket.bucket), figure(bucket.redis_stock)],
            is_chosen: group.iter().any(|bucket| Some(bucket.bucket) == chosen),
            target: Target::Row(Screen::Buckets, bucket.bucket.to_string()),
        })
    });
}
