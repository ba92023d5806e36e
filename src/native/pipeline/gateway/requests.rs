//! Reads what a shop sends.

use std::time::Duration;

use axum::{
    BoxError,
    body::{Bytes, HttpBody},
    extract::{FromRequest, Query, rejection::QueryRejection},
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::{Deserialize, de::DeserializeOwned};

use super::{intake::Request, reply::Reply};
use crate::domain::{
    Units, limits,
    sale::selection::Selection,
    stock::{change::Cursor, settlement::Settlement},
    text,
};

/// The time that a client has to send a request's headers, and again to send its body.
pub const SEND_WITHIN: Duration = Duration::from_secs(10);
const USUAL_CHANGES: i64 = 1_000;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A request's body, and its idempotency key.
pub struct Sent {
    body: Bytes,
    key: Option<Vec<u8>>,
}

impl<S: Send + Sync> FromRequest<S> for Sent {
    type Rejection = Reply;

    async fn from_request(request: axum::extract::Request, _: &S) -> Result<Self, Reply> {
        Self::read(request).await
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
struct OrderBody {
    buyer: Id,
    quantity: Option<Units>,
    device: Option<Id>,
    ip: Option<String>,
    idempotency_key: Option<Id>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RefundBody {
    restock: Option<bool>,
}

impl Sent {
    pub async fn read(request: axum::extract::Request<impl HttpBody<Error: Into<BoxError>>>) -> Result<Self, Reply> {
        let key = request.headers().get("idempotency-key").map(|key| key.as_bytes().to_vec());
        match tokio::time::timeout(SEND_WITHIN, Limited::new(request.into_body(), limits::BODY_BYTES).collect()).await {
            Ok(Ok(body)) => Ok(Self { body: body.to_bytes(), key }),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Reply::TooLarge),
            Ok(Err(error)) => Err(Reply::Invalid(format!("the body cannot be read: {error}"))),
            Err(_) => Err(Reply::TooSlow),
        }
    }

    fn json<T: DeserializeOwned>(&self, what: &str) -> Result<T, Reply> {
        let json = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        serde_json::from_slice(json).map_err(|error| Reply::Invalid(format!("the body is not {what}: {error}")))
    }

    pub fn order(self) -> Result<Request, Reply> {
        let body: OrderBody = self.json("an order")?;
        let idempotency_key = match (self.key, body.idempotency_key.map(|key| String::from(key).into_bytes())) {
            (Some(one), Some(other)) if one != other => {
                return Err(Reply::Invalid("the header and the body give different idempotency keys".into()));
            }

            (one, other) => one.or(other).unwrap_or_default(),
        };
        Ok(Request {
            buyer: String::from(body.buyer).try_into().map_err(|error| Reply::Invalid(format!("{error}")))?,
            quantity: body.quantity.unwrap_or(1),
            device: body.device.map(String::from).filter(|device| !device.is_empty()),
            ip: body.ip.filter(|ip| !ip.is_empty()),
            idempotency_key,
        })
    }

    pub fn refund(self) -> Result<Settlement, Reply> {
        let restock =
            if self.body.trim_ascii().is_empty() { None } else { self.json::<RefundBody>("a refund")?.restock };
        Ok(Settlement::refund(restock.unwrap_or(true)))
    }
}

pub type Asked<T> = Result<Query<T>, QueryRejection>;

fn parameters<T>(asked: Asked<T>) -> Result<T, Reply> {
    asked.map(|Query(parameters)| parameters).map_err(|rejection| Reply::Invalid(rejection.body_text()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SalesQuery {
    event: Option<String>,
    tag: Option<String>,
}

pub fn selection(asked: Asked<SalesQuery>) -> Result<Selection, Reply> {
    parameters(asked).map(|SalesQuery { event, tag }| Selection { event, tags: Vec::from_iter(tag) })
}

/// Unknown fields are rejected, so that a misspelt `after` does not restart the feed from the beginning.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChangesQuery {
    after: Option<String>,
    limit: Option<String>,
    wait: Option<String>,
}

fn read<T>(name: &str, typed: Option<String>, parse: fn(&str) -> anyhow::Result<T>) -> Result<Option<T>, Reply> {
    let parsed = typed.filter(|typed| !typed.is_empty()).map(|typed| parse(&typed)).transpose();
    parsed.map_err(|error| Reply::Invalid(format!("{name}: {error}")))
}

fn wait(typed: &str) -> anyhow::Result<Duration> {
    let span = if typed.parse::<f64>().is_ok() { format!("{typed}s") } else { typed.into() };
    Ok(Duration::from_millis(text::parse_span(&span, 0)? as u64))
}

/// Parses the cursor, the limit and the wait. The limit is capped at one page, and the wait at one minute.
pub fn changes(asked: Asked<ChangesQuery>) -> Result<(Cursor, i64, Duration), Reply> {
    let query = parameters(asked)?;
    Ok((
        read("after", query.after, str::parse)?.unwrap_or_default(),
        read("limit", query.limit, |typed| text::parse_count(typed, 1, limits::UNITS))?
            .unwrap_or(USUAL_CHANGES)
            .min(limits::CHANGES_PER_PAGE),
        read("wait", query.wait, wait)?.unwrap_or_default().min(LONGEST_WAIT),
    ))
}
