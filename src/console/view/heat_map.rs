//! Every bucket of a sale at once. With more buckets than cells, a cell shows the worst of its share.

use ratatui::{layout::Rect, style::Style, text::Line};

use super::painter::{Painter, plain, styled};
use crate::{
    console::{commands::Screen, state::Target},
    domain::{
        BucketNo,
        snapshot::{BucketView, Condition, SaleView},
        text::{figure, language::tr},
    },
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

pub fn draw(painter: &mut Painter<'_>, area: Rect, sale: &SaleView, chosen: Option<BucketNo>) {
    let cells = usize::from(area.width.saturating_sub(2)) * usize::from(area.height.saturating_sub(2));
    let share = sale.buckets.len().div_ceil(cells.max(1));
    let title = if share > 1 { tr!("Heat map, {share} buckets a cell", share) } else { tr!("Heat map") };
    let legend = painter.stale_stock().unwrap_or(painter.dim(tr!("· dry ░▒▓█ full × drifted")));
    let inside = painter.panel(area, &title, Some(legend));
    // Tall cells end in a blank row, which the last of them does without.
    let roomier = cell_size(sale.buckets.len(), Rect { height: inside.height + 1, ..inside });
    let (width, height) = if roomier.1 > 2 { roomier } else { cell_size(sale.buckets.len(), inside) };
    let across = (inside.width / width).max(1);
    let theme = painter.theme;
    let most = sale.buckets.iter().filter_map(|bucket| bucket.redis_stock).max().unwrap_or(0).max(1);
    let worst = |bucket: &&BucketView| (bucket.state != Condition::Drifted, bucket.redis_stock);
    for (index, group) in (0..).zip(sale.buckets.chunks(share.max(1))) {
        let Some(bucket) = group.iter().min_by_key(worst) else { continue };
        let (shade, colour) = match bucket.redis_stock {
            _ if bucket.state == Condition::Drifted => ("×", theme.critical),
            None => ("?", theme.dim),
            Some(..=0) => ("·", if bucket.waiting_ms.is_some() { theme.warning } else { theme.dim }),
            Some(stock) => (
                ["░", "▒", "▓", "█"][((stock * 4 - 1) / most) as usize],
                if bucket.state == Condition::Low { theme.warning } else { theme.stock },
            ),
        };
        let place = Rect::new(
            inside.x + index % across * width,
            inside.y + index / across * height,
            width - u16::from(width > 2),
            height,
        );
        let place = place.intersection(inside);
        let is_chosen = group.iter().any(|bucket| Some(bucket.bucket) == chosen);
        let style = Style::new().fg(if is_chosen { theme.accent } else { colour });
        let mut lines: Vec<Line<'static>> =
            vec![styled(shade.repeat(place.width.into()), style).into(); usize::from(height - u16::from(height > 2))];
        if width >= 9 {
            let label = plain(format!(
                "#{} {}",
                bucket.bucket,
                if height > 1 { figure(bucket.redis_stock) } else { String::new() }
            ));
            let rest = if height > 1 {
                String::new()
            } else {
                shade.repeat(usize::from(place.width).saturating_sub(label.width()))
            };
            lines[0] = vec![if is_chosen { label.style(style.reversed()) } else { label }, styled(rest, style)].into();
        } else if is_chosen {
            lines[0] = styled("▸".repeat(place.width.into()), style.reversed()).into();
        }
        painter.lines(place, lines);
        painter.targets.push((place, Target::Row(Screen::Buckets, bucket.bucket.to_string())));
    }
}
