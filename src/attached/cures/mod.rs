//! The changes that actions make to an attached system.

mod counter;
pub mod pause;
pub mod repair;
pub mod replay;
pub mod stock;

use crate::domain::text::{
    self,
    sentence::{Sentence, sentence},
};

/// In one plan, which the audit log keeps.
const MOST_BUYERS: usize = 10_000;
const BUYERS_SHOWN: usize = 20;

fn listed(buyers: &[String]) -> Sentence {
    let some = buyers[..buyers.len().min(BUYERS_SHOWN)].join(", ");
    match buyers.len().saturating_sub(BUYERS_SHOWN) {
        0 => some.into(),
        more => sentence!("{some} and {more} more", some, more = text::count(more as i64)),
    }
}
