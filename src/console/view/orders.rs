//! The Orders screen: the orders that are not placed, worst first, and the evidence for one of them.

use strum::VariantArray;

use super::{chrome, painter::padded, prelude::*};
use crate::{
    console::{
        commands::{Command, Screen},
        state::Inspected,
    },
    domain::stock::open_order::{Evidence, OpenOrder, OpenOrders, State},
};

/// A list that is older than this says so.
const FRESH: Millis = 3_000;
const POPUP_WIDTH: u16 = 78;
const LONGEST_BODY: usize = 20_000;

fn tone(state: State) -> Tone {
    if state.is_loss() { Tone::Critical } else { Tone::Unknown }
}

fn counts(painter: &Painter<'_>, found: &OpenOrders, width: u16) -> Vec<Line<'static>> {
    // Stockroom's own sales keep every accepted order in the journal, and their writer holds none for long.
    let can_occur = |state: &&State| !painter.offers(Offer::Journal) || ![State::Unsent, State::Held].contains(state);
    let piece = |state: &State| {
        let n = found.count(*state);
        let shown = if n == 0 && !found.unread.is_empty() { "?".into() } else { count(n as i64) };
        let style = if n > 0 && state.is_loss() { painter.theme.tone(Tone::Critical) } else { Style::new() };
        vec![styled(shown, style.bold()), styled(format!(" {}   ", state.name()), style)]
    };
    let mut lines = flow(State::VARIANTS.iter().filter(can_occur).map(piece), width);
    let left_out: usize = found.left_out.values().sum();
    lines.extend(
        (left_out > 0).then(|| {
            painter.dim(tr!("The recording had no room for {orders}.", orders = text::orders(left_out))).into()
        }),
    );
    let incomplete = found.unread.first().map(|why| tr!("The list may be incomplete, because {why}.", why));
    lines.extend(incomplete.iter().flat_map(|note| wrapped(note, width, painter.theme.warning)).take(2));
    lines
}

fn next_step(painter: &Painter<'_>, order: &OpenOrder) -> Span<'static> {
    match (order.remedy, &order.held_back) {
        (Some(remedy), _) => styled(remedy.name(), painter.theme.accent),
        (None, Some(_)) => painter.toned(tr!("held back"), Tone::Warning),
        (None, None) => painter.dim("-"),
    }
}

fn list(painter: &mut Painter<'_>, area: Rect, found: &OpenOrders) {
    let state = painter.state;
    let table = &state.orders;
    if table.shown.is_empty() {
        let key = state.appearance.keymap.hint(Command::Open);
        let remark = match state.filters.contains_key(&Screen::Orders) {
            true if state.has(Command::Find) => {
                tr!("No order in this list matches. Press {key} to look for that id among the placed orders too.", key)
            }
            true => tr!("Nothing matches the filter."),
            false if found.unread.is_empty() => tr!("Every accepted order is placed."),
            false => return,
        };
        return painter.remark(area, &remark);
    }
    // Every page has the same columns, whichever of the orders it shows.
    let sample = || found.orders.iter().take(100);
    let columns = [
        words(tr!("state"), 0),
        prose(tr!("order"), 0, 14).only_if(sample().any(|order| order.order.is_some())),
        prose(tr!("buyer"), 0, 12).only_if(sample().any(|order| order.buyer.is_some())),
        figures(tr!("units"), 0),
        figures(tr!("age"), 0),
        words(tr!("next step"), 0),
        prose(tr!("message"), 1, 24),
    ];
    let since_listed = state.now() - found.listed_at.timestamp_millis();
    let cells = |painter: &Painter<'_>, place: &usize| {
        let order = &found.orders[*place];
        let sign = match () {
            () if table.is_marked(*place) => "*",
            () if order.state.is_loss() => mark(Tone::Critical),
            () => " ",
        };
        let [id, buyer, message] = [&order.order, &order.buyer, &order.message].map(|id| id.as_deref().unwrap_or("-"));
        [
            painter.toned(format!("{sign} {}", order.state.name()), tone(order.state)),
            plain(id),
            plain(buyer),
            plain(count(order.units)),
            plain(text::span(order.age_ms + since_listed.max(0))),
            next_step(painter, order),
            painter.dim(message),
        ]
    };
    painter.choices(area, &columns, (&table.shown, table.index), cells, |index| Some(Target::Order(index)));
}

fn position(painter: &Painter<'_>, found: &OpenOrders) -> Span<'static> {
    let state = painter.state;
    let table = &state.orders;
    let age = state.now() - found.listed_at.timestamp_millis();
    let filter = state.filters.get(&Screen::Orders);
    let notes = [
        (age >= FRESH).then(|| tr!("as of {time}", time = text::clock(found.listed_at))),
        filter.map(|filter| format!("/{filter}")),
        (table.marks > 0).then(|| tr!("{n} marked", n = count(table.marks as i64))),
    ];
    let is_plain = notes.iter().all(Option::is_none);
    let [place, all] = [(table.index + 1).min(table.shown.len()), table.shown.len()].map(|n| count(n as i64));
    let note = Vec::from_iter(notes.into_iter().flatten().chain([format!("{place}/{all}")])).join(" · ");
    if is_plain { painter.dim(note) } else { styled(note, painter.theme.warning) }
}

pub fn draw(painter: &mut Painter<'_>, area: Rect) {
    let table = &painter.state.orders;
    let Some(sale) = &table.sale else {
        let inside = painter.panel(area, &tr!("Orders"), painter.stale_stock());
        return painter.remark(inside, &tr!("No sale to show."));
    };
    let title = tr!("{sale} · orders that are not placed", sale);
    let Some(found) = table.found() else {
        let inside = painter.panel(area, &title, None);
        let why = table.listing.as_ref().and_then(|listing| listing.as_ref().err().cloned());
        return painter.remark(inside, &why.unwrap_or(tr!("Reading the orders…")));
    };
    let about = table.chosen().map(|order| format!("{} {}", order.state.meaning(), order.next_step()));
    let about = about.map(|about| wrapped(&about, area.width.saturating_sub(2), Style::new())).unwrap_or_default();
    let about_height = if area.height >= 12 && !about.is_empty() { (about.len() as u16).clamp(2, 4) } else { 0 };
    let [top, bottom] = Layout::vertical([Fill(1), Length(about_height)]).areas(area);
    painter.lines(bottom.inner(ratatui::layout::Margin::new(1, 0)), about);
    let inside = painter.panel(top, &title, Some(position(painter, found)));
    let head = counts(painter, found, inside.width);
    let [head_area, rows] = Layout::vertical([Length(head.len() as u16), Fill(1)]).areas(inside);
    let counted = head.first().map_or(0, |line| chrome::width(&line.spans));
    painter.lines(head_area, head);
    if table.chosen().is_some() {
        let [_, beside] = Layout::horizontal([Length(counted + 3), Fill(1)]).areas(head_area);
        chrome::offer(painter, Rect { height: beside.height.min(1), ..beside }, [Command::Open]);
    }
    list(painter, rows, found);
}

/// Wraps text beside a label.
fn labelled(painter: &Painter<'_>, label: &str, words: &str, style: Style, width: u16) -> Vec<Line<'static>> {
    let mut lines = wrapped(words, width.saturating_sub(9), style);
    for (index, line) in lines.iter_mut().enumerate() {
        line.spans.insert(0, styled(padded(if index == 0 { label } else { "" }, 9), painter.theme.accent));
    }
    lines
}

pub fn evidence(painter: &mut Painter<'_>, area: Rect, inspected: &Inspected) {
    let Inspected { order, accepted_at, body, scrolled } = inspected;
    let state = painter.state;
    let width = POPUP_WIDTH.min(area.width).saturating_sub(4);
    let headline = format!("{}: {}", order.state.name(), order.state.meaning());
    let mut lines = wrapped(&headline, width, painter.theme.tone(tone(order.state)).bold());
    let next = if order.held_back.is_some() { painter.theme.tone(Tone::Warning) } else { Style::new() };
    lines.extend(wrapped(&order.next_step(), width, next));
    lines.push(Line::default());
    let [id, buyer] = [&order.order, &order.buyer].map(|id| id.as_deref().unwrap_or("?"));
    let accepted =
        tr!("{units}, accepted at {time}", units = text::units(order.units), time = text::clock(*accepted_at));
    let mut facts = Vec::from_iter(order.order.as_ref().map(|_| (tr!("order"), id.to_owned())));
    facts.push((tr!("buyer"), format!("{buyer} · {accepted}")));
    facts.extend(order.evidence().map(|Evidence { store, holds, read_at }| {
        (store.into(), holds + &read_at.map(|at| tr!(" Read at {time}.", time = text::clock(at))).unwrap_or_default())
    }));
    let body = match body {
        _ if state.playback.is_some() => tr!("A recording does not hold the messages."),
        None => tr!("Looking…"),
        Some(Ok(Some(body))) if body.len() > LONGEST_BODY => {
            format!("{}…", &body[..body.floor_char_boundary(LONGEST_BODY)])
        }
        Some(Ok(Some(body))) => body.clone(),
        Some(Ok(None)) => tr!("No store holds a message of this order."),
        Some(Err(error)) => error.clone(),
    };
    facts.push((tr!("message"), body));
    lines.extend(facts.iter().flat_map(|(label, words)| labelled(painter, label, words, Style::new(), width)));
    let title = match lines.len() + 4 > usize::from(area.height) {
        true => tr!("Evidence · up and down scroll · esc closes"),
        false => tr!("Evidence · esc closes"),
    };
    let inside = painter.popup(area, POPUP_WIDTH, lines.len() + 2, &title, painter.theme.accent);
    let [top, _, foot] = Layout::vertical([Fill(1), Length(1), Length(1)]).areas(inside);
    let skipped = (*scrolled).min(lines.len().saturating_sub(top.height.into()));
    painter.lines(top, lines.into_iter().skip(skipped));
    let is_action = |command: &Command| matches!(command, Command::Act(_)) && state.has(*command);
    chrome::offer(painter, foot, Screen::Orders.hints().into_iter().filter(is_action));
}
