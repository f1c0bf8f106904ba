//! Email whose sender may be forged goes to the person, and to no agent.

use amp_mesh_protocol::{Content, MessageId, Result, Source, Trust, limits};

use super::Runner;
use crate::Gateway;
use crate::adapter::{Arrival, Doubt};

pub(super) async fn route(runner: &Runner, id: MessageId, arrival: &Arrival) -> Result<()> {
    let Gateway { name, settings, .. } = &runner.gateway;
    let Arrival { sender, text, place, doubt, .. } = arrival;
    if *doubt == Some(Doubt::Unchecked) {
        let add = format!("amp gateway add email --name {name}");
        let advice = format!(
            "{name} passes email to agents only if your mail server vouches for its sender, and \
             it has found no such word from the server. Until then that email comes to you.\n\
             - If the server writes an Authentication-Results header, give the name that the header \
             begins with: `{add} --authserv-id NAME`\n\
             - If it writes none, turn on its DKIM, SPF or DMARC checks, or use an account at Gmail \
             or Fastmail.\n\
             - If nobody whom you distrust can send to it: `{add} --verify-sender no`"
        );
        runner.alert("unchecked", advice).await;
    }
    let reason = format!(
        "No agent got this email, because your mail server does not confirm that it is from {sender}."
    );
    let subject = place.subject.iter().map(|subject| format!("Subject: {subject}\n\n"));
    let mut body = subject.collect::<String>() + text;
    body.truncate(body.floor_char_boundary(limits::BODY_BYTES));
    if body.trim().is_empty() {
        body = "(It has no text.)".into();
    }
    let source = Source::new(settings.service.to_string(), sender, Trust::External);
    runner.show_person(id, source, reason, Content::text(body)).await
}
