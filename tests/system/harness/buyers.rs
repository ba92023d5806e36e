//! Buyers, over HTTP.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::JoinHandle,
    time::Duration,
};

use futures::{StreamExt, stream};
use reqwest::{Client, Method, header::HeaderMap};
use serde_json::{Value, json};

use super::{block, eventually, unique};

#[derive(Clone)]
pub struct Shop {
    pub port: u16,
    client: Client,
}

/// The code is 0 if there was no answer.
#[derive(Debug, Default)]
pub struct Answer {
    pub code: u16,
    pub body: Value,
    pub retry_after: bool,
    pub headers: HeaderMap,
}

impl Answer {
    pub fn is(&self) -> (u16, &str) {
        (self.code, self.body["status"].as_str().unwrap_or_default())
    }

    pub fn id(&self) -> String {
        self.body["order_id"].as_str().unwrap_or_else(|| panic!("no order id in {self:?}")).into()
    }
}

impl Shop {
    pub fn at(port: u16) -> Self {
        Self { port, client: Client::builder().no_proxy().timeout(Duration::from_secs(30)).build().unwrap() }
    }

    pub async fn send(&self, method: Method, path: &str, body: String, token: Option<&str>) -> Answer {
        let bearer = token.map(|token| format!("Bearer {token}"));
        self.send_with(method, path, body, bearer.as_deref().map(|bearer| ("authorization", bearer))).await
    }

    pub async fn send_with(&self, method: Method, path: &str, body: String, header: Option<(&str, &str)>) -> Answer {
        let request = self.client.request(method.clone(), format!("http://127.0.0.1:{}{path}", self.port)).body(body);
        let Ok(response) =
            header.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send().await
        else {
            return Answer::default();
        };
        let code = response.status().as_u16();
        let headers = response.headers().clone();
        let Ok(bytes) = response.bytes().await else { return Answer::default() };
        let body = serde_json::from_slice(&bytes).unwrap_or_default();
        super::contract::check(&method, path, code, &headers, &body);
        Answer { code, body, retry_after: headers.contains_key("retry-after"), headers }
    }

    /// The feed from a cursor to its present end, and the cursor there.
    pub fn changes(&self, after: &str) -> (Vec<Value>, String) {
        let (mut changes, mut cursor) = (Vec::new(), after.to_owned());
        loop {
            let mut page = self.get(&format!("/v1/order-changes?after={cursor}")).body;
            cursor = page["next"].as_str().unwrap().into();
            match page["changes"].as_array_mut().unwrap() {
                more if more.is_empty() => return (changes, cursor),
                more => changes.append(more),
            }
        }
    }

    pub fn get(&self, path: &str) -> Answer {
        block(self.send(Method::GET, path, String::new(), None))
    }

    pub fn post(&self, path: &str, body: impl ToString) -> Answer {
        block(self.send(Method::POST, path, body.to_string(), None))
    }

    async fn ordering(&self, buyer: &str) -> Answer {
        self.send(Method::POST, "/v1/sales/drop/orders", json!({ "buyer": buyer }).to_string(), None).await
    }

    pub fn order(&self, buyer: &str) -> Answer {
        block(self.ordering(buyer))
    }

    pub fn order_with(&self, body: Value) -> Answer {
        self.post("/v1/sales/drop/orders", body)
    }

    /// Tries until the buyer has an order, and returns its id.
    #[track_caller]
    pub fn buy(&self, buyer: &str) -> String {
        eventually("an order", || {
            let answer = self.order(buyer);
            if matches!(answer.code, 202 | 409) { Ok(answer.id()) } else { Err(format!("{answer:?}")) }
        })
    }

    pub fn settle(&self, order: &str, how: &str) -> Answer {
        eventually("a booked order", || {
            Some(self.post(&format!("/v1/orders/{order}/{how}"), "")).filter(|a| a.code != 503).ok_or("")
        })
    }

    /// One request each, 64 at a time. The answers are in the buyers' order.
    pub fn rush(&self, buyers: impl IntoIterator<Item = String>) -> Vec<Answer> {
        block(stream::iter(buyers).map(|buyer| async move { self.ordering(&buyer).await }).buffered(64).collect())
    }
}

pub fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{prefix}{n}")).collect()
}

pub fn accepted(answers: &[Answer]) -> usize {
    answers.iter().filter(|answer| answer.code == 202).count()
}

/// New buyers at a steady pace, spread over the shops, until it is stopped. Every tenth clicks twice.
pub struct Traffic {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<HashMap<String, String>>>,
}

impl Traffic {
    pub fn start(shops: &[&Shop], per_second: u64) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let shops = shops.iter().copied().cloned().collect::<Vec<Shop>>();
        let prefix = unique("t");
        let stopped = stop.clone();
        let run = async move {
            let mut ticks = tokio::time::interval(Duration::from_micros(1_000_000 / per_second));
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
            let arrivals = stream::poll_fn(|context| ticks.poll_tick(context).map(Some)).enumerate().take(100_000);
            let order = |(n, _): (usize, _)| {
                let shop = &shops[n % shops.len()];
                let buyer = format!("{prefix}-{}", n - usize::from(n % 10 == 9));
                async move { (shop.ordering(&buyer).await, buyer) }
            };
            let answers =
                arrivals.take_while(|_| std::future::ready(!stopped.load(Relaxed))).map(order).buffer_unordered(64);
            let answers: Vec<_> = answers.collect().await;
            answers
                .into_iter()
                .filter(|(answer, _)| answer.code == 202)
                .map(|(answer, buyer)| (answer.id(), buyer))
                .collect()
        };
        Self { stop, thread: Some(std::thread::spawn(|| block(run))) }
    }

    /// The orders that were accepted, with their buyers.
    pub fn stop(mut self) -> HashMap<String, String> {
        self.stop.store(true, Relaxed);
        self.thread.take().unwrap().join().unwrap()
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}
