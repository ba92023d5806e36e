//! Answers requests for the sales and their remaining stock from memory.

use std::{
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use chrono::{DateTime, SecondsFormat, Utc};
use parking_lot::Mutex;
use serde::Serialize;
use siphasher::sip::SipHasher13;

use super::reply::Reply;
use crate::{
    domain::{
        Millis, Units,
        ids::SaleId,
        sale::{Phase, Sale, rules::Rules, selection::Selection},
        sorting::MergeSort,
        text,
    },
    native::pipeline::{catalog::Catalog, sale_cache::SaleCache, stock_cache::StockCache},
};

const OLDEST: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_millis(500);
pub const NO_SALE: Reply = Reply::NotFound("there is no such sale");

#[derive(Hash, Serialize)]
struct Listing<'a> {
    id: &'a SaleId,
    name: Option<&'a str>,
    state: &'static str,
    left: Option<Units>,
    left_hidden: bool,
    opens_at: Option<DateTime<Utc>>,
    closes_at: Option<DateTime<Utc>>,
    max_quantity: Units,
    max_per_buyer: Option<Units>,
}

impl<'a> Listing<'a> {
    fn of(id: &'a SaleId, rules: &'a Rules, stock_cache: &StockCache, now: Millis) -> Self {
        let stock = stock_cache.sales.get(id);
        let left = stock.and_then(|stock| stock.left);
        let state = match Phase::of(rules, stock.map(|stock| stock.pauses).unwrap_or_default(), now) {
            Phase::Scheduled => "upcoming",
            Phase::Paused => "paused",
            Phase::Closed => "closed",
            _ if left == Some(0) => "sold_out",
            _ => "open",
        };
        Self {
            id,
            name: rules.labels.name.as_deref(),
            state,
            left: left.filter(|_| !rules.hide_left),
            left_hidden: rules.hide_left,
            opens_at: rules.opens_at.map(text::time),
            closes_at: rules.closes_at.map(text::time),
            max_quantity: rules.largest_order(),
            max_per_buyer: rules.max_per_buyer,
        }
    }
}

#[derive(Hash, Serialize)]
struct List<'a> {
    sales: Vec<Listing<'a>>,
}

/// Every gateway computes the same ETag for the same figures. It is weak, because the server time differs.
fn etag(figures: &impl Hash) -> String {
    let mut hasher = SipHasher13::new();
    figures.hash(&mut hasher);
    format!("W/\"{:016x}\"", hasher.finish())
}

/// `json` gives an object, to which the time is added.
fn respond(request: &HeaderMap, etag: String, now: Millis, json: impl FnOnce() -> Vec<u8>) -> Response {
    let time = text::time(now).to_rfc3339_opts(SecondsFormat::Millis, true);
    let tags =
        request.get_all(header::IF_NONE_MATCH).iter().flat_map(|tags| tags.to_str().unwrap_or_default().split(','));
    let mut response = if tags.map(str::trim).any(|tag| tag == "*" || tag.trim_start_matches("W/") == &etag[2..]) {
        StatusCode::NOT_MODIFIED.into_response()
    } else {
        let mut body = json();
        body.pop();
        [",\"server_time\":\"", &time, "\"}"].iter().for_each(|part| body.extend(part.as_bytes()));
        ([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], axum::body::Body::from(body))
            .into_response()
    };
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("max-age=1"));
    for (name, value) in [(header::ETAG, etag), (HeaderName::from_static("server-time"), time)] {
        headers.extend(HeaderValue::try_from(value).map(|value| (name, value)));
    }
    response
}

fn json(figures: &impl Serialize) -> Vec<u8> {
    let mut json = Vec::with_capacity(320);
    serde_json::to_writer(&mut json, figures).ok();
    json
}

/// A sale list's ETag and JSON.
type Rendered = Arc<(String, Vec<u8>)>;

pub struct SaleListings {
    sale_cache: Arc<SaleCache>,
    /// The rendered lists, cached until the next poll.
    lists: Mutex<(Option<Instant>, HashMap<Selection, Rendered>)>,
}

impl SaleListings {
    pub fn new(sale_cache: &Arc<SaleCache>) -> Self {
        Self { sale_cache: sale_cache.clone(), lists: Mutex::default() }
    }

    /// Waits for a poll if the last is too old, or has not read a sale that is new.
    async fn be_fresh(&self, has_all: impl Fn(&StockCache) -> bool) -> Result<(), Reply> {
        let is_fresh = || {
            let stock_cache = self.sale_cache.stock_cache.read();
            stock_cache.is_younger_than(OLDEST) && has_all(&stock_cache)
        };
        if !is_fresh() {
            self.sale_cache.readings.fresh(PATIENCE).await;
            if !is_fresh() {
                return Err(Reply::Unavailable("Redis gave no answer within the last second"));
            }
        }
        Ok(())
    }

    /// Returns the cached catalog if it satisfies `knows`, and otherwise refreshes it first.
    async fn catalog(&self, knows: impl Fn(&Catalog) -> bool) -> Result<Arc<Catalog>, Reply> {
        match self.sale_cache.catalog.get().filter(|catalog| knows(catalog)) {
            Some(catalog) => Ok(catalog),
            None => self.sale_cache.catalog.fresh(PATIENCE).await.ok_or(Reply::Unavailable("the sales cannot be read")),
        }
    }

    pub async fn sale(&self, id: &SaleId, request: &HeaderMap) -> Result<Response, Reply> {
        let catalog = self.catalog(|catalog| catalog.sales.contains_key(id) || catalog.archived.contains(id)).await?;
        let archived;
        let rules = match catalog.sales.get(id).map(|books| &books.sale.rules) {
            Some(rules) if rules.retired.is_none() => rules,
            None if catalog.archived.contains(id) => {
                archived = Rules { closed: true, max_quantity: 0, ..Rules::default() };
                &archived
            }
            _ => return Err(NO_SALE),
        };
        self.be_fresh(|stock_cache| stock_cache.sales.contains_key(id) || catalog.archived.contains(id)).await?;
        let stock_cache = self.sale_cache.stock_cache.read();
        let now = stock_cache.now();
        let listing = Listing::of(id, rules, &stock_cache, now);
        drop(stock_cache);
        Ok(respond(request, etag(&listing), now, || json(&listing)))
    }

    fn rendered(&self, selection: &Selection) -> Option<Rendered> {
        let lists = self.lists.lock();
        let stock_cache = self.sale_cache.stock_cache.read();
        lists
            .1
            .get(selection)
            .filter(|_| lists.0 == stock_cache.polled_at && stock_cache.is_younger_than(OLDEST))
            .cloned()
    }

    async fn render(&self, selection: Selection) -> Result<Rendered, Reply> {
        let is_listed = |sale: &Sale| sale.rules.retired.is_none() && selection.matches(&sale.rules.labels);
        let catalog = self.catalog(|catalog| catalog.sales.values().any(|books| is_listed(&books.sale))).await?;
        let mut sales: Vec<&Sale> =
            catalog.sales.values().map(|books| &books.sale).filter(|sale| is_listed(sale)).collect();
        if sales.is_empty() && !selection.is_empty() {
            return Err(Reply::NotFound("no sale has that event and tag"));
        }
        self.be_fresh(|stock_cache| sales.iter().all(|sale| stock_cache.sales.contains_key(&sale.id))).await?;
        sales.merge_sort_by(|a, b| a.id.natural(&b.id));
        let (polled_at, list) = {
            let stock_cache = self.sale_cache.stock_cache.read();
            let now = stock_cache.now();
            (
                stock_cache.polled_at,
                List {
                    sales: sales.iter().map(|sale| Listing::of(&sale.id, &sale.rules, &stock_cache, now)).collect(),
                },
            )
        };
        let rendered = Arc::new((etag(&list), json(&list)));
        let mut lists = self.lists.lock();
        if lists.0 != polled_at {
            *lists = (polled_at, HashMap::new());
        }
        lists.1.insert(selection, rendered.clone());
        Ok(rendered)
    }

    pub async fn list(&self, selection: Selection, request: &HeaderMap) -> Result<Response, Reply> {
        let rendered = match self.rendered(&selection) {
            Some(rendered) => rendered,
            None => self.render(selection).await?,
        };
        let now = self.sale_cache.stock_cache.read().now();
        Ok(respond(request, rendered.0.clone(), now, || rendered.1.clone()))
    }
}
