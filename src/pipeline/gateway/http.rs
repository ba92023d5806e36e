//! The routes, the bearer token, and the reading of requests.

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::{
        DefaultBodyLimit, FromRequestParts, Path, State,
        rejection::{BytesRejection, PathRejection},
    },
    http::{StatusCode, header, request::Parts},
    routing::{get, post},
};
use serde::Deserialize;

use super::{
    counter::{Counters, Request},
    orders,
    reply::Reply,
};
use crate::{
    domain::{Units, ids::OrderId, limits},
    ledger::Settlement,
};

type Shared = State<Arc<Counters>>;
type Named = Result<Path<String>, PathRejection>;

pub fn routes(counters: Arc<Counters>) -> Router {
    let settle = |how: Settlement| {
        post(async move |_: Authorized, State(counters): Shared, id: Named| {
            orders::settle(&counters, &order_id(id)?, how).await
        })
    };
    Router::new()
        .route("/v1/sales/{sale}/orders", post(place))
        .route("/v1/orders/{id}", get(look_up))
        .route("/v1/orders/{id}/pay", settle(Settlement::Pay))
        .route("/v1/orders/{id}/cancel", settle(Settlement::Cancel))
        .route("/healthz", get(Reply::Healthy))
        .route("/readyz", get(ready))
        .route(
            "/openapi.yaml",
            get(([(header::CONTENT_TYPE, "application/yaml")], include_str!("../../../docs/openapi.yaml"))),
        )
        .fallback(Reply::NotFound("there is no such route"))
        .layer(DefaultBodyLimit::max(limits::BODY_BYTES))
        .with_state(counters)
}

struct Authorized;

impl FromRequestParts<Arc<Counters>> for Authorized {
    type Rejection = Reply;

    async fn from_request_parts(parts: &mut Parts, counters: &Arc<Counters>) -> Result<Self, Reply> {
        let Some(token) = &counters.stores.config.gateway.token else { return Ok(Self) };
        let right = token.is_bearer_in(parts.headers.get(header::AUTHORIZATION).map(|value| value.as_bytes()));
        if right { Ok(Self) } else { Err(Reply::Unauthorized) }
    }
}

/// Shops often hold ids as 64-bit integers.
#[derive(Deserialize)]
#[serde(untagged, expecting = "an id must be text or a whole number of up to 64 bits")]
enum Id {
    Text(String),
    Number(u64),
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        match id {
            Id::Text(text) => text,
            Id::Number(number) => number.to_string(),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    buyer: Id,
    quantity: Option<Units>,
    device: Option<Id>,
    ip: Option<String>,
}

fn read(body: Result<Bytes, BytesRejection>) -> Result<Request, Reply> {
    let bytes = body.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => Reply::TooLarge,
        _ => Reply::Invalid(rejection.body_text()),
    })?;
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let body: Body =
        serde_json::from_slice(json).map_err(|error| Reply::Invalid(format!("the body is not an order: {error}")))?;
    Ok(Request {
        buyer: String::from(body.buyer).try_into().map_err(|error| Reply::Invalid(format!("{error}")))?,
        quantity: body.quantity.unwrap_or(1),
        device: body.device.map(String::from).filter(|device| !device.is_empty()),
        ip: body.ip.filter(|ip| !ip.is_empty()),
    })
}

async fn place(
    _: Authorized,
    State(counters): Shared,
    sale: Named,
    body: Result<Bytes, BytesRejection>,
) -> Result<Reply, Reply> {
    let sale = sale.ok().and_then(|Path(id)| id.try_into().ok()).ok_or(Reply::NotFound("there is no such sale"))?;
    counters.place(&sale, read(body)?).await
}

fn order_id(id: Named) -> Result<OrderId, Reply> {
    id.ok().and_then(|Path(id)| id.try_into().ok()).ok_or(orders::NO_ORDER)
}

async fn look_up(_: Authorized, State(counters): Shared, id: Named) -> Result<Reply, Reply> {
    orders::look_up(&counters, &order_id(id)?).await
}

/// Orders can be taken without Kafka and the ledger, so only Redis counts.
async fn ready(State(counters): Shared) -> Reply {
    match counters.sale_cache.standings.fresh(std::time::Duration::from_millis(500)).await {
        Some(_) => Reply::Healthy,
        None => Reply::Unavailable("Redis cannot be reached"),
    }
}
