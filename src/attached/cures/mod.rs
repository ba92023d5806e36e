//! The changes that actions make to an attached system. The model says what is safe, and these carry it out.

mod counter;
mod lease;
mod marks;
mod pause;
mod repair;
mod replay;
pub mod stock;

use super::model::{HeldBack, Scope};
use crate::{
    capabilities::cures::CureRequest,
    domain::{
        sorting::CollectOrdered,
        text::sentence::{Sentence, sentence},
    },
};

pub fn unsaved() -> Sentence {
    sentence!(
        "that could be noted neither in Redis nor in Stockroom's own database, so other processes do not know of it"
    )
}

fn scope(request: &CureRequest<'_>, previewed: Option<Vec<String>>) -> Scope {
    Scope {
        orders: request.orders.iter().cloned().collect_ordered(),
        accepts_risk: request.accepts_risk,
        frees: request.frees,
        previewed,
    }
}

/// Describes what a cure held back, or returns `None` if it held nothing back.
fn held_back(held: &[HeldBack]) -> Option<Sentence> {
    (!held.is_empty()).then(|| Sentence::list(held.iter().map(HeldBack::sentence), " "))
}
