//! Offers the latest snapshot to consoles that have the token.

use std::sync::Arc;

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode, header::AUTHORIZATION},
    response::IntoResponse,
    routing::get,
};
use tokio::{net::TcpListener, sync::watch::Receiver};

use crate::{
    config::secret::Secret,
    domain::snapshot::Snapshot,
    records::audit::AuditView,
    system::observer::feed::{Fed, ROUTE},
};

pub async fn serve(
    listener: TcpListener,
    token: Secret,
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
        Json(Fed { snapshot: &*snapshot, age_ms, audit_mark }).into_response()
    };
    if let Err(error) = axum::serve(listener, Router::new().route(ROUTE, get(answer))).await {
        tracing::warn!("snapshots are no longer served: {error}");
    }
}
