//! Brings the state to a moment of a recording, through the same events that a live console gets.

use std::{sync::Arc, time::Duration};

use anyhow::Result;

use super::{
    appearance::Appearance,
    history::{ALERT_CHANGES, GAP, History, IN_DETAIL},
    messages::{Event, Seek},
    order_table::Listing,
    playback::Playback,
    state::{Session, State, WINDOWS},
    update::update,
};
use crate::{
    domain::{Millis, alerts::groups, text::language::tr},
    records::recorder::{OrdersFrame, Recording},
};

/// The interval between a long chart's samples, in the part that is older than `IN_DETAIL`.
const SPARSE_SAMPLE_EVERY: Millis = 5_000;

pub struct Player {
    recording: Recording,
    /// The span that the state's history covers. It ends at the snapshot on screen.
    loaded: Option<(Millis, Millis)>,
    /// The frame that the table of orders was filled from.
    orders_from: Option<OrdersFrame>,
}

impl Player {
    pub fn open(recording: Recording, appearance: Appearance) -> Result<(Self, State)> {
        let mut state = State::new(appearance, Session::default(), Arc::default());
        let start = recording.start();
        let damaged = recording.damaged;
        state.playback = Some(Playback::new(start, recording.end(), recording.marks.clone()));
        let mut player = Self { recording, loaded: None, orders_from: None };
        player.seek(&mut state, Seek::Time(start))?;
        if damaged > 0 {
            state.notify(tr!("Damaged stretches of the recording were skipped: {damaged}.", damaged));
        }
        Ok((player, state))
    }

    /// Advances playback, and skips periods in which nothing was recorded.
    pub fn play(&mut self, state: &mut State, passed: Duration) -> Result<()> {
        let Some(playback) = &mut state.playback else { return Ok(()) };
        let mut to = playback.position;
        if playback.playing {
            to += passed.mul_f64(playback.speed()).as_millis() as Millis;
            let next = self.recording.after(to);
            to = next.filter(|next| next - self.recording.at_or_before(to) > GAP).unwrap_or(to);
            playback.playing = next.is_some();
        }
        self.seek(state, Seek::Time(to))
    }

    pub fn seek(&mut self, state: &mut State, seek: Seek) -> Result<()> {
        let recording = &self.recording;
        let now = state.now();
        let to = match seek {
            Seek::Time(to) => Some(to),
            Seek::Snapshot(1..) => recording.after(now),
            Seek::Snapshot(_) => Some(recording.at_or_before(now - 1)),
            Seek::Mark(1..) => recording.marks.iter().copied().find(|mark| recording.at_or_before(*mark) > now),
            Seek::Mark(_) => recording.marks.iter().copied().rfind(|mark| *mark < now),
        };
        let (Some(to), Some(playback)) = (to, &mut state.playback) else {
            state.notify(tr!("The recording holds no more in that direction."));
            return Ok(());
        };
        playback.position = to.clamp(playback.start, playback.end);
        self.show(state, recording.at_or_before(to))?;
        self.show_orders(state)
    }

    fn show_orders(&mut self, state: &mut State) -> Result<()> {
        let frame = self.recording.orders_frame(state.now());
        let is_shown = frame == self.orders_from && state.orders.listing.is_some();
        let Some(sale) = state.followed.clone().filter(|_| !is_shown) else { return Ok(()) };
        let listing = match frame.map(|frame| self.recording.orders(frame)).transpose()? {
            Some(mut lists) => lists.remove(&sale).map(|found| Listing::new(found).into()).ok_or_else(|| {
                tr!("No list was recorded for this moment. A sale's orders are recorded while some are lost or late.")
            }),
            None => Err(tr!("This part of the recording holds no lists of orders.")),
        };
        self.orders_from = frame;
        update(state, Event::Orders(sale, listing));
        Ok(())
    }

    fn show(&mut self, state: &mut State, at: Millis) -> Result<()> {
        let needed = at - WINDOWS[state.window].max(IN_DETAIL) - SPARSE_SAMPLE_EVERY;
        let (covered, from) = match self.loaded {
            Some((covered, shown)) if covered <= needed && shown == at => return Ok(()),
            Some((covered, shown)) if covered <= needed && (needed..at).contains(&shown) => (covered, shown + 1),
            _ => {
                (state.history, state.notice) = (History::default(), None);
                (needed, needed)
            }
        };
        let mut last = None;
        let wanted = |time: Millis| {
            let slot = if at - time > IN_DETAIL { time - time % SPARSE_SAMPLE_EVERY } else { time - time % 1_000 };
            last.replace(slot) != Some(slot) || time == at
        };
        self.recording.each((from, at), wanted, |snapshot| match snapshot.taken_at.timestamp_millis() == at {
            true => drop(update(state, Event::Snapshot(snapshot.into()))),
            false => drop(state.history.record(&snapshot)),
        })?;
        let changes = &self.recording.alerts[..self.recording.alerts.partition_point(|change| change.0 <= at)];
        state.history.alert_changes = changes
            .chunk_by(|a, b| a.0 == b.0)
            .rev()
            .flat_map(|at_once| {
                let rows = groups::grouped(at_once.iter().map(|change| &change.1));
                rows.into_iter().rev().map(|alert| (at_once[0].0, alert.into_owned()))
            })
            .take(ALERT_CHANGES)
            .collect();
        let audit_view = self.recording.audit_view_at(at).unwrap_or_default();
        state.session.environment = audit_view.environment.clone().or(state.session.environment.take());
        update(state, Event::AuditView(audit_view.into()));
        self.loaded = Some((covered, at));
        Ok(())
    }
}
