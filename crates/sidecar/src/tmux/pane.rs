//! Reading one pane, and writing to it only under a guard that tmux itself checks.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use amp_mesh_protocol::{AgentState, Name, Nonce, Result};
use serde::{Deserialize, Serialize};
use tmux_interface::{
    CapturePane, DeleteBuffer, DisplayMessage, IfShell, KillPane, LoadBuffer, PasteBuffer,
    PipePane, RunShell, SendKeys, SetBuffer, SetOption, TmuxCommand,
};

use super::{Started, Tmux, failed, literal, script};
use crate::delivery::{Keys, Marker};
use crate::screen::{Geometry, Screen};

/// Holds the launch. Pane ids start again with each server; this does not come back.
pub(super) const AGENT_OPTION: &str = "@amp_agent";

/// Changed by each new sidecar, which disarms any tmux command that its predecessor left running.
const EPOCH_OPTION: &str = "@amp_epoch";

/// Holds the latest claim and how far it got.
const CLAIM_OPTION: &str = "@amp_claim";

/// For a status line or a pane border of the person's own.
const STATE_OPTION: &str = "@amp_state";

/// Holds the launch, on a session that we have made for it.
pub(super) const SESSION_OPTION: &str = "@amp_session";

/// Each option has an `x` in front, so that an empty one is still a field.
const FACTS: &str = "#{pane_id} #{pane_pid} x#{@amp_agent} x#{@amp_epoch} x#{@amp_claim} \
    #{pane_dead} x#{pane_dead_status} #{pane_in_mode} #{pane_input_off} #{pane_synchronized} \
    #{pane_pipe} #{pane_width} #{pane_height} #{cursor_x} #{cursor_y} #{cursor_flag} x#{pane_tty} \
    #{pane_current_command}";

const REFUSED: &str = "refused";

/// How far back a claim's text is looked for after a crash.
const SCROLLBACK: &str = "-2000";

/// A pane that is bound to an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pane {
    pub tmux: Tmux,
    pub id: String,
    /// Of its first process. `respawn-pane` keeps the id and the options, but not this.
    pub pid: u32,
    pub launch: Nonce,
}

/// All that one tmux process reports of a pane, at one instant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub epoch: Option<Nonce>,
    claim: String,
    pub dead: bool,
    pub exit_status: Option<i32>,
    pub in_mode: bool,
    pub input_off: bool,
    pub synchronized: bool,
    pub piped: bool,
    pub tty: PathBuf,
    command: String,
    pub geometry: Geometry,
    /// The rows, with their attributes as escape sequences.
    pub ansi: String,
}

impl Snapshot {
    pub fn screen(&self) -> Screen {
        Screen::parse(&self.ansi, self.geometry.clone())
    }

    pub fn marker(&self, claim: Nonce) -> Marker {
        match self.claim.strip_prefix(&claim.to_string()) {
            Some(":pasted") => Marker::Pasted,
            Some(":entered") => Marker::Entered,
            _ => Marker::Untouched,
        }
    }
}

/// A client that will press keys, or `None` if no guard could be made for them.
pub(crate) struct Press(Option<Result<Started>>);

impl Press {
    pub(crate) async fn finish(self, input: &str) -> Keys {
        let Some(started) = self.0 else { return Keys::Refused };
        match async { started?.finish(input).await }.await {
            Ok(answer) if answer.contains(REFUSED) => Keys::Refused,
            Ok(_) => Keys::Sent,
            Err(error) => {
                tracing::warn!(%error, "cannot tell whether the keys arrived");
                Keys::Unknown
            }
        }
    }
}

impl Pane {
    /// `None` if the id now leads to a pane that is not ours.
    pub async fn snapshot(&self) -> Result<Option<Snapshot>> {
        self.interpret(&self.tmux.run(&self.description()).await?)
    }

    /// Does the slow part of a snapshot ahead of time.
    pub(crate) fn prepare_snapshot(&self) -> Result<Started> {
        self.tmux.stand_by(&self.description())
    }

    /// The pane as it is now, however long ago this was `prepared`.
    pub(crate) async fn finish_snapshot(&self, prepared: Started) -> Result<Option<Snapshot>> {
        self.interpret(&prepared.finish("").await?)
    }

    fn description(&self) -> [TmuxCommand<'_>; 3] {
        let show = |format| DisplayMessage::new().print().target_pane(&self.id).message(format);
        let capture = CapturePane::new().stdout().escape_sequences().target_pane(&self.id);
        [show(FACTS).build(), show("#{pane_title}").build(), capture.build()]
    }

    fn interpret(&self, answer: &str) -> Result<Option<Snapshot>> {
        if !answer.starts_with(&format!("{} {} x{} ", self.id, self.pid, self.launch)) {
            return match answer.starts_with('%') {
                true => Ok(None),
                false => Err(failed("it did not describe the pane")),
            };
        }
        parse(answer).map(Some).ok_or_else(|| failed("its description of the pane makes no sense"))
    }

    /// The screen and what has scrolled off it, with wrapped rows joined.
    pub async fn scrollback(&self) -> Result<String> {
        let capture = CapturePane::new().stdout().join().start_line(SCROLLBACK);
        self.tmux.run(&[capture.target_pane(&self.id).build()]).await
    }

    /// How its program ended, if not by a signal.
    pub async fn exit_status(&self) -> Option<i32> {
        // tmux can miss the signal that a child has ended, and then waits for the next one.
        let _ = self.tmux.run(&[RunShell::new().shell_command("true").build()]).await;
        self.snapshot().await.ok()??.exit_status
    }

    /// Marks a pane that was running before as ours.
    pub async fn mark(&self) -> Result<()> {
        self.tmux.run(&[set(&self.id, AGENT_OPTION, self.launch.to_string())]).await.map(drop)
    }

    /// Takes our marks off a pane that goes on without us.
    pub async fn unmark(&self) -> Result<()> {
        let unset = |option| SetOption::new().pane().unset().target_pane(&self.id).option(option);
        self.if_ours(
            &[STATE_OPTION, EPOCH_OPTION, CLAIM_OPTION, AGENT_OPTION].map(|it| unset(it).build()),
        )
        .await
    }

    /// Sets the pane's option and, unless the session is the person's own, its status line.
    pub async fn show_state(&self, name: &Name, state: AgentState) -> Result<()> {
        let style = match state {
            AgentState::Blocked | AgentState::Exited => "fg=white,bg=red,bold",
            AgentState::Draft | AgentState::Limited | AgentState::Unknown => "fg=black,bg=yellow",
            AgentState::Busy => "fg=white,bg=blue",
            _ => "reverse",
        };
        let option = |name, value| SetOption::new().target_pane(&self.id).option(name).value(value);
        let status = [
            option("status-left", format!("#[{style}] {name}: {state} #[default] ")).build(),
            option("status-left-length", "80".into()).build(),
        ];
        let mut in_our_session = self.identity();
        in_our_session.push((SESSION_OPTION, self.launch.to_string()));
        let commands = [
            self.guarded(&self.identity(), &[set(&self.id, STATE_OPTION, state.as_str())]),
            self.guarded(&in_our_session, &status),
        ];
        self.tmux.run(&commands).await.map(drop)
    }

    /// So that an exit status and the last output can still be read.
    pub async fn keep_after_exit(&self) -> Result<()> {
        self.if_ours(&[set(&self.id, "remain-on-exit", "on")]).await
    }

    pub async fn kill(&self) -> Result<()> {
        self.if_ours(&[KillPane::new().target_pane(&self.id).build()]).await
    }

    pub async fn raise_epoch(&self, epoch: Nonce) -> Result<()> {
        self.if_ours(&[set(&self.id, EPOCH_OPTION, epoch.to_string())]).await
    }

    /// Has the pane's output copied into `fifo`, or no longer copied at all.
    pub async fn pipe_to(&self, fifo: Option<&Path>) -> Result<()> {
        let mut pipe = PipePane::new().target_pane(&self.id);
        if let Some(fifo) = fifo {
            // tmux passes this through strftime, then its formats, then a shell.
            let quoted = fifo.to_string_lossy().replace('\'', r"'\''");
            pipe =
                pipe.shell_command(literal(&format!("exec cat > '{quoted}'")).replace('%', "%%"));
        }
        self.if_ours(&[pipe.build()]).await
    }

    /// The text goes through stdin, and tmux adds the brackets if the program has asked for them.
    /// If we die before giving the text, there is no buffer, and tmux neither pastes nor marks.
    pub(crate) fn prepare_paste(&self, seen: &Snapshot, claim: Nonce) -> Press {
        let buffer = format!("amp-{claim}");
        let load = LoadBuffer::new().buffer_name(&buffer).path("-").build();
        let paste = self.paste_buffer(&buffer).bracket_codes().build();
        let keys = [paste, set(&self.id, CLAIM_OPTION, format!("{claim}:pasted"))];
        self.press(seen, &keys, Some((load, &buffer)))
    }

    pub async fn enter(&self, seen: &Snapshot, claim: Nonce) -> Keys {
        let mark = set(&self.id, CLAIM_OPTION, format!("{claim}:entered"));
        if !seen.synchronized {
            let enter = SendKeys::new().target_pane(&self.id).key("Enter").build();
            return self.press(seen, &[enter, mark], None).finish("").await;
        }
        // A key would reach every pane of the window. A paste reaches this one.
        let buffer = format!("amp-{claim}-enter");
        let fill = SetBuffer::new().buffer_name(&buffer).data("\r").build();
        let keys = [self.paste_buffer(&buffer).build(), mark];
        self.press(seen, &keys, Some((fill, &buffer))).finish("").await
    }

    pub async fn repeat_key(&self, seen: &Snapshot, key: &str, times: usize) -> Keys {
        if seen.synchronized {
            return Keys::Refused;
        }
        let keys = SendKeys::new().repeat_count(times).target_pane(&self.id).key(key).build();
        self.press(seen, &[keys], None).finish("").await
    }

    fn paste_buffer<'a>(&'a self, buffer: &'a str) -> PasteBuffer<'a> {
        PasteBuffer::new().delete().buffer_name(buffer).target_pane(&self.id)
    }

    /// Performs `keys` only if the pane is still as it was `seen`. `buffer` is the command that
    /// fills one for them, and its name.
    fn press(
        &self,
        seen: &Snapshot,
        keys: &[TmuxCommand<'_>],
        buffer: Option<(TmuxCommand<'_>, &str)>,
    ) -> Press {
        let Some(epoch) = seen.epoch else { return Press(None) };
        let Geometry { cursor_x, cursor_y, .. } = seen.geometry;
        let mut expected = self.identity();
        expected.extend([
            (EPOCH_OPTION, epoch.to_string()),
            ("pane_dead", "0".into()),
            ("pane_in_mode", "0".into()),
            ("pane_input_off", "0".into()),
            ("pane_synchronized", u8::from(seen.synchronized).to_string()),
            ("cursor_x", cursor_x.to_string()),
            ("cursor_y", cursor_y.to_string()),
        ]);
        // This notices a shell that has taken over since the look.
        if !seen.command.contains(['#', ',', '{', '}']) {
            expected.push(("pane_current_command", seen.command.clone()));
        }

        let (fill, name) = buffer.unzip();
        let mut otherwise = vec![DisplayMessage::new().print().message(REFUSED).build()];
        otherwise.extend(name.map(|name| DeleteBuffer::new().buffer_name(name).build()));
        let mut guarded = self.guarded(&expected, keys);
        guarded.push_param(script(&otherwise));
        let commands: Vec<_> = fill.into_iter().chain([guarded]).collect();
        Press(Some(self.tmux.start(&commands, Stdio::piped())))
    }

    fn identity(&self) -> Vec<(&'static str, String)> {
        vec![
            ("pane_id", self.id.clone()),
            ("pane_pid", self.pid.to_string()),
            (AGENT_OPTION, self.launch.to_string()),
        ]
    }

    async fn if_ours(&self, commands: &[TmuxCommand<'_>]) -> Result<()> {
        self.tmux.run(&[self.guarded(&self.identity(), commands)]).await.map(drop)
    }

    fn guarded(&self, expected: &[(&str, String)], then: &[TmuxCommand<'_>]) -> TmuxCommand<'_> {
        let formats: Vec<_> = expected.iter().map(|(name, _)| format!("#{{{name}}}")).collect();
        let values: Vec<_> = expected.iter().map(|(_, value)| value.as_str()).collect();
        let guard = format!("#{{==:{},{}}}", formats.join("|"), values.join("|"));
        let test = IfShell::new().not_execute().target_pane(&self.id).shell_command(guard);
        test.command(script(then)).build()
    }
}

pub(super) fn set<'a>(
    pane: &'a str,
    option: &'a str,
    value: impl Into<Cow<'a, str>>,
) -> TmuxCommand<'a> {
    SetOption::new().pane().target_pane(pane).option(option).value(value).build()
}

fn parse(answer: &str) -> Option<Snapshot> {
    let mut lines = answer.splitn(3, '\n');
    let (facts, title, ansi) = (lines.next()?, lines.next()?, lines.next()?);
    let fields: Vec<&str> = facts.splitn(18, ' ').collect();
    let text = |index: usize| fields.get(index)?.strip_prefix('x');
    let flag = |index: usize| Some(*fields.get(index)? != "0");
    let number = |index: usize| fields.get(index)?.parse::<u16>().ok();
    Some(Snapshot {
        epoch: text(3)?.parse().ok(),
        claim: text(4)?.into(),
        dead: flag(5)?,
        exit_status: text(6)?.parse().ok(),
        in_mode: flag(7)?,
        input_off: flag(8)?,
        synchronized: flag(9)?,
        piped: flag(10)?,
        geometry: Geometry {
            cols: number(11)?,
            rows: number(12)?,
            cursor_x: number(13)?,
            cursor_y: number(14)?,
            cursor_visible: flag(15)?,
            title: title.into(),
        },
        tty: text(16)?.into(),
        command: (*fields.get(17)?).into(),
        ansi: ansi.into(),
    })
}
