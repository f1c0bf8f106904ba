//! What waits for the person: showing it, and answering exactly that.

mod alerts;
mod allowed;
mod hosts;
mod plain;
mod real_clis;

use amp_mesh_tests::{Json, Lab, eventually};
use serde_json::Value;

pub(crate) use self::plain::{asker, await_answers};

/// Waits for the request whose text has `part`.
#[track_caller]
pub(crate) fn await_request(lab: &Lab, part: &str) -> Value {
    eventually(&format!("a request shows {part:?}"), || {
        lab.amp("approvals").json().list().iter().find(|it| it.text("text").contains(part)).cloned()
    })
}

#[track_caller]
pub(crate) fn await_id(lab: &Lab, part: &str) -> String {
    await_request(lab, part).text("id").to_owned()
}
