//! One tool for every verb of the API, which an agent may use on its own workers.

use amp_mesh_api::verbs::{self, Caller};
use amp_mesh_protocol::{Address, Result, err};
use rmcp::schemars;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Server, success};

#[derive(Deserialize, schemars::JsonSchema)]
pub(crate) struct Control {
    agent: String,
    /// stop, resume, remove, interrupt or diff
    action: String,
    /// Remove it even with unread mail
    force: Option<bool>,
    /// Where a long diff goes on
    offset: Option<usize>,
}

impl Server {
    pub(crate) async fn control(
        &self,
        Control { agent, action, force, offset }: Control,
    ) -> Result<Value> {
        let ((context, caller), agent) = (self.caller()?, agent.trim().parse::<Address>()?);
        let page_bytes = context.config.mail.turn_bytes;
        // In a task of its own, so that a cancelled call leaves no worker half stopped.
        let running = tokio::spawn(async move {
            let (verb, arguments) =
                (action.trim().to_lowercase(), json!({"force": force.unwrap_or_default()}));
            verbs::run_named(&context, &Caller::Tool(caller), &agent, &verb, arguments).await
        });
        let answer = running.await.map_err(|_| err!(Other, "the call was cut short"))??;
        // A model needs the words, and the other keys would only repeat them.
        let rest = &answer.text[answer.text.floor_char_boundary(offset.unwrap_or_default())..];
        let page = &rest[..rest.floor_char_boundary(page_bytes)];
        let mut news = success(json!({"agent": answer.address, "message": page}));
        if page.len() < rest.len() {
            news["next_offset"] = (answer.text.len() - rest.len() + page.len()).into();
        }
        Ok(news)
    }
}
