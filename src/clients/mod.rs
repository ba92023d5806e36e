//! The connections to Redis, SQL and Kafka, and the writing of files, that both kinds of system use.

pub mod file;
pub mod kafka;
mod lease;
pub mod redis;
pub mod routine;
pub mod simulation_hook;
pub mod sql;
