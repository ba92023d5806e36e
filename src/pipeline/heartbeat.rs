//! Tells the consoles which roles this process runs, and how its writer fares.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    domain::{
        Millis,
        ids::OpId,
        snapshot::process::{Process, Role},
    },
    stores::NativeStores,
};

const TICK_MS: Millis = 100;
const TICKS_PER_REPORT: usize = 5;
const TICKS_KEPT: usize = 40;

#[derive(Default, Clone, Copy)]
struct Tick {
    messages: i64,
    duplicates: i64,
    ledger_wait_ms: Millis,
}

#[derive(Default)]
struct Vitals {
    roles: Vec<Role>,
    current: Tick,
    /// Counted in ticks and not by the clock, so that a process that was frozen does not blame the ledger.
    waiting_ms: Option<Millis>,
    recent: VecDeque<Tick>,
}

pub struct Pulse {
    pub id: String,
    vitals: Mutex<Vitals>,
}

/// A role that is reported until this is dropped.
pub struct Taken<'a>(&'a Pulse, Role);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.0.vitals.lock().roles.retain(|role| *role != self.1);
    }
}

impl Pulse {
    pub fn new() -> Self {
        Self { id: OpId::random().to_string(), vitals: Mutex::default() }
    }

    pub fn take(&self, role: Role) -> Taken<'_> {
        self.vitals.lock().roles.push(role);
        Taken(self, role)
    }

    pub fn batch_began(&self) {
        self.vitals.lock().waiting_ms = Some(0);
    }

    pub fn batch_ended(&self, messages: usize, duplicates: usize) {
        let mut vitals = self.vitals.lock();
        vitals.waiting_ms = None;
        vitals.current.messages += messages as i64;
        vitals.current.duplicates += duplicates as i64;
    }

    fn tick(&self) {
        let mut vitals = self.vitals.lock();
        vitals.waiting_ms = vitals.waiting_ms.map(|waited| waited + TICK_MS);
        let tick = Tick { ledger_wait_ms: vitals.waiting_ms.unwrap_or(0), ..std::mem::take(&mut vitals.current) };
        vitals.recent.push_front(tick);
        vitals.recent.truncate(TICKS_KEPT);
    }

    fn process(&self, at: Millis) -> Process {
        let vitals = self.vitals.lock();
        let ticks = || vitals.recent.iter();
        Process {
            id: self.id.clone(),
            at,
            roles: vitals.roles.clone(),
            failures: super::routine::failures(),
            messages: ticks().map(|tick| tick.messages).sum(),
            duplicates: ticks().map(|tick| tick.duplicates).sum(),
            ledger_wait_ms: ticks().map(|tick| tick.ledger_wait_ms).max().unwrap_or(0),
        }
    }

    pub async fn report(&self, stores: &NativeStores, stop: &CancellationToken) {
        let arbiter = &stores.arbiter;
        let beat = async {
            // The first comes early, so that other gateways soon share their rate limits with this one.
            let mut ticks = 1;
            loop {
                for _ in 0..ticks {
                    sleep(Duration::from_millis(TICK_MS as u64)).await;
                    self.tick();
                }
                ticks = TICKS_PER_REPORT;
                // A failure here is Redis being down, which the cache reports.
                if !stores.halt().is_some_and(|halt| halt.is_foreign())
                    && let Ok(now) = arbiter.now().await
                {
                    arbiter.report_process(&self.process(now)).await.ok();
                }
            }
        };
        stop.run_until_cancelled(beat).await;
        timeout(Duration::from_millis(300), arbiter.forget_process(&self.id)).await.ok();
    }
}
