//! A project is a team file. The names of its agents, roles, topics and schedules are its own.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Name, Result, err};

/// The usual name of a team file.
pub const TEAM_FILE: &str = "amp.toml";

/// Leaves room in a name for what it qualifies.
const NAME_CHARS: usize = 24;

#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub struct Project {
    pub name: Name,
    /// The path of its team file, which is what tells it from other projects.
    pub file: String,
}

impl PartialEq for Project {
    fn eq(&self, other: &Self) -> bool {
        self.file == other.file
    }
}

/// Something that has a name, in a project or in none.
#[derive(Clone, Debug, PartialEq)]
pub struct Named<T> {
    pub project: Option<Project>,
    pub name: Name,
    pub value: T,
}

impl Project {
    /// Named after the folder of an `amp.toml`, and otherwise after the file.
    pub fn of_file(file: &Path) -> Self {
        let stem = match file.ends_with(TEAM_FILE) {
            true => file.parent().and_then(Path::file_name),
            false => file.file_stem(),
        };
        let stem = stem.unwrap_or_default().to_string_lossy();
        let stem = stem.replace(|ch: char| !ch.is_ascii_alphanumeric(), "-");
        let stem = format!("{:.NAME_CHARS$}", stem.trim_start_matches('-'));
        let name = stem.trim_end_matches('-').parse().unwrap_or_else(|_| Name::project());
        Self { name, file: file.display().to_string() }
    }

    pub fn folder(&self) -> &Path {
        Path::new(&self.file).parent().unwrap_or(Path::new("/"))
    }

    /// What one of its names is called from anywhere, such as `shop-lead`.
    pub fn qualify(&self, name: &Name) -> String {
        format!("{}-{name}", self.name)
    }

    /// Whether things of these two owners may meet, which they do unless both are projects that differ.
    pub fn meets(one: Option<&Self>, other: Option<&Self>) -> bool {
        one.zip(other).is_none_or(|(one, other)| one == other)
    }
}

impl<T> Named<T> {
    /// What somebody in the project `asker` means by `wanted`: their own, else one that is in no
    /// project, else the only one. Fails with the choices if several projects have it.
    pub fn choose(all: Vec<Self>, wanted: &Name, asker: Option<&Project>) -> Result<Option<Self>> {
        let rank = |it: &Self| match &it.project {
            owner if it.name == *wanted && owner.as_ref() == asker => Some(0),
            None if it.name == *wanted => Some(1),
            Some(project) if project.qualify(&it.name) == wanted.as_str() => Some(2),
            _ => (it.name == *wanted).then_some(3),
        };
        let Some(best) = all.iter().filter_map(rank).min() else { return Ok(None) };
        let mut found = Vec::from_iter(all.into_iter().filter(|it| rank(it) == Some(best)));
        let qualified = |it: &Self| Some(it.project.as_ref()?.qualify(&it.name));
        let mut choices = Vec::from_iter(found.iter().filter_map(qualified));
        choices.sort();
        choices.dedup();
        if choices.len() > 1 {
            let choices = choices.join(" or ");
            return Err(err!(AmbiguousId, "several projects have a \"{wanted}\"")
                .hint(format!("write {choices}, or run this in that project's directory")));
        }
        Ok(found.pop())
    }

    /// Whether `asker` has come upon another project's by its bare name.
    pub fn is_strangers(&self, wanted: &Name, asker: Option<&Project>) -> bool {
        self.name == *wanted && !Project::meets(self.project.as_ref(), asker)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn project(name: &str) -> Option<Project> {
        (!name.is_empty()).then(|| Project::of_file(&Path::new("/").join(name).join(TEAM_FILE)))
    }

    fn choose(owners: &[&'static str], wanted: &str, asker: &str) -> Result<Option<&'static str>> {
        let named =
            |&value| Named { project: project(value), name: "lead".parse().unwrap(), value };
        let all = owners.iter().map(named).collect();
        Ok(Named::choose(all, &wanted.parse().unwrap(), project(asker).as_ref())?
            .map(|it| it.value))
    }

    #[test]
    fn a_bare_name_is_ones_own_and_elsewhere_works_only_while_it_is_unique() {
        assert_eq!(choose(&["blog", "shop"], "lead", "shop"), Ok(Some("shop")));
        assert_eq!(choose(&["blog", "shop"], "blog-lead", "shop"), Ok(Some("blog")));
        assert_eq!(choose(&["blog"], "lead", ""), Ok(Some("blog")));
        assert_eq!(choose(&["blog", ""], "lead", "shop"), Ok(Some("")));
        assert_eq!(choose(&["blog"], "other", ""), Ok(None));
        let refusal = choose(&["shop", "blog"], "lead", "").unwrap_err();
        assert!(refusal.with_hint().contains("blog-lead or shop-lead"), "{refusal}");
    }

    #[test]
    fn any_folder_gives_a_name() {
        for (file, name) in [
            ("/My App/amp.toml", "my-app"),
            ("/app/teams/review.toml", "review"),
            ("/.日本/amp.toml", "project"),
            ("/amp.toml", "project"),
        ] {
            assert_eq!(Project::of_file(Path::new(file)).name.as_str(), name);
        }
    }
}
