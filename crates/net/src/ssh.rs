//! Links over the user's own `ssh`. At the other end, `amp pipe` joins its stdio to its broker.

use std::convert::Infallible;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use amp_mesh_link::{Channel, Stream};
use amp_mesh_protocol::{Error, HostId, IoContext, Result, err};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::api::SshLink;
use crate::links::{self, Proof};
use crate::node::{Duty, Node};
use crate::unreachable;

/// `amp pipe` prints this line before its frames. Earlier output comes from the remote shell.
pub const START_LINE: &str = "amp-mesh-pipe-begins";
const MISSING: &str = "amp-mesh-is-missing";

const CHATTER_BYTES: u64 = 1 << 20;
pub(crate) const CONNECT_WITHIN: Duration = Duration::from_secs(30);

/// These keep ssh from prompting, and turn off what the user's config sets up for a login.
const OPTIONS: [&str; 8] = [
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ControlMaster=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "RemoteCommand=none",
    "RequestTTY=no",
];

/// Finds amp on the remote host, where a non-interactive shell has a bare `PATH` and other programs
/// are called `amp` too. The script has no single quote, newline or backslash, so that any login
/// shell hands it to `sh` unchanged.
const FIND_AND_RUN: &str = concat!(
    r#"PATH="$PATH:$("$SHELL" -lc "echo; printenv PATH" </dev/null 2>/dev/null | grep / | tail -n 1)"#,
    r#":$HOME/.cargo/bin:$HOME/.local/bin:$HOME/bin:/usr/local/bin:/opt/homebrew/bin"; export PATH; "#,
    r#"given=$1; shift; IFS=:; for folder in $PATH; do amp=${given:-$folder/amp}; "#,
    r#""$amp" --help </dev/null 2>/dev/null | grep -q "message bus" && exec "$amp" "$@"; done; "#,
);

/// The shell command that runs amp with these `arguments` at the other end of `link`.
pub fn remote_command(link: &SshLink, arguments: &[&str]) -> Result<String> {
    let mut words = [&[link.amp.as_deref().unwrap_or_default()], arguments].concat();
    words.extend(link.home.iter().flat_map(|home| ["--home", home]));
    // The command starts in the remote home, so `~/` can be dropped rather than expanded.
    let words =
        shlex::try_join(words.into_iter().map(|word| word.strip_prefix("~/").unwrap_or(word)))
            .map_err(|_| err!(InvalidInput, "a remote path holds a NUL"))?;
    Ok(format!("sh -c '{FIND_AND_RUN}echo {MISSING} >&2; exit 127' sh {words}"))
}

/// The stream lasts as long as the child.
pub(crate) async fn connect(link: &SshLink, to_enrol: bool) -> Result<(Child, impl Stream)> {
    let mut ssh = Command::new(&link.ssh);
    ssh.args(OPTIONS.iter().flat_map(|option| ["-o", option]));
    let arguments = if to_enrol { &["pipe", "--enrol"][..] } else { &["pipe"] };
    ssh.args(["--", &link.destination, &remote_command(link, arguments)?]);
    // A jump host's ssh does not inherit our options. It has no terminal to ask at either.
    ssh.env("SSH_ASKPASS_REQUIRE", "never")
        .envs(link.agent_socket.iter().map(|it| ("SSH_AUTH_SOCK", it)));
    ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = ssh.spawn().cannot("run", &link.ssh)?;
    let (Some(stdin), Some(stdout), Some(mut stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(unreachable("ssh has no pipes"));
    };
    // Stderr is read to its end, or a remote that prints a lot would block.
    let complaint = tokio::spawn(async move {
        let mut said = Vec::new();
        let _ = (&mut stderr).take(CHATTER_BYTES).read_to_end(&mut said).await;
        let _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
        String::from_utf8_lossy(&said).into_owned()
    });
    let mut stdout = BufReader::new(stdout);
    let started = async {
        let mut lines = (&mut stdout).take(CHATTER_BYTES).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            if line.ends_with(START_LINE.as_bytes()) {
                return true;
            }
        }
        false
    };
    if tokio::time::timeout(CONNECT_WITHIN, started).await == Ok(true) {
        return Ok((child, tokio::io::join(stdout, stdin)));
    }
    let _ = tokio::time::timeout(Duration::from_secs(1), child.wait()).await;
    drop(child);
    let said = tokio::time::timeout(Duration::from_secs(1), complaint).await;
    Err(failure(link, &said.into_iter().flatten().collect::<String>()))
}

/// Makes an error of what ssh `said` on stderr. The cause comes last there, after any banner.
fn failure(SshLink { destination, amp, .. }: &SshLink, said: &str) -> Error {
    let lines = Vec::from_iter(said.lines().map(str::trim).filter(|line| !line.is_empty()));
    if let Some(path) = amp.as_ref().filter(|_| lines.contains(&MISSING)) {
        return unreachable(format!("{path} on {destination} is missing, or another program"))
            .hint("check the path that you gave with --amp");
    } else if lines.contains(&MISSING) {
        return unreachable(format!("amp is not installed on {destination}, or not on its PATH"))
            .hint("install it there, or give its path with --amp");
    }
    let ours =
        lines.iter().rev().find_map(|it| it.strip_prefix("Error: ").or(it.strip_prefix("error: ")));
    let cause = ours.or(lines.last().copied()).unwrap_or("it said nothing in time");
    let hint = match ours {
        Some(_) => {
            format!("that is from amp on {destination}; both hosts need a version with `amp mesh`")
        }
        None => format!(
            "`ssh {destination} true` must work without asking anything: use a key, and accept the host's once"
        ),
    };
    unreachable(format!("ssh to {destination} failed: {cause:.300}")).hint(hint)
}

pub(crate) async fn keep(node: &Arc<Node>, host: HostId) -> Result<Infallible> {
    let link = node.membership().ssh.get(&host).cloned();
    let link = link.ok_or_else(|| unreachable("the SSH link was removed"))?;
    let (_ssh, stream) = connect(&link, false).await?;
    let channel = Channel::over_stream(stream).await?;
    links::attend(node, channel, Proof::Ssh(Some(host)), Some(Duty::Ssh(host))).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn m5_the_cause_is_found_behind_a_banner() {
        let (destination, ssh) = ("box".into(), "ssh".into());
        let link = SshLink { destination, ssh, agent_socket: None, amp: None, home: None };
        let cause = |said| {
            failure(&link, &format!("Welcome!\r\nAll access is logged.\n{said}\n\n")).message
        };
        assert_eq!(
            cause("me@box: Permission denied (publickey)."),
            "ssh to box failed: me@box: Permission denied (publickey)."
        );
        assert_eq!(
            cause("Error: the disk is full\nHint: free some"),
            "ssh to box failed: the disk is full"
        );
        assert!(cause(MISSING).starts_with("amp is not installed on box"));
        assert!(!FIND_AND_RUN.contains(['\'', '\n', '\\', '!']));
    }
}
