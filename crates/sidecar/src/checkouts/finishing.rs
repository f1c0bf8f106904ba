//! Finds the commit that a task has come to, and clears away a worktree that was only for it.

use std::path::Path;

use amp_mesh_host::files;
use amp_mesh_protocol::Result;
use amp_mesh_tasks::task::Work;
use amp_mesh_tasks::task::checkout::Ready;
use amp_mesh_workspace::{Cleared, Place, Worktree};

use super::{Job, worktrees};

impl Job<'_> {
    /// `None` for a task that was not done in a repository.
    pub(super) async fn finish(&self, ready: Option<Ready>) -> Result<Option<Work>> {
        let (home, name, terms) = (self.home(), self.name(), &self.task.terms);
        let (Ready { mut work, at, .. }, worker) = (ready.unwrap_or_default(), name.as_str());
        let separate = worktrees::for_task(home, name, self.task.id)?;
        let own = Worktree::of(home, name)?.filter(|_| work.branch.is_some());
        match (separate.as_ref().or(own.as_ref()), &work.checkout) {
            (_, None) => {}
            (Some(worktree), _) if terms.hands_on || separate.is_some() => {
                (work.commit, work.branch) = worktree.save(worker).await?.unzip();
            }
            (Some(worktree), _) => work.commit = worktree.snapshot(worker, false).await?,
            (None, Some(checkout)) => {
                let start =
                    terms.start.as_ref().filter(|it| it.found_in.as_ref() == Some(checkout));
                let earlier = start.map_or(&[][..], |it| &it.commits);
                let at = terms.start.as_ref().and_then(|it| it.began_at).unwrap_or(at);
                let place = Place::of(Path::new(checkout)).await?;
                work.commit = Some(place.snapshot(worker, at.into(), earlier).await?);
            }
        }
        if let Some(worktree) = separate {
            if worktrees::clear(home, name, &worktree).await == Cleared::Removed {
                work.checkout = None;
            }
            files::remove(&worktrees::record_of(home, name, self.task.id))?;
        }
        work.done_by = Some((name.clone().into(), self.agent.reader.label().into()));
        Ok(work.repository.is_some().then_some(work))
    }
}
