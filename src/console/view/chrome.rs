//! What is on every screen: the header, the hint bar and notices.

use super::{painter::fitted, prelude::*};
use crate::{
    actions::Decision,
    console::commands::{Command, Control, Screen},
    domain::accountability::team::Duty,
};

pub fn width(spans: &[Span<'_>]) -> u16 {
    spans.iter().map(Span::width).sum::<usize>().min(10_000) as u16
}

/// Draws at the left of `area`, and returns the rest.
pub fn put(painter: &mut Painter<'_>, area: Rect, spans: Vec<Span<'static>>, command: Option<Command>) -> Rect {
    let [place, rest] = Layout::horizontal([Length(width(&spans)), Fill(1)]).areas(area);
    painter.line(place, spans);
    painter.targets.extend(command.map(|command| (place, Target::Command(command))));
    rest
}

/// Returns the clock if the tabs leave no room for it.
pub fn header(painter: &mut Painter<'_>, area: Rect) -> Vec<Span<'static>> {
    let state = painter.state;
    let theme = painter.theme;
    let (session, badge) =
        (&state.session, |text: String, colour| styled(format!(" {text} "), Style::new().fg(colour).reversed().bold()));
    let mut left = Vec::new();
    match (&session.environment, &session.confirmation_word) {
        (name, Some(_)) => {
            left.push(badge(tr!("PRODUCTION {name}", name = name.as_deref().unwrap_or_default()), theme.critical))
        }
        (Some(name), None) => left.push(badge(name.clone(), theme.accent)),
        (None, None) => {}
    }
    left.extend(session.read_only.then(|| badge(tr!("READ-ONLY"), theme.warning)));
    left.extend(state.frozen.as_ref().map(|_| badge(tr!("FROZEN"), theme.warning)));
    left.extend(state.playback.as_ref().map(|_| badge(tr!("REVIEW"), theme.warning)));
    left.extend(state.recorder_trouble.as_ref().map(|_| badge(tr!("NOT RECORDING"), theme.warning)));
    let on_duty = state.audit_view.team.duties.get(&Duty::Engineer).map(|name| plain(tr!(" on duty: {name}", name)));
    let mut right: Vec<Span<'static>> = on_duty.into_iter().flat_map(|name| fitted(name.into(), 24).spans).collect();
    let mut clock = vec![strong(format!(" {} ", text::clock(state.snapshot().taken_at)))];
    let tab = |screen: Screen, in_full: bool| {
        let key = state.appearance.keymap.hint(Command::Show(screen));
        let name = Command::Show(screen).entry().short();
        match screen == state.screen {
            true => vec![styled(format!(" [{key} {name}]"), Style::new().fg(theme.accent).bold())],
            false if in_full => vec![styled(format!(" {key}"), theme.dim), plain(format!(" {name}"))],
            false => vec![styled(format!(" {key}"), theme.dim)],
        }
    };
    let screens = state.screens();
    let tabs_width: u16 = screens.iter().map(|screen| width(&tab(*screen, true))).sum();
    let mut spare = area.width.checked_sub(width(&left) + width(&right) + tabs_width);
    if spare.is_none_or(|spare| spare >= width(&clock)) {
        spare = spare.map(|spare| spare - width(&clock));
        right.append(&mut clock);
    }
    if (spare >= Some(11) && clock.is_empty()) || left.is_empty() && spare.is_none() {
        left.insert(0, styled(" stockroom ", Style::new().fg(theme.accent).bold()));
    }
    if spare >= Some(12 + plain(&session.operator).width() as u16) && clock.is_empty() {
        right.push(painter.dim(format!("{} ", session.operator)));
    }
    let [mut rest, corner] = Layout::horizontal([Fill(1), Length(width(&right))]).areas(area);
    painter.line(corner, right);
    rest = put(painter, rest, left, None);
    for screen in &screens {
        rest = put(painter, rest, tab(*screen, spare.is_some()), Some(Command::Show(*screen)));
    }
    clock
}

/// Draws the approval request that the approve key would open.
pub fn request(painter: &mut Painter<'_>, area: Rect) {
    let state = painter.state;
    let Some(request) = state.request() else { return };
    let is_own = request.heading.operator == state.session.operator;
    let keys = [Decision::APPROVE, Decision::REJECT]
        .map(Command::Act)
        .into_iter()
        .skip(is_own.into())
        .filter(|key| state.has(*key));
    let keys_width = keys.clone().map(|command| width(&hint(painter, command))).sum();
    let [line, corner] = Layout::horizontal([Fill(1), Length(keys_width)]).areas(area);
    let left = request.expires_at.map_or(0, |at| at.timestamp_millis() - state.now());
    let label = tr!(" {n} TO APPROVE ", n = state.audit_view.awaiting().count());
    let what = format!(" {} {}: {}", text::span(left), request.heading.operator, request.title());
    painter.line(line, vec![styled(label, Style::new().fg(painter.theme.warning).reversed()), strong(what)]);
    offer(painter, corner, keys);
}

fn hint(painter: &Painter<'_>, command: Command) -> Vec<Span<'static>> {
    let key = painter.state.appearance.keymap.hint(command);
    vec![
        styled(format!(" {key}"), Style::new().fg(painter.theme.accent).bold()),
        plain(format!(" {} ", command.entry().short())),
    ]
}

/// Draws as many command hints as fit, and returns the remaining area.
pub fn offer(painter: &mut Painter<'_>, mut area: Rect, commands: impl IntoIterator<Item = Command>) -> Rect {
    for command in commands {
        let spans = hint(painter, command);
        if width(&spans) > area.width {
            break;
        }
        area = put(painter, area, spans, Some(command));
    }
    area
}

pub fn hints(painter: &mut Painter<'_>, area: Rect) {
    let state = painter.state;
    let playing = [Control::Mark(1), Control::Mark(-1), Control::Snapshot(1), Control::Speed(1), Control::GoTo];
    let opens_a_cure = |command: Command| command == Command::Open && state.screen == Screen::Reconcile;
    let is_for_live =
        |command: Command| state.playback.is_some() && (command == Command::Freeze || opens_a_cure(command));
    let all = playing.map(Command::Play).into_iter().chain(state.screen.hints());
    let own: Vec<Command> = all.filter(|command| state.has(*command) && !is_for_live(*command)).collect();
    let width_of = |commands: &[Command]| commands.iter().map(|command| width(&hint(painter, *command))).sum::<u16>();
    // The help lists the palette, so its hint gives way to the screen's own keys.
    let common = [Command::Palette, Command::Help, Command::Quit];
    let common = if width_of(&own) + width_of(&common) > area.width { &common[1..] } else { &common[..] };
    let [own_area, common_area] = Layout::horizontal([Fill(1), Length(width_of(common))]).areas(area);
    offer(painter, own_area, own);
    offer(painter, common_area, common.iter().copied());
}

/// Draws the notice over the last rows of `area`, on as many as it needs.
pub fn notice(painter: &mut Painter<'_>, area: Rect) {
    let Some((notice, _)) = &painter.state.notice else { return };
    let style = painter.theme.tone(Tone::Warning).reversed();
    let lines = wrapped(notice, area.width.saturating_sub(2), style);
    let [_, place] = Layout::vertical([Fill(1), Length(lines.len().min(4) as u16)]).areas(area);
    painter.clear(place);
    painter.buffer.set_style(place, style);
    painter.lines(place.inner(ratatui::layout::Margin::new(1, 0)), lines);
}

pub fn demo_banner(painter: &mut Painter<'_>, area: Rect) {
    let state = painter.state;
    let Some(services) = &state.session.demo else { return };
    let faults = state.commands().map(|entry| entry.command).filter(|command| matches!(command, Command::Fault(_)));
    let rest = offer(painter, area, faults);
    let services = Line::from(painter.dim(format!("{services} "))).right_aligned();
    if services.width() <= usize::from(rest.width) {
        painter.line(rest, services);
    }
}
