//! A small shop's backend that uses every route of the gateway. Its orders are real.
//!
//!     stockroom sale create drop --stock 10 --set event=spring --reason "a trial" --yes
//!     cargo run --example shop -- http://127.0.0.1:8080 drop spring [TOKEN]

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, header};
use serde_json::{Value, json};

const ATTEMPTS: usize = 30;

pub struct Shop {
    client: Client,
    gateway: String,
    token: Option<String>,
    /// Each call that it has made.
    pub calls: Vec<(Method, String)>,
}

impl Shop {
    pub fn new(gateway: &str, token: Option<&str>) -> Result<Self> {
        let client = Client::builder().no_proxy().timeout(Duration::from_secs(30)).build()?;
        Ok(Self { client, gateway: gateway.into(), token: token.map(Into::into), calls: Vec::new() })
    }

    /// Every request is safe to repeat, so whatever gets no answer or a `Retry-After` is sent again.
    async fn call(
        &mut self,
        method: Method,
        path: &str,
        build: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        self.calls.push((method.clone(), path.into()));
        for _ in 0..ATTEMPTS {
            let request = build(self.client.request(method.clone(), format!("{}{path}", self.gateway)));
            match self.token.iter().fold(request, RequestBuilder::bearer_auth).send().await {
                Ok(response) if !response.headers().contains_key(header::RETRY_AFTER) => return Ok(response),
                _ => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
        bail!("{method} {path} got no answer in {ATTEMPTS} attempts")
    }

    async fn get(&mut self, path: &str) -> Result<Value> {
        Ok(self.call(Method::GET, path, |request| request).await?.error_for_status()?.json().await?)
    }

    /// Returns what is left, or `None` if the page that has `etag` is still true.
    async fn product_page(&mut self, sale: &str, etag: &mut String) -> Result<Option<Value>> {
        let response = self
            .call(Method::GET, &format!("/v1/sales/{sale}"), |request| request.header(header::IF_NONE_MATCH, &*etag))
            .await?;
        if response.status() == StatusCode::NOT_MODIFIED {
            return Ok(None);
        }
        let response = response.error_for_status()?;
        *etag = response.headers().get(header::ETAG).context("there is no ETag")?.to_str()?.into();
        Ok(Some(response.json().await?))
    }

    /// The basket's id is the idempotency key, so a retry or a second click is no second order.
    async fn order(&mut self, sale: &str, buyer: &str, basket: &str) -> Result<String> {
        let body = json!({ "buyer": buyer, "quantity": 1 });
        let path = format!("/v1/sales/{sale}/orders");
        let answer: Value = self
            .call(Method::POST, &path, |request| request.header("Idempotency-Key", basket).json(&body))
            .await?
            .json()
            .await?;
        answer["order_id"].as_str().map(Into::into).with_context(|| format!("{buyer} got no order: {answer}"))
    }

    /// Money moves only after the answer 200.
    async fn settle(&mut self, order: &str, step: &str, body: Value) -> Result<()> {
        let response =
            self.call(Method::POST, &format!("/v1/orders/{order}/{step}"), |request| request.json(&body)).await?;
        ensure!(response.status() == StatusCode::OK, "{step} was refused: {}", response.text().await?);
        Ok(())
    }

    /// A real one stores `next` in the same transaction as what it did with the changes.
    async fn fulfilment(&mut self) -> Result<BTreeMap<String, Value>> {
        let mut latest = BTreeMap::new();
        let mut cursor = String::new();
        loop {
            let page = self.get(&format!("/v1/order-changes?after={cursor}&limit=500&wait=200ms")).await?;
            let changes = page["changes"].as_array().context("there are no changes")?;
            latest.extend(
                changes.iter().filter_map(|change| Some((change["order_id"].as_str()?.into(), change.clone()))),
            );
            cursor = page["next"].as_str().context("there is no cursor")?.into();
            if changes.len() < 500 {
                return Ok(latest);
            }
        }
    }

    /// Four buyers come: one pays, one thinks better of it, and two want their money back. Returns the orders to ship.
    pub async fn day(&mut self, sale: &str, event: &str) -> Result<Vec<String>> {
        for path in ["/healthz", "/readyz", "/openapi.yaml"] {
            self.call(Method::GET, path, |request| request).await?.error_for_status()?;
        }
        let catalogue = self.get(&format!("/v1/sales?event={event}")).await?;
        for listed in catalogue["sales"].as_array().into_iter().flatten() {
            println!("{} is {}", listed["id"], listed["state"]);
        }
        let mut etag = String::new();
        for _ in 0..2 {
            match self.product_page(sale, &mut etag).await? {
                Some(page) => println!("{} left at {}", page["left"], page["server_time"]),
                None => println!("the page is still true"),
            }
        }

        let visit = uuid::Uuid::new_v4().simple();
        let mut orders = Vec::new();
        for buyer in 1..=4 {
            orders.push(self.order(sale, &format!("buyer-{visit}-{buyer}"), &format!("basket-{visit}-{buyer}")).await?);
        }
        self.settle(&orders[0], "cancel", json!({})).await?;
        for order in &orders[1..] {
            self.settle(order, "pay", json!({})).await?;
        }
        self.settle(&orders[1], "refund", json!({})).await?;
        self.settle(&orders[2], "refund", json!({ "restock": false })).await?;
        println!("the last order is {}", self.get(&format!("/v1/orders/{}", orders[3])).await?["status"]);

        let latest = self.fulfilment().await?;
        orders.retain(|order| latest.get(order).is_some_and(|change| change["status"] == "paid"));
        Ok(orders)
    }
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [gateway, sale, event, token @ ..] = &arguments[..] else { bail!("usage: shop GATEWAY SALE EVENT [TOKEN]") };
    let mut shop = Shop::new(gateway, token.first().map(String::as_str))?;
    let to_ship = shop.day(sale, event).await?;
    println!("to ship, after {} calls: {to_ship:?}", shop.calls.len());
    Ok(())
}
