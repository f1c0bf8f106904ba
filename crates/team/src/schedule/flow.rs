//! What a schedule is to do, and when.

use std::path::PathBuf;
use std::time::Duration;

use amp_mesh_protocol::{Content, Digest, MessageId, Name, Project, Result, Timestamp};
use serde::{Deserialize, Serialize};

use super::calendar::Calendar;
use super::template::{self, Variables};
use super::timer::{Missed, Overlap};
use crate::job::Target;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub name: Name,
    pub calendar: Calendar,
    /// The target, as it was written.
    pub to: String,
    pub target: Target,
    pub text: String,
    /// The person has seen the text, or its owner wrote it, so a raw agent may execute it.
    pub runnable: bool,
    pub variables: Variables,
    pub script: Option<Script>,
    pub missed: Missed,
    pub overlap: Overlap,
    /// The time that each run may take.
    pub deadline: Duration,
    #[serde(default)]
    pub has_default_deadline: bool,
    #[serde(default)]
    pub project: Option<Project>,
    /// The name that it has in its project, if another project had taken that.
    #[serde(default)]
    pub own_name: Option<Name>,
    /// It gives no task, and mails its owner amp's report on so much time.
    #[serde(default)]
    pub report: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub path: PathBuf,
    /// If set, the script runs only while it has this content, which the person has trusted.
    pub digest: Option<Digest>,
    #[serde(rename = "surroundings")]
    pub caller_setup: MessageId,
}

/// What is to be done before a run.
#[derive(Clone, Debug)]
pub struct Check {
    pub flow: Name,
    pub run: MessageId,
    pub preparation: Preparation,
}

#[derive(Clone, Debug)]
pub enum Preparation {
    Script(Script),
    Report(Duration),
}

impl Flow {
    /// With the usual rules, no variables and no script.
    pub fn new(
        name: Name,
        calendar: Calendar,
        to: String,
        target: Target,
        text: String,
        deadline: Duration,
    ) -> Self {
        Self {
            name,
            calendar,
            to,
            target,
            text,
            runnable: false,
            variables: Variables::new(),
            script: None,
            missed: Missed::default(),
            overlap: Overlap::default(),
            deadline,
            has_default_deadline: true,
            project: None,
            own_name: None,
            report: None,
        }
    }

    pub(super) fn preparation(&self) -> Option<Preparation> {
        self.report.map(Preparation::Report).or(self.script.clone().map(Preparation::Script))
    }

    /// Fills in the text at `now`. A script's `output` wins over the flow's own variables.
    pub fn text_at(&self, now: Timestamp, output: Variables) -> Result<String> {
        let local = self.calendar.local(now);
        let built_in = [("date", "%Y-%m-%d"), ("time", "%H:%M"), ("weekday", "%A")];
        let values =
            built_in.map(|(name, format)| (name.into(), local.strftime(format).to_string()));
        let mut all = Variables::from(values);
        template::overlay(&mut all, self.variables.clone());
        template::overlay(&mut all, output);
        let text = template::fill(&self.text, &all)?;
        Content::text(text.as_str()).validate().map(|()| text)
    }
}
