mod arbiter;
mod audit;
mod config;
mod domain;
mod ledger;
mod queue;
mod sql;
mod stores;
