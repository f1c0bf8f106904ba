//! Asks the mailboxes on both sides of each message, here and on other hosts, what they know.

use std::collections::BTreeMap;
use std::time::Duration;

use amp_mesh_broker::BrokerClient;
use amp_mesh_host::{Directory, Home};
use amp_mesh_link::within;
use amp_mesh_mailbox::{Client, Passage, Summary};
use amp_mesh_net::api::Call;
use amp_mesh_protocol::{MessageId, Name, Party, Result, Timestamp};
use amp_mesh_tasks::task::Ending;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::feed;
use crate::hosts::{call, localise, skew_of};

const ANSWER_WITHIN: Duration = Duration::from_secs(5);

/// Messages that are asked about at one time.
const AT_ONCE: usize = 16;

/// All that is known of one message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leg {
    pub(super) message: Summary,
    pub(super) sender: Option<Passage>,
    pub(super) recipient: Option<Passage>,
    /// Present if the message is the order of a task.
    pub(super) work: Option<Work>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Work {
    pub stands_for: Option<MessageId>,
    pub ending: Option<Ending>,
}

/// Returns the root's leg, the others, and the hosts that did not answer.
pub(super) async fn gather(home: &Home, root: Summary) -> Result<(Leg, Vec<Leg>, Vec<Name>)> {
    let mut legs = here(home, BrokerClient::new(home).related(&[root.id]).await?).await;
    let mut crossings = BTreeMap::<Name, Vec<MessageId>>::new();
    for Leg { message, .. } in &legs {
        for host in [&message.from, &message.to].into_iter().filter_map(|it| host_of(home, it)) {
            crossings.entry(host).or_default().push(message.id);
        }
    }
    let ask = async |(host, ids): (Name, _)| {
        let answer =
            within(ANSWER_WITHIN, call::<Vec<Leg>>(home, &host, Call::Trace { ids })).await;
        (host, answer)
    };
    let mut silent = Vec::new();
    for (host, answer) in join_all(crossings.into_iter().map(ask)).await {
        let Ok(theirs) = answer else {
            silent.push(host);
            continue;
        };
        for leg in theirs.into_iter().map(|leg| leg.localised(home, &host)) {
            match legs.iter_mut().find(|known| known.message.id == leg.message.id) {
                Some(known) => known.complete(leg),
                None => legs.push(leg),
            }
        }
    }
    let first = legs.extract_if(.., |leg| leg.message.id == root.id).next();
    let bare = Leg { message: root, sender: None, recipient: None, work: None };
    Ok((first.unwrap_or(bare), legs, silent))
}

/// Answers a trace for another host, which may ask about mail that it sent or received. It also
/// sees what followed from mail that it sent. Mail between other parties is included only with
/// `sees_others`, and then without its text.
pub async fn for_host(
    home: &Home,
    host: &Name,
    ids: &[MessageId],
    sees_others: bool,
) -> Result<Vec<Leg>> {
    let mut broker = BrokerClient::new(home);
    let is_there = |it: &Party| host_of(home, it).as_ref() == Some(host);
    let mut asked = broker.related(ids).await?;
    asked.retain(|it| ids.contains(&it.id) && (is_there(&it.from) || is_there(&it.to)));
    let (sent, got): (Vec<_>, Vec<_>) = asked.into_iter().partition(|it| is_there(&it.from));
    let mut messages = broker.related(&Vec::from_iter(sent.iter().map(|it| it.id))).await?;
    messages.retain(|it| sees_others || is_there(&it.from) || is_there(&it.to));
    for message in messages.iter_mut().filter(|it| !is_there(&it.from) && !is_there(&it.to)) {
        (message.subject, message.preview, message.body_bytes, message.source) = Default::default();
    }
    messages.extend(got);
    Ok(here(home, messages).await)
}

fn host_of(home: &Home, party: &Party) -> Option<Name> {
    Directory(home).other_host(&party.address).ok().flatten()
}

async fn here(home: &Home, messages: Vec<Summary>) -> Vec<Leg> {
    stream::iter(messages).map(|message| leg(home, message)).buffered(AT_ONCE).collect().await
}

async fn leg(home: &Home, message: Summary) -> Leg {
    let passage = async |party: &Party| {
        let mut mailbox = Client::new(home, &Directory(home).confirm(party).ok()?.name);
        within(ANSWER_WITHIN, mailbox.passage(message.id)).await.ok()
    };
    let (sender, recipient) = (passage(&message.from).await, passage(&message.to).await);
    let task = if message.may_be_an_order() {
        within(ANSWER_WITHIN, feed::task_behind(home, &message)).await.ok().flatten()
    } else {
        None
    };
    let work = task.map(|task| Work { stands_for: task.terms.stands_for, ending: task.ending });
    Leg { message, sender, recipient, work }
}

impl Leg {
    /// Converts a leg from `host` to our names for the hosts and to our clock.
    fn localised(mut self, home: &Home, host: &Name) -> Self {
        let Summary { from, to, author, sent_at, due_at, updated_at, .. } = &mut self.message;
        for address in [&mut from.address, &mut to.address, author] {
            *address = localise(home, Some(host), address);
        }
        let mut times: Vec<&mut Timestamp> =
            [sent_at, updated_at].into_iter().chain(due_at).collect();
        times.extend(self.work.iter_mut().filter_map(|work| Some(&mut work.ending.as_mut()?.at)));
        for passage in self.sender.iter_mut().chain(&mut self.recipient) {
            let Passage { updated_at, stored_at, claimed_at, holdups, .. } = passage;
            times.extend([updated_at].into_iter().chain(stored_at).chain(claimed_at));
            times.extend(holdups.iter_mut().flat_map(|it| [&mut it.from, &mut it.until]));
        }
        let skew = skew_of(home, host);
        times.into_iter().for_each(|time| *time = time.shifted(-skew));
        self
    }

    /// Another host adds to what we know, and overrules none of it.
    fn complete(&mut self, theirs: Self) {
        self.sender = self.sender.take().or(theirs.sender);
        self.recipient = self.recipient.take().or(theirs.recipient);
        self.work = self.work.take().or(theirs.work);
    }
}
