//! Where a review is in its recording, and how fast it plays.

use super::{commands::Control, messages::Seek};
use crate::domain::Millis;

const SPEEDS: [f64; 8] = [0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0];
const REAL_TIME: usize = 2;

pub struct Playback {
    pub start: Millis,
    pub end: Millis,
    /// The clock, which runs on between snapshots.
    pub position: Millis,
    pub playing: bool,
    /// When an alert changed or an action was taken.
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
