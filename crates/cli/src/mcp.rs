//! The MCP server that agents get. No tool takes a sender: the launch decides who is speaking.
//!
//! The doc comments on tools and their arguments are sent to every model, so they are short.

use amp_mesh_mailbox::host::Home;
use amp_mesh_mailbox::{Client, Draft};
use amp_mesh_protocol::{
    Content, Error, ErrorCode, IdPrefix, MessageId, Name, Result, Timestamp, limits,
};
use amp_mesh_sidecar::{identity, launch};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ContentBlock, Implementation, ServerCapabilities, ServerConfig};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, ServiceExt, schemars, tool, tool_handler, tool_router};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::commands::reply;
use crate::context::Context;
use crate::{agents, print};

const INBOX_PAGE: usize = 20;

#[derive(Deserialize, schemars::JsonSchema)]
struct SendMessage {
    /// An agent's name, or "me" for the person. Optional with reply_to
    receiver_id: Option<String>,
    message: String,
    /// Id of the message being answered
    reply_to: Option<String>,
    /// low, normal, high or urgent
    priority: Option<String>,
    subject: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct ReadMessage {
    id: String,
    /// next_offset of the previous page
    offset: Option<usize>,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Inbox {
    /// next_offset of the previous page
    offset: Option<usize>,
}

#[derive(Clone)]
struct Server {
    home: Home,
    launch: Option<String>,
}

/// Serves stdin and stdout until stdin closes.
pub(crate) async fn serve(home: Home, launch: Option<String>) -> Result<()> {
    // A client that hangs up before the handshake has simply changed its mind.
    if let Ok(service) = (Server { home, launch }).serve(rmcp::transport::io::stdio_pipes()).await {
        let _ = service.waiting().await;
    }
    Ok(())
}

#[tool_router]
impl Server {
    /// Send a message. It is kept until the receiver is idle; any reply arrives as a later prompt.
    #[tool]
    async fn send_message(&self, Parameters(arguments): Parameters<SendMessage>) -> CallToolResult {
        answer(self.send(arguments).await)
    }

    /// Read a message's exact text, a page at a time. One that is read is not typed to you again.
    #[tool(annotations(read_only_hint = true))]
    async fn read_message(
        &self,
        Parameters(arguments): Parameters<ReadMessage>,
        request: RequestContext<RoleServer>,
    ) -> CallToolResult {
        answer(self.read(arguments, || request.ct.is_cancelled()).await)
    }

    /// List the mail that waits for you. Changes nothing.
    #[tool(annotations(read_only_hint = true))]
    async fn inbox(&self, Parameters(Inbox { offset }): Parameters<Inbox>) -> CallToolResult {
        answer(self.list_inbox(offset.unwrap_or(0)).await)
    }

    /// Who is here: your own name, and each agent with its state.
    #[tool(annotations(read_only_hint = true))]
    async fn list_agents(&self) -> CallToolResult {
        answer(self.roster().await)
    }
}

#[tool_handler]
impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let config = ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("amp", env!("CARGO_PKG_VERSION")));
        match identity::caller(&self.home, self.launch.as_deref()) {
            Ok(name) if !name.is_me() => config.with_instructions(launch::instructions(&name)),
            _ => config,
        }
    }
}

impl Server {
    /// Asked anew for each call, because the agent may have been removed or launched again.
    fn caller(&self) -> Result<(Context, Name)> {
        let name = identity::caller(&self.home, self.launch.as_deref())?;
        // A typo in the person's config is theirs to fix, and must not silence their agents.
        let context = Context::new(self.home.clone(), true)
            .or_else(|_| Context::unconfigured(self.home.clone(), true))?;
        Ok((context, name))
    }

    async fn send(&self, arguments: SendMessage) -> Result<Value> {
        let (context, caller) = self.caller()?;
        let mut mailbox = context.mailbox(&caller);
        // Models often fill an optional argument with an empty string.
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let original = match given(arguments.reply_to) {
            Some(id) => {
                let id = own_message(&mut mailbox, &id).await?;
                Some(mailbox.summary(id).await?)
            }
            None => None,
        };
        let content =
            Content { subject: given(arguments.subject), ..Content::text(arguments.message) };
        let mut draft = match (given(arguments.receiver_id), &original) {
            (Some(to), Some(original)) => {
                Draft::new(to.trim().parse()?, content).in_reply_to(original)
            }
            (Some(to), None) => Draft::new(to.trim().parse()?, content),
            (None, Some(original)) => reply::draft(&context, &caller, original, content)?,
            (None, None) => {
                return Err(Error::new(ErrorCode::Usage, "give receiver_id or reply_to")
                    .hint("list_agents says who is here"));
            }
        };
        draft.priority =
            given(arguments.priority).map(|it| it.parse()).transpose()?.unwrap_or_default();
        let to = draft.to.name.clone();
        let (id, status) = mailbox.send(draft).await?;
        let mut sent = json!({
            "success": true,
            "message_id": id,
            "sender_id": caller,
            "receiver_id": to,
            "state": status.as_str(),
        });
        if agents::is_offline(&context, &to) {
            sent["offline"] = true.into();
        }
        Ok(sent)
    }

    async fn read(&self, arguments: ReadMessage, cancelled: impl Fn() -> bool) -> Result<Value> {
        let (context, caller) = self.caller()?;
        let mut mailbox = context.mailbox(&caller);
        let id = own_message(&mut mailbox, &arguments.id).await?;
        let message = mailbox.read(id).await?.authentic()?;
        let body = &message.content.body;
        let start = body.floor_char_boundary(arguments.offset.unwrap_or(0));
        let end = body.floor_char_boundary(start + context.config.mail.turn_bytes);
        let mut page = json!({
            "id": id,
            "from": message.summary.from.address,
            "origin": message.summary.origin,
            "verified": message.verified,
            "bytes": body.len(),
            "body": body[start..end],
            "next_offset": (end < body.len()).then_some(end),
        });
        if start == 0 {
            page = print::merged(page, crate::commands::read::extras(&context, &message));
            page["subject"] = json!(message.content.subject);
        }
        // The answer to a cancelled call is dropped, and then the model has read nothing.
        if end == body.len() && (start < end || start == 0) && !cancelled() {
            mailbox.fetched(id).await?;
        }
        Ok(page)
    }

    async fn list_inbox(&self, offset: usize) -> Result<Value> {
        let (context, caller) = self.caller()?;
        let mut mailbox = context.mailbox(&caller);
        let (mut after, mut to_skip) = (None, offset);
        while to_skip > 0 {
            let skipped = mailbox.inbox(after, to_skip.min(limits::BATCH_MESSAGES)).await?;
            if skipped.next.is_none() {
                return Ok(json!({"messages": [], "next_offset": null}));
            }
            (after, to_skip) = (skipped.next, to_skip.saturating_sub(limits::BATCH_MESSAGES));
        }
        let page = mailbox.inbox(after, INBOX_PAGE).await?;
        let mut entries = Vec::new();
        for message in &page.items {
            let verified = mailbox.read(message.id).await?.verified;
            entries.extend(verified.then(|| {
                json!({
                    "id": message.id,
                    "from": message.from.address,
                    "priority": message.priority,
                    "state": message.status.as_str(),
                    "age_seconds": Timestamp::now().since(message.sent_at).as_secs(),
                    "preview": print::gist(message),
                })
            }));
        }
        let next_offset = page.next.map(|_| offset + INBOX_PAGE);
        Ok(json!({"messages": entries, "next_offset": next_offset}))
    }

    async fn roster(&self) -> Result<Value> {
        let (context, caller) = self.caller()?;
        let agents = agents::list(&context).await.into_iter().map(
            |agent| json!({"name": agent.name, "state": agent.state, "pending": agent.pending}),
        );
        Ok(json!({"you": caller, "person": Name::me(), "agents": agents.collect::<Value>()}))
    }
}

/// A model reads only mail that it sent or received.
async fn own_message(mailbox: &mut Client, id: &str) -> Result<MessageId> {
    let prefix: IdPrefix = id.trim().parse()?;
    prefix.choose(&mailbox.find(&prefix).await?)
}

/// A failure is a result too, so that the model sees its cause and hint.
fn answer(result: Result<Value>) -> CallToolResult {
    let text = |value: Value| vec![ContentBlock::text(value.to_string())];
    match result {
        Ok(value) => CallToolResult::success(text(value)),
        Err(Error { message, hint, .. }) => {
            CallToolResult::error(text(json!({"success": false, "error": message, "hint": hint})))
        }
    }
}
