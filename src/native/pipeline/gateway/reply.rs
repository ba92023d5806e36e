//! What the gateway can answer, and each answer's HTTP form.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;

use crate::domain::stock::{
    change::BrokenFeed,
    order::{Order, OrderStatus},
};

#[derive(Debug, Clone)]
pub enum Reply {
    Accepted(String),
    Duplicate(String),
    LimitReached,
    SoldOut,
    Insufficient,
    NotOpen,
    RateLimited,
    Retry(&'static str),
    Unavailable(&'static str),
    Invalid(String),
    Unauthorized,
    Forbidden,
    NotFound(&'static str),
    TooLarge,
    TooSlow,
    Pending(String),
    /// A refund of an order that is still pending.
    NotPaidYet(String),
    Order(Box<Order>),
    /// The order's status does not allow the request, such as paying a released order.
    Conflict(Box<Order>),
    BrokenFeed(BrokenFeed),
    Healthy,
}

impl Reply {
    pub const LEDGER_DOWN: Self = Self::Unavailable("the ledger cannot be reached");
    pub const FAILING_OVER: Self = Self::Unavailable("Redis has restarted or failed over, and is being checked");
    pub const HALTED: Self = Self::Unavailable("the stores disagree, and an operator must look at them");
}

#[derive(Serialize, Default)]
struct Body<'a> {
    status: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    order_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
    #[serde(flatten)]
    order: Option<Placed<'a>>,
}

#[derive(Serialize)]
struct Placed<'a> {
    sale: &'a str,
    buyer: &'a str,
    quantity: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    restocked: Option<bool>,
}

fn saying<'a>(status: &'a str, message: &'a str) -> Body<'a> {
    Body { status, message: Some(message), ..Body::default() }
}

fn naming<'a>(status: &'a str, order_id: &'a str) -> Body<'a> {
    Body { status, order_id: Some(order_id), ..Body::default() }
}

fn describing(order: &Order) -> Body<'_> {
    Body {
        message: Some(order.note.as_str()).filter(|note| !note.is_empty()),
        order: Some(Placed {
            sale: &order.sale,
            buyer: &order.buyer,
            quantity: order.quantity,
            restocked: order.restocked,
        }),
        ..naming(order.status.into(), &order.order_id)
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let mut explained = None;
        let (code, body) = match &self {
            Self::Accepted(order) => (StatusCode::ACCEPTED, naming("accepted", order)),
            Self::Duplicate(order) => (StatusCode::CONFLICT, naming("duplicate", order)),
            Self::LimitReached => {
                (StatusCode::CONFLICT, saying("limit_reached", "the buyer would hold more units than the sale allows"))
            }
            Self::SoldOut => (StatusCode::GONE, saying("sold_out", "nothing is left")),
            Self::Insufficient => (StatusCode::GONE, saying("insufficient", "less is left than was asked for")),
            Self::NotOpen => (StatusCode::FORBIDDEN, saying("not_open", "the sale is early, paused or closed")),
            Self::RateLimited => (StatusCode::TOO_MANY_REQUESTS, saying("rate_limited", "too many requests")),
            Self::Retry(why) => (StatusCode::SERVICE_UNAVAILABLE, saying("retry", why)),
            Self::Unavailable(why) => (StatusCode::SERVICE_UNAVAILABLE, saying("unavailable", why)),
            Self::Invalid(why) => (StatusCode::BAD_REQUEST, saying("invalid", why)),
            Self::Unauthorized => {
                (StatusCode::UNAUTHORIZED, saying("unauthorized", "the bearer token is missing or wrong"))
            }
            Self::Forbidden => (
                StatusCode::FORBIDDEN,
                saying("forbidden", "without a token, the Host and the Origin must be this machine's loopback"),
            ),
            Self::NotFound(what) => (StatusCode::NOT_FOUND, saying("not_found", what)),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, saying("too_slow", "the body did not arrive within 10 s")),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, saying("too_large", "the body is over 16 KiB")),
            Self::Pending(order) => (StatusCode::OK, naming(OrderStatus::Pending.into(), order)),
            Self::NotPaidYet(order) => (StatusCode::CONFLICT, naming(OrderStatus::Pending.into(), order)),
            Self::BrokenFeed(broken) => {
                (StatusCode::CONFLICT, saying(broken.into(), explained.insert(broken.to_string())))
            }
            Self::Order(order) => (StatusCode::OK, describing(order)),
            Self::Conflict(order) => (StatusCode::CONFLICT, describing(order)),
            Self::Healthy => (StatusCode::OK, Body { status: "ok", ..Body::default() }),
        };
        let mut response = Response::new(serde_json::to_vec(&body).unwrap_or_default().into());
        *response.status_mut() = code;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        match self {
            Self::RateLimited | Self::Retry(_) | Self::Unavailable(_) => {
                response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"))
            }
            Self::Unauthorized => {
                response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            _ => None,
        };
        response
    }
}
