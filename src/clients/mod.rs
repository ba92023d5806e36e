//! The connections to Redis, SQL and Kafka that both kinds of system use.

pub mod kafka;
mod lease;
pub mod redis;
pub mod routine;
pub mod simulation_hook;
pub mod sql;
