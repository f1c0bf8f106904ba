//! `amp land`: the person lands at once, and an agent asks the team to.

use std::path::{Path, PathBuf};
use std::time::Duration;

use amp_mesh_host::{Lifecycle, Phase};
use amp_mesh_profiles::project::{self, Settings};
use amp_mesh_protocol::{Address, Commit, Error, Name, Result, err};
use amp_mesh_tasks::task::{self, Purpose, Task, Terms};
use amp_mesh_team::TeamOrder;
use amp_mesh_team::landing::Landing;
use amp_mesh_workspace::{
    Ignored, Land, Place, Provisions, PullRequest, Rejection, Replica, Repository, Swept, Verdict,
    Worktree, current_branch, in_main_checkout, named_files,
};
use serde::Serialize;

use super::clean::{self, Cleaned};
use super::source::Source;
use crate::delegate::{self, Delegation};
use crate::routing::{Preferences, Router};
use crate::team::TeamClient;
use crate::{Context, Placement, within};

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
    pub removed: Cleaned,
}

/// A land that is decided in every detail.
pub struct Plan {
    source: Source,
    directory: PathBuf,
    target: String,
    settings: Settings,
    options: Options,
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
        if let Some(task) = &source.unfinished {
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
        Ok(Self { source, directory, target, settings, options })
    }

    /// For the team service, which lands what an agent has asked for.
    pub fn of_landing(context: &Context, landing: Landing) -> Result<Self> {
        let Landing { repository, directory, commit, label, target, by_request, checkout, .. } =
            landing;
        let (repository, branch, checkout) =
            (Repository::at(repository), Some(label), checkout.map(PathBuf::from));
        let source = Source {
            repository,
            commit,
            base: None,
            branch,
            checkout,
            done_by: None,
            unfinished: None,
        };
        let settings = Settings::around(&context.home, Path::new(&directory))?;
        let options = Options { by_request, ..Options::default() };
        Ok(Self { source, directory: directory.into(), target, settings, options })
    }

    /// Whether the person is asked if an agent wants this.
    pub fn needs_approval(&self) -> bool {
        !self.settings.lets_agents_land()
    }

    /// Gives the land to the team as a task of the agent `caller`.
    pub async fn request(
        self,
        context: &Context,
        caller: &Name,
        call: Option<String>,
    ) -> Result<Task> {
        let Self { source, directory, target, settings, options } = self;
        if options.check.is_some() || options.send_back.is_some() {
            return Err(err!(
                NotAllowed,
                "only the person can choose the check, or send work back"
            )
            .hint("leave out --check and --send-back; the project's own check is run"));
        }
        settings.check(&source.repository)?;
        let mut router = Router::new(context, caller, &directory, Preferences::default());
        router.by_tool = call.is_some();
        let (label, shown) = (source.label(), |path: &Path| path.display().to_string());
        let text = format!("Land {label} into {target}.");
        let landing = Landing {
            repository: shown(&source.repository.path),
            directory: shown(&directory),
            checkout: source.checkout.as_deref().map(shown),
            commit: source.commit,
            label,
            target,
            by_request: options.by_request,
            needs_approval: !settings.lets_agents_land(),
            caller_setup: router.caller_setup(),
        };
        let team = TeamClient::here(context, caller).await?;
        router.keep_caller_setup()?;
        let purpose = if call.is_some() { Purpose::Assign } else { Purpose::Handoff };
        let terms = Terms { purpose, meant_for: "land".parse().ok(), call, ..Terms::default() };
        let order = task::order(
            team.address(),
            text,
            terms,
            task::Deadline::Default(context.config.tasks.deadline),
        );
        Ok(team.place_order(TeamOrder::Land(landing), order).await?.0)
    }

    pub async fn run(
        self,
        context: &Context,
        on_progress: &(dyn Fn(&str) + Sync),
    ) -> Result<Landed> {
        let Self { source, directory, target, settings, options } = &self;
        let (repository, label) = (&source.repository, source.label());
        let check = match &options.check {
            Some(line) => Some(settings.command(line, repository)),
            None => settings.check(repository)?,
        };
        let provisions = match check {
            Some(_) => project::provisions(&context.home, repository, directory, None).await?,
            None => Provisions::default(),
        };
        let before = repository.tip(target).await?;
        let land = Land {
            repository,
            commit: &source.commit,
            label: &label,
            target,
            check: check.as_ref(),
            provisions: &provisions,
            on_progress,
        };
        let verdict = if options.by_request { land.rehearse().await? } else { land.run().await? };
        let has_passed = match verdict {
            Verdict::Rejected(rejection) => return Err(self.rejected(context, rejection).await),
            Verdict::Passed(_) => true,
            Verdict::AlreadyThere => false,
        };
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
            removed,
        })
    }

    async fn open_pull_request(&self, check: Option<&str>) -> Result<String> {
        let Self { source: Source { repository, commit, branch, .. }, target, .. } = self;
        let branch = &branch.clone().unwrap_or_else(|| format!("amp/{}", commit.short()));
        let title = &repository.first_subject(commit, target).await?;
        let checked = check.map(|line| format!(" `{line}` passed on it, merged with {target}."));
        let body = &format!("Opened by `amp land`.{}", checked.unwrap_or_default());
        repository.open_pull_request(&PullRequest { commit, branch, target, title, body }).await
    }

    /// Removes the finished workers whose work has landed, and then what they and earlier ones have left.
    async fn clear_away(&self, context: &Context, before: Option<Commit>) -> Result<Cleaned> {
        let Source { repository, commit, branch, checkout, .. } = &self.source;
        if let Some((branch, path)) = branch.clone().zip(checkout.clone()) {
            Worktree::found(repository.clone(), path, branch, commit.clone()).adopt(commit).await?;
        }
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
        swept.kept.retain(|it| it.checkout.is_some() && it.branch == *branch);
        Ok(Cleaned { workers, swept })
    }

    async fn rejected(&self, context: &Context, rejection: Rejection) -> Error {
        let (label, target) = (self.source.label(), &self.target);
        let cause = match rejection {
            Rejection::Conflict(files) => {
                format!("{label} conflicts with {target} in {}", named_files(&files))
            }
            Rejection::Markers(files) => {
                format!("{label} still has conflict markers in {}", named_files(&files))
            }
            Rejection::Check(failure) => {
                format!("with {label} merged into {target}, the check {failure}")
            }
        };
        let next = match &self.options.send_back {
            None => "--send-back gives this to its author as a task".into(),
            Some(to) => match self.send_back(context, to, &cause).await {
                Ok(task) => format!(
                    "{} has this as task {1}, and `amp land {1}` lands its result",
                    task.addressee(),
                    task.id.short()
                ),
                Err(error) => format!("it could not be sent back: {}", error.with_hint()),
            },
        };
        err!(Conflict, "{cause}").hint(format!("nothing was landed; {next}"))
    }

    /// The task starts from the merge, so a conflict is in its files and the check can be run on them.
    async fn send_back(&self, context: &Context, to: &str, cause: &str) -> Result<Task> {
        let Self { source: Source { repository, commit, .. }, target, directory, .. } = self;
        let tip = Vec::from_iter(repository.tip(target).await?);
        let base = Some(repository.merge(commit, &tip).await?.commit.to_string());
        let (to, provider) =
            if to.is_empty() { self.author(context).await? } else { (to.into(), None) };
        let text = format!(
            "This work cannot land: {cause}\n\nYour code has {target} merged in. Make it pass, keep what \
             the work and {target} each meant to do, and weaken no test."
        );
        let placement = Placement { base, ..Placement::default() };
        let options = delegate::Options { placement, provider, ..delegate::Options::default() };
        let (caller, purpose) = (&Name::me(), Purpose::Assign);
        let given = Delegation { caller, here: directory, target: &to, text, purpose, options }
            .give(context)
            .await?;
        context.warn_of_all(given.warnings);
        Ok(given.task)
    }

    /// The agent that did the work or, if that was a fresh worker, its profile and its provider.
    async fn author(&self, context: &Context) -> Result<(String, Option<String>)> {
        let unknown = || {
            err!(InvalidInput, "its author is not known")
                .hint("name an agent or a profile: --send-back=NAME")
        };
        let (author, provider) = self.source.done_by.clone().ok_or_else(unknown)?;
        let is_id = |word: &str| {
            [6, 12].contains(&word.len()) && word.bytes().all(|it| it.is_ascii_hexdigit())
        };
        let profile = author.name.as_str().rsplit_once('-').filter(|it| is_id(it.1)).map(|it| it.0);
        let is_staying = context.directory().find(&author).is_ok()
            && (profile.is_none()
                || Lifecycle::is(&context.home, &author.name, |it| !it.was_hired));
        match profile.filter(|it| *it != "run") {
            _ if is_staying => Ok((author.to_string(), None)),
            Some(profile) => {
                let provider = Some(provider).filter(|it| !it.is_empty() && author.host.is_none());
                Ok((
                    Address { name: profile.parse()?, host: author.host.clone() }.to_string(),
                    provider,
                ))
            }
            None => Err(unknown()),
        }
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
        let gone = workers.iter().map(Name::to_string).chain(swept.branches.iter().cloned());
        let gone =
            Vec::from_iter(gone.chain(swept.checkouts.iter().map(|it| it.display().to_string())));
        text.extend((!gone.is_empty()).then(|| format!("\nRemoved: {}", gone.join(", "))));
        for kept in &swept.kept {
            text.extend(
                kept.checkout.iter().map(|it| format!("\nKept {}: {}", it.display(), kept.because)),
            );
        }
        text
    }
}
