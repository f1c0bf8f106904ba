//! What the provider says of itself, and of the agents that can be written to.

use amp_mesh_api::listing;
use amp_mesh_host::{Directory, Lifecycle};
use amp_mesh_protocol::{Address, AgentState, Name};
use axum::Json;
use axum::extract::{Extension, FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::address::{DOMAIN, PublicAddress, TENANT};
use super::guest::{self, Guest};
use super::{LocalMode, VERSION, keys};
use crate::access::{self, Caller};
use crate::problem::{Answer, Refusal};
use crate::query::Query;
use crate::{App, Scope};

const CAPABILITIES: [&str; 3] = ["registration", "relay-queue", "websocket"];

pub(super) fn routes() -> OpenApiRouter<App> {
    (OpenApiRouter::new().routes(routes!(health)).routes(routes!(info)).routes(routes!(well_known)))
        .routes(routes!(search_agents))
        .routes(routes!(resolve_address))
}

/// By the name that the client has used, which the guard has checked.
pub(super) fn endpoint(app: &App, headers: &HeaderMap, LocalMode(is_local): LocalMode) -> String {
    let header =
        |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let scheme =
        if app.site.has_tls() || header("x-forwarded-proto") == "https" { "https" } else { "http" };
    format!("{scheme}://{}{}/v1", header(header::HOST.as_str()), if is_local { "/api" } else { "" })
}

/// Whether the server is up. It is also at `/health`
#[utoipa::path(get, path = "/v1/health", tag = "discovery", security(()), responses((status = 200, description = "It is", body = Object)))]
async fn health(State(app): State<App>, Extension(mode): Extension<LocalMode>) -> Json<Value> {
    let home = app.home();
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
async fn info(State(app): State<App>, Extension(mode): Extension<LocalMode>) -> Json<Value> {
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
async fn well_known(State(app): State<App>, headers: HeaderMap) -> Json<Value> {
    let key = app.provider.key_for(None).verifying_key();
    Json(json!({
        "version": "AMP1",
        "provider": DOMAIN,
        "endpoint": endpoint(&app, &headers, LocalMode(false)),
        "public_key": keys::pem(&key),
        "fingerprint": keys::fingerprint(&key),
        "capabilities": CAPABILITIES,
    }))
}

/// An outside agent or the holder of a token, by the domain in which it sees our agents.
struct Asker {
    tenant: String,
    provider: String,
}

impl FromRequestParts<App> for Asker {
    type Rejection = Refusal;

    async fn from_request_parts(
        Parts { headers, extensions, .. }: &mut Parts,
        app: &App,
    ) -> Answer<Self> {
        let secret = access::bearer(headers)?;
        if Guest::bearing(app.home(), secret).is_some() {
            return Guest::admit(app, secret)
                .map(|Guest { tenant, provider, .. }| Self { tenant, provider });
        }
        Caller::of(app, headers)?.may(Scope::Read)?;
        Ok(Self {
            tenant: TENANT.into(),
            provider: extensions.get().copied().unwrap_or(LocalMode(false)).domain().into(),
        })
    }
}

impl Asker {
    /// `None` for one that takes no mail from outside.
    fn describe(&self, app: &App, address: &Address, state: AgentState) -> Option<Value> {
        let card = Directory(app.home()).find(address).ok().filter(|card| !card.raw)?;
        let guest = Guest::load(app.home(), &card.name).ok()?.filter(|_| card.host.is_none());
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
async fn search_agents(
    State(app): State<App>,
    asker: Asker,
    Query(Search { search }): Query<Search>,
) -> Json<Value> {
    let (wanted, agents) =
        (search.unwrap_or_default().to_lowercase(), listing::views(&app.context()).await);
    let all = agents
        .iter()
        .map(|it| (it.address.clone(), it.state))
        .chain([(Name::me().into(), AgentState::Idle)]);
    let fits = |it: &Value| {
        ["address", "alias"]
            .iter()
            .any(|key| it[key].as_str().is_some_and(|it| it.to_lowercase().contains(&wanted)))
    };
    let found = Vec::from_iter(
        all.filter_map(|(address, state)| asker.describe(&app, &address, state)).filter(fits),
    );
    Json(json!({"total": found.len(), "agents": found}))
}

/// An agent's key. The bearer is an API key, or a token with the scope read
#[utoipa::path(get, path = "/v1/agents/resolve/{address}", tag = "public", params(("address" = String, Path)),
    responses((status = 200, description = "The agent", body = Object)))]
async fn resolve_address(
    State(app): State<App>,
    asker: Asker,
    Path(address): Path<String>,
) -> Answer<Json<Value>> {
    let theirs = PublicAddress::parse(&address)
        .ok_or_else(|| Refusal::invalid("address", "it is no address"))?;
    let own = PublicAddress {
        tenant: Some(asker.tenant.clone()),
        provider: Some(asker.provider.clone()),
        name: String::new(),
    };
    let ours = guest::locate(&app, &theirs, &own).await?;
    let state = listing::views(&app.context())
        .await
        .iter()
        .find(|it| it.address == ours)
        .map_or(AgentState::Idle, |it| it.state);
    let found = asker.describe(&app, &ours, state);
    found
        .map(Json)
        .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "that agent takes no mail from outside"))
}
