use std::fs;
use std::path::{Path, PathBuf};

use amp_mesh_host::lifecycle::Launch;
use amp_mesh_host::{Card, Home, Lifecycle, Lock, Phase, Roster, files, record};
use amp_mesh_mailbox::{Mailbox, attachments};
use amp_mesh_protocol::{Attachment, ErrorCode, IoContext, Result, err};
use amp_mesh_sidecar::agent::{Recipe, Record};

use super::Moved;
use super::archive::{self, Manifest, damaged};
use crate::team::{self, TeamClient};
use crate::{Context, here};

/// The agent arrives stopped. It is put together and checked in a home of its own, and then appears
/// here in one step. A repeat only adds the notes that are missing.
pub async fn import(context: &Context, path: &Path, directory: Option<PathBuf>) -> Result<Moved> {
    let directory = directory.map(|it| it.canonicalize().cannot("work in", &it)).transpose()?;
    context.broker().info().await?;
    let _lock = Lock::try_take(&context.home.import_lock())?
        .ok_or_else(|| err!(Busy, "another import is under way").hint("wait for that command"))?;
    let arrivals = context.home.arrivals();
    let clear = || drop(fs::remove_dir_all(arrivals.state()));
    clear();
    let admitted = admit(context, &arrivals, path, directory).await;
    clear();
    let manifest = admitted?;
    let name = &manifest.card.name;
    if !manifest.notes.is_empty() {
        team::notes::restore(&TeamClient::open(context, name, None).await?, &manifest.notes)
            .await?;
    }
    Ok(Moved::of(&manifest, context.mailbox(name).counts().await?.pending))
}

async fn admit(
    context: &Context,
    arrivals: &Home,
    path: &Path,
    directory: Option<PathBuf>,
) -> Result<Manifest> {
    let place = |file: &Attachment| attachments::path(arrivals, file);
    let mut manifest = archive::read(path, |it| Ok((arrivals.mailbox(&it.card.name), place)))?;
    let name = manifest.card.name.clone();
    if is_here(context, &manifest.card)? {
        context.warn(format!("{name} is here already, and its mail is left as it is"));
        return Ok(manifest);
    }
    // The lineage is dropped, because whoever spawned the agent is on the other machine.
    let paneless = manifest.agent.is_none();
    let card = manifest.card.clone();
    let card = Card { host: None, port: None, lineage: None, outsider: None, paneless, ..card };
    files::write_json(&arrivals.mailbox(&name).card(), &card)?;
    if let Some(agent) = &mut manifest.agent {
        agent.binding = None;
        agent.recipe.as_mut().map(|recipe| resettle(context, recipe, directory)).transpose()?;
        let mut lifecycle =
            Lifecycle { has_run: true, ..Lifecycle::new(Launch::new(None), None, None) };
        lifecycle.enter(Phase::Stopped);
        record::create(arrivals, &name, &Record { agent: agent.clone(), lifecycle })?;
    }
    check_store(arrivals, &card).await.map_err(|error| match error.code {
        ErrorCode::Damaged => damaged(path, &"its key or its store is damaged"),
        _ => error,
    })?;
    for (file, until) in &manifest.attachments {
        if attachments::add(&context.home, &place(file), *until)? != *file {
            context.warn(format!("the attachment {:?} has been altered", file.name));
        }
    }
    context.broker().admit(&name).await.map(|()| manifest)
}

/// Whether the agent is here already. Fails if another agent has its name, or another host its key.
fn is_here(context: &Context, Card { name, key, .. }: &Card) -> Result<bool> {
    name.require_agent()?;
    let roster = Roster::load(&context.home)?;
    if let Some((host, _)) = roster.as_ref().and_then(|it| it.holder_of(*key)) {
        let host = &host.name;
        return Err(err!(Conflict, "this agent is still on {host}")
            .hint(format!("remove it there, and wait until `amp ls` has no {name}@{host}")));
    }
    match context.directory().card(name) {
        Ok(card) if card.key == *key => Ok(true),
        _ if context.home.mailbox(name).path().exists() => {
            Err(err!(Conflict, "another agent here is named \"{name}\"")
                .hint(format!("its mail is signed with that name; `amp rm {name}` frees it")))
        }
        _ => Ok(false),
    }
}

/// Sets the working directory: the given one, else the old one if it exists, else the current one.
fn resettle(context: &Context, recipe: &mut Recipe, given: Option<PathBuf>) -> Result<()> {
    if let Some(directory) = given {
        recipe.directory = directory;
    } else if !recipe.directory.is_dir() {
        let old = std::mem::replace(&mut recipe.directory, here()?);
        let new = recipe.directory.display();
        context.warn(format!("there is no {} here, so it will work in {new}", old.display()));
    }
    Ok(())
}

async fn check_store(arrivals: &Home, card: &Card) -> Result<()> {
    let Some(mailbox) = Mailbox::open(arrivals, &card.name, amp_mesh_team::ALL_PATTERNS)? else {
        return Ok(());
    };
    let checked = mailbox.transact(|_| Ok(())).await;
    mailbox.close().await;
    checked
}
