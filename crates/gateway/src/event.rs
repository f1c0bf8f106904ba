//! What has happened at a code host or a tracker, in the same terms for all of them.

use amp_mesh_protocol::{Content, excerpt};
use serde::{Deserialize, Serialize};

/// What the built-in rules act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Meaning {
    CheckFailed,
    ReviewComment,
    TicketAssigned,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    /// It is a redelivery if any of these has been seen.
    pub keys: Vec<String>,
    /// The service's own, such as `pull_request.opened`.
    pub name: String,
    pub meaning: Option<Meaning>,
    /// Or the tracker's project.
    pub repository: String,
    /// `None` also for a fork's, whose name means nothing here.
    pub branch: Option<String>,
    /// The number of its pull request, by which a comment that names no branch finds one.
    pub pull: Option<String>,
    pub actor: String,
    /// Who has written its text, if that may be somebody other than the actor.
    pub author: Option<String>,
    /// The payload shows that its author is a member of the repository or the tracker.
    pub by_member: bool,
    /// Each id, name and address of those who have just been assigned.
    pub assignees: Vec<String>,
    pub title: String,
    pub url: String,
    pub text: String,
}

impl Event {
    pub(crate) fn author(&self) -> &str {
        self.author.as_deref().unwrap_or(&self.actor)
    }

    pub(crate) fn content(&self) -> Content {
        let branch =
            self.branch.as_ref().map(|branch| format!(", branch {branch}")).unwrap_or_default();
        let head =
            [&self.title, &format!("{} in {}{branch}", self.name, self.repository), &self.url];
        let head = head.map(|line| excerpt(line, 1000));
        let lines =
            head.iter().chain([&self.text]).map(|line| line.trim()).filter(|line| !line.is_empty());
        Content::text(Vec::from_iter(lines).join("\n"))
    }
}
