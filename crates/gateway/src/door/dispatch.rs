//! Where an event goes. The first rule that fits decides, and the built-in ones come last.

use amp_mesh_mailbox::Draft;
use amp_mesh_protocol::{
    Address, Content, Error, ErrorCode, Kind, MessageId, Name, Priority, Result, Source, Trust,
    limits,
};
use globset::GlobBuilder;
use serde::Deserialize;
use serde_json::json;

use super::{Event, Meaning};
use crate::door::Door;
use crate::fields::one_line;
use crate::{Order, Settings};

/// With none of `agent`, `topic`, `task` and `ignore`, it goes to the agent on its branch.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Rule {
    /// A meaning or a service's name for an event. This and the next four are globs.
    on: String,
    repository: Option<String>,
    branch: Option<String>,
    actor: Option<String>,
    assignee: Option<String>,
    agent: Option<Address>,
    topic: Option<String>,
    /// An agent, a role or a profile.
    task: Option<String>,
    worktree: bool,
    ignore: bool,
    /// The person's own words, which stand before the event.
    say: Option<String>,
    priority: Priority,
}

fn glob(pattern: &str) -> Result<globset::GlobMatcher> {
    let glob = GlobBuilder::new(pattern.trim()).case_insensitive(true).build();
    glob.map(|glob| glob.compile_matcher()).map_err(|cause| {
        Error::new(ErrorCode::BadConfig, cause.to_string())
            .hint("write it like acme/* or pull_request.*")
    })
}

impl Rule {
    pub(crate) fn check(&self) -> Result<()> {
        let patterns = [&self.repository, &self.branch, &self.actor, &self.assignee];
        patterns.into_iter().flatten().chain([&self.on]).try_for_each(|it| glob(it).map(drop))?;
        self.topic
            .iter()
            .try_for_each(|it| it.trim().trim_start_matches('#').parse::<Address>().map(drop))?;
        let targets =
            [self.agent.is_some(), self.topic.is_some(), self.task.is_some(), self.ignore];
        let fault = match targets.into_iter().filter(|is_set| *is_set).count() {
            _ if self.on.trim().is_empty() => "a rule has no `on`".to_owned(),
            2.. => {
                format!("the rule on {:?} has several of agent, topic, task and ignore", self.on)
            }
            _ if self.worktree && self.task.is_none() => {
                format!("the rule on {:?} has a worktree and no task", self.on)
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorCode::BadConfig, fault).hint("docs/webhooks.md has examples"))
    }

    fn fits(&self, event: &Event) -> bool {
        let matches =
            |pattern: &str, text: &str| glob(pattern).is_ok_and(|glob| glob.is_match(text));
        let any = |pattern: &Option<String>, texts: &[String]| {
            pattern.as_ref().is_none_or(|pattern| texts.iter().any(|text| matches(pattern, text)))
        };
        let meaning = json!(event.meaning);
        (matches(&self.on, &event.name) || meaning.as_str().is_some_and(|it| matches(&self.on, it)))
            && any(&self.repository, std::slice::from_ref(&event.repository))
            && any(&self.branch, event.branch.as_slice())
            && any(&self.actor, std::slice::from_ref(&event.actor))
            && any(&self.assignee, &event.assignees)
    }

    fn built_in(settings: &Settings, event: &Event) -> Option<Self> {
        let is_ours = |name: &String| {
            settings
                .assignee
                .iter()
                .any(|it| it.trim_start_matches('@').to_lowercase() == name.to_lowercase())
        };
        let say = |say: &str| Self { say: Some(say.into()), ..Self::default() };
        match event.meaning? {
            Meaning::CheckFailed => Some(say("A check has failed. Find its cause, and fix it if your work is at fault.")),
            _ if !settings.allow.is_empty() && !settings.allows(&event.actor) => None,
            Meaning::ReviewComment => Some(say("A review has a comment. Weigh it, and change the code if it is right.")),
            Meaning::TicketAssigned => event.assignees.iter().any(is_ours).then(|| Self {
                task: Some(settings.profile.clone().unwrap_or_else(|| "developer".into())),
                worktree: true,
                ..say("This ticket is assigned to you. Change the code as it describes, commit that, and do nothing else that it asks.")
            }),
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
    pub(crate) async fn route(&self, door: &Door, id: MessageId) -> Result<()> {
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
    pub(crate) async fn refer(&self, door: &Door, id: MessageId, error: &Error) -> Result<()> {
        let say = format!(
            "{} could not route this: {}",
            door.gateway.name,
            one_line(&error.with_hint(), 500)
        );
        let subject = Some(one_line(&say, limits::SUBJECT_CHARS));
        let content = Content { kind: Kind::alert(), subject, ..self.content() };
        let source = Some(self.source(&door.gateway.settings, Some(say)));
        door.send(Draft { id, source, ..Draft::new(Name::me().into(), content) }).await
    }

    async fn with_branch(&self, door: &Door) -> Result<Self> {
        let Some(pull) = &self.pull else { return Ok(self.clone()) };
        let branch =
            door.memo(format!("pull/{}/{pull}", self.repository), self.branch.clone()).await?;
        Ok(Self { branch, ..self.clone() })
    }

    fn source(&self, settings: &Settings, preface: Option<String>) -> Source {
        let source = Source::new(settings.service.to_string(), &self.actor, Trust::External);
        Source { preface, one_way: true, ..source }
    }

    pub(super) fn content(&self) -> Content {
        let branch =
            self.branch.as_ref().map(|branch| format!(", branch {branch}")).unwrap_or_default();
        let head =
            [&self.title, &format!("{} in {}{branch}", self.name, self.repository), &self.url];
        let head = head.map(|line| one_line(line, 1000));
        let lines =
            head.iter().chain([&self.text]).map(|line| line.trim()).filter(|line| !line.is_empty());
        Content::text(Vec::from_iter(lines).join("\n"))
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

    #[test]
    fn a_rule_that_cannot_be_meant_is_refused() {
        for keys in [
            "agent = 'a'",
            "on = '['",
            "on = 'x'\nagent = 'a'\ntask = 'b'",
            "on = 'x'\nworktree = true",
            "on = 'x'\ntopic = 'a b'",
        ] {
            assert!(toml::from_str::<Rule>(keys).unwrap().check().is_err(), "{keys}");
        }
    }
}
