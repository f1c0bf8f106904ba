//! What is published to a topic goes to each of its subscribers, as mail of their own.

use amp_mesh_mailbox::{Draft, Outcome, Relayed, Transaction};
use amp_mesh_protocol::{
    Address, Content, Envelope, Kind, MessageId, Name, Named, Party, Project, PublicKey, err,
    limits,
};
use amp_mesh_tasks::book::Book;
use serde::{Deserialize, Serialize};

use crate::{Context, Declaration, World, project, role};

const SUBSCRIPTIONS: Book<Subscription> = Book::named("team/subscription");

#[derive(Debug, Serialize, Deserialize)]
pub struct Publish {
    pub topic: Name,
    /// The message starts no turn.
    pub quiet: bool,
    /// The author chose the message's time to live, which then applies to a person's copy too.
    #[serde(default)]
    pub has_ttl: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Subscribe {
    pub topic: Name,
    pub agent: PublicKey,
    pub wanted: bool,
    /// No message from this topic starts a turn.
    pub quiet: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Subscription {
    pub topic: Name,
    pub agent: Party,
    pub quiet: bool,
    /// The project whose topic it is.
    #[serde(default)]
    project: Option<Project>,
    /// The team file that it comes from.
    source: Option<String>,
    /// This host has subscribed the agent, which therefore needs no right.
    #[serde(default)]
    invited: bool,
    /// The person has been told that the agent lacks the right.
    #[serde(default)]
    alerted: bool,
}

impl Subscription {
    fn id(&self) -> MessageId {
        match &self.project {
            Some(project) => MessageId::derived(&(&self.topic, self.agent.key, &project.file)),
            None => MessageId::derived(&(&self.topic, self.agent.key)),
        }
    }

    pub fn project(&self) -> Option<Project> {
        project::or_of_file(&self.project, self.source.as_ref())
    }

    /// One that is in no project gets the topic of that name from any.
    fn is_for(&self, topic: &Named<()>) -> bool {
        self.topic == topic.name && self.project().is_none_or(|it| Some(it) == topic.project)
    }

    /// Whether `reader` may still have the topic. If not, the person is told once.
    fn admits(&mut self, cx: &mut Context, reader: &Party) -> Outcome<bool> {
        let may_read = self.invited || self.source.is_some() || role::is_on_team(cx, reader)?;
        let Some(host) = reader.address.host.as_ref().filter(|_| !may_read) else {
            return Ok(true);
        };
        if !std::mem::replace(&mut self.alerted, true) {
            SUBSCRIPTIONS.put(cx.store, self.id(), self)?;
            let (topic, reader) = (&self.topic, &reader.address);
            let text = format!(
                "{reader} subscribes to #{topic}, but gets none of it because {host} has no right \
                 to this host's topics. `amp topic sub {topic} {reader}` lets it have this one, \
                 and `amp mesh rights {host} --team yes` all of them."
            );
            cx.alert(text)?;
        }
        Ok(false)
    }
}

pub(super) fn list(store: &Transaction) -> Outcome<Vec<Subscription>> {
    let mut all = SUBSCRIPTIONS.all(store)?;
    all.sort_by(|a, b| (&a.topic, &a.agent).cmp(&(&b.topic, &b.agent)));
    Ok(all)
}

/// The topic that somebody in the project `asker` means, which need have no subscriber yet.
fn find(store: &Transaction, name: Name, asker: Option<Project>) -> Outcome<Named<()>> {
    let topic = |it: Subscription| Named { project: it.project(), name: it.topic, value: () };
    let all = SUBSCRIPTIONS.all(store)?.into_iter().map(topic);
    let all = all.filter(|it| it.project.is_some() && !it.is_strangers(&name, asker.as_ref()));
    let found = Named::choose(all.collect(), &name, asker.as_ref())?;
    Ok(found.unwrap_or(Named { project: asker, name, value: () }))
}

/// Sends `mail` to the topic's subscribers, and returns those who get it.
pub(super) fn publish(
    cx: &mut Context,
    mail: &Envelope,
    project: Option<Project>,
    wish: Publish,
) -> Outcome<Vec<Address>> {
    // Housekeeping mail does not count against its sender's rate.
    if mail.content.kind == Kind::housekeeping() {
        return Err(err!(InvalidInput, "that type is amp's own").hint("choose another").into());
    }
    let counts = cx.store.counts();
    if counts.queued >= limits::PENDING_MESSAGES || counts.queued_bytes >= limits::PENDING_BYTES {
        let error = err!(MailboxFull, "too much of the team's mail is unsent");
        return Err(error.hint("`amp log --state queued` shows who does not take it").into());
    }
    let topic = find(cx.store, wish.topic, project)?;
    let subject = mail.content.subject.as_deref().unwrap_or_default();
    let subject = format!("#{} {subject}", topic.name);
    let subject = subject.trim_end().chars().take(limits::SUBJECT_CHARS).collect();
    let content = Content { subject: Some(subject), ..mail.content.clone() };
    let mut recipients = Vec::new();
    let may_use_gateways = role::is_on_team(cx, &mail.from)?;
    for mut subscription in list(cx.store)?.into_iter().filter(|it| it.is_for(&topic)) {
        let reader = cx.world.party(&subscription.agent);
        let Some(reader) = reader.filter(|reader| reader.key != mail.from.key) else { continue };
        if recipients.contains(&reader.address) {
            continue;
        }
        let is_gateway = cx.world.cards.get(&reader.key).is_some_and(|card| card.is_gateway());
        if (is_gateway && !may_use_gateways) || !subscription.admits(cx, &reader)? {
            continue;
        }
        let draft = Draft {
            priority: mail.priority,
            ttl: (wish.has_ttl || !reader.address.name.is_me())
                .then(|| mail.expires_at.since(cx.store.now())),
            has_usual_ttl: mail.has_usual_ttl(),
            thread: Some(mail.thread),
            quiet: wish.quiet || subscription.quiet,
            relayed: Some(Relayed::of(mail)),
            ..Draft::new(reader.address.clone(), content.clone())
        };
        cx.store.post(draft, &reader)?;
        recipients.push(reader.address);
    }
    Ok(recipients)
}

/// Subscribes or unsubscribes an agent. Returns whether anything has changed.
pub(super) fn subscribe(
    cx: &mut Context,
    asker: &Party,
    project: Option<Project>,
    wish: Subscribe,
) -> Outcome<bool> {
    let Subscribe { topic, agent, wanted, quiet } = wish;
    let (agent, invited) = (reader(cx.world, agent)?, asker.address.host.is_none());
    let topic = find(cx.store, topic, project)?;
    let is_it = |it: &Subscription| it.agent.key == agent.key && it.is_for(&topic);
    let before = SUBSCRIPTIONS.all(cx.store)?.into_iter().find(is_it).map(|it| it.quiet);
    remove(cx.store, |it| is_it(it) || cx.world.party(&it.agent).is_none())?;
    if wanted {
        let (Named { project, name: topic, .. }, source) = (topic, None);
        add(
            cx.store,
            &Subscription { topic, agent, quiet, project, source, invited, alerted: false },
        )?;
    }
    Ok(before != wanted.then_some(quiet))
}

pub(super) fn declare(
    cx: &mut Context,
    project: &Option<Project>,
    wish: &Declaration,
) -> Outcome<()> {
    remove(cx.store, |it| it.source.as_ref() == Some(&wish.source))?;
    wish.subscriptions.iter().cloned().try_for_each(|(topic, agent)| {
        let (agent, source) = (reader(cx.world, agent)?, Some(wish.source.clone()));
        let subscription = Subscription {
            topic,
            agent,
            quiet: false,
            project: project.clone(),
            source,
            invited: true,
            alerted: false,
        };
        add(cx.store, &subscription)
    })
}

fn reader(world: &World, key: PublicKey) -> Outcome<Party> {
    let card = world.agent(key)?;
    if card.raw {
        let error = err!(NotAllowed, "\"{}\" would execute whatever is published", card.name);
        return Err(error.hint("send to it by name").into());
    }
    Ok(card.party())
}

fn add(store: &mut Transaction, subscription: &Subscription) -> Outcome<()> {
    let id = subscription.id();
    SUBSCRIPTIONS.put_within(store, id, subscription, limits::TEAM_ENTRIES, "subscriptions")
}

fn remove(store: &mut Transaction, unwanted: impl Fn(&Subscription) -> bool) -> Outcome<()> {
    let mut doomed = SUBSCRIPTIONS.all(store)?.into_iter().filter(unwanted);
    doomed.try_for_each(|it| SUBSCRIPTIONS.remove(store, it.id()))
}
