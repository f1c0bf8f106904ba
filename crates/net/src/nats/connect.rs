//! Logs in, and makes what the mesh and this host need on the server.

use std::path::PathBuf;
use std::time::Duration;

use amp_mesh_host::{files, written};
use amp_mesh_link::within;
use amp_mesh_protocol::{IoContext, Result};
use async_nats::ConnectOptions;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{self, kv};

use super::session::{Session, failed};
use super::{CONNECT_WITHIN, streams};
use crate::api::NatsSettings;
use crate::node::Node;

/// A request that reaches a cluster during an election is never answered.
const REQUEST_WITHIN: Duration = Duration::from_secs(5);

pub(super) async fn open(
    node: &Node,
    settings: &NatsSettings,
    nodes: &[String],
) -> Result<(Session, PullConsumer, kv::Store)> {
    let mesh = format!("{:.16}", node.membership().members.own().mesh);
    let (name, prefix) = (format!("amp_{mesh}"), format!("amp.{mesh}"));
    let opening = async {
        let servers = [&settings.servers, nodes].concat();
        let client = options(settings)?.connect(servers).await.map_err(|cause| {
            failed(cause).hint("check the address, the credentials and the certificates")
        })?;
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(REQUEST_WITHIN);
        let num_replicas =
            settings.replicas.unwrap_or(if client.server_info().cluster.is_some() { 3 } else { 1 });
        let stream = streams::make(&jetstream, &name, &prefix, num_replicas).await?;
        let durable = node.id.to_string();
        let config = pull::Config {
            durable_name: Some(durable.clone()),
            filter_subject: format!("{prefix}.mail.{durable}"),
            ..Default::default()
        };
        let mut consumer =
            stream.get_or_create_consumer(&durable, config.clone()).await.map_err(failed)?;
        if consumer.cached_info().num_ack_pending > 0 {
            // Unacknowledged pieces would be redelivered behind later mail, so start afresh.
            stream.delete_consumer(&durable).await.map_err(failed)?;
            consumer = stream.create_consumer(config).await.map_err(failed)?;
        }
        let directory = jetstream.get_key_value(&name).await.map_err(failed)?;
        Ok((Session { client, jetstream, stream, prefix: prefix.clone() }, consumer, directory))
    };
    within(CONNECT_WITHIN, opening).await
}

fn options(settings: &NatsSettings) -> Result<ConnectOptions> {
    let secret = |path: &PathBuf| {
        let text = files::read_bounded(path).cannot("read", path)?;
        written::decode(&path.display().to_string(), &text).map(|text| text.trim().to_owned())
    };
    let mut options = ConnectOptions::new().name("amp").ping_interval(Duration::from_secs(5));
    // This also covers the cluster's other nodes, whose addresses come without a scheme.
    options = options.require_tls(settings.servers.iter().any(|url| url.starts_with("tls:")));
    if let Some(path) = &settings.credentials {
        options = options.credentials(&secret(path)?).cannot("use", path)?;
    }
    if let Some(path) = &settings.token {
        options = options.token(secret(path)?);
    }
    if let (Some(user), Some(path)) = (&settings.user, &settings.password) {
        options = options.user_and_password(user.clone(), secret(path)?);
    }
    if let Some(authority) = &settings.authority {
        options = options.add_root_certificates(authority.clone()).require_tls(true);
    }
    if let (Some(certificate), Some(key)) = (&settings.certificate, &settings.key) {
        options =
            options.add_client_certificate(certificate.clone(), key.clone()).require_tls(true);
    }
    Ok(options)
}
