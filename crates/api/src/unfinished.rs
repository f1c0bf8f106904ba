//! Lets the repeat of an interrupted `amp handoff` or `amp assign` take up the same task.
//!
//! While such a command runs, it holds a lock on a file that is named after what it asks for and has
//! its task's id. It deletes the file when it ends in any orderly way.

use amp_mesh_tasks::task::{State, Task};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use amp_mesh_host::files;
use amp_mesh_protocol::{ErrorCode, IoContext, MessageId, Name, Result};

use crate::Context;

/// A file of a command that nobody has repeated is deleted after this long.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Unfinished {
    /// The id that the command's task is to have.
    pub task: MessageId,
    held: Option<(PathBuf, File)>,
}

impl Unfinished {
    /// `request` is a digest of all that the command asks for.
    pub async fn begin(context: &Context, caller: &Name, request: MessageId) -> Result<Self> {
        // In a new home, the first broker makes the person's mailbox.
        context.mailbox(caller).info().await?;
        let folder = context.home.mailbox(caller).path().join("unfinished");
        files::make_private_dir(&folder)?;
        let age = |path: &PathBuf| path.metadata().ok()?.modified().ok()?.elapsed().ok();
        let mut old = files::list(&folder)?.into_iter().filter(|it| age(it) > Some(KEPT_FOR));
        old.try_for_each(|it| files::remove(&it))?;

        let path = folder.join(request.to_string());
        let mut file = files::private().read(true).write(true).open(&path).cannot("open", &path)?;
        if file.try_lock().is_err() {
            // The same command is running, so the same work is wanted twice.
            return Ok(Self { task: MessageId::random(), held: None });
        }
        let mut earlier = String::new();
        file.read_to_string(&mut earlier).cannot("read", &path)?;
        let mut task = earlier.parse().unwrap_or_else(|_| MessageId::random());
        match context.tasks(caller).get(task).await {
            Ok(given) if has_unread_result(context, caller, &given).await => context.warn(format!(
                "the same command gave task {} before it was interrupted, and that is done; run it \
                 once more to have the work done anew",
                task.short()
            )),
            Ok(given) if given.ending.is_some() => task = MessageId::random(),
            Err(error) if error.code != ErrorCode::UnknownMessage => return Err(error),
            _ => {}
        }
        file.write_all_at(task.to_string().as_bytes(), 0).cannot("write", &path)?;
        Ok(Self { task, held: Some((path, file)) })
    }
}

async fn has_unread_result(context: &Context, caller: &Name, task: &Task) -> bool {
    let report = task.ending.as_ref().and_then(|it| it.report);
    let Some(report) = report.filter(|_| task.state() == State::Done) else { return false };
    context.mailbox(caller).summary(report).await.is_ok_and(|it| !it.status.is_settled())
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.held.iter().for_each(|(path, _)| drop(files::remove(path)));
    }
}
