//! Makes the mesh's stream and bucket, within the limits of the server's account.

use std::time::Duration;

use amp_mesh_protocol::{Result, limits};
use async_nats::jetstream::context::CreateStreamErrorKind;
use async_nats::jetstream::{Context, ErrorCode, stream};
use serde_json::Value;

use super::session::failed;

/// What the stream reserves at most, in an account with limits. It holds ten of the largest files.
const MAIL_BYTES: i64 = 1 << 30;

/// What the bucket reserves at most. It holds one record for each host.
const BUCKET_BYTES: i64 = 16 << 20;

/// A smaller reservation is not worth trying.
const LEAST_BYTES: i64 = 32 << 10;

pub(crate) const NO_ROOM: [ErrorCode; 3] = [
    ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
    ErrorCode::INSUFFICIENT_RESOURCES,
    ErrorCode::STORAGE_RESOURCES_EXCEEDED,
];

/// Returns the stream for mail. What exists already is left as it is.
pub(crate) async fn make(
    jetstream: &Context,
    name: &str,
    prefix: &str,
    num_replicas: usize,
) -> Result<stream::Stream> {
    let account: Value = jetstream.request("INFO", &serde_json::json!({})).await.map_err(failed)?;
    let room = room_for_mail(&account, num_replicas);
    // The client's own way to make a bucket fails on servers before 2.10.
    let bucket = stream::Config {
        name: format!("KV_{name}"),
        subjects: vec![format!("$KV.{name}.>")],
        max_messages_per_subject: 1,
        max_bytes: room.map_or(-1, |bytes| bytes.min(4 * BUCKET_BYTES) / 4),
        discard: stream::DiscardPolicy::New,
        allow_rollup: true,
        deny_delete: true,
        num_replicas,
        ..Default::default()
    };
    get_or_create(jetstream, bucket).await?;
    let mail = stream::Config {
        name: name.into(),
        subjects: vec![format!("{prefix}.mail.*")],
        retention: stream::RetentionPolicy::WorkQueue,
        max_age: limits::HISTORY,
        max_bytes: room.unwrap_or(-1),
        // A full stream must refuse new mail, and never drop what it has taken.
        discard: stream::DiscardPolicy::New,
        num_replicas,
        ..Default::default()
    };
    get_or_create(jetstream, mail).await
}

/// `None` if the account has no limit on storage. Otherwise half of its storage is left for others.
fn room_for_mail(account: &Value, replicas: usize) -> Option<i64> {
    // A tier's limits count a stream once, and an account's count each replica.
    let (limits, copies) = match account["tiers"].get(format!("R{replicas}")) {
        Some(tier) => (&tier["limits"], 1),
        None => (&account["limits"], replicas.max(1) as i64),
    };
    let limit = |key: &str| limits[key].as_i64().filter(|bytes| *bytes > 0);
    let bounds = [
        limit("max_storage").map(|bytes| bytes / 2 / copies),
        limit("storage_max_stream_bytes"),
        (limits["max_bytes_required"] == true).then_some(MAIL_BYTES),
    ];
    bounds.into_iter().flatten().min().map(|bytes| bytes.min(MAIL_BYTES))
}

async fn get_or_create(jetstream: &Context, mut config: stream::Config) -> Result<stream::Stream> {
    let mut attempts = 0..20;
    loop {
        let error = match jetstream.get_or_create_stream(config.clone()).await {
            Ok(stream) => return Ok(stream),
            Err(error) => error,
        };
        let CreateStreamErrorKind::JetStream(cause) = error.kind() else {
            return Err(failed(error));
        };
        if NO_ROOM.contains(&cause.error_code()) && config.max_bytes / 2 >= LEAST_BYTES {
            // The server does not say how much its other streams have left.
            config.max_bytes /= 2;
        } else if attempts.next().is_some() {
            // A cluster that has just formed needs a moment to learn that its nodes have room.
            tokio::time::sleep(Duration::from_millis(250)).await;
        } else {
            return Err(failed(error));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_stream_keeps_within_each_limit_of_its_account_or_tier() {
        let limits = |key: &str, value: Value| json!({"limits": {key: value}});
        for (account, room) in [
            (limits("max_storage", json!(-1)), None),
            (limits("max_bytes_required", json!(true)), Some(MAIL_BYTES)),
            (limits("max_storage", json!(6000)), Some(1000)),
            (limits("storage_max_stream_bytes", json!(6000)), Some(6000)),
            (json!({"tiers": {"R3": limits("max_storage", json!(6000))}}), Some(3000)),
        ] {
            assert_eq!(room_for_mail(&account, 3), room, "{account}");
        }
    }
}
