//! Breaks one layer under load, records the alerts, fixes the fault, and reconciles.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::{
    buyers::{Crowd, Shop},
    stage::Stage,
};
use crate::{
    actions::kinds::{Close, Recover},
    domain::{
        Millis,
        drift::finding::{Occasion, Verdict},
        ids::{OpId, SaleId},
    },
    system::observer::Observer,
};

/// This is shorter than the time for which SQLite's clients wait for a lock.
const LONGEST_FAULT: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, clap::ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Scenario {
    /// Redis is killed, and comes back empty
    RedisFailure,
    /// The writer stops, and messages pile up
    Backlog,
    /// The database stops taking writes for a while
    SlowDatabase,
    /// The ledger is restored from a backup, mid-sale
    LedgerRestore,
    /// Redis is replaced by a copy that is a second behind, as in a failover
    Failover,
    /// A second `serve` process freezes
    FrozenProcess,
}

impl Scenario {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Serialize)]
pub struct Alerted {
    pub rule: String,
    pub after_ms: Millis,
}

#[derive(Serialize)]
pub struct Outcome {
    pub scenario: &'static str,
    pub fault: &'static str,
    pub alerts: Vec<Alerted>,
    pub diagnosis: String,
    pub cure: &'static str,
    pub balanced: bool,
    pub books: String,
}

struct Watch {
    observer: Observer,
    sale: SaleId,
    began: Instant,
    alerts: Vec<Alerted>,
    diagnosis: String,
}

impl Watch {
    /// Collects firing alerts until `rule` fires.
    async fn until(&mut self, rule: &str) {
        let watch = async {
            while self.alerts.iter().all(|alert| alert.rule != rule) && self.observer.snapshots.changed().await.is_ok()
            {
                let snapshot = self.observer.snapshots.borrow_and_update().clone();
                let ours =
                    snapshot.alerts.iter().filter(|alert| alert.sale.as_ref().is_none_or(|sale| *sale == self.sale));
                for alert in ours.filter(|alert| alert.is_firing()) {
                    if self.alerts.iter().all(|known| known.rule != alert.rule) {
                        self.alerts.push(Alerted {
                            rule: alert.rule.clone(),
                            after_ms: self.began.elapsed().as_millis() as Millis,
                        });
                    }
                }
                self.diagnosis = snapshot.diagnosis.text.clone();
            }
        };
        tokio::time::timeout(LONGEST_FAULT, watch).await.ok();
    }
}

async fn break_and_cure(stage: &Stage, scenario: Scenario, watch: &mut Watch) -> Result<(&'static str, &'static str)> {
    Ok(match scenario {
        Scenario::RedisFailure => {
            stage.redis.lock().kill();
            watch.until("source_down").await;
            stage.redis.lock().restart()?;
            stage.wait_for_redis().await?;
            watch.until("drift").await;
            stage.wait_until_reopened().await?;
            ("Redis was killed, and came back empty.", "The keeper rebuilt the buckets from the ledger.")
        }
        Scenario::Failover => {
            stage.fail_over(Duration::from_secs(1)).await?;
            watch.began = Instant::now();
            watch.until("primary_changed").await;
            stage.wait_until_reopened().await?;
            (
                "Redis was replaced by a copy of a second before.",
                "The keeper booked every accepted order, and rebuilt the buckets.",
            )
        }
        Scenario::FrozenProcess => {
            let frozen = stage.freeze_a_process().await?;
            watch.began = Instant::now();
            watch.until("process_frozen").await;
            drop(frozen);
            ("A second `serve` process froze.", "The first one did all the work, and the frozen one was ended.")
        }
        Scenario::LedgerRestore => {
            stage.lose_ledger_tail(Duration::from_secs(2)).await?;
            watch.began = Instant::now();
            watch.until("halted").await;
            stage.actor().run_unconfirmed(Recover {}, OpId::random(), "the drill's cure").await?;
            ("The ledger was restored from a backup of two seconds before.", "Recover rebuilt it from Kafka and Redis.")
        }
        Scenario::Backlog => {
            stage.toggle_writer();
            watch.until("unpersisted_age").await;
            stage.toggle_writer();
            ("The writer stopped, and messages piled up.", "The writer was started again.")
        }
        Scenario::SlowDatabase => {
            let lock = stage.native.ledger.database.transaction().await?;
            watch.until("unpersisted_age").await;
            lock.commit().await?;
            ("A long transaction held up every write to the ledger.", "The transaction ended.")
        }
    })
}

pub async fn run(stage: &Stage, scenario: Scenario, say: &impl Fn(&str)) -> Result<Outcome> {
    say("starting a sale");
    let number = stage.native.ledger.sales().await?.len() + 1;
    let sale = stage.create_sale(&format!("drill-{number}"), 50_000, 8, &[]).await?;
    stage.settle().await?;
    let buying = stage.stop.child_token();
    let lasts = Duration::from_secs(90);
    let crowd = Crowd {
        sale: sale.clone(),
        requests: 30_000,
        rate: 300.0,
        lasts,
        repeats: 0.1,
        non_payers: if matches!(scenario, Scenario::LedgerRestore) { 0.5 } else { 1.0 },
        surges: false,
    };
    crowd.spawn(&Shop::new(&stage.stores.config.gateway, None)?, &buying);
    let observer = Observer::start(&stage.stores, stage.stores.config.console.refresh);
    tokio::time::sleep(Duration::from_secs(2)).await;

    say("injecting the fault");
    let mut watch =
        Watch { observer, sale: sale.clone(), began: Instant::now(), alerts: Vec::new(), diagnosis: String::new() };
    let (fault, cure) = break_and_cure(stage, scenario, &mut watch).await?;
    say("recovering");
    tokio::time::sleep(Duration::from_secs(1)).await;
    buying.cancel();
    stage.settle().await?;
    stage.actor().run_unconfirmed(Close { sale: sale.clone() }, OpId::random(), "the drill ended").await?;
    let report = stage.stores.system.reconcile(&sale, Occasion::Manual).await?;
    let balanced = report.verdict == Verdict::Balanced;
    let books = report.summary().to_string();
    Ok(Outcome {
        scenario: scenario.name(),
        fault,
        alerts: watch.alerts,
        diagnosis: watch.diagnosis,
        cure,
        balanced,
        books,
    })
}
