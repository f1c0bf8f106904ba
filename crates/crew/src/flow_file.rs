//! One of CAO's flows: Markdown with front matter, whose body is the text of a schedule.

use std::path::{Path, PathBuf};

use amp_mesh_patterns::team::schedule::cao;
use amp_mesh_protocol::{Error, ErrorCode, IoContext, Name, Result};
use serde_json::Value;

use crate::profile::Place;
use crate::profile::front_matter::{self, Document};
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
        let Document { keys, body } =
            front_matter::split(&label, &whole).map_err(|it| it.hint(FORMAT_HINT))?;
        let field =
            |key: &str| match keys.iter().find(|(place, _)| place.key.eq_ignore_ascii_case(key)) {
                None | Some((_, Value::Null)) => Ok(None),
                Some((place, Value::String(text))) => Ok(Some((text.trim().to_owned(), place))),
                Some((place, Value::Number(number))) => Ok(Some((number.to_string(), place))),
                Some((place, _)) => Err(place.broken("expected text").hint(FORMAT_HINT)),
            };
        let required = |key: &str| {
            let message = format!("{label}, line 1: the front matter has no `{key}`");
            field(key)?.ok_or_else(|| Error::new(ErrorCode::BadConfig, message).hint(FORMAT_HINT))
        };
        let (name, schedule) = (required("name")?, required("schedule")?);
        let (cron, mut warnings) =
            cao::translate(&schedule.0).map_err(|it| placed(schedule.1, it))?;
        let known = ["name", "schedule", "agent_profile", "provider", "script"];
        let others = keys.iter().filter(|(place, _)| !known.contains(&&*place.key.to_lowercase()));
        warnings.extend(others.map(|(place, _)| format!("the key `{}` is ignored", place.key)));
        let folder = std::path::absolute(file).cannot("find", file)?.with_file_name("");
        Ok(Self {
            name: name.0.parse().map_err(|error| placed(name.1, error))?,
            cron,
            profile: required("agent_profile")?.0,
            provider: field("provider")?.map(|it| it.0),
            script: field("script")?.map(|it| folder.join(it.0)),
            text: body.trim().into(),
            warnings,
            label: label.clone(),
            text_line: 1 + whole[..whole.len() - body.trim_start().len()].matches('\n').count(),
            places: keys.iter().map(|(place, _)| place.clone()).collect(),
        })
    }

    pub fn blame_text(&self, error: Error) -> Error {
        Error { message: format!("{}, line {}: {error}", self.label, self.text_line), ..error }
    }

    /// Points `error` at the line of `key`.
    pub fn blame(&self, key: &str, error: Error) -> Error {
        let place = self.places.iter().find(|place| place.key.eq_ignore_ascii_case(key));
        place.map_or(error.clone(), |place| placed(place, error))
    }
}

fn placed(place: &Place, error: Error) -> Error {
    place.broken(&error).hint(error.hint.unwrap_or_else(|| FORMAT_HINT.into()))
}
