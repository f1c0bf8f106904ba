//! Typing into a pane, only under a guard that tmux itself checks.

use std::process::Stdio;

use amp_mesh_protocol::{Nonce, Result};
use tmux_interface::{
    DeleteBuffer, DisplayMessage, LoadBuffer, PasteBuffer, SendKeys, SetBuffer, TmuxCommand,
};

use super::client::{Started, script};
use super::pane::{CLAIM_OPTION, EPOCH_OPTION, Pane, set};
use super::snapshot::Snapshot;
use crate::delivery::Keys;
use crate::screen::Geometry;

const REFUSED: &str = "refused";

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
    /// The text goes through stdin, and tmux adds the brackets if the program has asked for them.
    /// If we die before giving the text, there is no buffer, and tmux neither pastes nor marks.
    pub(crate) fn prepare_paste(&self, seen: &Snapshot, claim: Nonce) -> Press {
        let buffer = format!("amp-{claim}");
        let load = LoadBuffer::new().buffer_name(&buffer).path("-").build();
        let paste = self.paste_buffer(&buffer).bracket_codes().build();
        let keys = [paste, set(&self.id, CLAIM_OPTION, format!("{claim}:pasted"))];
        self.press(seen, &keys, Some((load, &buffer)))
    }

    pub(crate) async fn enter(&self, seen: &Snapshot, claim: Nonce) -> Keys {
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

    pub(crate) async fn repeat_key(&self, seen: &Snapshot, key: &str, times: usize) -> Keys {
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
}
