//! What the provider says of itself, and of the agents that can be written to.

use amp_mesh_api::listing;
use amp_mesh_host::{Directory, Lifecycle};
use amp_mesh_protocol::{Address, AgentState, Name};
use axum::Json;
use axum::extract::{Extension, FromRequestParts, Path};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::IntoParams;

use super::address::{DOMAIN, PublicAddress, TENANT};
use super::guest::{self, Guest};
use super::{LocalMode, VERSION, keys};
use crate::access::{self, Caller, header_text};
use crate::problem::{Answer, Refusal, Reply};
use crate::query::Query;
use crate::{App, Scope};

const CAPABILITIES: [&str; 3] = ["registration", "relay-queue", "websocket"];

define_routes!([health], [info], [well_known], [search_agents], [resolve_address]);

/// The API's URL, with the host name that the client used. The guard has checked that name.
pub(super) fn endpoint(app: App, headers: &HeaderMap, LocalMode(is_local): LocalMode) -> String {
    let is_secure = app.site.has_tls() || header_text(headers, "x-forwarded-proto") == "https";
    let scheme = if is_secure { "https" } else { "http" };
    format!("{scheme}://{}{}/v1", header_text(headers, "host"), if is_local { "/api" } else { "" })
}

/// Whether the server is up. It is also at `/health`
#[utoipa::path(get, path = "/v1/health", tag = "discovery", security(()), responses((status = 200, description = "It is", body = Object)))]
async fn health(app: App, Extension(mode): Extension<LocalMode>) -> Json<Value> {
    let home = &app.home;
    Json(json!({
        "status": "healthy",
        "version": env!("CARGO_PKG_VERSION"),
        "provider": mode.domain(),
        "federation": false,
        "agents_online": Directory(home).names().iter().filter(|it| Lifecycle::is(home, it, Lifecycle::has_pane)).count(),
        "uptime_seconds": app.provider.started.elapsed().as_secs(),
    }))
}

/// The provider's key, abilities and limits
#[utoipa::path(get, path = "/v1/info", tag = "discovery", security(()), responses((status = 200, description = "Those", body = Object)))]
async fn info(app: App, Extension(mode): Extension<LocalMode>) -> Json<Value> {
    let (key, site) = (app.provider.key_for(None).verifying_key(), &app.site);
    Json(json!({
        "provider": mode.domain(),
        "version": VERSION,
        "public_key": keys::pem(&key),
        "fingerprint": keys::fingerprint(&key),
        "capabilities": CAPABILITIES,
        "registration_modes": [if site.open_registration { "open" } else { "invite" }],
        "rate_limits": {"messages_per_minute": site.rate, "api_requests_per_minute": site.rate},
    }))
}

/// The protocol's discovery document
#[utoipa::path(get, path = "/.well-known/agent-messaging.json", tag = "discovery", security(()),
    responses((status = 200, description = "The document", body = Object)))]
async fn well_known(app: App, headers: HeaderMap) -> Json<Value> {
    let key = app.provider.key_for(None).verifying_key();
    Json(json!({
        "version": "AMP1",
        "provider": DOMAIN,
        "endpoint": endpoint(app, &headers, LocalMode(false)),
        "public_key": keys::pem(&key),
        "fingerprint": keys::fingerprint(&key),
        "capabilities": CAPABILITIES,
    }))
}

/// The domain in which the caller, an outside agent or a token's holder, sees our agents.
struct Asker {
    tenant: String,
    provider: String,
}

impl FromRequestParts<App> for Asker {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, &app: &App) -> Answer<Self> {
        let secret = access::bearer(&parts.headers)?;
        if Guest::bearing(&app.home, secret).is_some() {
            return Guest::admit(app, secret)
                .map(|Guest { tenant, provider, .. }| Self { tenant, provider });
        }
        Caller::of(app, &parts.headers)?.may(Scope::Read)?;
        let mode = parts.extensions.get().copied().unwrap_or(LocalMode(false));
        Ok(Self { tenant: TENANT.into(), provider: mode.domain().into() })
    }
}

impl Asker {
    /// Returns `None` for an agent that takes no mail from outside.
    fn describe(&self, app: App, address: &Address, state: AgentState) -> Option<Value> {
        let card = Directory(&app.home).find(address).ok().filter(|card| !card.raw)?;
        let guest = Guest::load(&app.home, &card.name).ok()?.filter(|_| card.host.is_none());
        let ours = || app.provider.key_for(Some(card.key)).verifying_key();
        let key = guest.as_ref().and_then(|guest| guest.key().ok()).unwrap_or_else(ours);
        Some(json!({
            "address": guest.as_ref().map_or_else(|| guest::name_for(address, &self.tenant, &self.provider), Guest::address),
            "alias": guest.and_then(|guest| guest.alias).unwrap_or_else(|| address.to_string()),
            "online": !matches!(state, AgentState::Stopped | AgentState::Exited),
            "public_key": keys::pem(&key),
            "key_algorithm": "Ed25519",
            "fingerprint": keys::fingerprint(&key),
        }))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Search {
    /// Part of an address or an alias
    search: Option<String>,
}

/// Search the agents. The bearer is an API key, or a token with the scope read
#[utoipa::path(get, path = "/v1/agents", tag = "public", params(Search), responses((status = 200, description = "Those that fit", body = Object)))]
async fn search_agents(app: App, asker: Asker, Query(query): Query<Search>) -> Json<Value> {
    let wanted = query.search.unwrap_or_default().to_lowercase();
    let agents = listing::views(&app.context()).await.into_iter().map(|it| (it.address, it.state));
    let all = agents.chain([(Name::me().into(), AgentState::Idle)]);
    let fits = |text: &Value| text.as_str().is_some_and(|it| it.to_lowercase().contains(&wanted));
    let described = all.filter_map(|(address, state)| asker.describe(app, &address, state));
    let found = Vec::from_iter(described.filter(|it| fits(&it["address"]) || fits(&it["alias"])));
    Json(json!({"total": found.len(), "agents": found}))
}

/// An agent's key. The bearer is an API key, or a token with the scope read
#[utoipa::path(get, path = "/v1/agents/resolve/{address}", tag = "public", params(("address" = String, Path)),
    responses((status = 200, description = "The agent", body = Object)))]
async fn resolve_address(app: App, asker: Asker, Path(address): Path<String>) -> Reply<Value> {
    let theirs = PublicAddress::parse(&address)
        .ok_or_else(|| Refusal::invalid("address", "it is not an address"))?;
    let (tenant, provider) = (Some(asker.tenant.clone()), Some(asker.provider.clone()));
    let own = PublicAddress { tenant, provider, name: String::new() };
    let ours = guest::locate(app, &theirs, &own).await?;
    let agents = listing::views(&app.context()).await;
    let state = agents.iter().find(|it| it.address == ours).map_or(AgentState::Idle, |it| it.state);
    let found = asker.describe(app, &ours, state);
    found.map(Json).ok_or_else(|| Refusal::not_found("that agent takes no mail from outside"))
}
