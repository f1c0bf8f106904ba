//! Linear's events.

use serde_json::Value;

use crate::event::{Event, Meaning};
use crate::fields::Fields;

pub(super) fn read(payload: &Value) -> Event {
    let data = &payload["data"];
    let is_assigned = payload["type"] == "Issue"
        && (payload["action"] == "create" || payload.pointer("/updatedFrom/assigneeId").is_some());
    let assignees = data.all(&["/assigneeId", "/assignee/id", "/assignee/name", "/assignee/email"]);
    let assignees = if is_assigned { assignees } else { Vec::new() };
    Event {
        name: payload.all(&["/type", "/action"]).join(".").to_lowercase(),
        meaning: (!assignees.is_empty()).then_some(Meaning::TicketAssigned),
        assignees,
        repository: data.or_empty("/team/key"),
        actor: payload.first(&["/actor/email", "/actor/name"]),
        title: data.all(&["/identifier", "/title", "/issue/title"]).join(" "),
        url: payload.first(&["/url", "/data/url"]),
        text: data.first(&["/description", "/body"]),
        ..Event::default()
    }
}
