//! Offers the latest snapshot to consoles that have the token.

use std::sync::Arc;

use axum::{
    Router,
    http::{
        HeaderMap, StatusCode,
        header::{AUTHORIZATION, CONTENT_TYPE},
    },
    response::IntoResponse,
    routing::get,
};
use tokio::{net::TcpListener, sync::watch::Receiver};
use tokio_native_tls::TlsAcceptor;

use super::tls::TlsListener;
use crate::{
    config::secret::Secret,
    domain::snapshot::Snapshot,
    records::audit::AuditView,
    system::observer::feed::{Fed, ROUTE},
};

/// Where consoles get their snapshots, and the token that they must present.
pub struct Feed {
    pub listener: TcpListener,
    pub tls: Option<TlsAcceptor>,
    pub token: Secret,
}

pub async fn serve(
    Feed { listener, tls, token }: Feed,
    snapshots: Receiver<Arc<Snapshot>>,
    audit_view: Receiver<Option<Arc<AuditView>>>,
) {
    let token = Secret::from(token.expose().trim().to_owned());
    let answer = async move |headers: HeaderMap| {
        if !token.is_bearer_in(headers.get(AUTHORIZATION).map(|value| value.as_bytes())) {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let snapshot = snapshots.borrow().clone();
        let age_ms = (chrono::Utc::now() - snapshot.taken_at).num_milliseconds();
        // An approval request can expire without a new audit record.
        let audit_mark = audit_view
            .borrow()
            .as_ref()
            .map(|view| format!("{}:{}", view.head.seq, view.awaiting().count()))
            .unwrap_or_default();
        let json = serde_json::to_vec(&Fed { snapshot: &*snapshot, age_ms, audit_mark });
        json.map(|json| ([(CONTENT_TYPE, "application/json")], json))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
            .into_response()
    };
    let routes = Router::new().route(ROUTE, get(answer));
    let served = match tls {
        Some(acceptor) => axum::serve(TlsListener::new(listener, acceptor), routes).await,
        None => axum::serve(listener, routes).await,
    };
    if let Err(error) = served {
        tracing::warn!("snapshots are no longer served: {error}");
    }
}
