//! Finding a program on a search path.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use amp_mesh_host::daemon;
use amp_mesh_protocol::{Error, err};

/// The executable that `program` names, on `search_path` or else on our `PATH`. The search skips
/// our own executable, because one agent's program is called `amp` too.
pub fn find(program: &Path, search_path: Option<&OsStr>) -> Option<PathBuf> {
    let ours = daemon::executable().canonicalize().ok();
    search(program, search_path, |found| found.canonicalize().ok() != ours)
}

/// The executable that a shell would run, even if it is our own.
pub fn find_first(program: &Path, search_path: Option<&OsStr>) -> Option<PathBuf> {
    search(program, search_path, |_| true)
}

fn search(
    program: &Path,
    search_path: Option<&OsStr>,
    wanted: impl Fn(&Path) -> bool,
) -> Option<PathBuf> {
    let runnable = |path: &PathBuf| {
        path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    let found = match program.components().count() {
        1 => std::env::split_paths(&search_path.map(Into::into).or(std::env::var_os("PATH"))?)
            .map(|directory| directory.join(program))
            .find(|path| runnable(path) && wanted(path)),
        _ => Some(program.to_owned()).filter(runnable),
    };
    std::path::absolute(found?).ok()
}

pub fn not_found(program: &str) -> Error {
    err!(LaunchFailed, "cannot run {program:?}: command not found")
        .hint("install it, or check PATH and that the file is executable")
}
