//! Ends a claim whose prompt the CLI has refused.

use std::time::Instant;

use amp_mesh_mailbox::Draft;
use amp_mesh_mailbox::store::{Claim, Outcome, Transaction};
use amp_mesh_patterns::refusal;
use amp_mesh_patterns::task::{Cause, Side, worker};
use amp_mesh_protocol::{Content, Kind, Origin, Status, excerpt};

use super::Driver;
use crate::delivery::Action;

const REASON_CHARS: usize = 500;

impl Driver {
    /// Performs a `Refuse` or an `Abandon`.
    pub(super) async fn refuse(&mut self, action: Action) {
        let Some(latest) = &mut self.claim else { return };
        let (claim, reason) = (latest.clone(), self.observer.records.reason_for(latest.id));
        let recorded = self.mailbox.transact(move |store| match action {
            Action::Abandon => abandon(store, &claim, &reason).map(|()| 0),
            _ => refusal::close(store, &claim, &reason),
        });
        match recorded.await {
            Ok(put_back) => {
                latest.open = false;
                self.alone = put_back.max(self.alone.saturating_sub(1));
                self.store_fault = None;
                tracing::info!(claim = %latest.id, messages = ?latest.messages, put_back, "refused");
            }
            Err(fault) => {
                self.store_fault = Some(fault);
                self.machine.on_unrecorded(action, Instant::now());
            }
        }
    }
}

/// The model will read this mail with its next prompt, so it is neither put back nor pointed to.
/// No turn will come of it, so a task ends.
fn abandon(store: &mut Transaction, claim: &Claim, reason: &str) -> Outcome<()> {
    store.close_claim(claim, Status::Uncertain)?;
    store.pointed_out(&claim.messages)?;
    let reason = Some(excerpt(reason, REASON_CHARS)).filter(|it| !it.is_empty());
    let reason = reason.map(|it| format!(" The reason: {it}")).unwrap_or_default();
    for &id in &claim.messages {
        let text = format!(
            "{} has not acted on {}: a hook in its user's settings stopped the turn. The text \
             stays in its conversation, where it may read it later.{reason}",
            store.party().address,
            id.short(),
        );
        if Side::Worker.open(store, id)?.is_some() {
            worker::conclude(store, id, Cause::Undelivered, text)?;
            continue;
        }
        let Some(mail) = store.summary(id).ok().filter(|it| it.status == Status::Uncertain) else {
            continue;
        };
        // This note may be stopped in its turn, and there it must end.
        if mail.origin != Origin::System && mail.from.key != store.party().key {
            let content = Content { kind: Kind::status(), ..Content::text(text) };
            let draft = Draft::new(mail.from.address.clone(), content);
            store.post(Draft { reply_to: Some(id), from_amp: true, ..draft }, &mail.from)?;
        }
    }
    Ok(())
}
