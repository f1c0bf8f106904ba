//! A gateway's tokens and passwords. No error or log line quotes one.

use std::collections::BTreeMap;
use std::path::Path;

use amp_mesh_host::files;
use amp_mesh_host::written::with_home;
use amp_mesh_protocol::{Error, ErrorCode, Result};

use crate::Service;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets(BTreeMap<String, String>);

impl Secrets {
    /// Those of `service` that are set.
    pub fn in_environment(service: Service) -> Self {
        let variable = |name: &&str| Some((name.to_string(), std::env::var(name).ok()?));
        Self::default().with(service.secrets().iter().filter_map(variable))
    }

    /// The `path` is never quoted, in case a secret was given in its place.
    pub(crate) fn in_file(base: &Path, path: &Path, service: Service) -> Result<Self> {
        let path = base.join(with_home(path));
        if path.exists() && (!path.is_file() || path.starts_with("/dev/stdin")) {
            return Err(Error::new(ErrorCode::BadConfig, "the file of secrets is no regular file")
                .hint(
                    "it is read again later; without a file, set the secrets in the environment",
                ));
        }
        Self::read(&path, service)?.ok_or_else(|| {
            Error::new(ErrorCode::BadConfig, "the file of secrets does not exist")
                .hint("--secrets takes the path of a file, never a secret itself")
        })
    }

    /// `None` if there is no such file.
    pub(crate) fn read(path: &Path, service: Service) -> Result<Option<Self>> {
        let Some(bytes) = files::read(path)? else { return Ok(None) };
        let text = String::from_utf8(bytes).map_err(|_| {
            Error::new(ErrorCode::BadConfig, format!("{} is not saved as UTF-8", path.display()))
                .hint("save it again as plain UTF-8 text")
        })?;
        Ok(Some(Self::parse(&text, service)))
    }

    /// Lines of `NAME=value`, or the bare value for a service that has one secret. Nothing is
    /// expanded, since a password may hold any character.
    fn parse(text: &str, service: Service) -> Self {
        let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim);
        let lines = Vec::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with('#')));
        let assignment = |line: &&str| {
            let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
            let name = name.trim().to_uppercase();
            let value = plain(&name, value);
            name.bytes()
                .all(|it| it.is_ascii_alphanumeric() || it == b'_')
                .then(|| (name, value.into()))
        };
        let all = Self::default().with(lines.iter().filter_map(assignment));
        // Base64 may end in `=`, but has nothing after it.
        let is_bare = all.0.values().all(|value| value.bytes().all(|byte| byte == b'='));
        match (service.secrets(), &lines[..]) {
            ([name], [only]) if is_bare && !only.to_uppercase().contains(name) => {
                Self::default().with([(name.to_string(), plain(name, only).into())])
            }
            _ => all,
        }
    }

    #[must_use]
    pub(crate) fn with(mut self, more: impl IntoIterator<Item = (String, String)>) -> Self {
        let more = more.into_iter().map(|(name, value)| (name, value.trim().to_owned()));
        self.0.extend(more.filter(|(_, value)| !value.is_empty()));
        self
    }

    pub(crate) fn save(&self, path: &Path) -> Result<()> {
        let lines = self.0.iter().map(|(name, value)| format!("{name}='{value}'\n"));
        files::write(path, lines.collect::<String>().as_bytes())
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (String, String)> + use<> {
        self.0.clone().into_iter()
    }

    /// Empty if it is absent.
    pub(crate) fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// For text from a service or a library, which may quote what it was given.
    pub(crate) fn redact(&self, text: &str) -> String {
        self.0.values().fold(text.into(), |text, secret| text.replace(secret, "[secret]"))
    }
}

/// Without quotes, and without a comment after them or after a token, which has no blanks.
fn plain<'a>(name: &str, value: &'a str) -> &'a str {
    let value = value.trim();
    let unquoted = |quote: char| {
        let rest = value.strip_prefix(quote)?;
        let commented = || rest.split_once(quote).filter(|it| it.1.trim_start().starts_with('#'));
        rest.strip_suffix(quote).or_else(|| Some(commented()?.0))
    };
    let bare =
        || value.split_once(" #").filter(|_| name.ends_with("_TOKEN") || name.ends_with("_URL"));
    unquoted('"').or(unquoted('\'')).or_else(|| Some(bare()?.0)).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_is_saved() {
        for text in [
            "EMAIL_PASSWORD=pa$s #w\\ord",
            "\u{feff}# mine\r\n\r\nexport email_password = 'pa$s #w\\ord' \r\nOTHER=1\r\n",
            "EMAIL_PASSWORD=\"pa$s #w\\ord\"\r",
            "\u{feff}pa$s #w\\ord\r\n",
        ] {
            let secrets = Secrets::parse(text, Service::Email);
            assert_eq!(secrets.get("EMAIL_PASSWORD"), "pa$s #w\\ord", "{text:?}");
        }
    }

    #[test]
    fn quotes_and_comments_are_no_part_of_a_token() {
        for text in [
            "TELEGRAM_BOT_TOKEN=1:A # mine",
            "TELEGRAM_BOT_TOKEN=\"1:A\" # it's mine",
            "'1:A'",
            "1:A # mine",
        ] {
            assert_eq!(
                Secrets::parse(text, Service::Telegram).get("TELEGRAM_BOT_TOKEN"),
                "1:A",
                "{text}"
            );
        }
    }

    #[test]
    fn a_bare_value_may_hold_an_equals_sign_and_a_misnamed_one_is_not_taken() {
        for bare in ["whsec_YWJj=", "whsec_YQ==", "https://example.com/?sig=a"] {
            assert_eq!(Secrets::parse(bare, Service::GitHub).get("WEBHOOK_SECRET"), bare);
        }
        for wrong in ["WEBHOOK_SECRTE=abc", "WEBHOOK_SECRET=", ""] {
            assert_eq!(Secrets::parse(wrong, Service::GitHub).get("WEBHOOK_SECRET"), "");
        }
    }
}
