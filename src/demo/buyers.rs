//! A bounded crowd of buyers, who order over HTTP as a shop's backend would.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use hdrhistogram::Histogram;
use indicatif::ProgressBar;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::Semaphore, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use url::Url;

use crate::{config, domain::ids::SaleId};

const IN_FLIGHT: usize = 256;
/// Payments are transactions, and more at once would only queue in the ledger.
const PAYING_AT_ONCE: usize = 4;
const PAYMENT_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Shop {
    client: reqwest::Client,
    base: Url,
    token: Option<config::secret::Secret>,
}

#[derive(Deserialize)]
struct Answer {
    status: String,
    order_id: Option<String>,
}

impl Shop {
    /// Without `url`, the gateway must be on this machine.
    pub fn new(gateway: &config::Gateway, url: Option<Url>) -> Result<Self> {
        let ip = gateway.listen.ip();
        let port = gateway.listen.port();
        ensure!(
            url.is_some() || ip.is_loopback() || ip.is_unspecified(),
            "the gateway is not on loopback: name it with --url"
        );
        let local = if ip.is_loopback() { gateway.listen } else { SocketAddr::from((Ipv4Addr::LOCALHOST, port)) };
        let base = url.map_or_else(|| format!("http://{local}").parse(), Ok)?;
        ensure!(base.scheme() == "http" && base.password().is_none(), "--url must be http://HOST:PORT");
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Duration::from_secs(10));
        Ok(Self { client: client.build()?, base, token: gateway.token.clone() })
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    pub async fn check(&self) -> Result<()> {
        let answer = self.client.get(self.url(&["healthz"])).send().await.and_then(reqwest::Response::error_for_status);
        answer.map(drop).ok().with_context(|| format!("no gateway answers at {}: start `stockroom serve`", self.base))
    }

    async fn post(&self, path: &[&str], body: serde_json::Value) -> Answer {
        let request = self.client.post(self.url(path)).json(&body);
        let request = self.token.iter().fold(request, |request, token| request.bearer_auth(token.expose()));
        let answer = async { request.send().await?.json::<Answer>().await };
        answer.await.unwrap_or(Answer { status: "no_answer".into(), order_id: None })
    }

    async fn pay(&self, order: &str, turns: &Semaphore) -> bool {
        for _ in 0..10 {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let _turn = turns.acquire().await;
            match self.post(&["v1", "orders", order, "pay"], serde_json::json!({})).await.status.as_str() {
                "retry" | "unavailable" => {}
                status => return status == "paid",
            }
        }
        false
    }
}

pub struct Crowd {
    pub sale: SaleId,
    pub requests: u64,
    /// Arrivals a second.
    pub rate: f64,
    pub lasts: Duration,
    /// These are fractions, from 0 to 1.
    pub repeats: f64,
    pub non_payers: f64,
    /// Whether the rate rises and falls around its mean.
    pub surges: bool,
}

#[derive(Default, Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub requests: i64,
    pub seconds: f64,
    pub rate: f64,
    pub answers: BTreeMap<String, i64>,
    pub paid: i64,
    pub latency_ms: Latency,
}

impl Crowd {
    /// Buyers come on schedule whether or not earlier ones were answered. Latency counts from the
    /// planned arrival, so a gateway that falls behind cannot hide it.
    pub async fn arrive(&self, shop: &Shop, bar: &ProgressBar, stop: &CancellationToken) -> Result<Tally> {
        let counts = Arc::new(Mutex::new((Tally::default(), Histogram::<u64>::new(3)?)));
        let slots = Arc::new(Semaphore::new(IN_FLIGHT));
        let turns = Arc::new(Semaphore::new(PAYING_AT_ONCE));
        let tasks = TaskTracker::new();
        let started = Instant::now();
        let run = rand::random::<u32>();
        let send_all = async {
            let mut due = started;
            let mut buyers = 0_u64;
            for _ in 0..self.requests {
                tokio::time::sleep_until(due).await;
                let slot = slots.clone().acquire_owned().await?;
                let again = buyers > 0 && rand::random_bool(self.repeats);
                buyers += u64::from(!again);
                let buyer = format!(
                    "b{run:x}-{}",
                    if again { rand::random_range(buyers.saturating_sub(50).max(1)..=buyers) } else { buyers }
                );
                let shop = shop.clone();
                let sale = self.sale.clone();
                let bar = bar.clone();
                let counts = counts.clone();
                let turns = turns.clone();
                let pays = !rand::random_bool(self.non_payers);
                tasks.spawn(
                    async move {
                        let answer = shop
                            .post(&["v1", "sales", sale.as_str(), "orders"], serde_json::json!({ "buyer": buyer }))
                            .await;
                        let to_pay = answer.order_id.filter(|_| pays && answer.status == "accepted");
                        {
                            let (tally, latencies) = &mut *counts.lock();
                            latencies.record(due.elapsed().as_micros() as u64).ok();
                            (tally.requests, tally.seconds) = (tally.requests + 1, started.elapsed().as_secs_f64());
                            *tally.answers.entry(answer.status).or_default() += 1;
                        }
                        bar.inc(1);
                        drop(slot);
                        if let Some(order) = to_pay
                            && shop.pay(&order, &turns).await
                        {
                            counts.lock().0.paid += 1;
                        }
                    }
                    .boxed(),
                );
                let swell = if self.surges { 1.0 + 0.7 * ((due - started).as_secs_f64() / 7.0).cos() } else { 1.0 };
                due += Duration::from_secs_f64(1.0 / (self.rate * swell));
            }
            anyhow::Ok(())
        };
        stop.run_until_cancelled(tokio::time::timeout(self.lasts, send_all)).await;
        tasks.close();
        stop.run_until_cancelled(tokio::time::timeout(PAYMENT_GRACE, tasks.wait())).await;
        turns.close();
        let (tally, latencies) = &mut *counts.lock();
        let [p50, p90, p99, max] =
            [0.5, 0.9, 0.99, 1.0].map(|quantile| latencies.value_at_quantile(quantile) as f64 / 1e3);
        let rate = tally.requests as f64 / tally.seconds.max(1e-3);
        Ok(Tally { rate, latency_ms: Latency { p50, p90, p99, max }, ..std::mem::take(tally) })
    }

    /// Sends buyers in the background until `stop` is cancelled.
    pub fn spawn(self, shop: &Shop, stop: &CancellationToken) {
        self.spawn_after(Duration::ZERO, shop, stop);
    }

    pub fn spawn_after(self, delay: Duration, shop: &Shop, stop: &CancellationToken) {
        let shop = shop.clone();
        let stop = stop.clone();
        tokio::spawn(
            async move {
                tokio::time::sleep(delay).await;
                self.arrive(&shop, &ProgressBar::hidden(), &stop).await
            }
            .boxed(),
        );
    }
}
