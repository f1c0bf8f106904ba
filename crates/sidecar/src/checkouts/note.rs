//! What a worker is told about the code of its task. This has no I/O.

use std::path::PathBuf;

use amp_mesh_host::daemon;
use amp_mesh_protocol::{Commit, MessageId, excerpt, limits};
use amp_mesh_providers::Provider;
use amp_mesh_tasks::task::checkout::Ready;
use amp_mesh_workspace::{INCLUDE_FILE, Unresolved, named_files};

use crate::compose::Reminders;

/// A diff goes with the order only if the turn still has this much room for the header and the note.
const OTHER_BYTES: usize = 2500;

/// A program that cannot fetch a diff is shown this much of it.
const WITHOUT_TOOLS_BYTES: usize = 24 << 10;

/// The most characters of each list in a note.
const LIST_CHARS: usize = 400;

#[derive(Default)]
pub(super) struct Note {
    pub news: Vec<News>,
    /// The files that the earlier work has changed.
    pub changed: Vec<String>,
    /// git's sentences about the conflicts of a merge.
    pub conflicts: Vec<String>,
    pub unresolved: Unresolved,
    pub diff: String,
    /// What the worker leaves uncommitted will be committed for it.
    pub is_saved: bool,
}

pub(super) enum News {
    Here(Commit),
    Elsewhere(PathBuf, Commit),
    /// The branch that has the commits which were moved aside.
    KeptOn(String),
    Updated(String),
    /// A branch, and why the worktree was not brought up to date with it.
    NotUpdated(String, String),
    Back,
    /// Why the worktree still has the code of the last task.
    NotBack(&'static str),
    /// The project's set-up command, which ran before the worktree was moved.
    OldSetup(String),
    Withheld,
    CallersWork(PathBuf),
    Unchanged,
}

impl News {
    fn sentence(&self) -> String {
        match self {
            Self::Here(commit) => {
                format!("Your checkout is at commit {}.", commit.short())
            }
            Self::Elsewhere(path, commit) => format!(
                "The code for this task is commit {}, checked out in {}. Work only there, since your \
                 usual directory does not have it.",
                commit.short(),
                path.display()
            ),
            Self::KeptOn(branch) => format!("Your earlier commits are on the branch {branch}."),
            Self::Updated(branch) => {
                format!("Your checkout has been brought up to date with {branch}.")
            }
            Self::NotUpdated(branch, cause) => {
                format!(
                    "Your checkout is behind {branch}, and was left so: {}.",
                    excerpt(cause, LIST_CHARS)
                )
            }
            Self::Back => "The code of your last task has been taken out of your checkout.".into(),
            Self::NotBack(cause) => format!(
                "Your checkout still has the code of an earlier task, since {cause}; say so in your result."
            ),
            Self::OldSetup(line) => format!(
                "If the dependencies have changed, run the project's set-up again: `{}`.",
                excerpt(line, LIST_CHARS)
            ),
            Self::Withheld => format!(
                "The files that {INCLUDE_FILE} names were not sent to this host. If you need them, do not make them up: report that `send_ignored_to` in amp.toml must list it."
            ),
            Self::CallersWork(path) => format!("The sender's changes are in {}.", path.display()),
            Self::Unchanged => "The author has changed no file.".into(),
        }
    }
}

impl Note {
    /// Also returns a diff that does not fit into `room`, and that the note points to instead.
    pub(super) fn written(
        self,
        provider: &Provider,
        task: MessageId,
        can_edit: bool,
        room: usize,
    ) -> (Ready, Option<String>) {
        let Self { news, changed, conflicts, unresolved, mut diff, is_saved } = self;
        let Unresolved { marked: mut markers, mut unmarked } = unresolved;
        let list = |files: &[String]| excerpt(&named_files(files), LIST_CHARS);
        let mut sentences = Vec::from_iter(news.iter().map(News::sentence));
        sentences
            .extend((!changed.is_empty()).then(|| format!("Changed so far: {}.", list(&changed))));
        if !conflicts.is_empty() {
            let conflicts = excerpt(&conflicts.join("; "), LIST_CHARS);
            sentences.push(format!("The earlier work could not be merged cleanly: {conflicts}."));
        }
        if !markers.is_empty() {
            sentences.push(format!("There are conflict markers in {}.", list(&markers)));
        }
        if !unmarked.is_empty() {
            sentences.push(format!(
                "git could not mark the conflict in {}, and kept one side; `git log --merges -1` names both.",
                list(&unmarked)
            ));
        }
        if !(conflicts.is_empty() && markers.is_empty() && unmarked.is_empty()) {
            sentences.push(match can_edit {
                true => "Resolve each conflict first, keeping what both sides meant.".into(),
                false => "Say so in your result, since you cannot resolve a conflict.".into(),
            });
        }
        sentences.extend(
            (is_saved && can_edit).then(|| "amp commits what you leave uncommitted.".into()),
        );

        let is_long = diff.len() + OTHER_BYTES > room && !provider.answers_in_place();
        let most =
            if is_long { limits::BODY_BYTES - OTHER_BYTES } else { WITHOUT_TOOLS_BYTES.max(room) };
        if diff.len() > most {
            diff.truncate(diff.floor_char_boundary(most));
            diff += "\n… cut here; the checkout has the rest\n";
        }
        let (mut short, mut long) = (None, None);
        if is_long && !diff.is_empty() {
            let how =
                Reminders::new(provider, daemon::executable()).how_to_read(super::diff_id(task));
            sentences.push(format!("The diff has {} bytes; read it with {how}.", diff.len()));
            long = Some(diff);
        } else if !diff.is_empty() {
            sentences.push("The diff follows.".into());
            short = Some(diff);
        }
        markers.retain(|_| can_edit);
        unmarked.retain(|_| can_edit);
        let note = (!sentences.is_empty()).then(|| sentences.join(" "));
        (Ready { note, diff: short, conflicts: markers, unmarked, ..Ready::default() }, long)
    }
}
