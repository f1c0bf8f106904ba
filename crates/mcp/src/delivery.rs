//! Marks the mail in a tool's answer as `delivered`, if the client still waits for that answer.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use amp_mesh_mailbox::{Draft, Summary};
use amp_mesh_protocol::{Content, MessageId, Result, Status};
use rmcp::handler::server::tool::ToolCallContext;
use rmcp::model::{CallToolRequestParams, CallToolResponse, RequestId};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};

use crate::Server;
use crate::calls::{CallId, Calls};

/// What a server knows of its client's calls.
#[derive(Clone, Default)]
pub struct Tracking {
    calls: Arc<Mutex<Calls>>,
    session: Option<MessageId>,
    /// The mail in the answer to the current call.
    shown: Arc<Mutex<Vec<MessageId>>>,
}

impl Tracking {
    pub(crate) fn for_session(&self, session: Option<MessageId>) -> Self {
        Self { session, ..self.clone() }
    }

    pub(crate) fn hang_up(&self) {
        lock(&self.calls).hang_up();
    }
}

impl Server {
    /// A tool calls this for each message that its answer gives to the model.
    pub(crate) fn deliver_with_answer(&self, id: MessageId) {
        lock(&self.tracking.shown).push(id);
    }

    /// Like `deliver_with_answer`, but skips a message that is no longer waiting for delivery.
    pub(crate) fn deliver_if_waiting(&self, message: &Summary) {
        if matches!(message.status, Status::Stored | Status::Uncertain) {
            self.deliver_with_answer(message.id);
        }
    }

    pub(crate) async fn run_tool(
        &self,
        parameters: CallToolRequestParams,
        request: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (id, token) = (self.call_id(request.id.clone()), request.ct.clone());
        let calls = &self.tracking.calls;
        lock(calls).begin(id.clone(), token.clone());
        let mut server = self.clone();
        server.tracking.shown = Arc::default();
        let call = ToolCallContext::new(&server, parameters, request);
        let answer = crate::tools().call(call).await;

        let mail = std::mem::take(&mut *lock(&server.tracking.shown));
        let is_awaited = lock(calls).is_awaited(&token);
        if is_awaited && let Err(error) = self.mark_delivered(&mail).await {
            tracing::warn!(%error, "mail that a tool has shown still waits");
        }
        let dropped = lock(calls).finish(id, &token, mail, Instant::now());
        self.point_out(&dropped).await;
        answer
    }

    /// Records at once that a call was cancelled, or that its answer could not be sent. The
    /// returned future tells the caller of any mail in an answer that had already left.
    pub(crate) fn cancel_call(&self, request: RequestId) -> impl Future<Output = ()> + use<> {
        let dropped = lock(&self.tracking.calls).cancel(self.call_id(request), Instant::now());
        let server = self.clone();
        async move { server.point_out(&dropped).await }
    }

    fn call_id(&self, request: RequestId) -> CallId {
        CallId::new(self.paneless.clone(), self.tracking.session, &request)
    }

    async fn mark_delivered(&self, mail: &[MessageId]) -> Result<()> {
        for &id in mail {
            let (context, caller) = self.caller()?;
            context.mailbox(&caller).fetched(id).await?;
        }
        Ok(())
    }

    /// A status never goes back. So if mail in a dropped answer is `delivered` already, the caller
    /// gets a message that says where to read it.
    async fn point_out(&self, dropped: &[MessageId]) {
        for &id in dropped {
            if let Err(error) = self.send_pointer(id).await {
                tracing::warn!(%error, %id, "a cancelled call may have dropped this message");
            }
        }
    }

    async fn send_pointer(&self, id: MessageId) -> Result<()> {
        let (context, caller) = self.caller()?;
        let mut mailbox = context.mailbox(&caller);
        let Summary { status, author, priority, to, .. } = mailbox.summary(id).await?;
        if matches!(status, Status::Delivered(_)) && to.address.is_local(&caller) {
            let text = format!(
                "A tool call of yours was cancelled just as it returned a message from {author}. \
                 If you have not seen that message, call read_message(id=\"{}\").",
                id.short()
            );
            let draft = Draft::new(caller.into(), Content::text(text));
            // A mailbox writes to itself only with a delay.
            mailbox.send(Draft { priority, delay: Some(Duration::ZERO), ..draft }).await?;
        }
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
