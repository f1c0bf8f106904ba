use std::collections::BTreeMap;
use std::path::Path;

use amp_mesh_host::{Lifecycle, Lock, Phase, files};
use amp_mesh_mailbox::{Mailbox, attachments};
use amp_mesh_protocol::{Attachment, Error, ErrorCode, IoContext, Name, Result, Timestamp, err};
use amp_mesh_sidecar::agent::Agent;
use amp_mesh_tasks::task::Side;
use amp_mesh_team::notes::Note;
use amp_mesh_workspace::Worktree;

use super::Moved;
use super::archive::{self, Manifest};
use crate::team::{self, TeamClient};
use crate::{Context, agents};

/// Unless it is to `stay`, the agent is removed here once the file is durable: two mailboxes with
/// one key would both deliver its mail.
pub async fn export(context: &Context, name: &Name, path: &Path, stay: bool) -> Result<Moved> {
    let (home, mailbox) = (&context.home, context.home.mailbox(name));
    context.directory().require_agent(name)?;
    let card = context.directory().card(name)?;
    let refuse = |cause: String, hint| Err(Error::new(ErrorCode::Conflict, cause).hint(hint));
    if card.outsider.is_some() {
        return refuse(format!("\"{name}\" is outside"), "register it with the other host");
    }
    if path == Path::new("-") {
        return refuse("a pipe could lose the only copy".into(), "name a file");
    }
    if path.symlink_metadata().is_ok() {
        return refuse(format!("{} exists", path.display()), "name another file");
    }
    if !stay && has_open_tasks(context, name).await? {
        let hint = "wait for them or cancel them; `amp task ls --open` lists them";
        return refuse(format!("\"{name}\" owes or awaits tasks"), hint);
    }
    let path = std::path::absolute(path).cannot("write", path)?;
    let draft = files::draft_of(&path)?;
    let agent = match card.paneless {
        true => None,
        false => Some(Agent { binding: None, ..Agent::load(home, name)? }),
    };
    let notes = notes_of(context, name).await?;
    let worktree = Worktree::of(home, name)?;
    let Some(loan) = Lock::try_take(&mailbox.loan_lock())? else {
        return refuse(format!("\"{name}\" is being exported"), "wait for that command");
    };
    // Only a sidecar that is stopped takes its pipe off an adopted pane.
    let lets_go = !stay
        && Lifecycle::is(home, name, Lifecycle::has_pane)
        && agent.as_ref().is_some_and(|it| it.recipe.is_none());
    let writing = async {
        if lets_go {
            agents::mark(context, name, |life| life.stop(false)).await;
        }
        context.broker().lend(name).await?;
        let (pending, attachments) = contents(context, name).await?;
        let manifest = Manifest { card, agent, notes, attachments };
        archive::write(draft.as_file(), &manifest, &mailbox, |file| attachments::path(home, file))
            .cannot("write", &path)?;
        files::publish(draft, &path).map(|()| Moved::of(&manifest, pending))
    };
    let written = writing.await;
    if written.is_err() && lets_go {
        drop(loan);
        agents::mark(context, name, |life| life.enter(Phase::Running)).await;
        let _ = context.broker().restart(name).await;
    }
    let moved = written?;
    // The program is stopped only now, so that a failed export leaves it running.
    if !stay {
        agents::stop(context, name).await?;
        context
            .warn_of_all(worktree.map(|it| format!("its checkout stays at {}", it.path.display())));
        context.broker().remove(name).await?;
    }
    Ok(moved)
}

async fn has_open_tasks(context: &Context, name: &Name) -> Result<bool> {
    let mut tasks = context.tasks(name);
    let (owed, given) =
        (tasks.list(Some(Side::Worker)).await?, tasks.list(Some(Side::Caller)).await?);
    Ok(!owed.is_empty() || !given.is_empty())
}

async fn notes_of(context: &Context, name: &Name) -> Result<Vec<Note>> {
    match TeamClient::existing(context, name, team::usual_host(context, name))? {
        Some(team) => team::notes::own(&team).await,
        None => Ok(Vec::new()),
    }
}

/// How much mail waits, and the attached files that are still here. Closes the store afterwards.
async fn contents(context: &Context, name: &Name) -> Result<(u64, Vec<(Attachment, Timestamp)>)> {
    let mailbox = Mailbox::open(&context.home, name, amp_mesh_team::ALL_PATTERNS)?
        .ok_or_else(|| err!(Busy, "\"{name}\" still has an owner").hint("try again"))?;
    let reading =
        mailbox.transact(|store| Ok((store.counts().pending, store.attachments()?))).await;
    mailbox.close().await;
    let (pending, files) = reading?;
    let mut kept = BTreeMap::new();
    for file in files {
        let path = attachments::path(&context.home, &file);
        let until = match path.metadata().and_then(|it| it.modified()) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => continue,
            other => other.cannot("read", &path)?,
        };
        kept.insert(path, (file, until.into()));
    }
    Ok((pending, kept.into_values().collect()))
}
