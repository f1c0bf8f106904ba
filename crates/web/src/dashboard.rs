//! The dashboard's files. They hold no data, so they need no token: the page asks for one.

use axum::Router;
use axum::http::header;
use axum::routing::get;

use crate::App;

/// The page may load only our files, may not parse text as HTML, and may call only this server.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; manifest-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! assets {
    ($($name:literal),+) => {
        [$((concat!("/assets/", $name), &include_bytes!(concat!("../dashboard/", $name))[..])),+]
    };
}

pub(crate) fn routes() -> Router<App> {
    let page = ("/", &include_bytes!("../dashboard/index.html")[..]);
    let assets = assets!(
        "icon.svg",
        "icon.png",
        "manifest.json",
        "back.js",
        "code.js",
        "outcome.js",
        "spawn.js",
        "transcript.js",
        "usage.js",
        "theme.css",
        "layout.css",
        "panels.css",
        "main.js",
        "api.js",
        "dom.js",
        "store.js",
        "agents.js",
        "needs.js",
        "controls.js",
        "graph.js",
        "pane.js",
        "board.js",
        "threads.js",
        "compose.js",
        "trace.js"
    );
    assets.into_iter().chain([page]).fold(Router::new(), |routes, (path, bytes)| {
        let kind = match path.rsplit_once('.').map(|(_, extension)| extension) {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            Some("png") => "image/png",
            Some("json") => "application/manifest+json",
            _ => "text/html; charset=utf-8",
        };
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::REFERRER_POLICY, "same-origin"),
        ];
        routes.route(path, get(async move || (headers, bytes)))
    })
}
