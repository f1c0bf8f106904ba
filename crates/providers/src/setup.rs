//! A change to a program's own configuration without which it cannot take our hooks and tools.
//! It is made once, and only when the person asks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use amp_mesh_protocol::{Result, err};
use serde::{Deserialize, Serialize};

use super::template::Template;
use crate::programs::Invocation;

/// The `[setup]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Steps {
    /// Tells the person what will be written.
    pub(super) about: Template,
    /// Gives `true` once the set-up is in place.
    pub(super) done: Template,
    /// `apply` and `undo` give one line of arguments for each run of the program.
    pub(super) apply: Template,
    pub(super) undo: Template,
}

#[derive(Serialize)]
struct Variables<'a> {
    env: BTreeMap<&'a str, &'a str>,
    files: &'a Path,
    events: &'a [&'a str],
}

impl Steps {
    pub(super) fn is_done(&self, base_invocation: &Invocation) -> bool {
        let variables = BTreeMap::from([("env", base_invocation.readable_variables())]);
        self.done.is_true(&variables) == Some(true)
    }
}

/// A provider's set-up, for the user who runs us.
pub struct Setup<'a> {
    pub(super) steps: &'a Steps,
    pub(super) events: Vec<&'a str>,
    pub(super) program: Invocation,
    /// The directory for the files that the set-up writes.
    pub(super) files: PathBuf,
}

impl Setup<'_> {
    pub fn about(&self) -> Result<String> {
        self.steps.about.text(&self.variables())
    }

    pub fn is_done(&self) -> bool {
        self.steps.is_done(&self.program)
    }

    /// Leaves nothing half made if a command fails.
    pub fn apply(&self) -> Result<()> {
        let was_done = self.is_done();
        self.perform(&self.steps.apply).inspect_err(|_| {
            if !was_done {
                let _ = self.undo();
            }
        })
    }

    pub fn undo(&self) -> Result<()> {
        self.perform(&self.steps.undo)?;
        let _ = std::fs::remove_dir_all(&self.files);
        Ok(())
    }

    fn variables(&self) -> Variables<'_> {
        let env = self.program.readable_variables();
        Variables { env, files: &self.files, events: &self.events }
    }

    fn perform(&self, template: &Template) -> Result<()> {
        let (text, wishes) =
            template.render_with_effects(&self.variables(), &self.files, self.program.clone())?;
        wishes.write_files()?;
        let mut program = self.program.clone();
        program.variables.extend(wishes.variables.iter().map(|(k, v)| (k.into(), v.into())));
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let outcome = program.run(&template.split(line)?)?;
            if !outcome.ok {
                let command = format!("{} {line}", program.command.join(" "));
                return Err(err!(LaunchFailed, "`{command}` failed: {}", outcome.output.trim())
                    .hint("run the command by hand to see what it needs"));
            }
        }
        Ok(())
    }
}
