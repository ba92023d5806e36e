//! A gateway with no token listens on loopback, where a web page can still reach it through the user's browser.

use axum::http::{HeaderMap, Uri, header};

use crate::config::is_loopback;

/// Whether a browser sent the request for another site: from its page, or to its name that now resolves to loopback.
pub fn is_from_another_site(headers: &HeaderMap) -> bool {
    let is_local = |name: header::HeaderName| {
        let address = Uri::try_from(headers.get(name)?.as_bytes());
        Some(address.is_ok_and(|address| address.host().is_some_and(is_loopback)))
    };
    // A GET, such as for an image, names no origin.
    let is_same_site = || headers.get("sec-fetch-site").is_none_or(|site| site != "cross-site");
    !(is_local(header::HOST).unwrap_or(true) && is_local(header::ORIGIN).unwrap_or_else(is_same_site))
}
