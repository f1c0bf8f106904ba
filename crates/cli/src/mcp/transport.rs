//! The two ways to the server: stdio, which is `amp mcp`, and a route of the HTTP server.

use std::path::PathBuf;

use amp_mesh_actions::arguments::parsed;
use amp_mesh_actions::context::Context;
use amp_mesh_host::{Home, files};
use amp_mesh_protocol::{Name, Result};
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use rmcp::ServiceExt;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};

use super::Server;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Speak as an agent that has no pane, and fetches its mail. Its mailbox is made if need be
    #[arg(long = "as", value_name = "NAME", value_parser = parsed::<Name>, conflicts_with = "launch")]
    paneless: Option<Name>,
    /// The launch token, for a CLI that does not pass on its environment
    #[arg(long, hide = true)]
    launch: Option<String>,
}

/// Serves stdin and stdout until stdin closes.
pub(crate) async fn serve(home: Home, Args { paneless, launch }: Args) -> Result<()> {
    if let Some(name) = &paneless {
        take_mailbox(&Context::lenient(home.clone())?, name).await?;
    }
    let server = Server { home, launch, paneless, dir: None };
    // A client that hangs up before the handshake has simply changed its mind.
    if let Ok(service) = server.serve(rmcp::transport::io::stdio_pipes()).await {
        let _ = service.waiting().await;
    }
    Ok(())
}

/// Each request stands alone, so a restart of the server ends no session. The server has checked
/// the token, the Host and the Origin, and bounded the body.
pub(crate) async fn answer_http(
    home: Home,
    caller: Name,
    dir: PathBuf,
    request: Request,
) -> Response {
    let server = Server { home, launch: None, paneless: Some(caller), dir: Some(dir) };
    let config = (StreamableHttpServerConfig::default().disable_allowed_hosts())
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(usize::MAX);
    let service = StreamableHttpService::new(
        move || Ok(server.clone()),
        NeverSessionManager::default().into(),
        config,
    );
    service.handle(request).await.map(Body::new)
}

async fn take_mailbox(context: &Context, name: &Name) -> Result<()> {
    context.require_person("choose a name")?;
    let marker = context.home.mailbox(name).paneless_marker();
    if marker.exists() && context.directory().card(name)?.door.is_none() {
        return Ok(());
    }
    context.broker().register(name, false, &Name::me().into()).await?;
    files::touch(&marker)?;
    // So that the broker opens it anew, and sees the marker.
    context.broker().stop(name).await
}
