//! The team files that `amp up` has started on this host, and the addresses of their agents.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use amp_mesh_protocol::{Address, MessageId, Name, Named, Project, Result, TEAM_FILE};
use serde::{Deserialize, Serialize};

use crate::{Directory, Home, files};

#[derive(Default, Serialize, Deserialize)]
pub struct Projects(pub Vec<StartedProject>);

#[derive(Serialize, Deserialize)]
pub struct StartedProject {
    #[serde(flatten)]
    pub project: Project,
    /// The address of each agent, by the name that the file gives it.
    pub agents: BTreeMap<Name, Address>,
    #[serde(default)]
    pub roles: BTreeSet<Name>,
}

/// Kept beside an agent that a team file has started.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub file: String,
    /// A digest of the agent's keys in the team file, and of its profile.
    pub launch: MessageId,
}

impl Origin {
    /// The name of the file in the agent's mailbox directory.
    pub const FILE: &str = "team.json";

    pub fn of(home: &Home, name: &Name) -> Result<Option<Self>> {
        files::read_json(&home.mailbox(name).path().join(Self::FILE))
    }
}

impl Projects {
    pub fn load(home: &Home) -> Result<Self> {
        let hint = "delete it, and run `amp up` in each project";
        Ok(files::read_json(&home.projects()).map_err(|it| it.hint(hint))?.unwrap_or_default())
    }

    pub fn save(&self, home: &Home) -> Result<()> {
        files::write_json(&home.projects(), self)
    }

    /// The entry for a team file, which is added under a name that no other has if need be.
    pub fn entry(&mut self, file: &Path) -> &mut StartedProject {
        let project = self.of_file(file);
        let index = self.0.iter().position(|it| it.project == project).unwrap_or_else(|| {
            self.0.push(StartedProject {
                project,
                agents: BTreeMap::new(),
                roles: BTreeSet::new(),
            });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    /// The project of a team file, whether that has been started or not.
    pub fn of_file(&self, file: &Path) -> Project {
        let mut project = Project::of_file(file);
        if let Some(known) = self.0.iter().find(|it| it.project == project) {
            return known.project.clone();
        }
        let stem = project.name.clone();
        let numbered = (2..).flat_map(|number| format!("{stem}-{number}").parse());
        let mut names = std::iter::once(stem.clone()).chain(numbered);
        let is_free = |name: &Name| self.0.iter().all(|it| it.project.name != *name);
        project.name = names.find(is_free).unwrap_or(project.name);
        project
    }

    /// The project whose file is nearest at or above `directory`. Of several team files in one folder,
    /// only an `amp.toml` counts.
    pub fn around(&self, directory: &Path) -> Option<Project> {
        directory.ancestors().find_map(|folder| {
            let usual = folder.join(TEAM_FILE);
            if usual.is_file() {
                return Some(self.of_file(&usual));
            }
            let mut here = self.0.iter().filter(|it| it.project.folder() == folder);
            here.next().filter(|_| here.next().is_none()).map(|it| it.project.clone())
        })
    }

    /// The projects' agents that `is_wanted` picks and that still exist, by the names in their files.
    pub fn agents(
        &self,
        home: &Home,
        is_wanted: impl Fn(&Project, &Name, &Address) -> bool,
    ) -> Vec<Named<Address>> {
        let mut found = Vec::new();
        for StartedProject { project, agents, .. } in &self.0 {
            let is_still_its = |address: &Address| match address.host {
                Some(_) => Directory(home).find(address).is_ok(),
                // The name may have been freed and taken again. One that cannot be read stays ours.
                None => Origin::of(home, &address.name)
                    .map_or(true, |origin| origin.is_some_and(|it| it.file == project.file)),
            };
            let wanted = agents.iter().filter(|(name, address)| is_wanted(project, name, address));
            found.extend(wanted.filter(|it| is_still_its(it.1)).map(|(name, address)| Named {
                project: Some(project.clone()),
                name: name.clone(),
                value: address.clone(),
            }));
        }
        found
    }

    /// The project that has started the agent at `address`, or one of the agents that led to its hire.
    pub fn of_agent(&self, home: &Home, address: &Address) -> Option<Project> {
        let parent = |child: &Address| {
            let parent = Directory(home).find(child).ok()?.lineage?.parent?;
            Some(Directory(home).recognise(&parent).ok()?.party().address)
        };
        let mut line = std::iter::successors(Some(address.clone()), parent);
        (!self.0.is_empty()).then_some(())?;
        line.find_map(|address| self.agents(home, |_, _, it| *it == address).pop()?.project)
    }
}
