//! Help, the palette, the filter line, and finding a buyer.

use tui_input::Input;

use super::{painter::padded, prelude::*};
use crate::{
    console::{
        commands::{Entry, Screen},
        state::Search,
    },
    domain::trace::Trace,
};

const HELP_COLUMN: u16 = 38;

/// A label and an input on the first row. Returns the rows below.
fn prompt(painter: &mut Painter<'_>, area: Rect, label: &str, input: &Input) -> Rect {
    let [first, rest] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    let [name, value] = Layout::horizontal([Length(plain(label).width() as u16), Fill(1)]).areas(first);
    painter.line(name, styled(label, painter.theme.accent));
    painter.input(value, input, true);
    rest
}

pub fn filter(painter: &mut Painter<'_>, area: Rect, input: &Input) {
    let help = match painter.state.screen {
        Screen::Audit => " operator: action: sale: since:10m until:10:03".into(),
        Screen::Orders => tr!(" an order's id, a buyer, or a state"),
        _ => String::new(),
    };
    bottom_line(painter, area, ["/", &help], input);
}

pub fn go_to(painter: &mut Painter<'_>, area: Rect, input: &Input) {
    bottom_line(painter, area, [&tr!("Go to: "), " 10:03  10:03:20  2027-01-31 10:03"], input);
}

fn bottom_line(painter: &mut Painter<'_>, area: Rect, [label, help]: [&str; 2], input: &Input) {
    painter.clear(area);
    let [line, note] =
        Layout::horizontal([Fill(1), Length((plain(help).width() as u16).min(area.width.saturating_sub(30)))])
            .areas(area);
    painter.line(note, painter.dim(help));
    prompt(painter, line, label, input);
}

pub fn help(painter: &mut Painter<'_>, area: Rect, scrolled: usize) {
    let keymap = &painter.state.appearance.keymap;
    let line = |entry: &Entry| {
        let keys = Some(keymap.keys(entry.command).join(" ")).filter(|keys| !keys.is_empty() && keys.len() < 12);
        Line::from(vec![
            styled(padded(&(keys.unwrap_or(keymap.hint(entry.command)) + " "), 13), painter.theme.accent),
            plain(entry.about()),
        ])
    };
    let lines: Vec<Line<'static>> = painter.state.commands().map(line).collect();
    let columns = (area.width.saturating_sub(4) / HELP_COLUMN).clamp(1, 3);
    let rows = lines.len().div_ceil(columns.into());
    let title = if rows + 2 > area.height.into() {
        tr!("Keys · up and down scroll · esc closes")
    } else {
        tr!("Keys · esc closes")
    };
    let inside = painter.popup(area, columns * HELP_COLUMN + 4, rows, &title, painter.theme.accent);
    let skipped = scrolled.min(rows.saturating_sub(inside.height.into()));
    for (place, lines) in Layout::horizontal(vec![Fill(1); columns.into()]).split(inside).iter().zip(lines.chunks(rows))
    {
        painter.lines(*place, lines.iter().skip(skipped).cloned());
    }
}

pub fn palette(painter: &mut Painter<'_>, area: Rect, input: &Input, index: usize) {
    let state = painter.state;
    let inside = painter.popup(area, 64, 13, &tr!("Commands"), painter.theme.accent);
    let rest = prompt(painter, inside, ": ", input);
    let found = state.matching_commands(input.value());
    if found.is_empty() {
        return painter.remark(rest, &tr!("No command matches."));
    }
    let cells = |painter: &Painter<'_>, entry: &&Entry| {
        [strong(entry.name), plain(entry.about()), painter.dim(state.appearance.keymap.keys(entry.command).join(" "))]
    };
    painter.choices(
        rest,
        &[words(String::new(), 0), prose(String::new(), 0, 10), words(String::new(), 1)],
        (&found, index),
        cells,
        |_| None,
    );
}

fn path(painter: &Painter<'_>, trace: &Trace, width: u16) -> Vec<Line<'static>> {
    let mut lines = wrapped(&format!("{} · {}: {}", trace.buyer, trace.sale, trace.answer), width, Style::new().bold());
    for (store, found) in [("Redis", &trace.redis), (trace.queue_name, &trace.queue), (say("ledger"), &trace.ledger)] {
        for (index, mut line) in wrapped(found, width.saturating_sub(8), Style::new()).into_iter().enumerate() {
            line.spans.insert(0, styled(padded(if index == 0 { store } else { "" }, 8), painter.theme.accent));
            lines.push(line);
        }
    }
    let earlier = trace.orders.iter().rev().filter(|order| Some(&order.order_id) != trace.order_id.as_ref());
    lines.extend(earlier.take(5).map(|order| {
        painter
            .dim(format!("{} {} {}", text::local_time(order.booked_at), <&str>::from(order.status), order.note))
            .into()
    }));
    lines
}

pub fn find(painter: &mut Painter<'_>, area: Rect, input: &Input, search: &Search) {
    let width = 76.min(area.width).saturating_sub(4);
    let body = match search {
        Search::Typing => vec![painter.dim(tr!("A buyer id or an order id, then enter.")).into()],
        Search::Running => vec![plain(tr!("Looking…")).into()],
        Search::Done(Err(error)) => wrapped(error, width, painter.theme.tone(Tone::Critical)),
        Search::Done(Ok(trace)) => path(painter, trace, width),
    };
    let title = tr!("Find in {sale} · esc closes", sale = painter.state.sale().map_or("-", |sale| sale.id.as_str()));
    let inside = painter.popup(area, 76, body.len() + 2, &title, painter.theme.accent);
    let rest = prompt(painter, inside, "> ", input);
    painter.lines(rest, std::iter::once(Line::default()).chain(body));
}
