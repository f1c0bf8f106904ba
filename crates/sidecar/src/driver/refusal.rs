//! Ends a claim whose prompt the CLI has refused.

use std::time::Instant;

use amp_mesh_tasks::refusal;

use super::Driver;
use crate::delivery::Action;

impl Driver {
    /// Performs a `Refuse` or an `Abandon`.
    pub(super) async fn refuse(&mut self, action: Action) {
        let Some(latest) = &mut self.claim else { return };
        let (claim, reason) = (latest.clone(), self.observer.records.reason_for(latest.id));
        let recorded = self.mailbox.transact(move |store| match action {
            Action::Abandon => refusal::abandon(store, &claim, &reason).map(|()| 0),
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
