//! Lets consoles share the snapshots of one `watch` process. A console polls the stores only if there is none.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use reqwest::{Client, redirect::Policy};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch::Sender, time::sleep};

use super::{Observer, audit_view::Pace};
use crate::{
    config,
    domain::{
        Millis, diagnosis,
        snapshot::{FORMAT_VERSION, Health, Snapshot, Source},
        text::language::tr,
    },
    system::Stores,
};

pub const ROUTE: &str = "/v1/snapshot";
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(2);
/// A watch makes a snapshot at least every second or so, whatever the stores do.
const STALE_AFTER: Millis = 5_000;

#[derive(Serialize, Deserialize)]
pub struct Fed<S = Snapshot> {
    pub snapshot: S,
    /// The snapshot's age by the `watch` process's clock, because the two machines' clocks may differ.
    pub age_ms: Millis,
    /// A value that changes whenever the audit log does.
    pub audit_mark: String,
}

async fn fetch(client: &Result<Client>, config: &config::Watch) -> Result<(Fed, Duration)> {
    let started = Instant::now();
    let url = format!("{}{ROUTE}", config.url().expose().trim_end_matches('/'));
    let ask = async {
        ensure!(config.is_private(), tr!("the token is not sent in the clear: use https in [watch] url"));
        let client = client.as_ref().map_err(|error| anyhow!("{error}"))?;
        let answer = client
            .get(url)
            .bearer_auth(config.token.expose().trim())
            .send()
            .await
            .map_err(reqwest::Error::without_url)?;
        ensure!(answer.status().is_success(), "it answered {}", answer.status());
        Ok(serde_json::from_slice::<Fed>(&answer.bytes().await.map_err(reqwest::Error::without_url)?)?)
    };
    let fed = ask.await.map_err(|error: anyhow::Error| anyhow!("{}", error.root_cause()))?;
    ensure!(fed.snapshot.version == FORMAT_VERSION, "it writes snapshots of version {}", fed.snapshot.version);
    ensure!(fed.age_ms < STALE_AFTER, tr!("its figures have stopped updating"));
    Ok((fed, started.elapsed()))
}

impl Observer {
    /// Takes its snapshots from the `watch` that the config names, whenever that answers.
    pub fn for_console(stores: &Stores) -> Self {
        match stores.config.watch.clone() {
            Some(config) => Self::fed_by(stores.system.clone().watch().snapshot(true), |snapshots, pace| {
                follow(stores.clone(), config, snapshots, pace)
            }),
            None => Self::start(stores, stores.config.console.refresh),
        }
    }
}

async fn follow(stores: Stores, config: config::Watch, snapshots: Sender<Arc<Snapshot>>, pace: Arc<Pace>) {
    let client =
        Client::builder().no_proxy().redirect(Policy::none()).timeout(ANSWER_WITHIN).build().map_err(Into::into);
    let refresh = stores.config.console.refresh.max(Duration::from_millis(50));
    let mut failure = None;
    let mut own: Option<Observer> = None;
    let mut audit_mark = String::new();
    loop {
        let is_without = own.is_some();
        let attempt = async {
            sleep(if is_without { TRY_AGAIN_AFTER } else { Duration::ZERO }).await;
            fetch(&client, &config).await
        };
        let meanwhile = async {
            while let Some(own) = &mut own {
                let feed = Source { state: Health::Down, error: failure.clone(), ..Source::default() };
                snapshots.send_replace(Arc::new(Snapshot {
                    feed: Some(feed),
                    ..Snapshot::clone(&own.snapshots.borrow_and_update())
                }));
                own.snapshots.changed().await.ok();
            }
            std::future::pending().await
        };
        let fetched = tokio::select! { fetched = attempt => fetched, never = meanwhile => never };
        pace.set_notified(fetched.is_ok());
        match fetched {
            Ok((mut fed, took)) => {
                own = None;
                if std::mem::replace(&mut audit_mark, fed.audit_mark) != audit_mark {
                    pace.hurry();
                }
                let feed = Source {
                    state: Health::Up,
                    age_ms: Some(fed.age_ms),
                    latency_ms: Some(took.as_secs_f64() * 1e3),
                    ..Source::default()
                };
                if fed.snapshot.taken_at != snapshots.borrow().taken_at {
                    diagnosis::reword(&mut fed.snapshot);
                    snapshots.send_replace(Arc::new(Snapshot { feed: Some(feed), ..fed.snapshot }));
                }
                sleep(refresh / 2).await;
            }
            Err(error) => {
                failure = Some(error.to_string());
                own.get_or_insert_with(|| Observer::start(&stores, refresh));
            }
        }
    }
}
