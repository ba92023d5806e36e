//! Drives the built binary against real Redis, MariaDB, PostgreSQL and Kafka. `scripts/test` installs them.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

/// Makes a test of each function for each of the three ledgers.
macro_rules! on_every_ledger {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::harness::Database;
            #[test] fn mariadb() { super::$test(Database::MariaDb) }
            #[test] fn postgres() { super::$test(Database::Postgres) }
            #[test] fn sqlite() { super::$test(Database::Sqlite) }
        }
    )*};
}

mod action_path;
mod actions;
mod alerts;
mod approvals;
mod attached;
mod audit;
mod console;
mod diagnosis;
mod drift;
mod events;
mod failovers;
mod feed;
mod formats;
mod gateway;
mod harness;
mod lag;
mod orders;
mod outages;
mod rehearsals;
mod report;
mod restores;
mod review;
mod rush;
mod safety;
mod shop;
mod simulation;
mod terminal;
mod topologies;
mod walkthroughs;
mod watch;
