//! The conflicts that amp has committed, and whether later work has resolved them.

use std::path::Path;

use amp_mesh_protocol::{Commit, Result};

use crate::Repository;
use crate::repository::committer;

/// Each starts a line of a commit's message that names a file, as a JSON string.
const CONFLICT: &str = "Amp-Conflict: ";
const ACCEPTED: &str = "Amp-Accepted: ";

#[derive(Debug, Default, PartialEq)]
pub struct Unresolved {
    /// The files that still have conflict markers.
    pub marked: Vec<String>,
    /// The files that git could not mark, such as binary or deleted ones, and that nobody has seen to.
    pub unmarked: Vec<String>,
}

impl Repository {
    /// Of the conflicts that were committed after `since`, those that `commit` still has.
    pub async fn unresolved(&self, commit: &Commit, since: &Commit) -> Result<Unresolved> {
        let mut unresolved = Unresolved::default();
        for (merge, mut files) in self.named_by(CONFLICT, since, commit).await? {
            unresolved.marked.extend(self.with_markers(commit, &files).await?);
            let mut seen_to = self.with_markers(&merge, &files).await?;
            let changed = self.changed_paths(&merge, commit).await?;
            seen_to.extend(changed.iter().map(|it| it.to_string_lossy().into_owned()));
            seen_to.extend(
                self.named_by(ACCEPTED, &merge, commit).await?.into_iter().flat_map(|it| it.1),
            );
            files.retain(|it| !seen_to.contains(it));
            unresolved.unmarked.extend(files);
        }
        for files in [&mut unresolved.marked, &mut unresolved.unmarked] {
            files.sort();
            files.dedup();
        }
        Ok(unresolved)
    }

    /// A commit on top of `commit` that changes nothing, and says that these `files` are as they should be.
    pub async fn accept(&self, commit: Commit, files: &[String], worker: &str) -> Result<Commit> {
        if files.is_empty() {
            return Ok(commit);
        }
        let text =
            format!("Record that {worker} has seen to the conflicts that git could not mark");
        let committing = self.git(committer(&self.path).await.iter().copied());
        let tree = format!("{commit}^{{tree}}");
        let committing = committing.args(["commit-tree", &tree, "-p", commit.as_str()]);
        committing.input(with_trailers(&text, ACCEPTED, files)).commit().await
    }

    /// The commits after `since` whose messages have this `trailer`, each with the files that it names.
    async fn named_by(
        &self,
        trailer: &str,
        since: &Commit,
        commit: &Commit,
    ) -> Result<Vec<(Commit, Vec<String>)>> {
        let (range, pattern) = (format!("{since}..{commit}"), format!("--grep=^{trailer}"));
        let log = self.git([
            "log",
            "-z",
            "--no-show-signature",
            "--format=%H%n%B",
            &pattern,
            &range,
            "--",
        ]);
        let entry = |text: &str| {
            let named = text.lines().filter_map(|line| line.strip_prefix(trailer));
            let files = Vec::from_iter(named.filter_map(|it| serde_json::from_str(it).ok()));
            Some((text.lines().next()?.parse().ok()?, files)).filter(|it| !it.1.is_empty())
        };
        Ok(log.text().await?.split('\0').filter_map(entry).collect())
    }

    async fn with_markers(&self, commit: &Commit, files: &[String]) -> Result<Vec<String>> {
        let search =
            ["--literal-pathspecs", "grep", "-Ilz", "-E", "^(<{7}|>{7}) ", commit.as_str()];
        let found = self.git(search).args(["--"]).args(files).allowing(1).text().await?;
        let found = found.split_terminator('\0').filter_map(|it| it.split_once(':'));
        Ok(found.map(|(_, path)| path.to_owned()).collect())
    }
}

/// A commit's message, with the files that are committed in conflict.
pub(crate) fn message(text: &str, conflicts: &[impl AsRef<Path>]) -> String {
    with_trailers(text, CONFLICT, conflicts)
}

fn with_trailers(text: &str, trailer: &str, files: &[impl AsRef<Path>]) -> String {
    let line = |path: &Path| format!("{trailer}{}\n", serde_json::json!(path.to_string_lossy()));
    let lines = String::from_iter(files.iter().map(|it| line(it.as_ref())));
    if lines.is_empty() { format!("{text}\n") } else { format!("{text}\n\n{lines}") }
}
