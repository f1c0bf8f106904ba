//! The two ways to the server: stdio, which is `amp mcp`, and a route of the HTTP server.

use std::path::PathBuf;

use amp_mesh_api::Context;
use amp_mesh_host::{Home, NewMailbox};
use amp_mesh_protocol::{MessageId, Name, Result};
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::HeaderValue;
use axum::response::Response;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage, ServerResult,
};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{RoleServer, ServiceExt};

use crate::{Server, Tracking};

const SESSION_HEADER: &str = "mcp-session-id";

/// Serves stdin and stdout until stdin closes.
pub async fn serve(home: Home, paneless: Option<Name>, launch: Option<String>) -> Result<()> {
    if let Some(name) = &paneless {
        take_mailbox(&Context::lenient(home.clone())?, name).await?;
    }
    let server = Server { home, launch, paneless, dir: None, tracking: Tracking::default() };
    server.record_tools(false);
    let (stdin, stdout) = rmcp::transport::io::stdio_pipes();
    let pipes = AsyncRwTransport::new_server(stdin, stdout);
    let stdio = Stdio { pipes, server: server.clone() };
    // It is not an error if a client hangs up before the handshake.
    if let Ok(service) = server.serve(stdio).await {
        let _ = service.waiting().await;
    }
    Ok(())
}

/// Tells the server of every sign that its client will not get an answer.
struct Stdio<T> {
    pipes: T,
    server: Server,
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for Stdio<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let mut answered = None;
        if let JsonRpcMessage::Response(response) = &message {
            answered = Some(response.id.clone());
            if matches!(response.result, ServerResult::ListToolsResult(_)) {
                self.server.record_tools(true);
            }
        }
        let (sending, server) = (self.pipes.send(message), self.server.clone());
        async move {
            let sent = sending.await;
            if let Some(request) = answered.filter(|_| sent.is_err()) {
                server.cancel_call(request).await;
            }
            sent
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let message = self.pipes.receive().await;
        match message.as_ref().map(cancelled_request) {
            Some(Some(request)) => drop(tokio::spawn(self.server.cancel_call(request))),
            Some(None) => {}
            None => self.server.tracking.hang_up(),
        }
        message
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.pipes.close().await
    }
}

/// Each request stands alone, so a restart of the server ends no session. The server has checked
/// the token, the Host and the Origin, and bounded the body.
///
/// Before protocol 2026-07-28, a client cancels a call with a second request and leaves the first
/// one open. `tracking` outlives both, and the session id says whose call is meant.
pub async fn answer_http(
    home: Home,
    caller: Name,
    dir: PathBuf,
    tracking: &Tracking,
    request: Request<Bytes>,
) -> Response {
    let session = request.headers().get(SESSION_HEADER).and_then(|it| it.to_str().ok());
    let tracking = tracking.for_session(session.and_then(|it| it.parse().ok()));
    let server = Server { home, launch: None, paneless: Some(caller), dir: Some(dir), tracking };
    let message = serde_json::from_slice::<ClientJsonRpcMessage>(request.body()).ok();
    if let Some(request) = message.as_ref().and_then(cancelled_request) {
        // In a task of its own, because this client may hang up too.
        let _ = tokio::spawn(server.cancel_call(request)).await;
    }
    let opens_session = matches!(message, Some(JsonRpcMessage::Request(it))
        if matches!(it.request, ClientRequest::InitializeRequest(_)));
    let config = (StreamableHttpServerConfig::default().disable_allowed_hosts())
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(usize::MAX);
    let sessions = NeverSessionManager::default().into();
    let service = StreamableHttpService::new(move || Ok(server.clone()), sessions, config);
    let mut response = service.handle(request.map(Body::from)).await.map(Body::new);
    if opens_session && let Ok(id) = HeaderValue::try_from(MessageId::random().to_string()) {
        response.headers_mut().insert(SESSION_HEADER, id);
    }
    response
}

fn cancelled_request(message: &ClientJsonRpcMessage) -> Option<RequestId> {
    let JsonRpcMessage::Notification(message) = message else { return None };
    let ClientNotification::CancelledNotification(cancelled) = &message.notification else {
        return None;
    };
    cancelled.params.request_id.clone()
}

async fn take_mailbox(context: &Context, name: &Name) -> Result<()> {
    context.require_person("choose a name")?;
    // Starting the broker also migrates a home of an earlier format.
    context.broker().info().await?;
    if context.directory().card(name).is_ok_and(|card| card.paneless && card.outsider.is_none()) {
        return Ok(());
    }
    let mailbox = NewMailbox { paneless: true, ..NewMailbox::named(name) };
    context.broker().register(mailbox, &Name::me().into()).await
}
