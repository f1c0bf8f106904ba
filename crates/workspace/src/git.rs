//! Runs the user's own git.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use amp_mesh_protocol::{IoContext, Result, err};
use tokio::process::Command;

/// Long enough to check out a very large repository.
pub(crate) const GIT_ENDS_WITHIN: Duration = Duration::from_secs(600);

/// Inherited from a git hook, these would point git at another checkout.
const GIT_VARIABLES: [&str; 4] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"];

pub(crate) async fn git(
    directory: &Path,
    arguments: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Result<String> {
    git_allowing(0, directory, arguments).await
}

/// Like [`git`], but exit `code` also counts as success.
pub(crate) async fn git_allowing(
    code: i32,
    directory: &Path,
    arguments: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Result<String> {
    git_with_stdin(Stdio::null(), code, directory, arguments).await
}

pub(crate) async fn git_with_stdin(
    stdin: Stdio,
    code: i32,
    directory: &Path,
    arguments: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Result<String> {
    let mut command = Command::new("git");
    command.arg("-C").arg(directory).args(arguments).stdin(stdin).kill_on_drop(true);
    for variable in GIT_VARIABLES {
        command.env_remove(variable);
    }
    let failed = |cause: &str| err!(Other, "git failed in {}: {cause}", directory.display());
    let output = tokio::time::timeout(GIT_ENDS_WITHIN, command.output()).await;
    let output = output.map_err(|_| failed("it took too long"))?.cannot("run", Path::new("git"))?;
    if !output.status.success() && output.status.code() != Some(code) {
        let complaint = String::from_utf8_lossy(&output.stderr);
        let fatal = complaint.lines().find_map(|line| line.strip_prefix("fatal: "));
        return Err(failed(fatal.unwrap_or(complaint.trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
