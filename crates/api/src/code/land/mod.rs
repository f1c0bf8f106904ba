//! `amp land`: the person lands at once, and an agent asks the team to.

mod by_agent;
mod send_back;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use amp_mesh_host::{Lifecycle, Phase};
use amp_mesh_profiles::project::{self, Settings};
use amp_mesh_protocol::{Commit, Name, Result, err};
use amp_mesh_tasks::task::State;
use amp_mesh_workspace::{
    Ignored, Kept, Land, Place, Provisions, PullRequest, Replica, Repository, Surroundings, Swept,
    Verdict, Worktree, current_branch, in_main_checkout,
};
use serde::Serialize;

use super::clean::{self, Cleaned};
use super::source::Source;
use crate::{Context, within};

/// How long a worker that has reported is given to end its turn and be removed by its own sidecar.
const WORKER_LEAVES_WITHIN: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Options {
    pub into: Option<String>,
    /// In place of the project's.
    pub check: Option<String>,
    pub by_request: bool,
    /// Whom a conflict or a failed check is given to as a task. An empty name means the author.
    pub send_back: Option<String>,
}

#[derive(Serialize)]
pub struct Landed {
    /// False if a pull request was opened, or the target had it all before.
    pub landed: bool,
    pub branch: String,
    pub into: String,
    /// The target's commit now.
    pub commit: Commit,
    /// The check that has passed.
    pub check: Option<String>,
    pub pull_request: Option<String>,
    /// For each submodule that has new commits, the branch there that has them.
    pub to_push: BTreeMap<PathBuf, String>,
    pub removed: Cleaned,
}

/// A land that is decided in every detail.
pub struct Plan {
    source: Source,
    directory: PathBuf,
    target: String,
    settings: Settings,
    options: Options,
    /// What the set-up and the check run under.
    surroundings: Surroundings,
}

impl Plan {
    pub async fn of(
        context: &Context,
        caller: &Name,
        here: &Path,
        word: &str,
        options: Options,
    ) -> Result<Self> {
        let source = Source::find(context, caller, here, word).await?;
        if let Some(task) = source.task.as_ref().filter(|it| it.state() != State::Done) {
            let phrase = task.ending.as_ref().map_or("", |it| it.cause.phrase());
            let way =
                source.branch.as_ref().map(|it| format!("; `amp land {it}` lands it all the same"));
            return Err(err!(Conflict, "task {} {phrase}", task.id.short()).hint(format!(
                "`amp diff {}` shows its work{}",
                task.id.short(),
                way.unwrap_or_default()
            )));
        }
        let repository = &source.repository;
        if Replica::around(&context.home, repository).is_some() {
            return Err(err!(NotAllowed, "this repository is a copy that another host has sent")
                .hint("the work goes back there with the result, and is landed there"));
        }
        let outside = in_main_checkout(here);
        let place = Place::of(&outside).await.ok().filter(|it| it.repository == *repository);
        let directory = if place.is_some() { outside } else { repository.path.clone() };
        let target = match options.into.clone() {
            Some(into) => into,
            None => current_branch(&directory).await.ok_or_else(|| {
                err!(
                    InvalidInput,
                    "HEAD is detached in {}, so there is no branch to land on",
                    directory.display()
                )
                .hint("name one with --into, or check one out")
            })?,
        };
        let settings = Settings::around(&context.home, &directory)?;
        Ok(Self {
            source,
            directory,
            target,
            settings,
            options,
            surroundings: Surroundings::default(),
        })
    }

    pub fn target(&self) -> &str {
        &self.target
    }

    /// Fails unless what would land has the same files as a commit that somebody has read.
    pub async fn require_same_as(&self, read: &Commit) -> Result<()> {
        let Source { repository, commit, .. } = &self.source;
        match repository.changed_paths(read, commit).await?.is_empty() {
            true => Ok(()),
            false => Err(err!(Conflict, "the work has changed since its diff was read")
                .hint("read the diff again")),
        }
    }

    pub async fn run(
        self,
        context: &Context,
        on_progress: &(dyn Fn(&str) + Sync),
    ) -> Result<Landed> {
        let Self { source, directory, target, settings, options, surroundings } = &self;
        let (repository, label) = (&source.repository, source.label());
        let check = match &options.check {
            Some(line) => Some(settings.command(line, repository)),
            None => settings.check(repository)?,
        };
        let provisions = match check {
            Some(_) => project::provisions(&context.home, repository, directory, None).await?,
            None => Provisions::default(),
        };
        let provisions = Provisions { surroundings: surroundings.clone(), ..provisions };
        let before = repository.tip(target).await?;
        if let Some(before) = &before {
            source.earlier_work(before).await?.inspect(|it| on_progress(it));
        }
        let land = Land {
            repository,
            commit: &source.commit,
            label: &label,
            target,
            check: check.as_ref(),
            provisions: &provisions,
            scratch: &Self::scratch(context, repository, settings)?,
            on_progress,
        };
        if options.by_request {
            repository.require_way_to_request(target).await?;
        }
        let verdict = if options.by_request { land.rehearse().await? } else { land.run().await? };
        let (has_passed, submodules) = match verdict {
            Verdict::Rejected(rejection) => return Err(self.rejected(context, rejection).await),
            Verdict::Passed { submodules, .. } => (true, submodules),
            Verdict::AlreadyThere => (false, Vec::new()),
        };
        let to_push =
            submodules.into_iter().filter_map(|it| Some((it.path, it.kept_on?))).collect();
        let (mut pull_request, mut removed) = (None, Cleaned::default());
        if options.by_request && has_passed {
            pull_request = Some(self.open_pull_request(check.as_ref().map(|it| &*it.line)).await?);
        } else {
            match self.clear_away(context, before).await {
                Ok(cleaned) => removed = cleaned,
                Err(error) => context.warn(format!(
                    "not all could be cleared away, which `amp clean` tries again: {error}"
                )),
            }
        }
        Ok(Landed {
            landed: has_passed && !options.by_request,
            commit: repository.tip(target).await?.unwrap_or(source.commit.clone()),
            branch: label,
            into: target.clone(),
            check: check.filter(|_| has_passed).map(|it| it.line),
            pull_request,
            to_push,
            removed,
        })
    }

    async fn open_pull_request(&self, check: Option<&str>) -> Result<String> {
        let Self { source: Source { repository, commit, branch, .. }, target, .. } = self;
        let branch = &branch.clone().unwrap_or_else(|| format!("amp/{}", commit.short()));
        let since = repository.tip(target).await?.unwrap_or(commit.clone());
        let title = &repository
            .subjects(&since, commit)
            .await?
            .into_iter()
            .next()
            .unwrap_or(branch.clone());
        let checked = check.map(|line| format!(" `{line}` passed on it, merged with {target}."));
        let body = &format!("Opened by `amp land`.{}", checked.unwrap_or_default());
        repository.open_pull_request(&PullRequest { commit, branch, target, title, body }).await
    }

    /// Commits what was left uncommitted in its checkout, which is then known to hold nothing else.
    async fn put_on_its_branch(&self) -> Result<()> {
        let Source { repository, commit, branch, checkout, .. } = &self.source;
        let Some((branch, path)) = branch.clone().zip(checkout.clone()) else { return Ok(()) };
        Worktree::found(repository.clone(), path, branch, commit.clone())
            .adopt(commit)
            .await
            .map(drop)
    }

    /// Inside the repository, tools such as Node find the person's own dependencies in the folders
    /// above. That is wanted only while no set-up installs them.
    fn scratch(context: &Context, repository: &Repository, settings: &Settings) -> Result<PathBuf> {
        repository.scratch(settings.has_setup().then(|| context.home.lands()).as_deref())
    }

    /// Removes the finished workers whose work has landed, and then what they and earlier ones have left.
    async fn clear_away(&self, context: &Context, before: Option<Commit>) -> Result<Cleaned> {
        let Source { repository, commit, branch, checkout, .. } = &self.source;
        self.put_on_its_branch().await?;
        // In a new home, the first broker makes the folder of mailboxes.
        context.broker().info().await?;
        let (home, mut workers) = (&context.home, Vec::new());
        for name in context.directory().agents() {
            let Ok(Some(worktree)) = Worktree::of(home, &name) else { continue };
            let tip = if worktree.repository == *repository {
                repository.tip(&worktree.branch).await?
            } else {
                None
            };
            let Some(tip) = tip.filter(|_| Lifecycle::is(home, &name, |it| it.was_hired)) else {
                continue;
            };
            // A worker that failed on something else may have a branch with no commit of its own.
            let is_old = match &before {
                Some(before) => repository.contains(before, &tip).await?,
                None => false,
            };
            if !repository.contains(commit, &tip).await? {
                continue;
            }
            if is_leaving(context, &name).await {
                let gone = async {
                    while !context.directory().lacks(&name) && is_leaving(context, &name).await {
                        tokio::time::sleep(Duration::from_millis(20)).await;
                    }
                    Ok(())
                };
                within(WORKER_LEAVES_WITHIN, gone).await?;
            } else if !is_old && clean::is_finished(context, &name).await {
                clean::remove(context, &name).await?;
                workers.push(name);
            }
        }
        let mut swept: Swept = clean::sweep(context, repository, &[], Ignored::Keep, false).await?;
        // Other work that has not landed is no news here.
        swept
            .kept
            .retain(|it| it.branch == *branch || checkout.is_some() && it.checkout == *checkout);
        Ok(Cleaned { workers, swept })
    }
}

/// Whether a hired worker's task has ended, and its sidecar has yet to remove it or to keep it.
async fn is_leaving(context: &Context, name: &Name) -> bool {
    let Ok(Some(life)) = Lifecycle::of(&context.home, name) else { return false };
    let Some(id) = life.task else { return false };
    life.phase == Phase::Finished
        || context.tasks(name).get(id).await.is_ok_and(|it| it.ending.is_some())
}

impl Landed {
    pub fn describe(&self) -> String {
        let Self { branch, into, commit, check, removed: Cleaned { workers, swept }, .. } = self;
        let checked =
            check.as_ref().map_or("no check was run".into(), |line| format!("`{line}` passed"));
        let mut text = match (&self.pull_request, self.landed) {
            (Some(url), _) => format!("{branch} is pushed, and {checked}. Its request: {url}"),
            (None, true) => format!(
                "{branch} has landed on {into}, which is now at {}; {checked}",
                commit.short()
            ),
            (None, false) => format!("{into} already has all of {branch}"),
        };
        for (path, branch) in &self.to_push {
            text += &format!(
                "\nThe submodule {} has new commits on its branch {branch}. Push that, or nobody else can check this out.",
                path.display()
            );
        }
        let gone = workers.iter().map(Name::to_string).chain(swept.branches.iter().cloned());
        let gone =
            Vec::from_iter(gone.chain(swept.checkouts.iter().map(|it| it.display().to_string())));
        text.extend((!gone.is_empty()).then(|| format!("\nRemoved: {}", gone.join(", "))));
        for Kept { branch, checkout, because } in &swept.kept {
            let what = checkout.as_ref().map(|it| it.display().to_string()).or(branch.clone());
            text += &format!(
                "
Kept {}: {because}",
                what.unwrap_or_default()
            );
        }
        text
    }
}
