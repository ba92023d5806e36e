//! Draws an action's dialog. Its last row, which says what the keys do, is never cut off.

use ratatui::{
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::Style,
    text::Line,
};
use unicode_width::UnicodeWidthStr;

use super::painter::{Painter, padded, plain, strong, styled, wrapped};
use crate::{
    actions::Planned,
    console::dialog::{Dialog, Stage},
    domain::{
        accountability::preview::Preview,
        snapshot::Tone,
        text::{harmless, language::tr},
    },
};

const WIDTH: u16 = 76;

/// Before and after, in columns.
pub fn changes(painter: &Painter<'_>, preview: &Preview, width: u16) -> Vec<Line<'static>> {
    let rows: Vec<[String; 3]> =
        preview.changes().map(|c| [c.what, c.before, c.after].map(|cell| harmless(&cell.to_string()))).collect();
    let widest = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let what = widest(0).min(usize::from(width) / 2);
    let before = widest(1);
    let line = |[name, old, new]: &[String; 3]| {
        let old = format!("  {}{old} → ", " ".repeat(before - old.width()));
        Line::from(vec![painter.dim(padded(name, what)), plain(old), strong(new)])
    };
    rows.iter().map(line).collect()
}

fn previewed(painter: &Painter<'_>, dialog: &Dialog, planned: &Planned, width: u16, room: usize) -> Vec<Line<'static>> {
    let preview = &planned.preview;
    let consent = dialog.consent();
    let mut lines = wrapped(&preview.title(), width, Style::new().bold());
    if let Some(note) = planned.approval_note(&consent) {
        let way_round = if consent.emergency.is_none() { tr!(" In an emergency, press !") } else { String::new() };
        lines.extend(wrapped(&(note + &way_round), width, painter.theme.tone(Tone::Critical)));
    }
    let mut rest: Vec<Line<'static>> =
        preview.notes().flat_map(|note| wrapped(&note, width, painter.theme.warning)).collect();
    if !dialog.reason().is_empty() {
        rest.extend(
            wrapped(&tr!("Reason: {reason}", reason = dialog.reason()), width, Style::new()).into_iter().take(2),
        );
    }
    let mut rows = changes(painter, preview, width);
    let fit = room.saturating_sub(lines.len() + rest.len());
    if rows.len() > fit {
        let hidden = rows.split_off(fit.saturating_sub(1)).len();
        rows.push(painter.dim(tr!("… {hidden} more", hidden)).into());
    }
    lines.extend(rows.into_iter().chain(rest));
    lines
}

pub fn draw(painter: &mut Painter<'_>, area: Rect, dialog: &Dialog) {
    let session = &painter.state.session;
    let theme = painter.theme;
    let width = WIDTH.min(area.width).saturating_sub(4);
    let room = usize::from(area.height.saturating_sub(4));
    let mut typed = None;
    let (body, keys): (Vec<Line<'static>>, String) = match &dialog.stage {
        Stage::Editing(error) => {
            let mut lines = vec![Line::default(); dialog.fields.len()];
            lines.extend(
                error.iter().flat_map(|error| wrapped(&format!("✖ {error}"), width, theme.tone(Tone::Critical))),
            );
            (lines, tr!("enter next, then preview   tab move   esc cancel"))
        }
        Stage::Planning => (vec![plain(tr!("Working out the preview…")).into()], tr!("esc cancel")),
        Stage::Confirming(planned, input) => {
            let word = session.confirmation_word.as_ref().filter(|_| !planned.instruction.only_looks());
            typed = word.map(|_| input);
            let keys = word.map_or(tr!("y confirm   tab edit   esc cancel"), |word| {
                tr!("PRODUCTION: type {word}, then enter: ", word)
            });
            (previewed(painter, dialog, planned, width, room), keys)
        }
        Stage::Running(planned, step) => {
            let mut lines = wrapped(&planned.preview.title(), width, Style::new().bold());
            lines.push(plain(format!("{step}…")).into());
            (lines, tr!("esc hide, and let it finish"))
        }
        Stage::Finished(_, Ok(receipt)) => {
            let mut lines = wrapped(&format!("● {}", receipt.done.summary), width, Style::new().bold());
            lines.extend(receipt.seq.map(|seq| painter.dim(tr!("Audit record {seq}", seq)).into()));
            (lines, tr!("enter close"))
        }
        Stage::Finished(_, Err(error)) => (
            wrapped(&format!("✖ {error}"), width, theme.tone(Tone::Critical)),
            tr!("r try again, counting once   esc close"),
        ),
    };
    let colour = if session.confirmation_word.is_some() { theme.critical } else { theme.accent };
    let inside = painter.popup(area, WIDTH, body.len() + 2, &dialog.title, colour);
    let [top, foot] = Layout::vertical([Fill(1), Length(1)]).areas(inside);
    painter.lines(top, body);
    let [prompt, answer] = Layout::horizontal([Length(keys.width() as u16), Fill(1)]).areas(foot);
    painter.line(prompt, styled(keys, colour));
    if let Some(input) = typed {
        painter.input(answer, input, true);
    }
    if let Stage::Editing(_) = dialog.stage {
        let widest = dialog.fields.iter().map(|field| field.0.width()).max().unwrap_or(0) as u16;
        for (index, (row, (label, input))) in top.rows().zip(&dialog.fields).enumerate() {
            let [name, value] = Layout::horizontal([Length(widest + 4), Fill(1)]).areas(row);
            let focused = index == dialog.focus;
            painter.line(name, if focused { strong(format!("▸ {label}")) } else { painter.dim(format!("  {label}")) });
            painter.input(value, input, focused);
        }
    }
}
