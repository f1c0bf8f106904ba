//! How an outside agent comes, changes its keys, and goes.

use amp_mesh_broker::BrokerClient;
use amp_mesh_mailbox::host::Door;
use amp_mesh_protocol::{ErrorCode, MessageId, Name, Source, Timestamp, Trust, limits};
use axum::Json;
use axum::extract::{Extension, FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use data_encoding::BASE64URL_NOPAD;
use ed25519_dalek::VerifyingKey;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::address::{DOMAIN, LOCAL_DOMAIN, is_label};
use super::guest::Guest;
use super::{LocalMode, Posted, discovery, keys};
use crate::text::{is_loopback, one_line};
use crate::views::utc;
use crate::web::access::Caller;
use crate::web::body::Data;
use crate::web::listener::Peer;
use crate::web::problem::{Answer, Refusal};
use crate::web::{App, Scope, guard};

const TENANT: &str = "default";

/// How old a proof of a key may be.
const PROOF_MILLIS: u64 = 300_000;

pub(super) fn routes() -> OpenApiRouter<App> {
    (OpenApiRouter::new().routes(routes!(register)).routes(routes!(organization)))
        .routes(routes!(show_self, update_self, deregister))
        .routes(routes!(rotate_key_pair))
        .routes(routes!(rotate_api_key))
        .routes(routes!(revoke_api_key))
}

/// Somebody who may register an agent.
struct Sponsor;

impl FromRequestParts<App> for Sponsor {
    type Rejection = Refusal;

    async fn from_request_parts(
        Parts { headers, extensions, .. }: &mut Parts,
        app: &App,
    ) -> Answer<Self> {
        let is_here = extensions.get().is_some_and(|Peer(peer)| peer.ip().is_loopback())
            && !is_forwarded(headers);
        if app.site.open_registration && is_here && !headers.contains_key(header::AUTHORIZATION) {
            return app.rates.admit("registration").map(|()| Self);
        }
        let hint = "give the token from `amp web` as the bearer, or opt in with `amp web --open-registration`";
        Caller::of(app, headers)
            .map_err(|refusal| refusal.hint(hint))?
            .may(Scope::Register)
            .map(|_| Self)
    }
}

/// A tunnel or a proxy also connects from this machine.
fn is_forwarded(headers: &HeaderMap) -> bool {
    let marks = ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"];
    !guard::host_of(headers).is_some_and(|host| is_loopback(&host))
        || marks.into_iter().any(|name| headers.contains_key(name))
}

/// The tenant to register in. It needs what registering needs
#[utoipa::path(get, path = "/v1/organization", tag = "public", responses((status = 200, description = "Its name", body = Object)))]
async fn organization(_: Sponsor) -> Json<Value> {
    Json(json!({"organization": TENANT}))
}

#[derive(Deserialize, ToSchema)]
struct Registration {
    name: String,
    tenant: Option<String>,
    /// SPKI in PEM
    public_key: String,
    #[schema(examples("Ed25519"))]
    key_algorithm: Option<String>,
    alias: Option<String>,
    agent_id: Option<String>,
    /// To register the same name and key again
    proof: Option<String>,
}

fn key_in(field: &'static str, text: &str, algorithm: Option<String>) -> Answer<VerifyingKey> {
    if algorithm.is_some_and(|algorithm| !algorithm.eq_ignore_ascii_case("Ed25519")) {
        return Err(Refusal::invalid("key_algorithm", "only Ed25519 is supported"));
    }
    keys::parse(text).ok_or_else(|| Refusal::invalid(field, "it is no usable Ed25519 key in PEM"))
}

/// Register an outside agent. The bearer is a token with the scope register
#[utoipa::path(post, path = "/v1/register", tag = "public", request_body = Registration,
    responses((status = 201, description = "Its address and its API key", body = Object)))]
async fn register(
    State(app): State<App>,
    _: Sponsor,
    Extension(LocalMode(is_local)): Extension<LocalMode>,
    headers: HeaderMap,
    Data(asked): Posted<Registration>,
) -> Answer<(StatusCode, Json<Value>)> {
    let name: Name = asked
        .name
        .parse()
        .map_err(|error: amp_mesh_protocol::Error| Refusal::invalid("name", error.with_hint()))?;
    let tenant =
        asked.tenant.filter(|it| !it.is_empty()).unwrap_or(TENANT.into()).to_ascii_lowercase();
    if !is_label(&tenant) {
        return Err(Refusal::invalid("tenant", "it must be up to 63 letters, digits and `-`"));
    }
    let key = key_in("public_key", &asked.public_key, asked.key_algorithm)?;
    let mut guest = Guest {
        name,
        tenant,
        provider: if is_local { LOCAL_DOMAIN } else { DOMAIN }.into(),
        agent_id: asked
            .agent_id
            .filter(|id| is_label(id))
            .unwrap_or_else(|| MessageId::random().to_string()),
        alias: asked.alias.map(|alias| one_line(&alias, 100)),
        public_key: keys::pem(&key),
        registered_at: Timestamp::now(),
        api_keys: Vec::new(),
    };
    let (home, _registry) = (app.home(), app.provider.registry.lock().await);
    let taken = || Refusal::new(StatusCode::CONFLICT, "that name is taken").called("name_taken");
    match Guest::load(home, &guest.name)? {
        Some(earlier)
            if (&earlier.public_key, &earlier.tenant) != (&guest.public_key, &guest.tenant) =>
        {
            return Err(taken());
        }
        Some(_) => prove(&guest, &key, asked.proof.as_deref())?,
        None if Guest::count(home) >= limits::GUESTS => {
            return Err(Refusal::forbidden(format!(
                "{} agents are registered, which is the limit",
                limits::GUESTS
            )));
        }
        None => {
            let door = Door {
                gateway: false,
                source: Source::new("amp", &guest.address(), Trust::External),
            };
            let opened = BrokerClient::new(home).open_door(&guest.name, door).await;
            opened.map_err(|error| {
                if error.code == ErrorCode::Conflict { taken() } else { error.into() }
            })?;
        }
    }
    let (api_key, _) = guest.issue_api_key();
    guest.save(home)?;
    let endpoint = discovery::endpoint(&app, &headers, is_local);
    let mut answer = record(&guest, &key);
    answer["api_key"] = api_key.into();
    answer["provider"] = json!({"name": guest.provider, "route_url": format!("{endpoint}/route"), "endpoint": endpoint});
    Ok((StatusCode::CREATED, Json(answer)))
}

/// A public key is no secret, so knowing it must not be enough to get a new API key.
fn prove(
    Guest { name, tenant, provider, .. }: &Guest,
    key: &VerifyingKey,
    proof: Option<&str>,
) -> Answer<()> {
    let fingerprint = keys::fingerprint(key);
    let Some(proof) = proof else {
        let details = json!({"provider": provider, "tenant": tenant, "name": name, "fingerprint": fingerprint});
        let refusal =
            Refusal::unauthorized("that agent is registered; prove that you hold its key");
        return Err(refusal
            .called("proof_required")
            .details(details)
            .hint(format!("or the person runs `amp rm {name}`")));
    };
    let is_good = || {
        let bytes = BASE64URL_NOPAD.decode(proof.trim_end_matches('=').as_bytes()).ok()?;
        let (signature, time) = bytes.split_at_checked(64)?;
        let (time, now) = (str::from_utf8(time).ok()?, Timestamp::now().0);
        let number: u64 = time.parse().ok()?;
        let is_fresh = [number, number.saturating_mul(1000)]
            .iter()
            .any(|millis| millis.abs_diff(now) <= PROOF_MILLIS);
        let signed =
            format!("amp-register-proof\n{time}\n{provider}\n{tenant}\n{name}\n{fingerprint}");
        (is_fresh && keys::has_signed(key, &signed, signature)).then_some(())
    };
    is_good().ok_or_else(|| {
        Refusal::unauthorized("the proof is wrong, or too old").called("invalid_proof")
    })
}

fn record(guest: &Guest, key: &VerifyingKey) -> Value {
    json!({
        "address": guest.address(),
        "short_address": guest.address(),
        "local_name": guest.name,
        "agent_id": guest.agent_id,
        "tenant": guest.tenant,
        "tenant_id": guest.tenant,
        "alias": guest.alias,
        "fingerprint": keys::fingerprint(key),
        "registered_at": utc(guest.registered_at),
    })
}

/// Changes the record as it is now, and not as it was when the request came.
async fn amend<T>(
    app: &App,
    guest: &Guest,
    change: impl FnOnce(&mut Guest) -> Answer<T>,
) -> Answer<T> {
    let _registry = app.provider.registry.lock().await;
    let current =
        Guest::load(app.home(), &guest.name)?.filter(|it| it.registered_at == guest.registered_at);
    let mut current = current.ok_or_else(|| Refusal::unauthorized("the agent was removed"))?;
    let result = change(&mut current)?;
    current.save(app.home())?;
    Ok(result)
}

/// The caller's own record
#[utoipa::path(get, path = "/v1/agents/me", tag = "public", responses((status = 200, description = "The record", body = Object)))]
async fn show_self(guest: Guest) -> Answer<Json<Value>> {
    Ok(Json(record(&guest, &guest.key()?)))
}

#[derive(Deserialize, ToSchema)]
struct Update {
    alias: Option<String>,
}

/// Change the caller's alias
#[utoipa::path(patch, path = "/v1/agents/me", tag = "public", request_body = Update,
    responses((status = 200, description = "Updated", body = Object)))]
async fn update_self(
    State(app): State<App>,
    guest: Guest,
    Data(Update { alias }): Posted<Update>,
) -> Answer<Json<Value>> {
    let change = |it: &mut Guest| {
        it.alias = alias.map(|alias| one_line(&alias, 100)).or(it.alias.take());
        Ok(Json(json!({"updated": true, "address": it.address()})))
    };
    amend(&app, &guest, change).await
}

/// Remove the caller, with its mailbox
#[utoipa::path(delete, path = "/v1/agents/me", tag = "public", responses((status = 200, description = "Removed", body = Object)))]
async fn deregister(State(app): State<App>, guest: Guest) -> Answer<Json<Value>> {
    // Its recipients could not verify mail that was still on its way.
    if app.mailbox(&guest.name).counts().await?.queued > 0 {
        return Err(Refusal::new(
            StatusCode::CONFLICT,
            "some of its mail is not yet stored by its recipient",
        ));
    }
    BrokerClient::new(app.home()).remove(&guest.name).await?;
    Ok(Json(json!({"deregistered": true, "address": guest.address()})))
}

#[derive(Deserialize, ToSchema)]
struct Rotation {
    new_public_key: String,
    key_algorithm: Option<String>,
    /// The old key's signature over the new one, in base64
    proof: String,
}

/// Replace the caller's key pair
#[utoipa::path(post, path = "/v1/auth/rotate-keys", tag = "public", request_body = Rotation,
    responses((status = 200, description = "Rotated", body = Object)))]
async fn rotate_key_pair(
    State(app): State<App>,
    guest: Guest,
    Data(asked): Posted<Rotation>,
) -> Answer<Json<Value>> {
    let new = key_in("new_public_key", &asked.new_public_key, asked.key_algorithm)?;
    let (pem, proof) = (keys::pem(&new), keys::decode(&asked.proof));
    let rotate = |guest: &mut Guest| {
        let (old, spellings) =
            (guest.key()?, [&*asked.new_public_key, &pem, pem.trim_end(), &hex::encode(new)]);
        if !spellings.iter().any(|spelling| keys::has_signed(&old, spelling, &proof)) {
            return Err(Refusal::unauthorized("the old key has not signed the new one")
                .called("invalid_signature"));
        }
        guest.public_key.clone_from(&pem);
        Ok(Json(json!({"rotated": true, "fingerprint": keys::fingerprint(&new)})))
    };
    amend(&app, &guest, rotate).await
}

/// Get a new API key. The old one lasts another day
#[utoipa::path(post, path = "/v1/auth/rotate-key", tag = "public", responses((status = 200, description = "The new key", body = Object)))]
async fn rotate_api_key(
    State(app): State<App>,
    guest: Guest,
    headers: HeaderMap,
) -> Answer<Json<Value>> {
    let used = crate::crypto::sha256(crate::web::access::bearer(&headers)?);
    let rotate = |guest: &mut Guest| match guest.api_keys.first() {
        // Or whoever had stolen the old one could take the agent over.
        Some((newest, _)) if *newest != used => {
            Err(Refusal::forbidden("only the newest API key can do that"))
        }
        _ => Ok(guest.issue_api_key()),
    };
    let (api_key, end) = amend(&app, &guest, rotate).await?;
    Ok(Json(json!({"api_key": api_key, "previous_key_valid_until": utc(end)})))
}

/// End all of the caller's API keys. Its mail is kept, and it can register again with a proof
#[utoipa::path(delete, path = "/v1/auth/revoke-key", tag = "public", responses((status = 200, description = "Revoked", body = Object)))]
async fn revoke_api_key(State(app): State<App>, guest: Guest) -> Answer<Json<Value>> {
    let revoke = |guest: &mut Guest| {
        guest.api_keys.clear();
        Ok(Json(json!({"revoked": true})))
    };
    amend(&app, &guest, revoke).await
}
