//! The code that a task starts from, and where its worker has left it.

use amp_mesh_protocol::{Address, Commit, Envelope, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The extension of a report that has its [`Work`].
pub(super) const MARK: &str = "work";

/// The code that a task is to be done on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    /// The path of the main checkout. In an order for another host it is the name of that host's copy.
    pub repository: String,
    /// The caller's directory, from the top of the checkout.
    pub inside: String,
    /// Where the work as a whole began. A fresh worker starts here if there are no `commits`.
    pub since: Commit,
    /// The worker is given the merge of these.
    pub commits: Vec<Commit>,
    /// A checkout that has the work so far, perhaps uncommitted. A worker there needs no other.
    pub found_in: Option<String>,
    /// When a run began. In a shared checkout, all that has changed since is taken to be its work.
    pub began_at: Option<Timestamp>,
    /// The commits are merged into a standing worker's branch, and do not replace what is on it.
    pub joins_own_work: bool,
    /// The worker is shown the diff, even if it can edit.
    pub is_review: bool,
}

/// Where a worker has left its work. Paths are those of its host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    pub branch: Option<String>,
    /// It holds any work that has not been committed.
    pub checkout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    /// The commit that the task started from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<Commit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// Who has done it, and with which provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub done_by: Option<(Address, String)>,
    /// What the commit leaves out, which the result of a run repeats.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remark: Option<Box<str>>,
}

impl Start {
    /// For work that begins at `since`, and so far has nothing to be handed on.
    pub fn at(repository: String, inside: String, since: Commit) -> Self {
        let (commits, found_in, began_at, joins_own_work, is_review) = Default::default();
        Self { repository, inside, since, commits, found_in, began_at, joins_own_work, is_review }
    }

    /// For what follows the `earlier` work. Work that changed nothing, or that is in another
    /// repository, leaves the start as it is.
    #[must_use]
    pub fn after<'a>(mut self, earlier: impl IntoIterator<Item = &'a Work>) -> Self {
        let is_ours = |it: &&Work| it.repository.as_ref() == Some(&self.repository);
        let earlier =
            Vec::from_iter(earlier.into_iter().filter(is_ours).filter(|it| it.is_a_change()));
        let Some(first) = earlier.first() else { return self };
        let is_shared = |it: &&Work| it.branch.is_none() && it.checkout == first.checkout;
        self.found_in = first.checkout.clone().filter(|_| earlier.iter().all(is_shared));
        self.commits = earlier.iter().filter_map(|it| it.commit.clone()).collect();
        self
    }

    /// Whether a worker in the caller's directory would not have the code.
    pub fn needs_checkout(&self) -> bool {
        !self.commits.is_empty() && self.found_in.is_none()
    }
}

impl Work {
    pub fn in_report(report: &Envelope) -> Self {
        let in_context = || serde_json::from_str(report.content.context.as_deref()?).ok();
        report.mark(MARK).or_else(in_context).unwrap_or_default()
    }

    pub fn is_a_change(&self) -> bool {
        self.commit.is_some() && self.commit != self.base
    }

    /// What whoever reads the result is told, as the context of a message.
    pub fn context(&self) -> Option<String> {
        let Self { branch, checkout, commit, .. } = self;
        let mut context = json!({"branch": branch.as_ref()?, "checkout": checkout});
        if self.is_a_change() {
            context["commit"] = json!(commit);
        }
        Some(context.to_string())
    }
}
