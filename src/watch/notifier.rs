//! Delivers to one destination: grouped, retried, and never faster than the service allows.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, ensure};
use chrono::Utc;
use parking_lot::Mutex;
use reqwest::{Client, header::RETRY_AFTER, redirect::Policy};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    notice::{Notice, Notices},
    services::{self, Message},
};
use crate::{
    config::{Config, Environment, notify::Destination},
    domain::{
        snapshot::{AlertKey, Diagnosis, Snapshot, incident::Incident, watcher::Delivery},
        sorting::{CollectOrdered, MergeSort},
    },
};

/// Alerts with one cause fire within a refresh or two of each other.
const GROUP_FOR: Duration = Duration::from_secs(1);
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_RETRY_AFTER: u64 = 900;

#[derive(Default)]
struct Outbox {
    notices: Notices,
    /// Only the latest notice of each alert is kept, so memory stays bounded during an outage of any length.
    waiting: BTreeMap<AlertKey, Notice>,
    standing: Vec<Notice>,
    diagnosis: Diagnosis,
    incidents: Vec<Incident>,
    delivery: Delivery,
    /// The retry delay that the service last asked for.
    retry_after: Duration,
}

pub struct Notifier {
    destination: Destination,
    environment: Environment,
    client: Client,
    outbox: Mutex<Outbox>,
    posted: Notify,
}

/// Keeps only the root cause, which never contains the URL.
fn unreachable(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::from(error.without_url()).root_cause())
}

impl Notifier {
    pub fn for_each_destination(config: &Config) -> Result<Vec<Arc<Self>>> {
        let new = |destination: &Destination| {
            let client = Client::builder().redirect(Policy::none()).timeout(ANSWER_WITHIN).build()?;
            let destination = destination.clone();
            let environment = config.environment.clone();
            let outbox = Outbox { notices: Notices::new(services::is_chat(destination.kind)), ..Outbox::default() };
            Ok(Arc::new(Self { destination, environment, client, outbox: outbox.into(), posted: Notify::new() }))
        };
        config.notify.iter().map(new).collect()
    }

    pub fn delivery(&self) -> Delivery {
        Delivery { destination: self.destination.name().into(), ..self.outbox.lock().delivery.clone() }
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.outbox.lock().waiting.is_empty()
    }

    pub(super) fn post(&self, snapshot: &Snapshot) {
        let is_wanted = |notice: &&Notice| Some(notice.severity) >= self.destination.level;
        let mut outbox = self.outbox.lock();
        let news = outbox.notices.follow(snapshot, |alert| self.destination.serves(alert.owner.as_deref()));
        outbox.standing = outbox.notices.standing().filter(is_wanted).cloned().collect();
        outbox.diagnosis = snapshot.diagnosis.clone();
        outbox.incidents = snapshot.incidents.clone();
        for notice in news.iter().filter(is_wanted) {
            if notice.alert.sale_count.is_some() {
                outbox.waiting.retain(|(rule, _), single| *rule != notice.alert.rule || single.resolved_at.is_some());
            }
            outbox.waiting.insert(notice.key(), notice.clone());
            self.posted.notify_one();
        }
    }

    async fn send(&self, notices: &[Notice], diagnosis: &Diagnosis, incidents: &[Incident]) -> Result<()> {
        let message = Message { environment: &self.environment, notices, diagnosis, incidents, now: Utc::now() };
        let (url, body) = services::request(&self.destination, &message)?;
        let mut answer = self.client.post(url).json(&body).send().await.map_err(unreachable)?;
        let asked = answer.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse::<u64>().ok());
        self.outbox.lock().retry_after = Duration::from_secs(asked.unwrap_or(0).min(LONGEST_RETRY_AFTER));
        ensure!(answer.status().is_success(), "it answered HTTP {}", answer.status().as_u16());
        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(unreachable)?.filter(|_| body.len() < 1 << 16) {
            body.extend(chunk);
        }
        services::check_answer(self.destination.kind, &body)
    }

    pub async fn send_test(&self) -> Result<()> {
        let text = "This is a test of the notifications. Nothing is wrong.".into();
        self.send(&[], &Diagnosis { text, ..Diagnosis::default() }, &[]).await
    }

    /// Sends all waiting notices in one request. A notice that is replaced meanwhile stays queued.
    async fn deliver(&self) -> Result<()> {
        let (mut batch, diagnosis, incidents) = {
            let outbox = self.outbox.lock();
            (
                outbox.waiting.values().cloned().collect::<Vec<Notice>>(),
                outbox.diagnosis.clone(),
                outbox.incidents.clone(),
            )
        };
        batch.merge_sort_by_key(|notice| (notice.resolved_at.is_some(), Reverse(notice.severity)));
        let sent = self.send(&batch, &diagnosis, &incidents).await;
        let mut outbox = self.outbox.lock();
        outbox.delivery.error = sent.as_ref().err().map(|error| format!("{error:#}"));
        if sent.is_ok() {
            let sent: BTreeMap<AlertKey, &Notice> = batch.iter().map(|notice| (notice.key(), notice)).collect_ordered();
            outbox.waiting.retain(|key, notice| sent.get(key) != Some(&&*notice));
            outbox.delivery.sent += 1;
        } else {
            outbox.delivery.failed += 1;
        }
        sent
    }

    fn post_standing_again(&self) {
        let Outbox { waiting, standing, .. } = &mut *self.outbox.lock();
        for notice in standing {
            waiting.entry(notice.key()).or_insert_with(|| Notice { has_risen: false, ..notice.clone() });
        }
    }

    pub(super) async fn run(self: Arc<Self>) {
        let gap = services::gap(self.destination.kind);
        let repeat = services::repeat(&self.destination);
        let mut backoff = gap;
        let mut repeated_at = tokio::time::Instant::now();
        loop {
            if !self.is_busy() {
                let due_in = repeat.map_or(LONGEST_BACKOFF, |every| every.saturating_sub(repeated_at.elapsed()));
                timeout(due_in, self.posted.notified()).await.ok();
                sleep(GROUP_FOR).await;
            }
            if repeat.is_some_and(|every| repeated_at.elapsed() >= every) {
                repeated_at = tokio::time::Instant::now();
                self.post_standing_again();
            }
            if !self.is_busy() {
                continue;
            }
            backoff = match self.deliver().await {
                Ok(()) => gap,
                Err(error) => {
                    tracing::warn!("cannot notify {}: {error:#}", self.destination.name());
                    (backoff * 2).min(LONGEST_BACKOFF)
                }
            };
            let asked = std::mem::take(&mut self.outbox.lock().retry_after);
            sleep(backoff.max(asked)).await;
        }
    }
}
