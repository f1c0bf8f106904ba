//! Reading a pane.

use std::path::PathBuf;

use amp_mesh_protocol::{Nonce, Result};
use tmux_interface::{CapturePane, DisplayMessage, RunShell, TmuxCommand};

use super::client::{Started, failed};
use super::pane::Pane;
use crate::delivery::Marker;
use crate::screen::{Geometry, Screen};

/// Each option has an `x` in front, so that an empty one is still a field.
const FACTS: &str = "#{pane_id} #{pane_pid} x#{@amp_agent} x#{@amp_epoch} x#{@amp_claim} \
    #{pane_dead} x#{pane_dead_status} #{pane_in_mode} #{pane_input_off} #{pane_synchronized} \
    #{pane_pipe} #{pane_width} #{pane_height} #{cursor_x} #{cursor_y} #{cursor_flag} x#{pane_tty} \
    #{pane_current_command}";

/// How far back a claim's text is looked for after a crash.
const SCROLLBACK: &str = "-2000";

/// All that one tmux process reports of a pane, at one instant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub(crate) epoch: Option<Nonce>,
    claim: String,
    pub(crate) dead: bool,
    pub(crate) exit_status: Option<i32>,
    pub(crate) in_mode: bool,
    pub(crate) input_off: bool,
    pub(crate) synchronized: bool,
    pub(crate) piped: bool,
    pub(crate) tty: PathBuf,
    pub(super) command: String,
    pub geometry: Geometry,
    /// The rows, with their attributes as escape sequences.
    pub ansi: String,
}

impl Snapshot {
    pub(crate) fn screen(&self) -> Screen {
        Screen::parse(&self.ansi, self.geometry.clone())
    }

    pub(crate) fn marker(&self, claim: Nonce) -> Marker {
        match self.claim.strip_prefix(&claim.to_string()) {
            Some(":pasted") => Marker::Pasted,
            Some(":entered") => Marker::Entered,
            _ => Marker::Untouched,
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
    pub(crate) async fn scrollback(&self) -> Result<String> {
        let capture = CapturePane::new().stdout().join().start_line(SCROLLBACK);
        self.tmux.run(&[capture.target_pane(&self.id).build()]).await
    }

    /// How its program ended, if not by a signal.
    pub(crate) async fn exit_status(&self) -> Option<i32> {
        // tmux can miss the signal that a child has ended, and then waits for the next one.
        let _ = self.tmux.run(&[RunShell::new().shell_command("true").build()]).await;
        self.snapshot().await.ok()??.exit_status
    }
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
