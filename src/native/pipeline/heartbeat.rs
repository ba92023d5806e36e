//! Reports this process's roles and its writer's statistics to the consoles.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::custody::Custody;
use crate::{
    domain::{
        Millis,
        ids::OpId,
        snapshot::process::{Process, Role},
    },
    native::NativeStores,
};

const TICK_MS: Millis = 100;
const TICKS_PER_REPORT: usize = 5;
const TICKS_KEPT: usize = 40;
const SUBSCRIBE_EVERY: Duration = Duration::from_secs(2);

#[derive(Default, Clone, Copy)]
struct Tick {
    messages: i64,
    duplicates: i64,
    ledger_wait_ms: Millis,
}

#[derive(Default)]
struct Health {
    roles: Vec<Role>,
    current: Tick,
    /// The current batch's wait for the ledger. It is counted in ticks, so that a frozen process does not inflate it.
    waiting_ms: Option<Millis>,
    recent: VecDeque<Tick>,
}

pub struct Heartbeat {
    pub id: String,
    health: Mutex<Health>,
}

/// A role that is reported until this is dropped.
pub struct Taken<'a>(&'a Heartbeat, Role);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.0.health.lock().roles.retain(|role| *role != self.1);
    }
}

impl Heartbeat {
    pub fn new() -> Self {
        Self { id: OpId::random().to_string(), health: Mutex::default() }
    }

    pub fn take(&self, role: Role) -> Taken<'_> {
        self.health.lock().roles.push(role);
        Taken(self, role)
    }

    pub fn batch_began(&self) {
        self.health.lock().waiting_ms = Some(0);
    }

    pub fn batch_ended(&self, messages: usize, duplicates: usize) {
        let mut health = self.health.lock();
        health.waiting_ms = None;
        health.current.messages += messages as i64;
        health.current.duplicates += duplicates as i64;
    }

    fn tick(&self) {
        let mut health = self.health.lock();
        health.waiting_ms = health.waiting_ms.map(|waited| waited + TICK_MS);
        let tick = Tick { ledger_wait_ms: health.waiting_ms.unwrap_or(0), ..std::mem::take(&mut health.current) };
        health.recent.push_front(tick);
        health.recent.truncate(TICKS_KEPT);
    }

    fn process(&self, at: Millis, custody: &Custody) -> Process {
        let health = self.health.lock();
        let ticks = || health.recent.iter();
        Process {
            id: self.id.clone(),
            host: whoami::hostname().unwrap_or_default(),
            pid: std::process::id(),
            unchecked_ms: custody.unchecked_for().as_millis() as Millis,
            at,
            roles: health.roles.clone(),
            failures: crate::clients::routine::failures(),
            messages: ticks().map(|tick| tick.messages).sum(),
            duplicates: ticks().map(|tick| tick.duplicates).sum(),
            ledger_wait_ms: ticks().map(|tick| tick.ledger_wait_ms).max().unwrap_or(0),
        }
    }

    pub async fn report(&self, stores: &NativeStores, custody: &Custody, stop: &CancellationToken) {
        let redis = &stores.redis;
        let beat = async {
            // The first report is sent early, so that other gateways soon share their rate limits with this one.
            let mut ticks = 1;
            loop {
                for _ in 0..ticks {
                    sleep(Duration::from_millis(TICK_MS as u64)).await;
                    self.tick();
                }
                ticks = TICKS_PER_REPORT;
                // A failure here is Redis being down, which the cache reports.
                if !stores.halt().is_some_and(|halt| halt.is_foreign())
                    && let Ok(now) = redis.now().await
                {
                    redis.report_process(&self.process(now, custody)).await.ok();
                }
            }
        };
        let stay_connected = async {
            let presence = redis.presence(&self.id);
            loop {
                // Without the right to subscribe, a frozen process only looks like one that has ended.
                presence.renew().await.ok();
                sleep(SUBSCRIBE_EVERY).await;
            }
        };
        stop.run_until_cancelled(futures::future::join(beat, stay_connected)).await;
        timeout(Duration::from_millis(300), redis.forget_process(&self.id)).await.ok();
    }
}
