//! Checks each connection and setting, and says how to fix what is wrong.

mod attached;
mod checks;
mod native;

pub use self::checks::{Check, Grade};
use crate::stores::Stores;

pub async fn examine(stores: &Stores) -> Vec<Check> {
    match &stores.foreign {
        Some(foreign) => attached::examine(stores, foreign).await,
        None => native::examine(stores).await,
    }
}
