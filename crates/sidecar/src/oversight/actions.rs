//! What is done about an agent that has stopped, died or needs a person.

use std::path::PathBuf;

use amp_mesh_host::{Directory, daemon, files};
use amp_mesh_mailbox::store::{Outcome, Transaction};
use amp_mesh_mailbox::{Draft, Mailbox};
use amp_mesh_protocol::{Content, Kind, Name, Priority, Result};
use amp_mesh_tasks::reply::Conversation;
use amp_mesh_tasks::task::{Cause, Side, Task, stall, waiting, worker};

use super::situation::{Doing, Situation, until_resumed};
use super::stall_detector::Action;
use crate::agent::{Agent, last_words};
use crate::compose::Reminders;

pub(super) async fn perform(
    mailbox: &Mailbox,
    situation: &Situation,
    action: Action,
) -> Result<()> {
    let (home, name, rule) = (mailbox.home(), mailbox.name(), &situation.rule);
    let error = situation.error.clone().unwrap_or_default();
    // An announcement may quote a message, and no log does.
    if !matches!(action, Action::Announce(..)) {
        tracing::info!(?action);
    }
    match action {
        Action::Announce(id, news) => mailbox.transact(move |it| waiting::set(it, id, news)).await,
        Action::ReportDialog => summon(mailbox, rule).await,
        Action::Remind(id) | Action::CheckIn(id) => match situation.owed(id) {
            Some(task) => remind(mailbox, situation, task, action == Action::CheckIn(id)).await,
            None => Ok(()),
        },
        Action::Retry => mailbox.transact(move |store| retry(store, error)).await,
        Action::ReportError => {
            let text = format!(
                "{name} cannot use its model: {}. `amp attach {name}` shows it. If it needs \
                 another key, set that, and run `amp stop {name}` and `amp resume {name}`.",
                error.trim_end_matches('.')
            );
            alert(mailbox, text).await
        }
        Action::GiveUp => mailbox.transact(move |store| give_up(store, &error)).await,
        Action::Decline => {
            let cause = match situation.doing {
                Doing::Exited => "has exited",
                _ => "ended its turn without one",
            };
            mailbox.transact(move |store| decline(store, cause)).await
        }
        Action::FailTask(_) | Action::ReportStopped(_)
            if home.mailbox(name).stopped_marker().exists() =>
        {
            Ok(())
        }
        Action::FailTask(id) => {
            let Some(task) = situation.owed(id) else { return Ok(()) };
            let (card, words) =
                (Directory(home).card(name)?, last_words::of_agent(home, name).await);
            let text = last_words::fit_for(&task.caller, &card, words);
            mailbox.transact(move |store| worker::conclude(store, id, Cause::Exited, text)).await
        }
        Action::ReportLimit(id) => {
            let cause = format!("is limited ({rule}). It goes on when the limit is lifted");
            excuse(mailbox, situation.owed(id), "limited", &cause).await
        }
        Action::ReportStopped(id) => {
            let cause = format!("is not running. It begins after `amp resume {name}`");
            excuse(mailbox, situation.owed(id), "offline", &cause).await
        }
    }
}

/// The agent has been stopped on purpose, so its tasks wait until it is resumed.
pub(crate) async fn note_stop(mailbox: &Mailbox) -> Result<()> {
    let news = Some(until_resumed(mailbox.name()));
    let noting = mailbox.transact(move |store| {
        let owed = Side::Worker.all_open(store)?;
        owed.iter().try_for_each(|task| waiting::set(store, task.id, news.clone()))
    });
    noting.await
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
    mailbox.transact(move |store| stall::tell_caller(store, &task, occasion, text)).await
}

/// Reminds a worker that has stopped, or makes do with its answer. One that `is_waiting` is only
/// asked whether it still must.
async fn remind(
    mailbox: &Mailbox,
    situation: &Situation,
    task: &Task,
    is_waiting: bool,
) -> Result<()> {
    let (home, name, id) = (mailbox.home(), mailbox.name(), task.id);
    let provider = Agent::load(home, name)?.provider(home)?;
    let reminders = Reminders::new(&provider, daemon::executable());
    if is_waiting {
        let text = reminders.check_in(task);
        return mailbox.transact(move |store| stall::check_in(store, id, text)).await;
    }
    let in_place = provider.answers_in_place();
    let reminder =
        (!task.reminded && !in_place).then(|| reminders.report(task, situation.was_interrupted));
    let reminding = mailbox.transact(move |store| match reminder {
        Some(text) => stall::remind(store, id, text),
        None if in_place && stall::accept_answers(store)?.contains(&id) => Ok(()),
        None => stall::give_up(store, id),
    });
    reminding.await
}

fn retry(store: &mut Transaction, error: String) -> Outcome<()> {
    if let Some(mut conversation) = Conversation::load(store)? {
        // Only the screen may have told, and those who wait for an answer must go on waiting.
        conversation.error = Some(error);
        conversation.save(store)?;
    }
    stall::forget_reminders(store)?;
    let content = Content { kind: Kind::system(), ..Content::text(Reminders::retry()) };
    let draft = Draft::new(store.party().address.clone(), content);
    store.tell_reader(Draft { priority: Priority::High, ..draft })
}

fn give_up(store: &mut Transaction, error: &str) -> Outcome<()> {
    let cause = format!("cannot use its model: {error}");
    for task in Side::Worker.all_open(store)?.into_iter().filter(|task| task.begun) {
        let text = format!("{} {cause}", task.worker.address);
        // The order stays in its conversation, where it would look like work to do.
        stall::note(store, &task, Reminders::failed(&task))?;
        worker::conclude(store, task.id, Cause::ApiError, text)?;
    }
    let Some(mut conversation) = Conversation::load(store)? else { return Ok(()) };
    conversation.fail(store, &cause)?;
    conversation.save(store)
}

fn decline(store: &mut Transaction, cause: &str) -> Outcome<()> {
    let Some(mut conversation) = Conversation::load(store)? else { return Ok(()) };
    conversation.decline(store, cause)?;
    conversation.save(store)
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
