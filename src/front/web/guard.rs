//! What holds for every request and answer: no other site may post, frame, cache or learn an address.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::page::Problem;
use crate::front::Gateway;

const HEADERS: [(&str, &str); 8] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         manifest-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("cache-control", "no-store"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-robots-tag", "noindex, nofollow"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // Browsers heed it only over https.
    ("strict-transport-security", "max-age=31536000"),
];

pub(super) async fn guard(State(gateway): State<Arc<Gateway>>, request: Request, next: Next) -> Response {
    let origin = gateway.gate.directory().web.as_ref().map(|web| web.origin());
    let mut response = if request.method().is_safe() || is_from(origin.as_deref(), request.headers()) {
        next.run(request).await
    } else {
        let text = "It did not come from this page, or this browser is too old to say that it did.";
        Problem::new(StatusCode::FORBIDDEN, "That form was not accepted", text).into_response()
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// No page can set these two headers. Under `no-referrer` a form's `Origin` is `null`, so that alone will not do.
fn is_from(origin: Option<&str>, headers: &HeaderMap) -> bool {
    match headers.get("sec-fetch-site") {
        Some(site) => site == "same-origin",
        None => headers.get("origin").zip(origin).is_some_and(|(given, origin)| given == origin),
    }
}
