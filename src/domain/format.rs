//! Every stored format has a version. Data that a later Stockroom wrote is refused, and never read in part.

use anyhow::{Result, ensure};
use serde::Deserialize;

/// `what` names the data, and `known` is the latest version of it that this build reads.
pub fn check(what: &str, found: u32, known: u32) -> Result<()> {
    ensure!(
        found <= known,
        "{what} has format version {found}, and this build reads only up to {known}: upgrade Stockroom"
    );
    Ok(())
}

/// The version of a JSON object, which can be read even if its other fields have changed.
pub fn version_in(json: &[u8]) -> Option<u32> {
    #[derive(Deserialize)]
    struct Versioned {
        #[serde(alias = "version")]
        v: u32,
    }
    serde_json::from_slice(json).ok().map(|Versioned { v }| v)
}

pub fn check_json(what: &str, json: &[u8], known: u32) -> Result<()> {
    check(what, version_in(json).unwrap_or(known), known)
}
