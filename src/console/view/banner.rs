//! The banner: what is worst right now, and the keys that lead on from it. It grows until its whole text fits.

use super::{
    chrome::{put, width},
    prelude::*,
};
use crate::{
    console::commands::{Command, Screen},
    domain::{
        drift::finding::Cure,
        snapshot::{Cause, Diagnosis, incident::BACKLOG},
    },
};

/// From this width most texts fit on one row, so that a calm banner needs no second one.
const WIDE: u16 = 170;

type Key = (Command, Vec<Span<'static>>);

pub struct Banner {
    label: Span<'static>,
    lines: Vec<Line<'static>>,
    keys: Vec<Key>,
    clock: Vec<Span<'static>>,
    pub height: u16,
}

/// What the key that runs a diagnosis's cure is called.
pub fn cure_label(diagnosis: &Diagnosis) -> Option<String> {
    let command = match diagnosis.action? {
        Cure::Repair if diagnosis.free => "repair --free",
        Cure::Repair => "repair",
        Cure::Replay => "replay",
        Cure::Restock => "restock",
        Cure::Rebalance => "rebalance",
        Cure::Recover => "recover",
        Cure::Decide => "decide",
        Cure::ByHand => return None,
    };
    Some(tr!("preview {command}", command))
}

fn keys(painter: &Painter<'_>) -> Vec<Key> {
    let state = painter.state;
    let snapshot = state.snapshot();
    let is_about_orders = snapshot.diagnosis.cause == Some(Cause::LostMessages)
        || snapshot.incidents.first().is_some_and(|worst| worst.id == BACKLOG);
    let others = snapshot.incidents.len().saturating_sub(1);
    let all = [
        (Command::Fix, cure_label(&snapshot.diagnosis)),
        (Command::Show(Screen::Orders), is_about_orders.then(|| tr!("list the orders"))),
        (Command::Show(Screen::Alerts), (others > 0).then(|| tr!("other incidents: {n}", n = others))),
    ];
    let key = |(command, label): (Command, Option<String>)| {
        let is_here = command == Command::Show(state.screen) && !state.appearance.wall;
        let label = label.filter(|_| state.has(command) && !is_here)?;
        let key =
            styled(format!(" {}", state.appearance.keymap.hint(command)), Style::new().fg(painter.theme.accent).bold());
        Some((command, vec![key, plain(format!(" {label} "))]))
    };
    all.into_iter().filter_map(key).collect()
}

impl Banner {
    /// `clock` is drawn in the last row's corner. It is empty if the header has room for it.
    pub fn new(painter: &Painter<'_>, screen: Rect, clock: Vec<Span<'static>>) -> Self {
        let diagnosis = &painter.state.snapshot().diagnosis;
        let tone = diagnosis.tone;
        let style = painter.theme.tone(tone);
        let is_alarm = tone >= Tone::Warning;
        let label =
            styled(format!(" {} {} ", mark(tone), tone.word()), if is_alarm { style.reversed() } else { style.bold() });
        let room = screen.width.saturating_sub(label.width() as u16 + 1);
        let style = if is_alarm { style } else { Style::new() };
        let mut lines = wrapped(&diagnosis.text, room, style);
        let most = usize::from(screen.height / 4).max(2);
        if lines.len() > most {
            let tail: Vec<String> = lines.drain(most - 1..).map(|line| line.to_string()).collect();
            lines.push(styled(tail.join(" "), style).into());
        }
        let keys = keys(painter);
        let after_text = keys.iter().map(|key| width(&key.1)).sum::<u16>() + width(&clock);
        let last = lines.last().map_or(0, |line| width(&line.spans));
        if after_text > 0 && last + 1 + after_text > room {
            lines.push(Line::default());
        }
        let height = (lines.len() as u16).max(if screen.width >= WIDE { 1 } else { 2 });
        Self { label, lines, keys, clock, height }
    }

    pub fn draw(self, painter: &mut Painter<'_>, area: Rect) {
        let Some(last_row) = area.rows().next_back() else { return };
        let first = put(painter, Rect { height: 1, ..area }, vec![self.label, plain(" ")], None);
        let taken = self.lines.get(usize::from(area.height) - 1).map_or(0, |line| width(&line.spans));
        painter.lines(Rect { height: area.height, ..first }, self.lines);
        // A key's own leading space stands in the gap after the label.
        let indent = (first.x - area.x + taken + u16::from(taken > 0) * 2).saturating_sub(1);
        let [_, mut rest, corner] =
            Layout::horizontal([Length(indent), Fill(1), Length(width(&self.clock))]).areas(last_row);
        put(painter, corner, self.clock, None);
        for (command, spans) in self.keys {
            rest = put(painter, rest, spans, Some(command));
        }
    }
}
