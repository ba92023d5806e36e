//! Alerts: what each rule measures, the thresholds in force, and when a rule starts and stops firing.

pub mod changes;
pub mod episodes;
pub mod groups;
pub mod policy;
pub mod rules;
pub mod tracker;
