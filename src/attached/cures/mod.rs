//! The changes that actions make to an attached system. The model says what is safe, and these carry it out.

mod counter;
mod lease;
pub mod pause;
pub mod repair;
pub mod replay;
pub mod stock;

use super::model::HeldBack;
use crate::domain::text::sentence::{Sentence, sentence};

pub fn unsaved() -> Sentence {
    sentence!(
        "that could be noted neither in Redis nor in Stockroom's own database, so other processes do not know of it"
    )
}

/// `None` if nothing is held back.
fn held_back(held: &[HeldBack]) -> Option<Sentence> {
    (!held.is_empty()).then(|| Sentence::list(held.iter().map(HeldBack::sentence), " "))
}
