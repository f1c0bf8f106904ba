//! Where an event goes. The first rule that fits decides, and the built-in ones come last.

use amp_mesh_api::delegate::{Delegation, Options};
use amp_mesh_api::team::topic;
use amp_mesh_api::{Placement, listing};
use amp_mesh_mailbox::Draft;
use amp_mesh_protocol::{
    Address, Content, Error, Kind, MessageId, Name, Result, Source, Trust, excerpt,
};
use amp_mesh_tasks::task::Purpose;

use super::{Runner, ledger};
use crate::event::{Event, Meaning};
use crate::rule::Rule;
use crate::{Gateway, Settings};

#[derive(Debug, PartialEq)]
enum Routing {
    Drop,
    Follow(Box<Rule>),
    /// A rule fits, but the event's author may not write to agents.
    ToPerson,
}

impl Routing {
    fn of(settings: &Settings, event: &Event) -> Self {
        let own = settings.rules.iter().find(|rule| rule.fits(event));
        let rule = own.cloned().or_else(|| Rule::built_in(settings, event));
        let Some(rule) = rule.filter(|rule| !rule.ignore && !event.name.is_empty()) else {
            return Self::Drop;
        };
        let is_admitted = match (own, event.meaning) {
            (Some(rule), _) if rule.actor.is_some() => true,
            // A ticket starts a worker, so a list also limits which members may assign one.
            (None, Some(Meaning::TicketAssigned)) if !settings.allow.is_empty() => {
                settings.allows(&event.actor)
            }
            _ => event.by_member || settings.allows(event.author()),
        };
        if is_admitted { Self::Follow(rule.into()) } else { Self::ToPerson }
    }
}

impl Event {
    /// `id` is the same each time that this is tried.
    pub(super) async fn route(&self, runner: &Runner, id: MessageId) -> Result<()> {
        let context = &runner.context();
        let Gateway { name, settings, .. } = &runner.gateway;
        let event = self.with_branch(runner).await?;
        let rule = match Routing::of(settings, &event) {
            Routing::Drop => return Ok(()),
            Routing::Follow(rule) => *rule,
            Routing::ToPerson => return event.withhold(runner, id).await,
        };
        let (content, source) = (event.content(), Some(event.source(settings, rule.say)));
        let draft = Draft { id, priority: rule.priority, ..Draft::new(Name::me().into(), content) };
        if let Some(to) = rule.task {
            let (text, key, dir) = (draft.content.body, Some(id.to_string()), settings.dir.clone());
            let dir = dir.ok_or_else(|| settings.fault("a task needs --dir, to be done in"))?;
            let Rule { priority, worktree, .. } = rule;
            let placement = Placement { worktree, ..Placement::default() };
            let options = Options { key, priority, placement, source, ..Options::default() };
            let (here, target, purpose) = (&dir, &to, Purpose::Assign);
            let delegation = Delegation { caller: name, here, target, text, purpose, options };
            return delegation.give(context).await.map(drop);
        }
        let draft = Draft { source, starts_chain: true, ..draft };
        if let Some(topic) = rule.topic {
            return topic::publish(context, name, &topic::parse(&topic)?, draft).await.map(drop);
        }
        let candidates = match &event.branch {
            Some(branch) if rule.agent.is_none() => {
                listing::on_branch(context, &event.repository, branch).await
            }
            _ => Vec::new(),
        };
        let usual = settings.agent.as_ref();
        let is_usual = |name: &&Name| usual.is_some_and(|usual| usual.is_local(name));
        let owner = candidates.iter().find(is_usual).or(candidates.first());
        let to = rule.agent.or(owner.cloned().map(Address::from)).or(usual.cloned());
        let to = runner.locate(&to.unwrap_or(Name::me().into())).await?;
        runner.send(Draft { to, ..draft }).await
    }

    /// Gives the person the whole of an event that could not be routed.
    pub(super) async fn refer(&self, runner: &Runner, id: MessageId, error: &Error) -> Result<()> {
        let Gateway { name, settings, .. } = &runner.gateway;
        let say = format!("{name} could not route this: {}", excerpt(&error.with_hint(), 500));
        let content = Content { kind: Kind::alert(), ..self.content() };
        runner.show_person(id, self.source(settings, None), say, content).await
    }

    /// Gives the event to the person, who decides whether an agent should see it.
    async fn withhold(&self, runner: &Runner, id: MessageId) -> Result<()> {
        let Gateway { name, settings, .. } = &runner.gateway;
        let say = format!(
            "No agent got this, because {name} does not know its author as a member. \
             `amp gateway add {} --name {name} --allow USER,...` lists who else may write to agents.",
            settings.service
        );
        runner.show_person(id, self.source(settings, None), say, self.content()).await
    }

    /// A comment names no branch, so each pull request's is remembered from its other events.
    async fn with_branch(&self, runner: &Runner) -> Result<Self> {
        let Some(pull) = &self.pull else { return Ok(self.clone()) };
        let (key, named) = (format!("pull/{}/{pull}", self.repository), self.branch.clone());
        let branch = runner.mailbox.transact(move |store| match named {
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
    use crate::rule::ON_COMMENT;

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
            by_member: actor != "stranger",
            ..Event::default()
        }
    }

    #[test]
    fn the_first_rule_that_fits_wins_over_the_built_in_ones() {
        let settings = Settings::of(
            "service = 'github'\n[[rules]]\non = '*'\nactor = 'noise*'\nignore = true\n\
             [[rules]]\non = 'check-failed'\nrepository = 'acme/*'\nbranch = 'main'\ntopic = 'ci'",
        );
        let route = |meaning, actor| Routing::of(&settings, &event(meaning, actor));
        assert_eq!(route(Meaning::CheckFailed, "noise[bot]"), Routing::Drop);
        assert_eq!(
            route(Meaning::CheckFailed, "a"),
            Routing::Follow(settings.rules[1].clone().into())
        );
        assert_eq!(
            route(Meaning::ReviewComment, "a"),
            Routing::Follow(Rule::saying(ON_COMMENT).into())
        );
    }

    #[test]
    fn only_members_and_those_whom_the_person_has_named_reach_an_agent() {
        use Meaning::{ReviewComment, TicketAssigned};
        let own = "[[rules]]\non = '*'\nagent = 'triage'";
        for (keys, meaning, actor, expected) in [
            ("", TicketAssigned, "a", "Drop"),
            ("assignee = 'other'", TicketAssigned, "stranger", "Drop"),
            ("assignee = '@bot'", TicketAssigned, "a", "Follow"),
            ("assignee = 'bot'", TicketAssigned, "stranger", "ToPerson"),
            ("assignee = 'bot'\nallow = 'b'", TicketAssigned, "a", "ToPerson"),
            ("assignee = 'bot'\nallow = 'a'", TicketAssigned, "a", "Follow"),
            ("", ReviewComment, "stranger", "ToPerson"),
            ("allow = 'b'", ReviewComment, "a", "Follow"),
            ("allow = '@Stranger'", ReviewComment, "stranger", "Follow"),
            (own, ReviewComment, "stranger", "ToPerson"),
            (&format!("{own}\nactor = '*'"), ReviewComment, "stranger", "Follow"),
        ] {
            let settings = Settings::of(&format!("service = 'github'\n{keys}"));
            let routing = format!("{:?}", Routing::of(&settings, &event(meaning, actor)));
            assert!(routing.starts_with(expected), "{actor} with {keys}: {routing}");
        }
    }
}
