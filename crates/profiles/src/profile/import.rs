//! Copies profiles, CAO's among them, to where amp finds them.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use amp_mesh_host::files;
use amp_mesh_protocol::{IoContext, Result};
use regex::{Captures, Regex};

use super::library::{is_markdown, markdown_in, read};
use super::{Library, Profile, Scope, stray_keys};
use crate::{front_matter, text};

const DEEPEST_FOLDER: usize = 8;

pub struct Imported {
    pub profile: Profile,
    /// Where a different profile of that name was moved to.
    pub replaced: Option<PathBuf>,
}

/// Returns the profiles below `path` if it is a folder, and otherwise `path` itself.
pub fn files_in(path: &Path) -> Vec<PathBuf> {
    fn search(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) {
        // An unreadable folder is listed, so that importing it fails and reports the cause.
        let Ok(paths) = files::list(folder) else { return found.push(folder.into()) };
        for path in paths {
            let hidden = path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
            if path.is_dir() && !hidden && depth < DEEPEST_FOLDER {
                search(&path, depth + 1, found);
            } else if is_markdown(&path) && seems_a_profile(&path, depth) {
                found.push(path);
            }
        }
    }
    if !path.is_dir() {
        return vec![path.into()];
    }
    let mut found = Vec::new();
    search(path, 0, &mut found);
    found.sort();
    found
}

/// Folders of profiles also hold manuals, skills and flows.
fn seems_a_profile(file: &Path, depth: usize) -> bool {
    let is_named = |name| file.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(name));
    // An unreadable file counts as a profile, so that importing it reports the error.
    let Ok(text) = read(file).and_then(|bytes| text::decode("", &bytes)) else {
        return !is_named("readme");
    };
    let document = front_matter::split("", &text, "");
    let is_flow = document.is_ok_and(|(fields, _)| fields.get("agent_profile").is_some());
    let has_keys = front_matter::is_in(&text) || stray_keys::check("", &text, &text).is_err();
    (has_keys || depth == 0 || is_named("agent"))
        && !(is_flow || is_named("readme") || is_named("skill"))
}

impl Library<'_> {
    /// Copies `file` into the user's profiles, or the `project`'s, which need [trust](Self::trust).
    pub fn import(&self, file: &Path, project: bool) -> Result<Imported> {
        let mut text = text::read(file, text::FILE_BYTES)?;
        // CAO's variables may be secrets, so they are not put into a project's shared files.
        if !project && let Some(variables) = caos_variables()? {
            text = substitute(&text, &variables);
        }
        let (scope, folder) = match project {
            true => (Scope::Project, self.project_folder()),
            false => (Scope::User, self.home.profiles()),
        };
        let profile = Profile::parse(file, scope, text.as_bytes())?;
        // A file whose name differs only in case could hide a new one beside it.
        let name = format!("{}.md", profile.name);
        let is_namesake =
            |file: &PathBuf| file.file_name().is_some_and(|it| it.eq_ignore_ascii_case(&name));
        let path =
            markdown_in(&folder)?.into_iter().find(is_namesake).unwrap_or(folder.join(&name));
        fs::create_dir_all(&folder).cannot("create", &folder)?;
        let earlier = files::read(&path)?.filter(|earlier| earlier != text.as_bytes());
        let replaced = earlier.map(|earlier| back_up(&path, &earlier)).transpose()?;
        files::write(&path, text.as_bytes())?;
        Ok(Imported { profile: Profile::parse(&path, scope, text.as_bytes())?, replaced })
    }
}

fn back_up(path: &Path, content: &[u8]) -> Result<PathBuf> {
    let mut number = 1;
    loop {
        let backup = path.with_extension(format!("md.{number}.bak"));
        if !backup.exists() {
            return files::write(&backup, content).map(|()| backup);
        }
        number += 1;
    }
}

/// What `cao env set` has stored, which CAO puts into a profile whenever it reads one.
fn caos_variables() -> Result<Option<HashMap<String, String>>> {
    let usual = || Some(std::env::home_dir()?.join(".aws/cli-agent-orchestrator"));
    let home = std::env::var_os("CAO_HOME_DIR").map(PathBuf::from).or_else(usual);
    let text = home.map(|home| files::read_text(&home.join(".env"))).transpose()?.flatten();
    Ok(text.map(|text| dotenvy::from_read_iter(text.as_bytes()).flatten().collect()))
}

/// Replaces `$NAME` and `${NAME}` where the name is known, and turns `$$` into `$`.
pub(super) fn substitute(text: &str, variables: &HashMap<String, String>) -> String {
    let pattern = Regex::new(r"(?-u)\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})");
    let replace = |found: &Captures| match found.get(1).or(found.get(2)) {
        Some(name) => variables.get(name.as_str()).map_or(&found[0], String::as_str).to_owned(),
        None => "$".into(),
    };
    pattern.expect("the pattern is valid").replace_all(text, replace).into_owned()
}
