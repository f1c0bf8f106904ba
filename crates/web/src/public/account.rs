//! Lets an outside agent change its own record, replace its keys, and deregister.

use amp_mesh_api::views::utc;
use amp_mesh_broker::BrokerClient;
use amp_mesh_gateway::crypto::sha256;
use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::guest::Guest;
use super::{Posted, keys};
use crate::body::Data;
use crate::problem::{Answer, Refusal, Reply};
use crate::{App, access};

define_routes!(
    [show_self, update_self, deregister],
    [rotate_key_pair],
    [rotate_api_key],
    [revoke_api_key]
);

/// Changes the record as it is now, and not as it was when the request came.
async fn amend<T>(
    app: App,
    guest: &Guest,
    change: impl FnOnce(&mut Guest) -> Answer<T>,
) -> Answer<T> {
    let _registry = app.provider.registry.lock().await;
    let current =
        Guest::load(&app.home, &guest.name)?.filter(|it| it.registered_at == guest.registered_at);
    let mut current = current.ok_or_else(|| Refusal::unauthorized("the agent was removed"))?;
    let result = change(&mut current)?;
    current.save(&app.home)?;
    Ok(result)
}

/// The caller's own record
#[utoipa::path(get, path = "/v1/agents/me", tag = "public", responses((status = 200, description = "The record", body = Object)))]
async fn show_self(guest: Guest) -> Reply<Value> {
    guest.record().map(Json)
}

#[derive(Deserialize, ToSchema)]
struct Update {
    alias: Option<String>,
}

/// Change the caller's alias
#[utoipa::path(patch, path = "/v1/agents/me", tag = "public", request_body = Update,
    responses((status = 200, description = "Updated", body = Object)))]
async fn update_self(app: App, guest: Guest, Data(update): Posted<Update>) -> Reply<Value> {
    let change = |it: &mut Guest| {
        it.set_alias(update.alias);
        Ok(Json(json!({"updated": true, "address": it.address()})))
    };
    amend(app, &guest, change).await
}

/// Remove the caller, with its mailbox
#[utoipa::path(delete, path = "/v1/agents/me", tag = "public", responses((status = 200, description = "Removed", body = Object)))]
async fn deregister(app: App, guest: Guest) -> Reply<Value> {
    // Once the agent is removed, recipients could not verify its mail that is still on the way.
    if app.mailbox(&guest.name).counts().await?.queued > 0 {
        let message = "some of its mail is not yet stored by its recipient";
        return Err(Refusal::new(StatusCode::CONFLICT, message));
    }
    BrokerClient::new(&app.home).remove(&guest.name).await?;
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
async fn rotate_key_pair(app: App, guest: Guest, Data(asked): Posted<Rotation>) -> Reply<Value> {
    let new = keys::given("new_public_key", &asked.new_public_key, asked.key_algorithm)?;
    let (pem, proof) = (keys::pem(&new), keys::decode(&asked.proof));
    let rotate = |guest: &mut Guest| {
        let old = guest.key()?;
        let spellings = [&*asked.new_public_key, &pem, pem.trim_end(), &hex::encode(new)];
        if !spellings.iter().any(|spelling| keys::has_signed(&old, spelling, &proof)) {
            return Err(Refusal::unauthorized("the old key has not signed the new one")
                .called("invalid_signature"));
        }
        guest.public_key.clone_from(&pem);
        Ok(Json(json!({"rotated": true, "fingerprint": keys::fingerprint(&new)})))
    };
    amend(app, &guest, rotate).await
}

/// Get a new API key. The old one lasts another day
#[utoipa::path(post, path = "/v1/auth/rotate-key", tag = "public", responses((status = 200, description = "The new key", body = Object)))]
async fn rotate_api_key(app: App, guest: Guest, headers: HeaderMap) -> Reply<Value> {
    let used = sha256(access::bearer(&headers)?);
    let rotate = |guest: &mut Guest| match guest.api_keys.first() {
        // Otherwise whoever had stolen the old key could take the agent over.
        Some((newest, _)) if *newest != used => {
            Err(Refusal::forbidden("only the newest API key can do that"))
        }
        _ => Ok(guest.issue_api_key()),
    };
    let (api_key, end) = amend(app, &guest, rotate).await?;
    Ok(Json(json!({"api_key": api_key, "previous_key_valid_until": utc(end)})))
}

/// End all of the caller's API keys. Its mail is kept, and it can register again with a proof
#[utoipa::path(delete, path = "/v1/auth/revoke-key", tag = "public", responses((status = 200, description = "Revoked", body = Object)))]
async fn revoke_api_key(app: App, guest: Guest) -> Reply<Value> {
    let revoke = |guest: &mut Guest| {
        guest.api_keys.clear();
        Ok(Json(json!({"revoked": true})))
    };
    amend(app, &guest, revoke).await
}
