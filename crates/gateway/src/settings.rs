//! `gateways/NAME.toml`, which `amp gateway add` writes and the person may edit.

use std::path::{Path, PathBuf};
use std::time::Duration;

use amp_mesh_mailbox::host::{Home, files, parse_toml, written};
use amp_mesh_protocol::{Address, Error, ErrorCode, Name, Result};
use serde::{Deserialize, Deserializer, Serialize};
use toml_edit::{Array, DocumentMut};

use crate::hooks::Rule;
use crate::{Secrets, Service, services};

/// What a notice is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Occasion {
    Blocked,
    TaskEnded,
    Approval,
    /// Other mail for the person, alerts included.
    Mail,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub service: Service,
    /// Who may write. For a code host, whose comments count, if not everybody's.
    #[serde(default, deserialize_with = "ids")]
    pub allow: Vec<String>,
    /// Who gets what is addressed to nobody.
    pub agent: Option<Address>,
    /// Where notices go, and conversations that an agent begins.
    #[serde(default, deserialize_with = "id")]
    pub chat: Option<String>,
    notify: Option<Vec<Occasion>>,
    approve: Option<bool>,
    /// The least time between two notices.
    #[serde(default = "Settings::usual_group", deserialize_with = "written::duration")]
    pub(crate) group: Duration,
    secrets: Option<PathBuf>,
    /// A webhook's target, or another server for a service's API.
    pub(crate) url: Option<String>,
    #[serde(default, deserialize_with = "id")]
    pub(crate) phone: Option<String>,
    pub(crate) address: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) smtp: Option<String>,
    pub(crate) imap: Option<String>,
    #[serde(default)]
    pub(crate) command: Vec<String>,
    /// The most characters in one post to a bridge.
    pub(crate) limit: Option<usize>,
    /// Where a bridge runs, and where workers work.
    pub dir: Option<PathBuf>,
    /// Whose tickets start a worker.
    #[serde(default, deserialize_with = "ids")]
    pub assignee: Vec<String>,
    /// What that worker is made from.
    pub profile: Option<String>,
    #[serde(default)]
    pub(crate) rules: Vec<Rule>,
}

fn id<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Some(written::text_or_number(from)?.trim().to_owned()).filter(|id| !id.is_empty()))
}

fn ids<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let values = match toml::Value::deserialize(from)? {
        toml::Value::Array(values) => values,
        single => vec![single],
    };
    Ok(values.into_iter().filter_map(|value| id(value).ok()?).collect())
}

impl Settings {
    fn usual_group() -> Duration {
        Duration::from_secs(30)
    }

    pub fn notify(&self) -> Vec<Occasion> {
        let usual = || match self.service {
            Service::Otlp => Vec::new(),
            it if it.is_notifier() => {
                vec![Occasion::Blocked, Occasion::TaskEnded, Occasion::Approval]
            }
            _ if self.may_approve() => vec![Occasion::Approval],
            _ => Vec::new(),
        };
        self.notify.clone().unwrap_or_else(usual)
    }

    pub fn may_approve(&self) -> bool {
        self.service.is_chat() && self.service.proves_senders() && self.approve != Some(false)
    }

    pub fn allows(&self, sender: &str) -> bool {
        self.allow.iter().any(|allowed| self.spell(allowed) == self.spell(sender))
    }

    /// An id as its service writes it.
    fn spell(&self, id: &str) -> String {
        match self.service {
            Service::WhatsApp => id.chars().filter(char::is_ascii_digit).collect(),
            Service::Slack => id.to_ascii_uppercase(),
            Service::Bridge => id.into(),
            _ => id.trim_start_matches('@').to_ascii_lowercase(),
        }
    }

    /// On most services a person's id also names the direct chat with them.
    pub fn home_chat(&self) -> Option<String> {
        match (self.service, &self.chat) {
            (service, _) if service.is_notifier() => Some(String::new()),
            (Service::WhatsApp, Some(number)) => Some(self.spell(number)),
            (Service::Discord, _) | (_, Some(_)) => self.chat.clone(),
            (_, None) => self.allow.first().map(|person| self.spell(person)),
        }
    }

    /// `key` is what the file and the flag call it.
    pub(crate) fn require<'a>(&self, key: &str, value: &'a Option<String>) -> Result<&'a str> {
        value
            .as_deref()
            .map(str::trim)
            .ok_or_else(|| self.fault(format!("{} needs --{key}", self.service)))
    }

    pub(crate) fn fault(&self, message: impl Into<String>) -> Error {
        Error::new(ErrorCode::BadConfig, message).hint(self.service.guide())
    }

    fn check(&self) -> Result<()> {
        let service = self.service;
        let refuse = |cause: &str| {
            Err(Error::new(ErrorCode::BadConfig, format!("{service} {cause}"))
                .hint("leave that out"))
        };
        if self.approve == Some(true) && !self.may_approve() {
            return refuse("cannot approve, since it does not prove who has written");
        }
        if (service.is_hook() || service == Service::Otlp) && !self.notify().is_empty() {
            return refuse("takes no notices");
        }
        if !service.is_hook() && !self.rules.is_empty() {
            return refuse("has no events for rules to route");
        }
        self.rules.iter().try_for_each(Rule::check)
    }
}

/// One gateway as it is set up.
#[derive(Clone, PartialEq)]
pub struct Gateway {
    pub name: Name,
    pub settings: Settings,
    pub(crate) secrets: Secrets,
}

impl Gateway {
    pub fn file(home: &Home, name: &Name) -> PathBuf {
        home.gateways().join(format!("{name}.toml"))
    }

    /// Has what `add` found in its environment, which the gateway's process will not have.
    fn kept_secrets(home: &Home, name: &Name) -> PathBuf {
        home.mailbox(name).path().join("secrets")
    }

    pub fn load(home: &Home, name: &Name) -> Result<Self> {
        let path = Self::file(home, name);
        let bytes = files::read(&path)?.ok_or_else(|| {
            Error::new(ErrorCode::BadConfig, format!("{} is missing", path.display()))
                .hint(format!("`amp gateway add SERVICE --name {name}` writes it"))
        })?;
        Self::assemble(home, name, parse_toml(&bytes, &path)?, &Secrets::default())
    }

    fn assemble(home: &Home, name: &Name, settings: Settings, new: &Secrets) -> Result<Self> {
        settings.check()?;
        let service = settings.service;
        let secrets = match &settings.secrets {
            Some(path) => Secrets::in_file(&home.gateways(), path, service)?,
            None => Secrets::read(&Self::kept_secrets(home, name), service)?
                .unwrap_or_default()
                .with(new.all()),
        };
        let missing = service.secrets().iter().filter(|name| secrets.get(name).is_empty());
        let missing = Vec::from_iter(missing.copied()).join(" and ");
        if !missing.is_empty() {
            let place = match &settings.secrets {
                Some(path) => format!("in {}", path.display()),
                None => "in the environment, or in a file given with --secrets".into(),
            };
            return Err(settings.fault(format!("{service} needs {missing} {place}")));
        }
        Ok(Self { name: name.clone(), settings, secrets })
    }

    /// Sets `keys` in the file, if there is one, and checks the whole. Returns the new text too.
    pub fn draft(
        home: &Home,
        name: &Name,
        keys: Vec<(&str, serde_json::Value)>,
        secrets: &Secrets,
    ) -> Result<(Self, String)> {
        let path = Self::file(home, name);
        let text = amend(&files::read(&path)?.unwrap_or_default(), &path, keys)?;
        let gateway = Self::assemble(home, name, parse_toml(text.as_bytes(), &path)?, secrets)?;
        services::adapter(home, &gateway).map(|_| (gateway, text))
    }

    /// Whether they would take each other's messages, as two that poll with one token do.
    pub fn competes_with(&self, other: &Self) -> bool {
        let is_polled = matches!(self.settings.service, Service::Telegram | Service::Slack);
        is_polled && self.name != other.name && self.secrets == other.secrets
    }

    /// Call once its mailbox exists.
    pub fn save(&self, home: &Home, text: &str) -> Result<()> {
        let kept = Self::kept_secrets(home, &self.name);
        match self.settings.secrets {
            Some(_) => files::remove(&kept)?,
            None => self.secrets.save(&kept)?,
        }
        files::make_private_dir(&home.gateways())?;
        files::write(&Self::file(home, &self.name), text.as_bytes())
    }
}

/// Keeps the person's comments and rules. A null changes nothing.
fn amend(bytes: &[u8], path: &Path, keys: Vec<(&str, serde_json::Value)>) -> Result<String> {
    parse_toml::<toml::Table>(bytes, path)?;
    let mut file: DocumentMut = String::from_utf8_lossy(bytes).parse().unwrap_or_default();
    for (key, value) in keys {
        file[key] = match value {
            serde_json::Value::String(text) => toml_edit::value(text),
            serde_json::Value::Bool(flag) => toml_edit::value(flag),
            serde_json::Value::Array(list) => {
                toml_edit::value(Array::from_iter(list.iter().filter_map(|it| it.as_str())))
            }
            _ => continue,
        };
    }
    Ok(file.to_string())
}

#[cfg(test)]
impl Settings {
    pub(crate) fn of(text: &str) -> Self {
        parse_toml(text.as_bytes(), Path::new("test.toml")).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ids_match_however_they_are_written() {
        let phone = Settings::of("\u{feff}service = 'WhatsApp'\r\nallow = ['+49 170-1234']\r\n");
        assert!(phone.allows("491701234") && !phone.allows("49170123"));
        assert_eq!(phone.home_chat().unwrap(), "491701234");
        let numbers = Settings::of("service = 'telegram'\nallow = 42\nchat = -100");
        assert!(numbers.allows("42") && numbers.home_chat().unwrap() == "-100");
        assert!(Settings::of("service = 'email'\nallow = [' A@b.example ']").allows("a@B.example"));
    }

    #[test]
    fn email_cannot_be_made_to_approve() {
        assert!(!Settings::of("service = 'email'").may_approve());
        assert!(Settings::of("service = 'email'\napprove = true").check().is_err());
    }

    #[test]
    fn an_amendment_keeps_comments_and_rules() {
        let earlier =
            "# mine\nservice = \"github\"\n\n[[rules]]\non = \"push\" # why\ntopic = \"ci\"\n";
        let keys = vec![("assignee", json!(["bot"])), ("agent", json!(null))];
        let text = amend(earlier.as_bytes(), Path::new("x"), keys).unwrap();
        assert_eq!(text, earlier.replace("\n\n", "\nassignee = [\"bot\"]\n\n"));
    }
}
