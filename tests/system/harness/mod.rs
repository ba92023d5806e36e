//! What the tests stand on: services, a sale system of one's own, buyers, a terminal and a proxy.

mod backup;
pub mod buyers;
pub mod contract;
pub mod daemon;
pub mod databases;
pub mod foreign;
pub mod kafka;
pub mod proxy;
pub mod rabbitmq;
pub mod redis;
pub mod rocketmq;
pub mod screen;
mod world;

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

pub use self::{
    databases::Database,
    world::{BINARY, Output, Serve, World},
};

static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

pub fn block<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(work)
}

pub fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

/// The deadline only ends a test that has failed. It measures nothing.
#[track_caller]
pub fn eventually<T, E: std::fmt::Display>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) => assert!(started.elapsed() < Duration::from_secs(60), "never happened: {what}\n{last}"),
        }
        pause(60);
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()).ok_or(""));
}

pub fn unique(prefix: &str) -> String {
    format!("{prefix}{:08x}", rand::random::<u32>())
}

/// Buyers whose home is `bucket`, by the documented hash.
pub fn buyers_of(bucket: u32, buckets: u32) -> impl Iterator<Item = String> {
    (0..).map(|n| format!("h{n}")).filter(move |buyer| crc32fast::hash(buyer.as_bytes()) % buckets == bucket)
}
