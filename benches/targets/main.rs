//! Measures the release build against its targets. docs/performance.md has the method.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code, unused_imports)]
#[path = "../../tests/system/harness/mod.rs"]
mod harness;
mod recording;

fn main() {
    recording::measure();
}
