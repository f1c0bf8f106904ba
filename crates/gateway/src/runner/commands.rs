//! What the person has amp itself do from a chat.

use amp_mesh_api::history::report::{self, Report};
use amp_mesh_api::verbs::{self, Caller};
use amp_mesh_api::{presence, requests};
use amp_mesh_protocol::{
    Address, AgentState, Answer, Error, ErrorCode, IdPrefix, Name, Request, RequestKind, Result,
    err, reveal,
};
use serde_json::json;

use super::chat::Chat;
use super::intent::Command;
use super::{buttons, wording};

/// More would bury the chat. The rest show once these are answered.
const REQUESTS_SHOWN: usize = 10;

/// The rows of a screen that fit into one post.
const SCREEN_ROWS: usize = 30;

impl Chat<'_> {
    /// Says how it went, also if it has failed.
    pub(super) async fn obey(&self, command: Command<'_>) -> Result<()> {
        let settings = &self.runner.gateway.settings;
        if !settings.obeys(&self.arrival.sender) {
            return self.answer(wording::cannot_approve(settings)).await;
        }
        // An answer is for one request, however late it gets there. A late stop would hit other work.
        let may_wait = matches!(command, Command::Decide { .. });
        let done = match command {
            Command::Decide { request, answer } => self.decide(&request, answer).await,
            Command::Approvals => return self.list_requests().await,
            Command::Report => {
                let context = self.runner.context();
                Box::pin(Report::of(&context, report::USUAL_SPAN)).await.map(|it| it.describe())
            }
            Command::Read(id) => self.read(id).await,
            Command::Control { verb: "peek", agent } => self.peek(&agent).await,
            Command::Control { verb, agent } => {
                let (context, person) = (self.runner.context(), Caller::Command(Name::me()));
                let running = verbs::run_named(&context, &person, &agent, verb, json!({}));
                Box::pin(running).await.map(|it| it.text)
            }
        };
        match done {
            Err(error) if may_wait && error.code == ErrorCode::Unreachable => Err(error),
            done => self.answer(done.unwrap_or_else(|error| error.with_hint())).await,
        }
    }

    async fn decide(&self, request: &str, answer: Answer) -> Result<String> {
        let (context, source) = (self.runner.context(), self.source());
        let by = format!("{} in the chat {}", source.sender, self.runner.gateway.name);
        let (request, outcome) = (requests::find(&context, request).await?, answer.past_tense());
        if !wording::fits(&request) && !matches!(answer, Answer::Deny(_)) {
            return Ok(wording::too_long(&request));
        }
        let source = Some(source).filter(|it| !it.is_the_person());
        requests::answer(&context, &request, answer, by, source).await?;
        let whose = if request.kind == RequestKind::Spawn { "" } else { "The request of " };
        Ok(format!("{whose}{} is {outcome}.", request.agent))
    }

    async fn list_requests(&self) -> Result<()> {
        let all = requests::list(&self.runner.context()).await?;
        if all.is_empty() {
            return self.answer("Nothing waits for you.".into()).await;
        }
        for request in all.iter().take(REQUESTS_SHOWN) {
            self.show_request("", request).await?;
        }
        Ok(())
    }

    async fn show_request(&self, preface: &str, request: &Request) -> Result<()> {
        let text = format!("{preface}{}", wording::request(request, true));
        self.post(text, Some(request.id), buttons::of(request)).await
    }

    async fn peek(&self, agent: &Address) -> Result<String> {
        let agent = self.runner.locate(agent).await?;
        let presence = presence::of(&self.runner.context(), &agent, true).await?;
        let screen = reveal(presence.screen.as_deref().unwrap_or_default());
        let rows = Vec::from_iter(screen.lines().filter(|row| !row.trim().is_empty()));
        let shown = rows[rows.len().saturating_sub(SCREEN_ROWS)..].join("\n");
        Ok(format!("{}\n{}", presence::describe(&agent, &presence), wording::quoted(&shown)))
    }

    async fn read(&self, id: IdPrefix) -> Result<String> {
        let mut person = self.runner.context().mailbox(&Name::me());
        let [id] = person.find(&id).await?[..] else {
            return Err::<_, Error>(err!(UnknownMessage, "no one message of yours has that id"));
        };
        let message = person.read(id).await?;
        if message.summary.to.address.is_local(&Name::me()) {
            person.fetched(id).await?;
        }
        let author = &message.summary.author;
        Ok(format!("{author} wrote:\n{}", wording::quoted(&message.content.body)))
    }

    /// Tells the writer if their message has to wait for a person.
    pub(super) async fn tell_if_blocked(&self, agent: &Address) -> Result<()> {
        let (context, settings) = (self.runner.context(), &self.runner.gateway.settings);
        if !agent.name.is_agent() || context.directory().is_gateway(&agent.name) {
            return Ok(());
        }
        let presence = presence::glance(&context, agent).await;
        if presence.state != AgentState::Blocked {
            return Ok(());
        }
        let mut open = requests::list(&context).await.unwrap_or_default();
        open.retain(|it| it.agent == *agent && it.is_a_dialog());
        let preface = format!("Your message waits until {agent} can go on. ");
        match open.first().filter(|_| settings.obeys(&self.arrival.sender)) {
            Some(request) => self.show_request(&preface, request).await,
            None => self.answer(preface + &presence::describe(agent, &presence)).await,
        }
    }
}
