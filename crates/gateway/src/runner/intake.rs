//! Stores what an adapter receives in the ledger, and drops redeliveries.

use amp_mesh_protocol::Result;
use async_trait::async_trait;
use serde_json::Value;

use super::health::Way;
use super::{Runner, ledger};
use crate::adapter::{Arrival, Intake, Trouble};
use crate::incoming::Incoming;

#[async_trait]
impl Intake for Runner {
    fn connected(&self) {
        self.note(Way::In, None);
    }

    fn disconnected(&self, cause: &str) {
        self.note(Way::In, Some(&Trouble::outage(cause)));
    }

    async fn admit(&self, arrivals: Vec<Arrival>) -> Result<()> {
        let all = self.screen(arrivals);
        self.mailbox.transact(move |store| ledger::admit(store, all).map(drop)).await
    }

    async fn advance(&self, arrivals: Vec<Arrival>, cursor: Value) -> Result<()> {
        let all = self.screen(arrivals);
        let admitting = self.mailbox.transact(move |store| {
            ledger::admit(store, all)?;
            ledger::remember(store, ledger::CURSOR, &cursor)
        });
        admitting.await
    }

    async fn cursor(&self) -> Result<Value> {
        let saved = self.mailbox.transact(|store| ledger::recall(store, ledger::CURSOR)).await?;
        Ok(saved.unwrap_or_default())
    }
}

impl Runner {
    fn screen(&self, arrivals: Vec<Arrival>) -> Vec<Incoming> {
        arrivals.into_iter().map(|it| Incoming::chat(&self.gateway.settings, it)).collect()
    }
}
