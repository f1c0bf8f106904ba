//! Finds the files of a provider: the user's own, and the built-in one beneath it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use amp_mesh_host::{files, written};
use amp_mesh_protocol::{Error, IoContext, Name, Result, did_you_mean, err};
use serde::Deserialize;

use super::builtin;
use super::file::File;
use super::hooks::Hooks;
use super::mistakes::{FORMAT_HINT, broken};
use super::recogniser::Recogniser;
use super::settings::Settings;

pub(super) fn user_file(name: &str, user_dir: &Path) -> PathBuf {
    user_dir.join(format!("{name}.toml"))
}

pub(super) fn names(user_dir: &Path) -> Vec<String> {
    let own = own_names(user_dir).into_iter().filter(|name| builtin::source(name).is_none());
    builtin::names().map(String::from).chain(own).collect()
}

fn own_names(user_dir: &Path) -> Vec<String> {
    let files = fs::read_dir(user_dir).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(files.filter_map(|file| {
        let name = file.file_name().to_str()?.strip_suffix(".toml")?.to_owned();
        is_name(&name).then_some(name)
    }));
    names.sort_unstable();
    names
}

/// Every file's `unset_env`. Each launch needs them, and should not compile every rule for that.
pub(super) fn markers(user_dir: &Path) -> Vec<String> {
    #[derive(Deserialize)]
    struct Markers {
        unset_env: Vec<String>,
    }
    let of = |source: &str| toml::from_str(source).ok().map(|it: Markers| it.unset_env);
    let of_provider = |name: &String| {
        let own = own_source(name, user_dir);
        of(&own).or_else(|| of(builtin::source(name)?))
    };
    names(user_dir).iter().filter_map(of_provider).flatten().collect()
}

/// One provider's `[hooks]`. A turn waits for each hook, which should not compile any rule either.
pub(super) fn hooks(name: &str, user_dir: &Path) -> Option<Hooks> {
    #[derive(Default, Deserialize)]
    struct Part {
        extends: Option<String>,
        hooks: Option<Hooks>,
    }
    let own = own_source(name, user_dir);
    let Part { extends, hooks } = toml::from_str(&own).unwrap_or_default();
    hooks.or_else(|| {
        toml::from_str::<Part>(builtin::source(extends.as_deref().unwrap_or(name))?).ok()?.hooks
    })
}

/// Empty if the user has no such file, or it is no text.
fn own_source(name: &str, user_dir: &Path) -> String {
    files::read_text(&user_file(name, user_dir)).ok().flatten().unwrap_or_default()
}

/// Also keeps a name from being a path.
fn is_name(name: &str) -> bool {
    name.parse::<Name>().is_ok()
}

pub(super) fn load(name: &str, user_dir: &Path) -> Result<(Recogniser, Settings)> {
    if !is_name(name) {
        return Err(unknown(name, user_dir));
    }
    let path = user_file(name, user_dir);
    let label = path.display().to_string();
    let file = match files::read_bounded(&path) {
        Ok(bytes) => parse_own(name, &label, &bytes)?,
        Err(error) if is_missing(&error) && files::broken_link(&path).is_none() => {
            parse_builtin(name).ok_or_else(|| unknown(name, user_dir))??
        }
        Err(error) => return Err(error).cannot("read", &path),
    };
    file.into_parts().map_err(|cause| err!(BadConfig, "{label}: {cause}").hint(FORMAT_HINT))
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn unknown(name: &str, user_dir: &Path) -> Error {
    let names = names(user_dir);
    let hint = did_you_mean(name, names.iter().map(String::as_str)).unwrap_or_else(|| {
        format!("use one of {}, or describe the program with --idle", names.join(", "))
    });
    err!(InvalidInput, "no provider is named {name:?}").hint(hint)
}

fn parse_builtin(name: &str) -> Option<Result<File>> {
    builtin::source(name).map(|source| File::parse(&format!("the built-in {name}.toml"), source))
}

fn parse_own(name: &str, label: &str, bytes: &[u8]) -> Result<File> {
    let source = written::decode(label, bytes)?;
    let mut own = File::parse(label, &source)?;
    own.check_templates()?;
    let base = match &own.extends {
        Some(base) => {
            let base = parse_builtin(base.get_ref()).ok_or_else(|| {
                let line = written::line_at(&source, base.span().start);
                let known = Vec::from_iter(builtin::names()).join(", ");
                broken(label, line, "extends", "no built-in provider has this name")
                    .hint(format!("use one of {known}"))
            })??;
            base.inheritance()
        }
        None => parse_builtin(name).transpose()?.unwrap_or_default(),
    };
    Ok(own.over(base))
}
