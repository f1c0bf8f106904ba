//! What in a team's files needs the person's trust, and asking for it.

use std::path::Path;

use amp_mesh_crew::profile::{Library, Profile, Scope};
use amp_mesh_crew::team_file::{AgentKeys, TeamFile};
use amp_mesh_crew::trust::{self, Trust};
use amp_mesh_protocol::{Error, ErrorCode, Result};

use crate::context::Context;
use crate::{print, setup};

/// Succeeds if there is nothing to trust, or it is trusted: from before, by `--trust`, or when asked.
pub(super) fn settle(context: &Context, file: &TeamFile, is_given: bool) -> Result<()> {
    let library = Library { home: &context.home, here: file.folder() };
    let (mut commands, mut content) = (Vec::new(), file.text.clone());
    let mut profiles: Vec<Profile> = Vec::new();
    for seat in file.seats.iter().filter(|seat| seat.keys.host.is_none()) {
        commands.extend(
            commands_in(&seat.keys, file.folder())
                .map(|it| format!("{} {it}", seat.table.get_ref())),
        );
        profiles.extend(
            seat.keys
                .profile
                .as_ref()
                .map(|it| file.at(it, library.find(it.get_ref())))
                .transpose()?,
        );
    }
    for (name, keys) in &file.schedules {
        if let Some(script) = &keys.script {
            let path = file.folder().join(script.get_ref());
            content += &file.at(script, trust::digest_of(&path))?.to_string();
            commands.push(format!("the schedule {name} runs {}", path.display()));
        }
        let to = keys.to.get_ref().trim();
        if context.directory().cards().any(|card| card.raw) {
            commands.push(format!(
                "the schedule {name} gives {to} its text, which a raw agent would execute"
            ));
        }
        profiles.extend(library.named(to));
    }
    for profile in profiles.iter().filter(|it| it.scope == Scope::File && it.has_commands()) {
        content += &profile.text;
        commands.push(described(profile));
    }
    let whole = Trust::of(&context.home, &file.path, &content);
    commands.retain(|_| !whole.is_given());
    profiles.retain(|profile| library.check_trust(profile).is_err());
    commands.extend(profiles.iter().map(described));
    commands.dedup();
    if !(commands.is_empty() || is_given) {
        print::note(&format!(
            "{} would run more than the CLIs themselves:\n  {}",
            file.path.display(),
            commands.join("\n  ")
        ));
        if !setup::agrees() {
            let error = Error::new(
                ErrorCode::NotAllowed,
                format!("{} is not trusted", file.path.display()),
            );
            return Err(error.hint("read those files, and run `amp up --trust`"));
        }
    }
    if is_given || !commands.is_empty() {
        whole.give(&context.home)?;
    }
    profiles.iter().try_for_each(|profile| library.trust(profile))
}

fn described(profile: &Profile) -> String {
    let path = profile.path.as_deref().unwrap_or(Path::new(""));
    format!("{} sets commands or options, or replaces a stricter profile", path.display())
}

fn commands_in(keys: &AgentKeys, folder: &Path) -> impl Iterator<Item = String> {
    let dir = keys.dir.as_ref().and_then(|dir| folder.join(dir.get_ref()).canonicalize().ok());
    let parts = [
        (!keys.command.is_empty()).then(|| format!("runs {:?}", keys.command)),
        (!keys.args.is_empty()).then(|| format!("gets the arguments {:?}", keys.args)),
        (!keys.env.is_empty()).then(|| format!("gets the variables {:?}", keys.env)),
        dir.filter(|dir| !dir.starts_with(folder)).map(|dir| format!("works in {}", dir.display())),
    ];
    parts.into_iter().flatten()
}
