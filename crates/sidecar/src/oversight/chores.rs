//! What is done about an agent that has stopped, died or needs a person.

use std::path::PathBuf;

use amp_mesh_host::{Directory, daemon, files};
use amp_mesh_mailbox::{Draft, Mailbox};
use amp_mesh_patterns::task::{Cause, Task, worker};
use amp_mesh_protocol::{Content, Kind, Name, Priority, Result};

use super::minder::{Chore, Minder};
use crate::agent::{Agent, last_words};
use crate::compose;
use crate::hook::answer;

pub(super) async fn perform(
    mailbox: &Mailbox,
    minder: &Minder,
    chore: Chore,
    rule: &str,
) -> Result<()> {
    tracing::info!(?chore);
    let (home, name) = (mailbox.home(), mailbox.name());
    match chore {
        Chore::Summon => summon(mailbox, rule).await,
        Chore::Prod(id) => match minder.owed(id) {
            Some(task) => prod(mailbox, task).await,
            None => Ok(()),
        },
        Chore::Bury(_) | Chore::Postpone(_) if home.mailbox(name).stopped_marker().exists() => {
            Ok(())
        }
        Chore::Bury(id) => {
            let Some(task) = minder.owed(id) else { return Ok(()) };
            let (card, words) =
                (Directory(home).card(name)?, last_words::of_agent(home, name).await);
            let text = last_words::fit_for(&task.caller, &card, words);
            mailbox.transact(move |store| worker::conclude(store, id, Cause::Exited, text)).await
        }
        Chore::Excuse(id) => {
            let cause = format!("is limited ({rule}). It goes on when the limit is lifted");
            excuse(mailbox, minder.owed(id), "limited", &cause).await
        }
        Chore::Postpone(id) => {
            let cause = format!("is not running. It begins after `amp resume {name}`");
            excuse(mailbox, minder.owed(id), "offline", &cause).await
        }
    }
}

async fn excuse(
    mailbox: &Mailbox,
    task: Option<&Task>,
    occasion: &'static str,
    cause: &str,
) -> Result<()> {
    let Some(task) = task.cloned() else { return Ok(()) };
    let (id, name) = (task.id.short(), mailbox.name());
    let text = format!("Task {id} is held up: {name} {cause}, so do not give it again.");
    mailbox.transact(move |store| worker::tell_caller(store, &task, occasion, text)).await
}

/// Reminds a worker that has stopped, or makes do with its answer.
async fn prod(mailbox: &Mailbox, task: &Task) -> Result<()> {
    let (home, name, id) = (mailbox.home(), mailbox.name(), task.id);
    let provider = Agent::load(home, name)?.provider(home)?;
    let (answer, in_place) = (answer::last(home, name), provider.answers_in_place());
    let reminder = (!task.reminded && !in_place)
        .then(|| compose::reminder(&provider, daemon::executable(), task));
    mailbox
        .transact(move |store| {
            answer.as_ref().map(|it| worker::on_answer(store, it, in_place)).transpose()?;
            match reminder {
                Some(text) => worker::remind(store, id, text),
                None => worker::give_up(store, id, answer),
            }
        })
        .await
}

/// Exists while the person knows of the dialog, so that a new sidecar does not tell them again.
fn summoned_marker(mailbox: &Mailbox) -> PathBuf {
    mailbox.home().mailbox(mailbox.name()).path().join("summoned")
}

pub(super) fn forget_summons(mailbox: &Mailbox) {
    let _ = files::remove(&summoned_marker(mailbox));
}

async fn summon(mailbox: &Mailbox, rule: &str) -> Result<()> {
    let (name, marker) = (mailbox.name(), summoned_marker(mailbox));
    if marker.exists() {
        return Ok(());
    }
    alert(mailbox, format!("{name} is blocked and needs you: {rule}. `amp attach {name}`")).await?;
    files::touch(&marker)
}

/// Tells the person, in amp's own words.
pub(crate) async fn alert(mailbox: &Mailbox, text: String) -> Result<()> {
    let draft =
        Draft::new(Name::me().into(), Content { kind: Kind::alert(), ..Content::text(text) });
    let draft = Draft { priority: Priority::High, from_amp: true, ..draft };
    mailbox.send(vec![draft]).await?.into_iter().try_for_each(|sent| sent.map(drop))
}
