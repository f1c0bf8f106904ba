//! Acts on what a person has written: passes it to an agent, or has amp answer it.

use amp_mesh_api::listing;
use amp_mesh_host::Directory;
use amp_mesh_mailbox::Draft;
use amp_mesh_protocol::{
    Address, Content, ErrorCode, Kind, MessageId, Party, Result, Source, Trust, excerpt, limits,
};
use amp_mesh_tasks::task::worker::{self, Report};
use amp_mesh_tasks::task::{Cause, Side};

use super::intent::{Command, Intent, intent};
use super::ledger::{self, Conversation};
use super::{Runner, wording};
use crate::adapter::{Arrival, Button};

pub(super) struct Chat<'a> {
    pub runner: &'a Runner,
    /// The id of the bus message that this arrival becomes.
    pub id: MessageId,
    pub arrival: &'a Arrival,
}

impl Chat<'_> {
    pub(super) async fn route(&self) -> Result<()> {
        let Self { runner, arrival, .. } = self;
        let follows = arrival.follows.clone();
        let (settings, text) = (&runner.gateway.settings, arrival.text.as_str());
        let within = runner.mailbox.transact(move |it| Conversation::around(it, &follows)).await?;
        let is_ours = arrival.direct
            || within.is_some()
            || [settings.chat.clone(), settings.notice_chat()]
                .contains(&Some(arrival.place.chat.clone()));
        let meant =
            if arrival.is_forwarded { Intent::Plain } else { intent(text, within.as_ref()) };
        match meant {
            Intent::Addressed { to, text, surely } => match runner.locate(&to).await {
                Ok(to) => return self.pass_on(self.party(&to)?, text, within).await,
                Err(error) if (surely && is_ours) || error.code != ErrorCode::UnknownAddress => {
                    return Err(error);
                }
                Err(_) => {}
            },
            // A verdict names its request, so it is for us wherever it is said.
            Intent::Command(command @ Command::Decide { .. }) => return self.obey(command).await,
            _ if !is_ours => {}
            Intent::Command(command) => return self.obey(command).await,
            Intent::WhichRequest => return self.answer(wording::WHICH_REQUEST.into()).await,
            Intent::Unknown => {
                return self
                    .answer(format!("{}\n{}", wording::UNKNOWN, wording::help(settings)))
                    .await;
            }
            Intent::Help => return self.answer(wording::help(settings)).await,
            Intent::Agents => {
                let agents = listing::views(&runner.context()).await;
                return self.answer(wording::agents(&agents)).await;
            }
            Intent::Plain => {}
        }
        if !is_ours {
            return Ok(());
        }
        if text.trim().is_empty() {
            return self.answer(wording::TEXT_ONLY.into()).await;
        }
        let key = self.memo_of_last_partner();
        let last = runner.mailbox.transact(move |it| ledger::recall::<Party>(it, &key)).await?;
        let partner = within.as_ref().and_then(|it| Some(it.partner.clone()?.0));
        let to = match (partner, &settings.agent, last) {
            (Some(party), ..) | (None, None, Some(party)) => {
                Directory(runner.mailbox.home()).recognise(&party)?.party()
            }
            (None, Some(usual), _) => self.party(&runner.locate(usual).await?)?,
            (None, None, None) => return self.answer(wording::help(settings)).await,
        };
        self.pass_on(to, text, within).await
    }

    fn party(&self, address: &Address) -> Result<Party> {
        Ok(Directory(self.runner.mailbox.home()).find(address)?.party())
    }

    fn memo_of_last_partner(&self) -> String {
        format!("partner/{}/{}", self.arrival.place.chat, self.arrival.sender)
    }

    pub(super) fn source(&self) -> Source {
        let (settings, sender) = (&self.runner.gateway.settings, &self.arrival.sender);
        let trust = match settings.service.proves_senders() {
            true if settings.is_person(sender) && !self.arrival.is_forwarded => Trust::Paired,
            true => Trust::Admitted,
            false => Trust::Claimed,
        };
        Source::new(settings.service.to_string(), sender, trust)
    }

    /// Sends the text to `to`. A new thread begins unless `to` is the conversation's partner.
    async fn pass_on(&self, to: Party, text: &str, within: Option<Conversation>) -> Result<()> {
        let (id, arrival, source) = (self.id, self.arrival.clone(), Some(self.source()));
        let earlier = within.and_then(|it| Some((it.thread, it.partner?)));
        let earlier = earlier.filter(|(_, (partner, _))| partner.key == to.key);
        let (thread, reply_to) = earlier.map(|(thread, (_, last))| (thread, last)).unzip();
        let mut conversation = Conversation::new(thread.unwrap_or(id), arrival.place.clone());
        conversation.partner = Some((to.clone(), reply_to.unwrap_or(id)));
        let files = if arrival.has_files { wording::FILES_LEFT_OUT } else { "" };
        let subject = arrival.place.subject.as_ref().filter(|_| thread.is_none());
        let content = Content {
            kind: if thread.is_some() { Kind::response() } else { Kind::request() },
            subject: subject.map(|subject| excerpt(subject, limits::SUBJECT_CHARS)),
            ..Content::text(format!("{text}{files}"))
        };
        content.validate()?;
        let report =
            Report { id, source: source.clone(), ..Report::new(Cause::Reported, &content.body) };
        let (key, partner) = (self.memo_of_last_partner(), to.clone());
        // Save the conversation before sending the message, because the answer may come at once.
        let is_result = self.runner.mailbox.transact(move |store| {
            conversation.save(store, [&arrival.id].into_iter().chain(&arrival.thread))?;
            ledger::remember(store, &key, &partner)?;
            let is_owed = Side::Worker.open(store, conversation.thread)?.is_some();
            is_owed.then(|| worker::report(store, Some(conversation.thread), report)).transpose()
        });
        if is_result.await?.is_some() {
            return Ok(());
        }
        let draft = Draft { starts_chain: true, ..Draft::new(to.address.clone(), content) };
        self.runner.send(Draft { id, thread, reply_to, source, ..draft }).await?;
        self.tell_if_blocked(&to.address).await
    }

    pub(super) async fn answer(&self, text: String) -> Result<()> {
        self.post(text, None, Vec::new()).await
    }

    /// Answers as amp, perhaps by showing a request. It goes through the gateway's inbox like any other post.
    pub(super) async fn post(
        &self,
        text: String,
        approval: Option<MessageId>,
        buttons: Vec<Button>,
    ) -> Result<()> {
        let thread = MessageId::derived(&(self.id, "answer", approval));
        let conversation = Conversation {
            approval,
            buttons,
            ..Conversation::new(thread, self.arrival.place.clone())
        };
        let answering = self.runner.mailbox.transact(move |store| {
            conversation.save(store, [])?;
            let us = store.party().clone();
            let text = &text[..text.floor_char_boundary(limits::BODY_BYTES)];
            let draft = Draft::new(us.address.clone(), Content::text(text));
            store.post(Draft { id: thread, from_amp: true, ..draft }, &us)
        });
        answering.await
    }
}
