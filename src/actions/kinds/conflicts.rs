//! Checks whether a later operation blocks an undo.

use super::{Request, prelude::*};
use crate::domain::accountability::lifecycle::Outcome;

/// Refuses if a later operation of these actions conflicts with the one that is to be undone.
pub(super) async fn check_no_later(
    earlier: &Operation,
    actions: &[&str],
    stores: &Stores,
    conflicts: impl Fn(&Request) -> bool,
) -> Result<()> {
    let sales = Sales::of(earlier);
    let is_in_the_way = |later: &&Operation| {
        later.outcome != Outcome::Failed
            && sales.overlaps(&Sales::of(later))
            && Request::of(later).as_ref().is_some_and(&conflicts)
    };
    match stores.audit.since(earlier.seq, actions).await?.iter().find(is_in_the_way) {
        Some(later) => bail!(sentence!(
            "the later {action} (audit record {seq}) conflicts with it",
            action = later.heading.action,
            seq = later.seq
        )),
        None => Ok(()),
    }
}
