//! The page's files, and what it asks of the service. A real service would leave this folder out.

pub(crate) mod demo;

use std::time::{SystemTime, UNIX_EPOCH};

use axum::{Json, Router, http::header::CONTENT_TYPE, response::Html, routing::get};
use serde_json::json;

macro_rules! files {
    ($routes:expr, $kind:literal: $($name:literal),+) => {
        $routes$(.route(concat!("/page/", $name), get(([(CONTENT_TYPE, $kind)], include_str!($name)))))+
    };
}

pub(crate) fn routes<S: Clone + Send + Sync + 'static>(guarded: bool) -> Router<S> {
    let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
    let routes = Router::new()
        .route("/", get(Html(include_str!("index.html"))))
        .route("/about", get(Json(json!({ "guarded": guarded, "started": started }))));
    let routes = files!(routes, "text/css; charset=utf-8": "style.css");
    files!(routes, "text/javascript; charset=utf-8":
        "api.js", "bursts.js", "dom.js", "locks.js", "main.js", "retries.js", "settings.js", "shop.js",
        "status.js", "timeline.js")
}
