//! Draws an action's dialog. Its last row, which says what the keys do, is never cut off.

use unicode_width::UnicodeWidthStr;

use super::{painter::padded, prelude::*};
use crate::{
    actions::{Planned, Step},
    console::dialog::{Dialog, Stage},
    domain::{
        accountability::{lifecycle::Outcome, preview::Preview},
        text::harmless,
    },
    records::audit::SaleResult,
};

const WIDTH: u16 = 76;
/// A limit that is more than any screen can show.
const MOST_ROWS: usize = 200;

/// Lays out a preview's before and after values in columns.
pub fn changes(painter: &Painter<'_>, preview: &Preview, from: usize, width: u16) -> Vec<Line<'static>> {
    let rows: Vec<[String; 3]> =
        preview.changes().skip(from).take(MOST_ROWS).map(|change| change.cells().map(|cell| harmless(&cell))).collect();
    let widest = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let what = widest(0).min(usize::from(width) / 2);
    let before = widest(1);
    let line = |[name, old, new]: &[String; 3]| {
        let old = format!("  {}{old} → ", " ".repeat(before - old.width()));
        Line::from(vec![painter.dim(padded(name, what)), plain(old), strong(new)])
    };
    rows.iter().map(line).collect()
}

/// Keeps as many rows as fit in `room`, and adds a line that says how many of `all` are hidden.
fn page(painter: &Painter<'_>, mut rows: Vec<Line<'static>>, all: usize, room: usize) -> Vec<Line<'static>> {
    if all > room {
        rows.truncate(room.saturating_sub(1));
        rows.push(painter.dim(tr!("… {hidden} more: scroll with the arrows", hidden = all - rows.len())).into());
    }
    rows
}

fn results(painter: &Painter<'_>, dialog: &Dialog, room: usize) -> Vec<Line<'static>> {
    let row = |one: &SaleResult| {
        let tone = if one.outcome == Outcome::Done { Tone::Ok } else { Tone::Critical };
        Line::from(vec![painter.toned(mark(tone), tone), plain(format!(" {}  ", one.sale)), painter.dim(&one.summary)])
    };
    let rest = dialog.results.get(dialog.scrolled..).unwrap_or_default();
    page(painter, rest.iter().take(room).map(row).collect(), rest.len(), room)
}

/// Formats an error, which can have several lines: one for each problem in a file.
fn failure(painter: &Painter<'_>, error: &str, width: u16) -> Vec<Line<'static>> {
    let style = painter.theme.tone(Tone::Critical);
    format!("✖ {error}").lines().take(MOST_ROWS).flat_map(|line| wrapped(line, width, style)).collect()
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
        preview.notes().flat_map(|note| wrapped(&note, width, painter.theme.warning).into_iter().take(4)).collect();
    if !dialog.reason().is_empty() {
        rest.extend(
            wrapped(&tr!("Reason: {reason}", reason = dialog.reason()), width, Style::new()).into_iter().take(2),
        );
    }
    let fit = room.saturating_sub(lines.len() + rest.len());
    let all = preview.change_count().saturating_sub(dialog.scrolled);
    let rows = page(painter, changes(painter, preview, dialog.scrolled, width), all, fit);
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
            lines.extend(error.iter().flat_map(|error| failure(painter, error, width)));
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
            lines.push(match step {
                Step::Doing(what) => plain(format!("{what}…")).into(),
                Step::Through(sales, of) => {
                    let filled = bar(*sales as i64, *of as i64, width.saturating_sub(14));
                    vec![plain(format!("{sales}/{of} ")), styled(filled, theme.accent)].into()
                }
            });
            (lines, tr!("esc hide, and let it finish"))
        }
        Stage::Finished(_, Ok(receipt)) => {
            let mut lines = wrapped(&format!("● {}", receipt.done.summary), width, Style::new().bold());
            lines.extend(receipt.seq.map(|seq| painter.dim(tr!("Audit record {seq}", seq)).into()));
            lines.extend(results(painter, dialog, room.saturating_sub(lines.len()).min(12)));
            (lines, tr!("enter close"))
        }
        Stage::Finished(_, Err(error)) => {
            let mut lines = failure(painter, error, width);
            lines.extend(results(painter, dialog, room.saturating_sub(lines.len()).min(12)));
            (lines, tr!("r try again, counting once   esc close"))
        }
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
