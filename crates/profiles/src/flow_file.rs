//! One of CAO's flows: Markdown with front matter, whose body is the text of a schedule.

use std::path::{Path, PathBuf};

use amp_mesh_protocol::{Error, IoContext, Name, Result, err};
use amp_mesh_team::schedule::cao;

use crate::front_matter::{self, Place, spelling};
use crate::text;

const FORMAT_HINT: &str =
    "a flow has `name`, `schedule` and `agent_profile`, and may have `provider` and `script`";

pub struct FlowFile {
    pub name: Name,
    /// Standard cron.
    pub cron: String,
    pub profile: String,
    pub provider: Option<String>,
    pub script: Option<PathBuf>,
    pub text: String,
    pub warnings: Vec<String>,
    label: String,
    places: Vec<Place>,
    text_line: usize,
}

impl FlowFile {
    pub fn load(file: &Path) -> Result<Self> {
        let label = file.display().to_string();
        let whole = text::read(file, text::FILE_BYTES)?;
        if !front_matter::is_in(&whole) {
            return Err(err!(BadConfig, "{label}, line 1: no `---` starts the front matter")
                .hint(FORMAT_HINT));
        }
        let (mut fields, body) = front_matter::split(&label, &whole, FORMAT_HINT)?;
        let (provider, script) = (fields.text("provider")?, fields.text("script")?);
        let mut required = |key: &str| {
            let missing = err!(BadConfig, "{label}, line 1: the front matter has no `{key}`");
            fields.text(key)?.ok_or(missing.hint(FORMAT_HINT))
        };
        let (name, schedule, profile) =
            (required("name")?, required("schedule")?, required("agent_profile")?);
        let (cron, mut warnings) =
            cao::translate(&schedule.0).map_err(|it| schedule.1.blame(it))?;
        warnings.extend(fields.rest().map(|it| format!("the key `{}` is ignored", it.place.key)));
        let places = [&name, &schedule, &profile].into_iter().chain(&provider).chain(&script);
        let places = places.map(|(_, place)| place.clone()).collect();
        let folder = std::path::absolute(file).cannot("find", file)?.with_file_name("");
        Ok(Self {
            name: name.0.parse().map_err(|error| name.1.blame(error))?,
            cron,
            profile: profile.0,
            provider: provider.map(|it| it.0),
            script: script.map(|it| folder.join(it.0)),
            text: body.trim().into(),
            warnings,
            label,
            text_line: text::line_at(&whole, whole.len() - body.trim_start().len()),
            places,
        })
    }

    pub fn blame_text(&self, error: Error) -> Error {
        error.about(format!("{}, line {}", self.label, self.text_line))
    }

    /// Points `error` at the line of `key`.
    pub fn blame(&self, key: &str, error: Error) -> Error {
        let place = self.places.iter().find(|place| spelling(&place.key) == spelling(key));
        place.map_or(error.clone(), |place| place.blame(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "---\nname: nightly\nschedule: 0 9 * * mon\nagent_profile: developer\nscript: go.sh\n---\nGo.";

    fn load(text: &str) -> Result<FlowFile> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        FlowFile::load(file.path())
    }

    #[test]
    fn a_flow_reads_the_same_however_its_keys_are_typed() {
        for (from, to) in [("agent_profile", "AgentProfile"), (": ", ":\u{a0}"), (":", "\u{a0}:")] {
            let flow = load(&CLEAN.replace(from, to)).unwrap();
            assert_eq!((&*flow.cron, &*flow.profile), ("0 9 * * mon", "developer"));
            assert!(flow.script.unwrap().ends_with("go.sh") && flow.warnings.is_empty());
        }
    }

    #[test]
    fn an_error_names_its_line_and_its_cause() {
        for (from, to, expected) in [
            ("---", "—", "line 1: no `---` starts"),
            ("script: go.sh", "Name: other", "line 5, key `Name`: it repeats line 2"),
            ("nightly", "1.10", "line 2, key `name`: YAML reads"),
            ("go.sh", "“go.sh”", "line 5, key `script`: \"“go.sh”\" starts with the typographic"),
        ] {
            let error = load(&CLEAN.replace(from, to)).err().unwrap();
            assert!(error.message.contains(expected), "{error}");
        }
    }
}
