//! The model against shops that exist only in memory: written out in scenario files, or drawn at random.

mod collector;
mod scenarios;
mod simulation;
mod stores;
