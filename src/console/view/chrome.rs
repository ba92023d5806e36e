//! What is on every screen: the header, the diagnosis and the hint bar.

use super::{painter::fitted, prelude::*};
use crate::{
    actions::Decision,
    console::commands::{Command, Control, Screen},
    domain::accountability::team::Duty,
};

fn width(spans: &[Span<'_>]) -> u16 {
    spans.iter().map(Span::width).sum::<usize>().min(10_000) as u16
}

/// Draws at the left of `area`, and returns the rest.
fn put(painter: &mut Painter<'_>, area: Rect, spans: Vec<Span<'static>>, command: Option<Command>) -> Rect {
    let [place, rest] = Layout::horizontal([Length(width(&spans)), Fill(1)]).areas(area);
    painter.line(place, spans);
    painter.targets.extend(command.map(|command| (place, Target::Command(command))));
    rest
}

pub fn header(painter: &mut Painter<'_>, area: Rect) {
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
    right.push(strong(format!(" {} ", text::clock(state.snapshot().taken_at))));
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
    let spare = area.width.checked_sub(width(&left) + width(&right) + tabs_width);
    if spare >= Some(11) || left.is_empty() && spare.is_none() {
        left.insert(0, styled(" stockroom ", Style::new().fg(theme.accent).bold()));
    }
    if spare >= Some(12 + plain(&session.operator).width() as u16) {
        right.push(painter.dim(format!("{} ", session.operator)));
    }
    let [mut rest, corner] = Layout::horizontal([Fill(1), Length(width(&right))]).areas(area);
    painter.line(corner, right);
    rest = put(painter, rest, left, None);
    for screen in &screens {
        rest = put(painter, rest, tab(*screen, spare.is_some()), Some(Command::Show(*screen)));
    }
}

pub fn diagnosis(painter: &mut Painter<'_>, area: Rect) {
    let diagnosis = &painter.state.snapshot().diagnosis;
    let tone = diagnosis.tone;
    let style = painter.theme.tone(diagnosis.tone);
    let label = styled(
        format!(" {} {} ", mark(tone), tone.word()),
        if tone >= Tone::Warning { style.reversed() } else { style.bold() },
    );
    let rest = put(painter, Rect { height: area.height.min(1), ..area }, vec![label, plain(" ")], None);
    let style = if tone >= Tone::Warning { style } else { Style::new() };
    let mut lines = wrapped(&diagnosis.text, rest.width, style);
    if lines.len() > usize::from(area.height) && area.height > 0 {
        let tail: Vec<String> = lines.drain(usize::from(area.height) - 1..).map(|line| line.to_string()).collect();
        lines.push(styled(tail.join(" "), style).into());
    }
    painter.lines(Rect { height: area.height, ..rest }, lines);
    if diagnosis.action.is_some() && painter.state.has(Command::Fix) && area.height > 1 {
        let key = painter.state.appearance.keymap.hint(Command::Fix);
        painter.line(
            Rect { y: area.y + 1, height: 1, width: area.width - rest.width, ..area },
            styled(tr!(" {key} fixes", key), painter.theme.accent),
        );
    }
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
fn offer(painter: &mut Painter<'_>, mut area: Rect, commands: impl IntoIterator<Item = Command>) -> Rect {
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
    if let Some((notice, _)) = state.notice.as_ref().filter(|_| state.session.demo.is_none()) {
        return painter.line(area, painter.toned(format!(" {notice}"), Tone::Warning));
    }
    let always = [Command::Palette, Command::Help, Command::Quit];
    let [own, common] =
        Layout::horizontal([Fill(1), Length(always.iter().map(|command| width(&hint(painter, *command))).sum())])
            .areas(area);
    let fix = state.snapshot().diagnosis.action.map(|_| Command::Fix);
    let playing = [Control::Mark(1), Control::Mark(-1), Control::Snapshot(1), Control::Speed(1), Control::GoTo];
    let all = playing.map(Command::Play).into_iter().chain(fix).chain(state.screen.hints());
    let is_for_live =
        |command: Command| state.playback.is_some() && [Command::Freeze, Command::Open].contains(&command);
    let is_offered = |command: Command| matches!(command, Command::Play(_)) || state.snapshot().offers(command.needs());
    offer(painter, own, all.filter(|command| state.has(*command) && is_offered(*command) && !is_for_live(*command)));
    offer(painter, common, always);
}

pub fn demo_banner(painter: &mut Painter<'_>, area: Rect) {
    let state = painter.state;
    let Some(services) = &state.session.demo else { return };
    if let Some((notice, _)) = &state.notice {
        return painter.line(area, painter.toned(format!(" {notice}"), Tone::Warning));
    }
    let services = Line::from(painter.dim(format!("{services} ")));
    let [faults, note] = Layout::horizontal([Fill(1), Length(services.width() as u16)]).areas(area);
    painter.line(note, services);
    offer(
        painter,
        faults,
        state.commands().map(|entry| entry.command).filter(|command| matches!(command, Command::Fault(_))),
    );
}
