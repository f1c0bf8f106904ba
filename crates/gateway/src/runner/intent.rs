//! What a person means by a chat message. It has no I/O.

use amp_mesh_protocol::{Address, IdPrefix};
use amp_mesh_tasks::task::ID_DIGITS;

use super::ledger::Conversation;
use crate::adapter::Arrival;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Intent<'a> {
    /// The person asks how to use the chat.
    Help,
    /// The person asks for the list of agents.
    Agents,
    /// `request` is `None` if the person named no request and did not reply to a notice of one.
    Verdict { request: Option<String>, approved: bool, reason: &'a str },
    /// `@name text`, or `name: text`, which may also be how a sentence begins.
    Addressed { to: Address, text: &'a str, surely: bool },
    /// The text names nobody.
    Plain,
}

pub(super) fn intent<'a>(text: &'a str, within: Option<&Conversation>) -> Intent<'a> {
    let (first, rest) = first_word(text);
    let has_partner = within.is_some_and(|it| it.partner.is_some());
    // In a group, Telegram writes `/help@name_of_bot`.
    let command = first.strip_prefix('/').map(|it| it.split('@').next().unwrap_or(it));
    let word = command.unwrap_or(first).trim_end_matches(['.', '!', ',', ':']).to_lowercase();
    let is_alone = rest.is_empty() && (command.is_some() || !has_partner);
    match word.as_str() {
        "help" | "start" if is_alone => return Intent::Help,
        "agents" | "ls" if is_alone => return Intent::Agents,
        "approve" | "approved" | "deny" | "denied" => {
            let approved = word.starts_with("approve");
            let (id, after) = first_word(rest);
            let id = id.trim_matches(|ch: char| !ch.is_alphanumeric());
            let is_id = id.len() >= ID_DIGITS && id.parse::<IdPrefix>().is_ok();
            let shown = within.and_then(|it| it.approval).map(|id| id.to_string());
            let is_name = !(id.is_empty() || has_partner)
                && after.is_empty()
                && (approved || shown.is_none());
            let (request, reason) =
                if is_id || is_name { (Some(id.into()), after) } else { (shown, rest) };
            // "approve only if…" is no consent.
            if (request.is_some() || is_alone) && (!approved || reason.is_empty()) {
                return Intent::Verdict { request, approved, reason };
            }
        }
        // This replies to amp and not to an agent, but is too vague to count as a verdict.
        "yes" | "no" | "ok" | "okay" if is_alone && within.is_some() => {
            return Intent::Verdict { request: None, approved: false, reason: "" };
        }
        _ => {}
    }
    let (name, surely) = match first.strip_prefix('@') {
        Some(name) => (Some(name.trim_end_matches([':', ','])), true),
        None => (first.strip_suffix(':'), false),
    };
    match name.and_then(|name| name.parse().ok()) {
        Some(to) if !rest.is_empty() => Intent::Addressed { to, text: rest, surely },
        _ => Intent::Plain,
    }
}

/// Whether `later` must wait until `earlier` is routed, because both may be for one agent.
pub(super) fn queues_behind(later: &Arrival, earlier: &Arrival) -> bool {
    use Intent::{Addressed, Plain};
    later.place.chat == earlier.place.chat
        && match (intent(&later.text, None), intent(&earlier.text, None)) {
            (Addressed { to: one, .. }, Addressed { to: other, .. }) => one == other,
            (Addressed { .. } | Plain, Addressed { .. } | Plain) => true,
            _ => false,
        }
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::{MessageId, Party, SecretKey};

    use super::*;

    fn within(approval: Option<MessageId>, has_partner: bool) -> Conversation {
        let agent =
            Party { address: "coder".parse().unwrap(), key: SecretKey::generate().public() };
        let thread = MessageId::random();
        let partner = has_partner.then_some((agent, thread));
        Conversation { thread, place: Default::default(), partner, approval }
    }

    #[test]
    fn an_agent_is_named_at_the_start() {
        for (text, to, surely) in [
            (" @Coder fix it", "coder", true),
            ("@a@b:\nfix it", "a@b", true),
            ("a: fix it", "a", false),
        ] {
            let to = to.parse().unwrap();
            assert_eq!(intent(text, None), Intent::Addressed { to, text: "fix it", surely });
        }
        for text in ["fix it @coder", "@coder", "https://example.com: down", ""] {
            assert_eq!(intent(text, None), Intent::Plain, "{text}");
        }
    }

    #[test]
    fn consent_is_the_word_and_its_request_and_nothing_else() {
        let id = MessageId::random();
        let verdict = |request: Option<&str>, approved, reason| Intent::Verdict {
            request: request.map(Into::into),
            approved,
            reason,
        };
        let (notice, id) = (within(Some(id), false), id.to_string());
        assert_eq!(intent("/approve@bot 3fa9", None), verdict(Some("3fa9"), true, ""));
        assert_eq!(intent("Approve.", Some(&notice)), verdict(Some(&id), true, ""));
        assert_eq!(intent("deny not now", Some(&notice)), verdict(Some(&id), false, "not now"));
        assert_eq!(intent("Approved `3fa9`.", None), verdict(Some("3fa9"), true, ""));
        assert_eq!(intent("approve w2", None), verdict(Some("w2"), true, ""));
        assert_eq!(intent("Yes!", Some(&notice)), verdict(None, false, ""));
        assert_eq!(intent("approve", None), verdict(None, true, ""));
        for text in ["approve if it is safe", "approve 3fa9 tomorrow", "do not approve"] {
            assert_eq!(intent(text, Some(&notice)), Intent::Plain, "{text}");
        }
    }

    #[test]
    fn what_waits_holds_up_its_own_sequel_and_no_command_or_other_agent() {
        let said = |text: &str| Arrival { text: text.into(), ..Arrival::default() };
        let earlier = said("@coder first");
        for (text, waits) in [
            ("@coder second", true),
            ("and this", true),
            ("@lead hi", false),
            ("approve 3fa9", false),
        ] {
            assert_eq!(queues_behind(&said(text), &earlier), waits, "{text}");
        }
        let mut elsewhere = said("@coder second");
        elsewhere.place.chat = "other".into();
        assert!(!queues_behind(&elsewhere, &earlier));
    }

    #[test]
    fn a_word_said_to_an_agent_is_no_command() {
        let talk = within(None, true);
        for text in ["approve", "yes", "approve it", "start", "ls", "deny the request"] {
            assert_eq!(intent(text, Some(&talk)), Intent::Plain, "{text}");
        }
        assert_eq!(intent("/agents", Some(&talk)), Intent::Agents);
    }
}
