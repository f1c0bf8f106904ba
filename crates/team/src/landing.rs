//! An agent lands through the team, which asks the person first unless the project allows it.
//!
//! So the request outlives the agent's turn, and works from a sandbox that cannot write to git.

use amp_mesh_mailbox::{Draft, Outcome, Relayed, Transaction};
use amp_mesh_protocol::{Commit, Envelope, MessageId, Name, Priority, Result, err, one_line};
use amp_mesh_tasks::book::Book;
use amp_mesh_tasks::task::{
    self, Cause, Deadline, Purpose, Side, State, Terms, Waiting, WaitingFor, books, caller,
    waiting, worker,
};
use serde::{Deserialize, Serialize};

use crate::context::Context;

const LANDINGS: Book<(MessageId, Landing)> = Book::named("team/landing");

/// A land that is decided in every detail.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landing {
    pub repository: String,
    /// A directory of the project whose check is run.
    pub directory: String,
    pub commit: Commit,
    /// The checkout that the commit was made in.
    pub checkout: Option<String>,
    /// What the commit is called, which is its branch if it has one.
    pub label: String,
    pub target: String,
    /// The project's check, for the person who is asked.
    pub check: Option<String>,
    /// A pull request is opened, and the target is left alone.
    pub by_request: bool,
    pub needs_approval: bool,
    pub caller_setup: MessageId,
}

fn approval_id(task: MessageId) -> MessageId {
    MessageId::derived(&("approval", task))
}

pub(super) fn begin(cx: &mut Context, order: &Envelope, landing: Landing) -> Outcome<()> {
    cx.store.fetched(order.id)?;
    LANDINGS.put(cx.store, order.id, &(order.id, landing.clone()))?;
    if !landing.needs_approval {
        return Ok(());
    }
    let person = cx.world.at(&Name::me().into());
    let person = person.ok_or_else(|| err!(Damaged, "the person cannot be asked"))?.party();
    let (Landing { repository, commit, label, target, check, by_request, .. }, by) =
        (landing, &order.from.address);
    let (id, commit) = (approval_id(order.id), commit.short());
    let how = if by_request { "push and open a request to merge" } else { "land" };
    let (short, label, target) = (id.short(), one_line(&label), one_line(&target));
    let check = check
        .map_or("No check will be run.".into(), |it| format!("It must pass `{}`.", one_line(&it)));
    let text = format!(
        "{by} asks to {how} {label} (commit {commit}) into {target}, in {repository}. {check} `git diff \
         {target}...{commit}` there shows the change.\nAnswer with `amp approve {short}` or `amp deny {short}`."
    );
    let terms = Terms { purpose: Purpose::Approval, ..Terms::default() };
    let deadline = Deadline::Fixed(order.expires_at.since(cx.store.now()));
    let mut request = task::order(person.address.clone(), text, terms, deadline);
    request.content.subject = Some(format!("{by} asks to land: amp approve {short}"));
    let relayed = Some(Relayed::of(order));
    cx.store.post(Draft { id, priority: Priority::High, relayed, ..request }, &person)?;
    let detail = format!("the person has yet to run `amp approve {short}`");
    waiting::set(cx.store, order.id, Some(Waiting::new(WaitingFor::Permission, detail)))
}

pub(super) fn advance(cx: &mut Context) -> Outcome<()> {
    for (id, landing) in LANDINGS.all(cx.store)? {
        cx.agenda.keep.insert(landing.caller_setup);
        cx.isolated(|cx| {
            if Side::Worker.open(cx.store, id)?.is_none() {
                caller::take_back(cx.store, approval_id(id), Cause::Cancelled)?;
                return LANDINGS.remove(cx.store, id);
            }
            let approval = books::find(cx.store, approval_id(id))?;
            match approval.as_ref().map(|it| it.state()) {
                Some(State::Open | State::Running) => Ok(()),
                // The request has an entry only once the step that made it has ended.
                None if landing.needs_approval => Ok(()),
                Some(State::Done) | None => {
                    cx.agenda.land.push((id, landing));
                    waiting::set(cx.store, id, None)
                }
                _ => {
                    let answer = approval.and_then(|it| cx.store.envelope(it.ending?.report?).ok());
                    let reason =
                        answer.map_or("The person did not answer.".into(), |it| it.content.body);
                    worker::conclude(
                        cx.store,
                        id,
                        Cause::GaveUp,
                        format!("Nothing was landed. {reason}"),
                    )
                }
            }
        })?;
    }
    Ok(())
}

/// Records what has come of a land, in a sentence.
pub fn landed(store: &mut Transaction, id: MessageId, outcome: Result<String>) -> Outcome<()> {
    match outcome {
        Ok(text) => worker::conclude(store, id, Cause::Reported, text),
        Err(error) => worker::conclude(store, id, Cause::GaveUp, error.with_hint()),
    }
}
