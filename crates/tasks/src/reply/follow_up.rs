//! The messages and jobs that an agent starts on its way to an answer, and how to notice their end.

use amp_mesh_protocol::{Envelope, MessageId, Origin, PublicKey, Timestamp};
use serde::{Deserialize, Serialize};

use super::asks::{self, Ask};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Wrote {
    pub id: MessageId,
    pub at: Timestamp,
    pub to: PublicKey,
    pub reply_to: Option<MessageId>,
    pub kind: Writing,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Writing {
    Message,
    Quiet,
    Order,
    Report,
}

/// What the agent says after `trigger` is also for `ask`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FollowUp {
    pub ask: Ask,
    pub trigger: Trigger,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Trigger {
    /// A reply to message or task `to`. Until the final one, any message from `colleague` counts.
    Reply { to: MessageId, colleague: Option<PublicKey>, is_awaited: bool },
    /// The end of this background job.
    Job(String),
}

impl Trigger {
    pub(super) fn is_awaited(&self) -> bool {
        !matches!(self, Self::Reply { is_awaited: false, .. })
    }

    pub(super) fn is_set_off_by(&self, mail: &Envelope) -> bool {
        let Self::Reply { to, colleague, .. } = self else { return false };
        let is_unnamed = mail.reply_to.is_none() && mail.origin == Origin::Agent && !mail.quiet;
        (asks::answers(mail, *to) || (is_unnamed && *colleague == Some(mail.from.key)))
            && !(mail.quiet && mail.origin == Origin::System)
    }
}

impl Wrote {
    pub(super) fn replies_to(&self, ask: &Ask) -> bool {
        let is_meant = match (self.kind, self.reply_to) {
            (Writing::Order | Writing::Quiet, _) => false,
            // The answer to a worker's question needs no more than the task's result.
            (Writing::Report, _) => ask.is_reply,
            (Writing::Message, Some(id)) => id == ask.id,
            (Writing::Message, None) => !ask.is_external() && ask.shown_at <= self.at,
        };
        is_meant && self.to == ask.from.key
    }

    /// The reply to wait for, if this message asks a colleague for help with answering `ask`.
    pub(super) fn trigger_for(&self, ask: &Ask) -> Option<Trigger> {
        let colleague = match self.kind {
            // Otherwise three agents who ask each other could pass their answers round for ever.
            _ if self.at < ask.shown_at => return None,
            Writing::Order => None,
            Writing::Message if self.to != ask.from.key => {
                self.reply_to.is_none().then_some(self.to)
            }
            _ => return None,
        };
        Some(Trigger::Reply { to: self.id, colleague, is_awaited: true })
    }
}
