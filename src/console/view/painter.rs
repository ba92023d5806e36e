//! The drawing helpers that every screen uses. All text passes through here and is sanitized.

use std::fmt::Display;

use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Position, Rect},
    style::{Color, Style},
    text::{Line, Span},
    widgets::{Block, BorderType, Clear, Padding, Widget},
};
use tui_input::Input;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::{
    console::{
        state::{State, Target},
        theme::Theme,
    },
    domain::{
        snapshot::{Health, Source, Tone, offer::Offer},
        text::{self, harmless, language::tr},
    },
};

pub struct Painter<'a> {
    pub buffer: &'a mut Buffer,
    pub state: &'a State,
    pub theme: Theme,
    pub targets: Vec<(Rect, Target)>,
    pub cursor: Option<Position>,
}

pub fn styled(text: impl Display, style: impl Into<Style>) -> Span<'static> {
    Span::styled(harmless(&text.to_string()), style)
}

/// Puts pieces side by side, and starts a line where the next does not fit.
pub fn flow(pieces: impl IntoIterator<Item = Vec<Span<'static>>>, width: u16) -> Vec<Line<'static>> {
    let mut lines: Vec<Line<'static>> = Vec::new();
    for piece in pieces.into_iter().map(Line::from) {
        match lines.last_mut().filter(|line| line.width() + piece.width() <= usize::from(width) + 1) {
            Some(line) => line.spans.extend(piece.spans),
            None => lines.push(piece),
        }
    }
    for last in lines.iter_mut().filter_map(|line| line.spans.last_mut()) {
        last.content = last.content.trim_end().to_owned().into();
    }
    lines
}

pub fn plain(text: impl Display) -> Span<'static> {
    styled(text, Style::new())
}

pub fn strong(text: impl Display) -> Span<'static> {
    styled(text, Style::new().bold())
}

pub fn wrapped(text: &(impl Display + ?Sized), width: u16, style: impl Into<Style> + Copy) -> Vec<Line<'static>> {
    // A figure stays on one line with its unit.
    let text = [" s", " min"].iter().fold(harmless(&text.to_string()), |text, unit| {
        ('0'..='9')
            .fold(text, |text, digit| text.replace(&format!("{digit}{unit}"), &format!("{digit}\u{a0}{}", &unit[1..])))
    });
    let lines = textwrap::wrap(&text, usize::from(width.max(2)));
    lines.into_iter().map(|line| styled(line.replace('\u{a0}', " "), style).into()).collect()
}

/// Cuts a line to `width` with an ellipsis, so that a cut figure never passes for a smaller one.
pub fn fitted(mut line: Line<'static>, width: u16) -> Line<'static> {
    if line.width() <= usize::from(width) {
        return line;
    }
    let mut room = usize::from(width).checked_sub(1);
    for span in &mut line.spans {
        let fits = |grapheme: &&str| {
            room = room.and_then(|room| room.checked_sub(grapheme.width()));
            room.is_some()
        };
        span.content = span.content.graphemes(true).take_while(fits).collect::<String>().into();
    }
    line.spans.push("…".into());
    line
}

pub fn padded(text: &str, width: usize) -> String {
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}

/// Each state has a shape as well as a colour.
pub fn mark(tone: Tone) -> &'static str {
    match tone {
        Tone::Ok => "●",
        Tone::Unknown => "?",
        Tone::Warning => "▲",
        Tone::Critical => "✖",
    }
}

pub fn bar(value: i64, most: i64, width: u16) -> String {
    let cells = (value.max(0) as f64 / most.max(1) as f64 * f64::from(width)).ceil() as usize;
    "█".repeat(cells.min(width.into()))
}

pub fn sparkline(values: &[Option<i64>]) -> String {
    const STEPS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let most = values.iter().flatten().copied().max().unwrap_or(0).max(10);
    values
        .iter()
        .map(|value| value.map_or(' ', |value| STEPS[((value.max(0) * 7 + most - 1) / most) as usize]))
        .collect()
}

pub fn per_second(rate: Option<f64>) -> String {
    text::figure(rate.map(|rate| rate.max(0.0).round() as i64))
}

impl<'a> Painter<'a> {
    pub fn new(buffer: &'a mut Buffer, state: &'a State) -> Self {
        Self { buffer, state, theme: state.appearance.theme, targets: Vec::new(), cursor: None }
    }

    pub fn offers(&self, offer: Offer) -> bool {
        self.state.snapshot().offers(offer)
    }

    pub fn dim(&self, text: impl Display) -> Span<'static> {
        styled(text, self.theme.dim)
    }

    pub fn toned(&self, text: impl Display, tone: Tone) -> Span<'static> {
        styled(text, self.theme.tone(tone))
    }

    pub fn line(&mut self, area: Rect, line: impl Into<Line<'static>>) {
        fitted(line.into(), area.width).render(area, self.buffer);
    }

    pub fn lines(&mut self, area: Rect, lines: impl IntoIterator<Item = Line<'static>>) {
        area.rows().zip(lines).for_each(|(row, line)| self.line(row, line));
    }

    /// Draws a dim message in place of an empty list.
    pub fn remark(&mut self, area: Rect, text: &str) {
        self.lines(area, wrapped(text, area.width, self.theme.dim));
    }

    /// Draws a panel and returns its inner area. `note` goes in the top right corner.
    pub fn panel(&mut self, area: Rect, title: &str, note: Option<Span<'static>>) -> Rect {
        let border =
            if self.state.session.confirmation_word.is_some() { self.theme.critical } else { self.theme.border };
        self.frame(area, Block::bordered().border_style(border), title, note)
    }

    fn frame(&mut self, area: Rect, mut block: Block<'static>, title: &str, note: Option<Span<'static>>) -> Rect {
        let spaced = |span: Span<'static>, width: u16| {
            let mut line = fitted(span.into(), width.saturating_sub(2));
            line.spans.insert(0, " ".into());
            line.spans.push(" ".into());
            line
        };
        let mut room = area.width.saturating_sub(2);
        if let Some(note) = note {
            let note = spaced(note, room);
            room = room.saturating_sub(note.width() as u16);
            block = block.title_top(note.style(self.theme.text).right_aligned());
        }
        block = block.title_top(spaced(styled(title, Style::new().fg(self.theme.accent).bold()), room));
        let inside = block.inner(area);
        block.render(area, self.buffer);
        inside.intersection(area)
    }

    pub fn clear(&mut self, area: Rect) {
        Clear.render(area, self.buffer);
        self.buffer.set_style(area, Style::new().fg(self.theme.text).bg(self.theme.background));
    }

    /// A box in the middle of `area`, with `rows` inside if there is room.
    pub fn popup(&mut self, area: Rect, width: u16, rows: usize, title: &str, colour: Color) -> Rect {
        let place =
            area.centered(Constraint::Length(width), Constraint::Length(rows.min(1_000) as u16 + 2)).intersection(area);
        // A wide character just outside would spill over the border.
        for y in place.top()..place.bottom() {
            if let Some(cell) = place
                .x
                .checked_sub(1)
                .and_then(|x| self.buffer.cell_mut((x, y)))
                .filter(|cell| cell.symbol().width() > 1)
            {
                cell.set_char(' ');
            }
        }
        self.clear(place);
        let block =
            Block::bordered().border_type(BorderType::Double).border_style(colour).padding(Padding::horizontal(1));
        self.frame(place, block, title, None)
    }

    pub fn input(&mut self, area: Rect, input: &Input, focused: bool) {
        let before: String = input.value().chars().take(if focused { input.cursor() } else { 0 }).collect();
        let mut column = harmless(&before).width();
        let mut hidden = 0;
        for grapheme in before.graphemes(true) {
            if column < usize::from(area.width) {
                break;
            }
            (column, hidden) = (column.saturating_sub(harmless(grapheme).width()), hidden + grapheme.len());
        }
        self.buffer.set_style(area, if focused { Style::new().underlined() } else { Style::new() });
        self.line(area, plain(&input.value()[hidden..]));
        if focused && !area.is_empty() {
            self.cursor = Some(Position::new(area.x + column as u16, area.y));
        }
    }

    /// Says how old the figures are, if one of their sources is not answering.
    pub fn stale(&self, sources: &[&Source]) -> Option<Span<'static>> {
        let down = sources.iter().filter(|source| source.state == Health::Down);
        let note = match down.map(|source| source.age_ms).max()? {
            Some(age) => tr!("stale {age}", age = text::span(age)),
            None => tr!("no data"),
        };
        Some(self.toned(note, Tone::Warning))
    }

    pub fn stale_stock(&self) -> Option<Span<'static>> {
        let sources = &self.state.snapshot().sources;
        self.stale(&[&sources.redis, &sources.ledger])
    }
}
