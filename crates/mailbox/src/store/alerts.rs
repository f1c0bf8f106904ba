//! Alerts about something that lasts. Each is taken back when its cause has gone, unless it was read.

use amp_mesh_protocol::{MessageId, Party};
use serde::{Deserialize, Serialize};

use super::{Outcome, Transaction};
use crate::Draft;

const BOOK: &str = "alert";

#[derive(Serialize, Deserialize)]
struct Raised {
    cause: String,
    message: MessageId,
    /// A digest of its text.
    says: MessageId,
}

impl Transaction<'_> {
    /// Sends the alert, in place of an earlier one for this `cause`. Repeating it does nothing.
    pub fn raise_alert(&mut self, cause: &str, alert: Draft, person: &Party) -> Outcome<()> {
        let (key, says) = (MessageId::derived(&cause), MessageId::derived(&alert.content.body));
        if self.entry::<Raised>(BOOK, key)?.is_some_and(|it| it.says == says) {
            return Ok(());
        }
        self.clear_alert(cause)?;
        self.put_entry(BOOK, key, &Raised { cause: cause.into(), message: alert.id, says })?;
        self.post(alert, person)
    }

    pub fn clear_alert(&mut self, cause: &str) -> Outcome<()> {
        let key = MessageId::derived(&cause);
        let Some(Raised { message, .. }) = self.entry(BOOK, key)? else { return Ok(()) };
        // An old message may have been pruned.
        if self.lookup(message)?.is_some() {
            self.withdraw(message)?;
        }
        self.remove_entry(BOOK, key)
    }

    /// The cause of each alert that has not been cleared, and the id of its message.
    pub fn raised_alerts(&self) -> Outcome<Vec<(String, MessageId)>> {
        let all = self.entries::<Raised>(BOOK, None, usize::MAX)?;
        Ok(all.into_iter().map(|it| (it.cause, it.message)).collect())
    }
}
