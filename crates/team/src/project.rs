//! Which project a request comes from, and the projects that are shut down.

use std::path::Path;

use amp_mesh_mailbox::{Draft, Outcome, Transaction};
use amp_mesh_protocol::{Envelope, MessageId, Project, marks};
use amp_mesh_tasks::book::Book;

use crate::role;

/// The extension that names the sender's project.
const MARK: &str = "project";

/// After `amp down --project`, its schedules and jobs wait.
const DOWN: Book<()> = Book::named("team/project/down");

/// Marks a request or an order for a team as coming from `project`.
pub fn mark(mut draft: Draft, project: Option<&Project>) -> Draft {
    draft.extensions.extend(project.map(|it| (MARK.into(), marks::encode(it))));
    draft
}

/// Another host's paths mean nothing here, so its agents count for the project that has them as members.
pub(super) fn of(store: &Transaction, message: &Envelope) -> Outcome<Option<Project>> {
    match message.mark(MARK).filter(|_| message.from.address.host.is_none()) {
        Some(project) => Ok(Some(project)),
        None => role::project_of(store, message.from.key),
    }
}

/// The project of something that has one, or that a team file declared before there were projects.
pub(super) fn or_of_file(project: &Option<Project>, file: Option<&String>) -> Option<Project> {
    project.clone().or_else(|| file.map(|it| Project::of_file(Path::new(it))))
}

pub(super) fn is_down(store: &Transaction, project: Option<&Project>) -> Outcome<bool> {
    let entry = project.map(|it| DOWN.get(store, MessageId::derived(&it.file))).transpose()?;
    Ok(entry.flatten().is_some())
}

pub(super) fn set_down(
    store: &mut Transaction,
    project: Option<&Project>,
    down: bool,
) -> Outcome<()> {
    match project.map(|it| MessageId::derived(&it.file)) {
        Some(id) if down => DOWN.put(store, id, &()),
        Some(id) if is_down(store, project)? => DOWN.remove(store, id),
        _ => Ok(()),
    }
}
