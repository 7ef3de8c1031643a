//! The files that are built in.

use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;

use super::page::{Outcome, Problem};

const SCRIPT: &str = "text/javascript; charset=utf-8";

pub(super) async fn serve(uri: Uri) -> Outcome {
    let (kind, bytes): (&str, &'static [u8]) = match uri.path() {
        "/page.css" => ("text/css; charset=utf-8", include_bytes!("assets/page.css")),
        "/page.js" => (SCRIPT, include_bytes!("assets/page.js")),
        "/worker.js" => (SCRIPT, include_bytes!("assets/worker.js")),
        "/manifest.json" => ("application/manifest+json", include_bytes!("assets/manifest.json")),
        "/icon.svg" => ("image/svg+xml", include_bytes!("assets/icon.svg")),
        "/icon.png" => ("image/png", include_bytes!("assets/icon.png")),
        _ => {
            return Err(Problem::new(
                StatusCode::NOT_FOUND,
                "There is no such page",
                "Part of the link may be missing.",
            ));
        }
    };
    Ok(([(header::CONTENT_TYPE, kind)], bytes).into_response())
}
