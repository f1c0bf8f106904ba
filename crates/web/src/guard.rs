//! Middleware for every request. It refuses pages of other sites, and makes every refusal JSON.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{ConnectInfo, Request};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::access::host_of;
use crate::problem::{Answer, Refusal};
use crate::{App, Site, public};

pub(crate) async fn guard(
    app: App,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    let mut response = match check(&app.site, request.headers()) {
        Ok(()) => {
            public::normalise_path(&mut request);
            as_json(next.run(request).await).await
        }
        Err(refusal) => refusal.into_response(),
    };
    // Only failures count against an address, since all who come through a tunnel share one.
    if response.status() == StatusCode::UNAUTHORIZED
        && let Err(refusal) = app.rates.admit(&format!("address/{}", peer.ip()))
    {
        response = refusal.into_response();
    }
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn check(site: &Site, headers: &HeaderMap) -> Answer<()> {
    let is_ours = |host: &String| match host.parse::<IpAddr>() {
        Ok(ip) if ip.is_loopback() || !site.listen.ip().is_loopback() => true,
        _ => site.names().contains(host),
    };
    if !host_of(headers).is_some_and(|host| is_ours(&host)) {
        return Err(Refusal::forbidden("the Host header does not name this server")
            .hint("`amp web --allow-host NAME` adds a name, such as a tunnel's"));
    }
    let text = |value: &HeaderValue| value.to_str().unwrap_or_default().to_lowercase();
    let host = headers.get(header::HOST).map(text).unwrap_or_default();
    let is_same = |origin: String| {
        let (scheme, rest) = origin.split_once("://").unwrap_or_default();
        // A proxy in front may have changed the Host, and ended the TLS.
        let is_proxied = scheme == "https" && site.hosts.iter().any(|name| name == rest);
        is_proxied || (rest == host && (scheme == "https" || (scheme == "http" && !site.has_tls())))
    };
    match headers.get_all(header::ORIGIN).iter().map(text).all(is_same) {
        true => Ok(()),
        false => Err(Refusal::forbidden("a page of another site may not call this server")),
    }
}

/// Turns the router's own refusals, which are plain text or empty, into JSON.
async fn as_json(response: Response) -> Response {
    let is_json =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if is_json || response.status().as_u16() < 400 {
        return response;
    }
    let (head, body) = response.into_parts();
    let said = axum::body::to_bytes(body, 4096).await.ok().filter(|bytes| !bytes.is_empty());
    let message =
        said.map_or_else(|| head.status.to_string(), |it| String::from_utf8_lossy(&it).into());
    let mut response = Refusal::new(head.status, message).into_response();
    let allowed = head.headers.get(header::ALLOW).map(|it| (header::ALLOW, it.clone()));
    response.headers_mut().extend(allowed);
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(site: &Site, host: &str, origin: Option<&str>) -> bool {
        let named = [(header::HOST, host)].into_iter().chain(origin.map(|it| (header::ORIGIN, it)));
        check(site, &named.map(|(name, value)| (name, value.parse().unwrap())).collect()).is_ok()
    }

    #[test]
    fn only_our_names_and_our_own_pages_pass() {
        let site = Site { hosts: vec!["amp.example".into()], ..Site::default() };
        for host in ["127.0.0.1:7433", "LOCALHOST:7433", "[::1]:80", "amp.example"] {
            assert!(admits(&site, host, None), "{host}");
        }
        for host in
            ["", "other.example", "localhost.other.example", "10.0.0.1", "other.example@localhost"]
        {
            assert!(!admits(&site, host, None), "{host}");
        }
        for origin in ["http://localhost:7433", "https://amp.example"] {
            assert!(admits(&site, "localhost:7433", Some(origin)), "{origin}");
        }
        for origin in
            ["null", "", "http://localhost:3000", "http://amp.example", "https://other.example"]
        {
            assert!(!admits(&site, "localhost:7433", Some(origin)), "{origin}");
        }
    }
}
