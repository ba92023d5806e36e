//! Where a review is in its recording, and how fast it plays.

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};

use super::{commands::Control, messages::Seek};
use crate::domain::{Millis, text, text::language::tr};

const SPEEDS: [f64; 8] = [0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0];
const REAL_TIME: usize = 2;

pub struct Playback {
    pub start: Millis,
    pub end: Millis,
    /// The playback time, which keeps advancing between snapshots.
    pub position: Millis,
    pub playing: bool,
    /// The times at which an alert changed or an action was taken.
    pub marks: Vec<Millis>,
    speed: usize,
}

impl Playback {
    pub fn new(start: Millis, end: Millis, marks: Vec<Millis>) -> Self {
        Self { start, end, position: start, playing: false, marks, speed: REAL_TIME }
    }

    pub fn speed(&self) -> f64 {
        SPEEDS[self.speed]
    }

    /// `shown` is the time on screen, from which a span counts back.
    pub fn seek_to(&self, typed: &str, shown: DateTime<Utc>) -> Result<Seek> {
        let at = text::parse_moment(typed.trim(), shown).map(|at| at.timestamp_millis());
        // A typed time has whole seconds, and means the last snapshot in that second.
        let at =
            at.filter(|at| (self.start - self.start % 1_000..=self.end).contains(at)).map(|at| at - at % 1_000 + 999);
        let [start, end] = [self.start, self.end].map(|at| text::local_time(text::time(at)));
        at.map(Seek::Time).with_context(|| tr!("Give a time from {start} to {end}.", start, end))
    }

    /// Playing from the end starts again.
    pub fn toggle(&mut self) -> Option<Seek> {
        self.playing ^= true;
        (self.playing && self.position >= self.end).then_some(Seek::Time(self.start))
    }

    pub fn control(&mut self, control: Control) -> Option<Seek> {
        let seek = match control {
            Control::Speed(by) => {
                self.speed = self.speed.saturating_add_signed(by).min(SPEEDS.len() - 1);
                return None;
            }
            Control::Snapshot(by) => Some(Seek::Snapshot(by)),
            Control::Mark(by) => Some(Seek::Mark(by)),
            Control::GoTo => None,
        };
        self.playing = false;
        seek
    }
}
