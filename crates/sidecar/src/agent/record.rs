//! The whole of an agent's record, for those who change it.

use amp_mesh_host::{Home, Lifecycle, Phase, record};
use amp_mesh_protocol::{Name, Result};
use serde::{Deserialize, Serialize};

use super::{Agent, without_record};

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub agent: Agent,
    pub lifecycle: Lifecycle,
}

impl Record {
    /// `None` for a mailbox that has no program.
    pub fn find(home: &Home, name: &Name) -> Result<Option<Self>> {
        record::read(home, name)
    }

    pub fn load(home: &Home, name: &Name) -> Result<Self> {
        Self::find(home, name)?.ok_or_else(|| without_record(home, name))
    }

    /// Whether it counts as running, and has in fact gone down with the machine or with tmux.
    pub async fn is_lost(&self) -> bool {
        let Some(binding) = &self.agent.binding else { return false };
        self.lifecycle.phase == Phase::Running && binding.is_lost().await
    }

    /// Makes a `change` in one step, unless that fails.
    pub async fn update<T>(
        home: &Home,
        name: &Name,
        change: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        record::update(home, name, change).await?.ok_or_else(|| without_record(home, name))
    }
}
