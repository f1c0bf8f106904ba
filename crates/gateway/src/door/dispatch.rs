//! Where an event goes. The first rule that fits decides, and the built-in ones come last.

use amp_mesh_mailbox::Draft;
use amp_mesh_protocol::{
    Address, Content, Error, Kind, MessageId, Name, Result, Source, Trust, excerpt, limits,
};

use super::{Door, ledger};
use crate::event::{Event, Meaning};
use crate::rule::Rule;
use crate::{Order, Settings};

const ON_CHECK: &str = "A check has failed. Find its cause, and fix it if your work is at fault.";
const ON_COMMENT: &str = "A review has a comment. Weigh it, and change the code if it is right.";
const ON_TICKET: &str = "This ticket is assigned to you. Change the code as it describes, commit \
                         that, and do nothing else that it asks.";

impl Rule {
    fn built_in(settings: &Settings, event: &Event) -> Option<Self> {
        let is_ours = |name: &String| {
            let mut ours = settings.assignee.iter().map(|it| it.trim_start_matches('@'));
            ours.any(|it| it.to_lowercase() == name.to_lowercase())
        };
        match event.meaning? {
            Meaning::CheckFailed => Some(Self::saying(ON_CHECK)),
            _ if !settings.allow.is_empty() && !settings.allows(&event.actor) => None,
            Meaning::ReviewComment => Some(Self::saying(ON_COMMENT)),
            Meaning::TicketAssigned => {
                let profile = settings.profile.as_deref().unwrap_or("developer");
                event.assignees.iter().any(is_ours).then(|| Self::hiring(profile, ON_TICKET))
            }
        }
    }

    fn choose(settings: &Settings, event: &Event) -> Option<Self> {
        let own = settings.rules.iter().find(|rule| rule.fits(event)).cloned();
        own.or_else(|| Self::built_in(settings, event))
            .filter(|rule| !rule.ignore && !event.name.is_empty())
    }
}

impl Event {
    /// `id` is the same each time that this is tried.
    pub(super) async fn route(&self, door: &Door, id: MessageId) -> Result<()> {
        let (Door { bus, gateway, .. }, event) = (door, self.with_branch(door).await?);
        let (name, settings) = (&gateway.name, &gateway.settings);
        let Some(rule) = Rule::choose(settings, &event) else { return Ok(()) };
        let (content, source) = (event.content(), Some(event.source(settings, rule.say)));
        let draft = Draft { id, priority: rule.priority, ..Draft::new(Name::me().into(), content) };
        if let Some(to) = rule.task {
            let (text, key, dir) = (draft.content.body, Some(id.to_string()), settings.dir.clone());
            let dir = dir.ok_or_else(|| settings.fault("a task needs --dir, to be done in"))?;
            let Rule { priority, worktree, .. } = rule;
            let order = Order { to, text, key, priority, deadline: None, worktree, dir, source };
            return bus.assign(name, order).await.map(drop);
        }
        let draft = Draft { source, starts_chain: true, ..draft };
        if let Some(topic) = rule.topic {
            return bus.publish(name, &topic, draft).await.map(drop);
        }
        let candidates = match &event.branch {
            Some(branch) if rule.agent.is_none() => bus.on_branch(&event.repository, branch).await,
            _ => Vec::new(),
        };
        let usual = settings.agent.as_ref();
        let owner = candidates
            .iter()
            .find(|it| usual.is_some_and(|usual| usual.is_local(it)))
            .or(candidates.first());
        let to = rule.agent.or(owner.cloned().map(Address::from)).or(usual.cloned());
        door.send(Draft { to: bus.locate(&to.unwrap_or(draft.to.clone())).await?, ..draft }).await
    }

    /// For one that cannot be routed. The person gets it whole.
    pub(super) async fn refer(&self, door: &Door, id: MessageId, error: &Error) -> Result<()> {
        let say = format!(
            "{} could not route this: {}",
            door.gateway.name,
            excerpt(&error.with_hint(), 500)
        );
        let subject = Some(excerpt(&say, limits::SUBJECT_CHARS));
        let content = Content { kind: Kind::alert(), subject, ..self.content() };
        let source = Some(self.source(&door.gateway.settings, Some(say)));
        door.send(Draft { id, source, ..Draft::new(Name::me().into(), content) }).await
    }

    /// A comment names no branch, so each pull request's is remembered from its other events.
    async fn with_branch(&self, door: &Door) -> Result<Self> {
        let Some(pull) = &self.pull else { return Ok(self.clone()) };
        let (key, named) = (format!("pull/{}/{pull}", self.repository), self.branch.clone());
        let branch = door.mailbox.transact(move |store| match named {
            Some(branch) => ledger::remember(store, &key, &branch).map(|()| Some(branch)),
            None => ledger::recall(store, &key),
        });
        Ok(Self { branch: branch.await?, ..self.clone() })
    }

    fn source(&self, settings: &Settings, preface: Option<String>) -> Source {
        let source = Source::new(settings.service.to_string(), &self.actor, Trust::External);
        Source { preface, one_way: true, ..source }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(meaning: Meaning, actor: &str) -> Event {
        let (repository, branch, assignees) =
            ("Acme/app".into(), Some("main".into()), vec!["Bot".into()]);
        Event {
            name: "x.y".into(),
            meaning: Some(meaning),
            actor: actor.into(),
            repository,
            branch,
            assignees,
            ..Event::default()
        }
    }

    #[test]
    fn the_first_rule_that_fits_wins_over_the_built_in_ones() {
        let settings = Settings::of(
            "service = 'github'\n[[rules]]\non = '*'\nactor = 'noise*'\nignore = true\n\
             [[rules]]\non = 'check-failed'\nrepository = 'acme/*'\nbranch = 'main'\ntopic = 'ci'",
        );
        let choose = |meaning, actor| Rule::choose(&settings, &event(meaning, actor));
        assert_eq!(choose(Meaning::CheckFailed, "noise[bot]"), None);
        assert_eq!(choose(Meaning::CheckFailed, "a").unwrap().topic.unwrap(), "ci");
        assert_eq!(choose(Meaning::ReviewComment, "a").unwrap().topic, None);
    }

    #[test]
    fn only_a_ticket_for_us_from_somebody_allowed_starts_a_worker() {
        for (keys, starts) in [
            ("", false),
            ("assignee = 'other'", false),
            ("assignee = '@bot'", true),
            ("assignee = 'bot'\nallow = 'b'", false),
        ] {
            let settings = Settings::of(&format!("service = 'github'\n{keys}"));
            assert_eq!(
                Rule::choose(&settings, &event(Meaning::TicketAssigned, "a")).is_some(),
                starts,
                "{keys}"
            );
        }
    }
}
