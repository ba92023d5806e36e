//! Draws the state. One file per screen, and nothing here changes anything.

mod alerts;
mod ascii;
mod audit;
mod banner;
mod buckets;
mod chart;
mod chrome;
mod dialog;
mod event;
mod gap;
mod heat_map;
mod incident;
mod orders;
mod overview;
mod painter;
mod pipeline;
mod playback;
mod popups;
mod prelude;
mod queue;
mod reconcile;
mod stock;
mod table;
mod wall;

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::Style,
};

use self::{banner::Banner, painter::Painter};
use super::{
    commands::Screen,
    state::{Overlay, State, Target},
};

/// Returns what can be clicked.
pub fn draw(frame: &mut Frame<'_>, state: &State) -> Vec<(Rect, Target)> {
    let area = frame.area();
    let theme = state.appearance.theme;
    frame.buffer_mut().set_style(area, Style::new().fg(theme.text).bg(theme.background));
    let mut painter = Painter::new(frame.buffer_mut(), state);
    let clock = chrome::header(&mut painter, Rect { height: area.height.min(1), ..area });
    let diagnosis = Banner::new(&painter, area, clock);
    let asking = u16::from(state.audit_view.awaiting().next().is_some());
    let mode = u16::from(state.session.demo.is_some() || state.playback.is_some());
    let [_, verdict, request, body, banner, hints] =
        Layout::vertical([Length(1), Length(diagnosis.height), Length(asking), Fill(1), Length(mode), Length(1)])
            .areas(area);
    diagnosis.draw(&mut painter, verdict);
    chrome::request(&mut painter, request);
    let screen = match state.screen {
        Screen::Event => event::draw,
        _ if state.appearance.wall => wall::draw,
        Screen::Overview => overview::draw,
        Screen::Buckets => buckets::draw,
        Screen::Queue => queue::draw,
        Screen::Alerts => alerts::draw,
        Screen::Reconcile => reconcile::draw,
        Screen::Audit => audit::draw,
        Screen::Orders => orders::draw,
    };
    screen(&mut painter, body);
    chrome::demo_banner(&mut painter, banner);
    playback::draw(&mut painter, banner);
    chrome::hints(&mut painter, hints);
    chrome::notice(&mut painter, body);
    match &state.overlay {
        Overlay::None => {}
        Overlay::Filter(input) => popups::filter(&mut painter, hints, input),
        Overlay::GoTo(input) => popups::go_to(&mut painter, hints, input),
        Overlay::Help(scrolled) => popups::help(&mut painter, area, *scrolled),
        Overlay::Palette(input, index) => popups::palette(&mut painter, area, input, *index),
        Overlay::Find(input, search) => popups::find(&mut painter, area, input, search),
        Overlay::Evidence(inspected) => orders::evidence(&mut painter, area, inspected),
        Overlay::Dialog(open) => dialog::draw(&mut painter, area, open),
    }
    let Painter { targets, cursor, .. } = painter;
    if let Some(cursor) = cursor.filter(|cursor| area.contains(*cursor)) {
        frame.set_cursor_position(cursor);
    }
    if state.appearance.ascii {
        ascii::simplify(frame.buffer_mut());
    }
    targets
}
