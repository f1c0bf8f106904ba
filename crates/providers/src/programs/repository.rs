//! The files that git tracks where an agent works.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Invocation;

/// Each file's path from the top of the repository, and its bare name unless that could be a word.
pub fn tracked_files(directory: PathBuf) -> BTreeSet<String> {
    // `core.fsmonitor` runs a command, and the agent may have written the repository's settings.
    let command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--full-name", ":/"];
    let git =
        Invocation { directory, command: command.map(Into::into).into(), ..Invocation::neutral() };
    let listed = git.run(&[]).ok().filter(|it| it.ok).map(|it| it.output).unwrap_or_default();
    let paths = listed.split_terminator('\0');
    let names = paths.clone().filter_map(|path| path.rsplit('/').next());
    paths.chain(names.filter(|name| name.contains(['.', '_', '-']))).map(Into::into).collect()
}
