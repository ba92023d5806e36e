//! From an event to the next state. It returns effects, and performs none.

use std::{
    cmp::Reverse,
    sync::Arc,
    time::{Duration, Instant},
};

use crossterm::event::{self, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;
use serde::Deserialize;

use super::{
    commands::{Command, Screen},
    dialog::{self, Dialog, Reaction, Stage},
    messages::{Effect, Event},
    order_table::OrderTable,
    state::{Overlay, Search, State, Target},
};
use crate::{
    actions::{Action, kinds::Reconcile},
    domain::{
        Millis,
        drift::finding::Report,
        ids::{OpId, Seq},
        snapshot::Snapshot,
        sorting::MergeSort,
    },
    records::audit::{AuditView, Operation},
};

/// Keys closer together than this were pasted into a terminal that does not mark pastes.
const FASTEST_TYPING: Duration = Duration::from_millis(4);
const NOTICE_LASTS: Millis = 10_000;
const JOURNAL_TAIL: i64 = 50;
const MOST_SCROLLED: usize = 300;

pub fn update(state: &mut State, event: Event) -> Vec<Effect> {
    let mut effects = Vec::new();
    let rereads = matches!(event, Event::Snapshot(_));
    let bucket_before = state.chosen.get(&Screen::Buckets).cloned();
    match event {
        Event::Input(event::Event::Key(key), at) if key.kind != KeyEventKind::Release => {
            effects.extend(on_key(state, key, at))
        }
        Event::Input(event::Event::Mouse(mouse), _) => effects.extend(on_mouse(state, mouse)),
        Event::Input(event::Event::Paste(text), _) => on_paste(state, &text),
        Event::Input(..) => {}
        Event::Snapshot(snapshot) => effects = on_snapshot(state, snapshot),
        Event::AuditView(audit_view) => {
            let is_new = |request: &Operation| request.seq > state.audit_view.head.seq;
            effects.extend((state.appearance.bell && audit_view.awaiting().any(is_new)).then_some(Effect::Bell));
            take_audit_view(state, audit_view);
        }
        Event::Operator(name) => state.session.operator = name,
        Event::SetAside(messages) => state.set_aside = messages,
        Event::Journal(bucket, entries) => (state.journal, state.reading_journal) = (Some((bucket, entries)), false),
        Event::Orders(sale, listing) => {
            let is_frozen = state.frozen.is_some() && state.orders.listing.is_some();
            if state.orders.sale == Some(sale) && !is_frozen {
                state.orders.take(listing);
            }
        }
        Event::Message(name, body) => {
            if let Overlay::Evidence(inspected) = &mut state.overlay
                && inspected.order.name() == name
            {
                inspected.body = Some(body);
            }
        }
        Event::Verified(chain) => {
            (state.chain, state.verified_at) = (Some(chain), Some(state.live.taken_at.timestamp_millis()))
        }
        Event::Traced(trace) => {
            if let Overlay::Find(_, search @ Search::Running) = &mut state.overlay {
                *search = Search::Done(trace);
            }
        }
        Event::Planned(op, planned) => {
            dialog_of(state, &op).into_iter().zip([planned]).for_each(|(dialog, planned)| dialog.planned(planned))
        }
        Event::Progress(op, step) => {
            if let Some(Dialog { stage: Stage::Running(_, shown), .. }) = dialog_of(state, &op) {
                *shown = step;
            }
        }
        Event::Finished(op, result) => {
            // In read-only mode a reconciliation is not stored, so its report will not arrive with the audit view.
            if let Some(report) = result
                .iter()
                .filter(|receipt| receipt.seq.is_none())
                .find_map(|r| Deserialize::deserialize(&r.done.result).ok())
            {
                state.reports.insert(0, report);
            }
            match dialog_of(state, &op) {
                Some(dialog) => dialog.finished(result),
                None => state.notify(result.map_or_else(|error| error, |receipt| receipt.done.summary.to_string())),
            }
        }
        Event::Notice(notice) => state.notify(notice),
        Event::Suspend => effects.push(Effect::Suspend),
        Event::Quit => effects.push(Effect::Quit),
    }
    if rereads || state.journal.is_none() || bucket_before.as_ref() != state.chosen.get(&Screen::Buckets) {
        effects.extend(read_journal(state));
    }
    effects.extend(follow_orders(state));
    effects
}

/// Keeps the table of orders on the selected sale and the typed filter. Orders are listed only while they are on screen.
fn follow_orders(state: &mut State) -> Option<Effect> {
    let is_shown = state.screen == Screen::Orders && !state.appearance.wall;
    let sale = is_shown.then(|| state.sale().map(|sale| sale.id.clone())).flatten();
    if is_shown && sale != state.orders.sale {
        state.orders = sale.clone().map(OrderTable::of).unwrap_or_default();
    }
    state.orders.filter_by(state.filters.get(&Screen::Orders).map_or("", String::as_str));
    (std::mem::replace(&mut state.followed, sale.clone()) != sale).then_some(Effect::FollowOrders(sale))
}

fn take_audit_view(state: &mut State, audit_view: Arc<AuditView>) {
    let unstored = state.reports.iter().filter(|report| !state.audit_view.reports.contains(report));
    let mut reports: Vec<Arc<Report>> = unstored.chain(&audit_view.reports).cloned().collect();
    reports.merge_sort_by_key(|report| Reverse(report.at));
    // The run on screen stays there when newer ones arrive, unless it was the newest.
    let shown = state.reports.get(state.run).filter(|_| state.run > 0);
    state.run = reports.iter().position(|report| Some(report) == shown).unwrap_or(0);
    (state.reports, state.audit_view) = (reports, audit_view);
}

fn dialog_of<'a>(state: &'a mut State, op: &OpId) -> Option<&'a mut Dialog> {
    match &mut state.overlay {
        Overlay::Dialog(dialog) if dialog.op == *op => Some(dialog),
        _ => None,
    }
}

fn on_snapshot(state: &mut State, snapshot: Arc<Snapshot>) -> Vec<Effect> {
    let rings = state.history.record(&snapshot) && state.appearance.bell;
    let lists_them = state.screen == Screen::Queue && snapshot.set_aside > Some(0) && snapshot.sources.ledger.is_up();
    let rereads = lists_them || (snapshot.set_aside.is_some() && snapshot.set_aside != state.live.set_aside);
    state.notice.take_if(|notice| snapshot.taken_at.timestamp_millis() - notice.1 > NOTICE_LASTS);
    state.live = snapshot;
    if !state.live.sales.is_empty() && std::mem::take(&mut state.is_opening) && state.live.has_many_sales() {
        state.screen = Screen::Event;
    }
    if !state.marked.is_empty() {
        let is_gone = state.live.delisted();
        state.marked.retain(|sale| !is_gone(sale));
    }
    // From here on only the user moves the selection, so an action cannot hit a sale that has just risen to the top.
    if !state.chosen.contains_key(&Screen::Overview)
        && state.live.diagnosis.tone != crate::domain::snapshot::Tone::Unknown
    {
        state.move_choice(Screen::Overview, 0);
    }
    [rings.then_some(Effect::Bell), rereads.then_some(Effect::ReadSetAside)].into_iter().flatten().collect()
}

fn read_journal(state: &mut State) -> Option<Effect> {
    if state.screen != Screen::Buckets
        || state.reading_journal
        || state.playback.is_some()
        || !state.live.sources.redis.is_up()
    {
        return None;
    }
    let bucket = state.buckets().chosen()?;
    let key = state.sale()?.id.bucket(bucket.bucket);
    let epoch = bucket.epoch?;
    let after = Seq((bucket.deducted?.0 - JOURNAL_TAIL).max(0));
    if state.frozen.is_some() && state.journal.as_ref().is_some_and(|shown| shown.0 == key) {
        return None;
    }
    state.reading_journal = true;
    Some(Effect::ReadJournal(key, epoch, after))
}

fn on_key(state: &mut State, key: KeyEvent, at: Instant) -> Option<Effect> {
    let typed = state.last_key_at.replace(at).is_none_or(|last| at - last >= FASTEST_TYPING);
    let command = state.command_for(key);
    state.is_opening = false;
    // A key press clears the notice, because the clock of a paused review would never expire it.
    state.notice.take_if(|_| state.playback.is_some());
    if key.modifiers.contains(KeyModifiers::CONTROL) && key.code == KeyCode::Char('c') {
        return Some(Effect::Quit);
    }
    if command == Some(Command::Suspend) && !key.modifiers.is_empty() {
        return Some(Effect::Suspend);
    }
    let mut overlay = std::mem::take(&mut state.overlay);
    let mut effect = None;
    match (&mut overlay, key.code) {
        (Overlay::None, _) => return state.run_command(command?),
        (Overlay::Dialog(dialog), _) => match dialog.key(key, typed, state.session.confirmation_word.as_deref()) {
            Reaction::Stay => {}
            Reaction::Do(asked) => effect = Some(*asked),
            Reaction::Close => {
                if matches!(&dialog.stage, Stage::Finished(planned, Ok(_)) if planned.instruction.name() == Reconcile::NAME)
                {
                    state.screen = Screen::Reconcile;
                    state.show_run(0);
                }
                return None;
            }
        },
        (Overlay::Filter(_), KeyCode::Esc) => return state.run_command(Command::Back),
        (_, KeyCode::Esc) | (Overlay::Filter(_), KeyCode::Enter) => return None,
        (Overlay::GoTo(input), KeyCode::Enter) => {
            return state
                .playback
                .as_ref()?
                .seek_to(input.value(), state.live.taken_at)
                .map(Effect::Seek)
                .map_err(|why| state.notify(why.to_string()))
                .ok();
        }
        (Overlay::Help(scrolled), _) => match command {
            Some(Command::Move(by)) => *scrolled = scrolled.saturating_add_signed(by).min(state.commands().count()),
            Some(Command::Help | Command::Quit) | None => return None,
            Some(command) => return state.run_command(command),
        },
        (Overlay::Evidence(inspected), _) => match command {
            Some(Command::Move(by)) => {
                inspected.scrolled = inspected.scrolled.saturating_add_signed(by).min(MOST_SCROLLED)
            }
            Some(Command::Open | Command::Quit) | None => return None,
            Some(command) => return state.run_command(command),
        },
        (Overlay::Palette(input, index), KeyCode::Enter) => {
            return state
                .matching_commands(input.value())
                .get(*index)
                .and_then(|entry| state.run_command(entry.command));
        }
        (Overlay::Palette(input, index), KeyCode::Down | KeyCode::Tab) => {
            *index = (*index + 1).min(state.matching_commands(input.value()).len().saturating_sub(1));
        }
        (Overlay::Palette(_, index), KeyCode::Up | KeyCode::BackTab) => *index = index.saturating_sub(1),
        (Overlay::Find(input, search), KeyCode::Enter) => (*search, effect) = state.search(input.value()),
        (Overlay::Palette(input, _) | Overlay::Filter(input) | Overlay::GoTo(input) | Overlay::Find(input, _), _) => {
            dialog::edit(input, key);
            edited(state, &mut overlay);
        }
    }
    state.overlay = overlay;
    effect
}

fn edited(state: &mut State, overlay: &mut Overlay) {
    match overlay {
        Overlay::Palette(_, index) => *index = 0,
        Overlay::Filter(input) if input.value().trim().is_empty() => drop(state.filters.remove(&state.screen.list())),
        Overlay::Filter(input) => drop(state.filters.insert(state.screen.list(), input.value().into())),
        _ => {}
    }
}

fn on_paste(state: &mut State, text: &str) {
    let mut overlay = std::mem::take(&mut state.overlay);
    match &mut overlay {
        Overlay::Dialog(dialog) => dialog.paste(text),
        Overlay::Palette(input, _) | Overlay::Filter(input) | Overlay::GoTo(input) | Overlay::Find(input, _) => {
            dialog::paste(input, text)
        }
        Overlay::None | Overlay::Help(_) | Overlay::Evidence(_) => {}
    }
    edited(state, &mut overlay);
    state.overlay = overlay;
}

fn on_mouse(state: &mut State, mouse: MouseEvent) -> Option<Effect> {
    let at = Position::new(mouse.column, mouse.row);
    match mouse.kind {
        _ if !matches!(state.overlay, Overlay::None) => {}
        MouseEventKind::ScrollDown => state.move_choice(state.screen, 1),
        MouseEventKind::ScrollUp => state.move_choice(state.screen, -1),
        MouseEventKind::Down(MouseButton::Left) => {
            match state.targets.iter().find(|target| target.0.contains(at))?.1.clone() {
                Target::Command(command) => return state.run_command(command),
                Target::Row(screen, key) => drop(state.chosen.insert(screen, key)),
                Target::Run(run) => state.show_run(run),
                Target::Order(index) => state.orders.index = index,
            }
        }
        _ => {}
    }
    None
}
