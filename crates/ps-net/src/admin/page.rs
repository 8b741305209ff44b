//! Answers requests to the HTTP port: the status page, the statistics as JSON, and Prometheus metrics.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::metrics;
use crate::session::admission::{Access, AuthPolicy, Peer, ServiceState};

/// Allows the page to load only its own script and the statistics.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'";

pub(crate) fn routes(service: Arc<ServiceState>) -> Router {
    Router::new().fallback(get(answer)).with_state(service)
}

/// Every path needs the same authentication as the gRPC port. The read-only token is enough.
async fn answer(State(service): State<Arc<ServiceState>>, request: Request) -> Response {
    let (request, _) = request.into_parts();
    let peer = Peer::of(&request.extensions);
    if let Some(refusal) = &peer.refusal {
        return (StatusCode::SERVICE_UNAVAILABLE, format!("{refusal}\n")).into_response();
    }
    match (service.policy.admit(&request.headers, peer, &service.revoked), &service.policy) {
        (Ok(Access::Site(_)), _) => {
            return (StatusCode::FORBIDDEN, "a site cannot use this port\n").into_response();
        }
        (Ok(_), _) => {}
        (Err(_), AuthPolicy::Tokens(_)) => {
            let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"paramserve\"")];
            let advice = "give a token, as a bearer or as any user's password\n";
            return (StatusCode::UNAUTHORIZED, challenge, advice).into_response();
        }
        (Err(cause), AuthPolicy::Anyone | AuthPolicy::OwnUser) => {
            return (StatusCode::FORBIDDEN, format!("{cause}\n")).into_response();
        }
    }
    let (kind, body) = match request.uri.path() {
        "/" => ("text/html; charset=utf-8", Ok(include_str!("page.html").into())),
        "/page.js" => ("text/javascript", Ok(include_str!("page.js").into())),
        "/stats.json" => (
            "application/json",
            service.stats().await.map(|stats| serde_json::to_string(&stats).unwrap_or_default()),
        ),
        "/metrics" => {
            (prometheus::TEXT_FORMAT, service.stats().await.map(|stats| metrics::render(&stats)))
        }
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    match body {
        Ok(body) => (headers, body).into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()).into_response(),
    }
}
