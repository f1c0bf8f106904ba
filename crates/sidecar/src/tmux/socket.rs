//! Reaching a tmux server again after its socket has been deleted, as cleaners of `/tmp` do.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

use amp_mesh_host::{Process, ProcessStatus, files};
use amp_mesh_protocol::{Error, Result, err};
use rustix::process::Signal;
use tokio::net::UnixStream;

use super::pane::Pane;

const REOPENS_WITHIN: Duration = Duration::from_secs(2);

impl Pane {
    /// Has the server make its socket again if that is missing, and returns whether it was.
    /// `program` is a process in the pane, by which the server is found.
    pub(crate) async fn restore_socket(&self, program: Process) -> Result<bool> {
        let (Some(socket), Some(server)) = (&self.tmux.socket, self.server_of(program)) else {
            return Ok(false);
        };
        match UnixStream::connect(socket).await {
            Ok(stream) => match listener(&stream).filter(|it| *it != server && is_tmux(*it)) {
                // Taking the socket back would cut off the other server's sessions.
                Some(other) => Err(taken(socket, other)),
                None => Ok(false),
            },
            Err(it) if matches!(it.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                reopen(socket, server).await.map(|()| true)
            }
            Err(_) => Ok(false),
        }
    }

    /// The tmux server, while the pane's first process lives.
    pub(crate) fn server(&self) -> Option<Process> {
        Process::find(ProcessStatus::of(self.pid)?.parent)
    }

    /// Finds the server for certain, since the SIGUSR1 that we send would end other programs.
    fn server_of(&self, program: Process) -> Option<Process> {
        let first = program.status()?.with_ancestors().find(|it| it.process.pid == self.pid)?;
        let (server, us) = (Process::find(first.parent)?, Process::find(std::process::id())?);
        // From inside a sandbox, a socket that is there may be out of sight.
        (is_tmux(server) && server.shares_mounts_with(us)).then_some(server)
    }
}

fn is_tmux(process: Process) -> bool {
    let name = process.program().and_then(|path| Some(path.file_name()?.to_owned()));
    name.is_some_and(|name| name.to_string_lossy().contains("tmux"))
}

fn listener(stream: &UnixStream) -> Option<Process> {
    Process::find(stream.peer_cred().ok()?.pid()?.try_into().ok()?)
}

async fn reopen(socket: &Path, server: Process) -> Result<()> {
    if let Some(directory) = socket.parent().filter(|it| !it.exists()) {
        files::make_private_dir(directory)?;
    }
    server.signal(Signal::USR1);
    let deadline = Instant::now() + REOPENS_WITHIN;
    while UnixStream::connect(socket).await.is_err() {
        if Instant::now() > deadline {
            let (socket, pid) = (socket.display(), server.pid);
            let hint =
                format!("see that tmux can write to its directory, and run `kill -USR1 {pid}`");
            return Err(err!(Tmux, "tmux's socket {socket} has been deleted").hint(hint));
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    tracing::warn!(socket = %socket.display(), "tmux's socket was deleted, and is back");
    Ok(())
}

fn taken(socket: &Path, other: Process) -> Error {
    let (socket, pid) = (socket.display(), other.pid);
    err!(Tmux, "tmux's socket {socket} was deleted, and a second tmux server (pid {pid}) has taken its place").hint(format!(
        "close the second server's sessions, which `tmux -S {socket} ls` lists; \
         amp then reaches the first one again by itself"
    ))
}
