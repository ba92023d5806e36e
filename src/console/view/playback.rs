//! The playback bar: whether it is playing, and its position among the recording's alerts and actions.

use super::prelude::*;
use crate::console::commands::Command;

pub fn draw(painter: &mut Painter<'_>, area: Rect) {
    let state = painter.state;
    let theme = painter.theme;
    let Some(playback) = &state.playback else { return };
    let key = state.appearance.keymap.hint(Command::Freeze);
    let speed = playback.speed();
    let status = strong(match playback.playing {
        true => tr!(" {key} pauses  {speed}x ", key, speed),
        false => tr!(" {key} plays  {speed}x ", key, speed),
    });
    let [start, end] = [playback.start, playback.end]
        .map(|at| painter.dim(format!(" {} ", text::recent(text::time(at), state.snapshot().taken_at))));
    let length = |span: &Span<'_>| Length(span.width() as u16);
    let [left, first, track, last] =
        Layout::horizontal([length(&status), length(&start), Fill(1), length(&end)]).areas(area);
    let cell = |at: Millis| {
        (at - playback.start) * (i64::from(track.width) - 1).max(0) / (playback.end - playback.start).max(1)
    };
    let mut cells: Vec<Span<'static>> = vec![painter.dim("─"); track.width.into()];
    let marks = playback.marks.iter().map(|at| (*at, styled("┼", theme.warning)));
    for (at, symbol) in marks.chain([(playback.position, styled("●", Style::new().fg(theme.accent).bold()))]) {
        cells.get_mut(cell(at) as usize).into_iter().zip([symbol]).for_each(|(cell, symbol)| *cell = symbol);
    }
    painter.line(track, cells);
    [(left, status), (first, start), (last, end)].into_iter().for_each(|(place, span)| painter.line(place, span));
}
