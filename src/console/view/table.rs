//! A table that drops its least important columns when space is short, and draws only the rows in view.

use ratatui::{
    layout::Rect,
    style::Style,
    text::{Line, Span},
};

use super::painter::{Painter, fitted, plain, styled};
use crate::{
    console::{rows::Rows, state::Target},
    domain::text::language::tr,
};

pub struct Column {
    heading: String,
    figures: bool,
    /// Columns with a higher rank are dropped first.
    rank: u8,
    /// The width that free text can be cut to.
    least: Option<u16>,
    shown: bool,
}

impl Column {
    pub fn only_if(self, shown: bool) -> Self {
        Self { shown, ..self }
    }
}

pub fn words(heading: String, rank: u8) -> Column {
    Column { heading, figures: false, rank, least: None, shown: true }
}

pub fn figures(heading: String, rank: u8) -> Column {
    Column { figures: true, ..words(heading, rank) }
}

pub fn prose(heading: String, rank: u8, least: u16) -> Column {
    Column { least: Some(least), ..words(heading, rank) }
}

/// Computes the column widths. A dropped column gets 0.
fn widths(columns: &[Column], rows: &[Vec<Span<'static>>], room: u16) -> (Vec<u16>, u16) {
    let natural = Vec::from_iter(columns.iter().enumerate().map(|(index, column)| {
        let widest = rows.iter().map(|row| row[index].width()).max().unwrap_or(0);
        widest.max(plain(&column.heading).width()).min(if column.shown { 1_000 } else { 0 }) as u16
    }));
    let least = |(column, natural): (&Column, &u16)| column.least.unwrap_or(u16::MAX).min(*natural);
    let mut widths: Vec<u16> = columns.iter().zip(&natural).map(least).collect();
    let used = |widths: &[u16], gap: u16| {
        widths.iter().filter(|width| **width > 0).map(|width| width + gap).sum::<u16>().saturating_sub(gap)
    };
    while used(&widths, 1) > room
        && let Some(least_needed) = (0..columns.len())
            .filter(|index| widths[*index] > 0 && columns[*index].rank > 0)
            .max_by_key(|index| columns[*index].rank)
    {
        widths[least_needed] = 0;
    }
    let gap = [4, 3].into_iter().find(|gap| used(&natural, *gap) <= room).unwrap_or(if used(&widths, 2) <= room {
        2
    } else {
        1
    });
    for index in 0..columns.len() {
        if widths[index] > 0 {
            widths[index] = natural[index].min(widths[index] + room.saturating_sub(used(&widths, gap)));
        }
    }
    (widths, gap)
}

impl Painter<'_> {
    /// Rows from the top of `area`, with a heading if any column has one. Returns where the rows are.
    pub fn grid<const N: usize>(
        &mut self,
        area: Rect,
        columns: &[Column; N],
        rows: Vec<[Span<'static>; N]>,
    ) -> Vec<Rect> {
        self.draw_grid(area, columns, rows.into_iter().map(Vec::from).collect())
    }

    fn draw_grid(&mut self, area: Rect, columns: &[Column], rows: Vec<Vec<Span<'static>>>) -> Vec<Rect> {
        let (widths, gap) = widths(columns, &rows, area.width);
        let has_heading = columns.iter().any(|column| !column.heading.is_empty());
        let heading =
            has_heading.then(|| columns.iter().map(|column| styled(&column.heading, self.theme.dim)).collect());
        let mut places = Vec::new();
        for (place, cells) in area.rows().zip(heading.into_iter().chain(rows)) {
            let mut x = place.x;
            for ((cell, column), width) in
                cells.into_iter().zip(columns).zip(widths.iter().copied()).filter(|cell| cell.1 > 0)
            {
                let spot = Rect { x, width, ..place }.intersection(place);
                let line = fitted(Line::from(cell), spot.width);
                self.line(spot, if column.figures { line.right_aligned() } else { line });
                x = x.saturating_add(width + gap);
            }
            places.push(place);
        }
        places.split_off(usize::from(has_heading).min(places.len()))
    }

    /// Draws a table with a selected row, and turns the page as the selection moves.
    pub fn choices<T, const N: usize>(
        &mut self,
        area: Rect,
        columns: &[Column; N],
        (items, chosen): (&[T], usize),
        cells: impl Fn(&Self, &T) -> [Span<'static>; N],
        target: impl Fn(usize) -> Option<Target>,
    ) {
        let headed = u16::from(columns.iter().any(|column| !column.heading.is_empty()));
        let page = usize::from(area.height.saturating_sub(headed)).max(1);
        let first = chosen / page * page;
        let rows = items.iter().skip(first).take(page).map(|item| cells(self, item).into()).collect();
        self.draw_page(area, columns, rows, (first, chosen), &target);
    }

    fn draw_page(
        &mut self,
        area: Rect,
        columns: &[Column],
        rows: Vec<Vec<Span<'static>>>,
        (first, chosen): (usize, usize),
        target: &dyn Fn(usize) -> Option<Target>,
    ) {
        let inside = Rect { x: area.x + 1, width: area.width.saturating_sub(1), ..area }.intersection(area);
        for (index, place) in (first..).zip(self.draw_grid(inside, columns, rows)) {
            let place = Rect { x: area.x, width: area.width, ..place };
            if index == chosen {
                self.line(Rect { width: area.width.min(1), ..place }, "▸");
                self.buffer.set_style(place, Style::new().fg(self.theme.accent).reversed());
            }
            self.targets.extend(target(index).map(|target| (place, target)));
        }
    }

    pub fn table<T: Clone, const N: usize>(
        &mut self,
        area: Rect,
        columns: &[Column; N],
        rows: &Rows<T>,
        cells: impl Fn(&Self, T) -> [Span<'static>; N],
    ) {
        if rows.items.is_empty() && self.state.filters.contains_key(&rows.screen) {
            return self.remark(area, &tr!("Nothing matches the filter."));
        }
        let target = |index: usize| Some(Target::Row(rows.screen, rows.key(index)?));
        self.choices(area, columns, (&rows.items, rows.index), |painter, item| cells(painter, item.clone()), target);
    }

    /// Formats the filter, and the selection's position among the rows.
    pub fn position<T>(&self, rows: &Rows<T>) -> Option<Span<'static>> {
        let place = format!("{}/{}", (rows.index + 1).min(rows.items.len()), rows.items.len());
        Some(match self.state.filters.get(&rows.screen) {
            Some(filter) => styled(format!("/{filter} {place}"), self.theme.warning),
            None => self.dim(place),
        })
    }
}
