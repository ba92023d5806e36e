//! The routes, and the bearer token.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::{FromRequestParts, Path, Request, State, rejection::PathRejection},
    http::{HeaderMap, Method, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use hyper::body::Incoming;
use serde::Serialize;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tower_service::Service;

use super::{
    changes::ChangeFeed,
    intake::Intake,
    orders::{NO_ORDER, Orders},
    reply::Reply,
    requests::{self, Asked, ChangesQuery, SalesQuery, Sent},
    sales::{NO_SALE, SaleListings},
    same_origin::is_from_another_site,
};
use crate::{
    domain::stock::{change::OrderChange, settlement::Settlement},
    native::{
        NativeStores,
        pipeline::{custody::Custody, sale_cache::SaleCache},
    },
};

/// The state that the HTTP handlers share.
pub struct Routes {
    pub counters: Intake,
    orders: Orders,
    window: SaleListings,
    feed: ChangeFeed,
    /// When the last recheck of a halt began.
    looked_at: Mutex<Instant>,
}

impl Routes {
    pub fn new(
        stores: &NativeStores,
        sale_cache: &Arc<SaleCache>,
        custody: &Arc<Custody>,
        stop: &CancellationToken,
    ) -> Self {
        Self {
            counters: Intake::new(stores, sale_cache, custody),
            orders: Orders::new(stores, sale_cache),
            window: SaleListings::new(sale_cache),
            feed: ChangeFeed::new(&stores.ledger, stop),
            looked_at: Mutex::new(Instant::now()),
        }
    }

    /// Passes if the caller may use the gateway and the deployment is not halted.
    async fn admit(&self, headers: &HeaderMap) -> Result<(), Reply> {
        let stores = &self.counters.stores;
        let header = headers.get(header::AUTHORIZATION).map(|value| value.as_bytes());
        match &stores.config.gateway.token {
            Some(token) if !token.is_bearer_in(header) => return Err(Reply::Unauthorized),
            None if is_from_another_site(headers) => return Err(Reply::Forbidden),
            _ => {}
        }
        // Recheck a halt, so that the first request after `recover` is served. Unboxed, it would enlarge every request.
        if stores.halt().is_some() && Box::pin(self.is_still_halted()).await { Err(Reply::HALTED) } else { Ok(()) }
    }

    /// Rechecks the halt. Callers that arrive during one check share the next one.
    async fn is_still_halted(&self) -> bool {
        let (stores, asked_at) = (&self.counters.stores, Instant::now());
        let look = async {
            let mut looked_at = self.looked_at.lock().await;
            if *looked_at <= asked_at {
                *looked_at = Instant::now();
                stores.judge().await.ok();
            }
        };
        tokio::time::timeout(Duration::from_millis(500), look).await.ok();
        stores.halt().is_some()
    }
}

type Shared = State<Arc<Routes>>;
type Named = Result<Path<String>, PathRejection>;

pub struct Server {
    front: Arc<Routes>,
    router: Router,
}

impl Server {
    pub fn new(front: Arc<Routes>) -> Self {
        Self { router: routes(front.clone()), front }
    }

    /// A rush is nearly all orders, so they skip the router and its allocations unless their path needs decoding.
    pub async fn answer(&self, request: Request<Incoming>) -> Result<Response, Infallible> {
        let sale = request.uri().path().strip_prefix("/v1/sales/").and_then(|rest| rest.strip_suffix("/orders"));
        let sale = sale.filter(|sale| request.method() == Method::POST && !sale.contains(['%', '/']));
        let Some(sale) = sale.and_then(|sale| sale.parse().ok()) else {
            return self.router.clone().call(request).await;
        };
        let placed = async {
            self.front.admit(request.headers()).await?;
            self.front.counters.place(&sale, Sent::read(request).await?.order()?).await
        };
        Ok(placed.await.into_response())
    }
}

/// A test checks these routes against docs/openapi.yaml.
fn routes(front: Arc<Routes>) -> Router {
    let settle = |how: Settlement| {
        post(async move |_: Admitted, State(front): Shared, id: Named| {
            front.orders.settle(&named(id, NO_ORDER)?, how).await
        })
    };
    Router::new()
        .route("/v1/sales", get(list))
        .route("/v1/sales/{sale}", get(sale))
        .route("/v1/sales/{sale}/orders", post(place))
        .route("/v1/orders/{id}", get(look_up))
        .route("/v1/orders/{id}/pay", settle(Settlement::Pay))
        .route("/v1/orders/{id}/cancel", settle(Settlement::Cancel))
        .route("/v1/orders/{id}/refund", post(refund))
        .route("/v1/order-changes", get(changes))
        .route("/healthz", get(Reply::Healthy))
        .route("/readyz", get(ready))
        .route(
            "/openapi.yaml",
            get(([(header::CONTENT_TYPE, "application/yaml")], include_str!("../../../../docs/openapi.yaml"))),
        )
        .fallback(Reply::NotFound("there is no such route"))
        .with_state(front)
}

/// An extractor for `Routes::admit`.
struct Admitted;

impl FromRequestParts<Arc<Routes>> for Admitted {
    type Rejection = Reply;

    async fn from_request_parts(parts: &mut Parts, front: &Arc<Routes>) -> Result<Self, Reply> {
        front.admit(&parts.headers).await.map(|()| Self)
    }
}

fn named<Id: TryFrom<String>>(id: Named, missing: Reply) -> Result<Id, Reply> {
    id.ok().and_then(|Path(id)| id.try_into().ok()).ok_or(missing)
}

async fn list(
    _: Admitted,
    State(front): Shared,
    asked: Asked<SalesQuery>,
    headers: HeaderMap,
) -> Result<Response, Reply> {
    front.window.list(requests::selection(asked)?, &headers).await
}

async fn sale(_: Admitted, State(front): Shared, id: Named, request: Request) -> Result<Response, Reply> {
    front.window.sale(&named(id, NO_SALE)?, &request.into_parts().0.headers).await
}

async fn place(_: Admitted, State(front): Shared, sale: Named, sent: Sent) -> Result<Reply, Reply> {
    front.counters.place(&named(sale, NO_SALE)?, sent.order()?).await
}

async fn look_up(_: Admitted, State(front): Shared, id: Named) -> Result<Reply, Reply> {
    front.orders.look_up(&named(id, NO_ORDER)?).await
}

async fn refund(_: Admitted, State(front): Shared, id: Named, sent: Sent) -> Result<Reply, Reply> {
    front.orders.settle(&named(id, NO_ORDER)?, sent.refund()?).await
}

async fn changes(_: Admitted, State(front): Shared, asked: Asked<ChangesQuery>) -> Result<Response, Reply> {
    #[derive(Serialize)]
    struct Body {
        changes: Vec<OrderChange>,
        next: String,
    }
    let (after, limit, wait) = requests::changes(asked)?;
    let page = front.feed.read(after, limit, wait).await?;
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(Body { changes: page.changes, next: page.next.to_string() }))
        .into_response())
}

/// Orders can be taken without Kafka and the ledger, so only Redis counts.
async fn ready(State(front): Shared) -> Reply {
    match front.counters.sale_cache.readings.fresh(Duration::from_millis(500)).await {
        Some(_) => Reply::Healthy,
        None => Reply::Unavailable("Redis cannot be reached"),
    }
}
