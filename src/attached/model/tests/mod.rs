//! Tests the model against in-memory shops, which come from scenario files or are generated at random.

mod collector;
mod scenarios;
mod simulation;
mod stores;
