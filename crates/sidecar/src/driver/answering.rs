//! Gets an answer into its dialog: through the hook that waits, or by keys that are each checked.

use std::time::{Duration, Instant};

use amp_mesh_protocol::{Decision, Error, Nonce, Result, err};
use amp_mesh_providers::{Dialog, Entry, Key, Reply};

use super::Driver;
use crate::delivery::Keys;
use crate::dialogs::{Step, letters, without_blanks};
use crate::observer::Input;

/// How long a program is given to show what a key has done, or a hook to take its answer.
const REACTS_WITHIN: Duration = Duration::from_secs(5);

/// How long a key of the person's choice is given to change the screen, which it need not do.
const MAY_REACT_WITHIN: Duration = Duration::from_millis(300);

/// Some CLIs take an Enter that follows fast typing this soon for a part of a paste.
const PASTE_ENDS_WITHIN: Duration = Duration::from_millis(200);

const RECHECK: Duration = Duration::from_millis(5);

/// This many characters before the cursor must be as expected for the typing to go on.
const ECHO_CHARS: usize = 200;

fn named(name: &str) -> Key {
    Key::Named(name.into())
}

fn last_chars(text: &str, count: usize) -> &str {
    &text[text.char_indices().rev().take(count).last().map_or(0, |it| it.0)..]
}

impl Driver {
    pub(super) async fn take_step(&mut self, step: Step, decision: &Decision) -> Result<()> {
        let dialog =
            self.requests.dialogs.on_screen().cloned().ok_or_else(|| decision.is_stale())?;
        self.observer.begin_answer();
        match step {
            Step::Part(answer) => {
                self.requests.dialogs.on_part_answered(answer);
                Ok(())
            }
            Step::Reply(reply) => self.reply(&reply, decision).await,
            Step::Select(index, words) => self.select(&dialog, index, words, decision).await,
            Step::Type(text) => self.type_line(&dialog, &text, decision).await,
            Step::Press(keys) => self.press_keys(&dialog, &keys, decision).await,
        }
    }

    async fn reply(&mut self, reply: &Reply, decision: &Decision) -> Result<()> {
        let asked = self
            .requests
            .dialogs
            .open()
            .and_then(|it| it.direct())
            .ok_or_else(|| decision.is_stale())?;
        let (inlet, offer, deadline) =
            (self.requests.asks.inlet(asked.id), Nonce::random(), Instant::now() + REACTS_WITHIN);
        let _ = inlet.offer(offer, &serde_json::json!(reply).to_string());
        while !inlet.is_taken(offer) && inlet.has_taker() && Instant::now() < deadline {
            tokio::time::sleep(RECHECK / 5).await;
        }
        if inlet.revoke(offer) {
            return Err(self.not_taken("its hook did not take the answer"));
        }
        self.requests.dialogs.on_answered(Instant::now());
        Ok(())
    }

    async fn select(
        &mut self,
        dialog: &Dialog,
        index: usize,
        words: Option<String>,
        decision: &Decision,
    ) -> Result<()> {
        let is_same = |now: &Dialog| now.is_the_same_menu(dialog);
        let mut entry = dialog.entry;
        while let Entry::Menu(at) = entry
            && at != index
        {
            let key = named(if at < index { "Down" } else { "Up" });
            self.send(Input::Key(&key), &|now| is_same(now) && now.entry == entry, decision)
                .await?;
            self.watch(REACTS_WITHIN, |now| !is_same(now) || now.entry != entry).await;
            let now = self
                .requests
                .dialogs
                .on_screen()
                .filter(|it| is_same(it))
                .ok_or_else(|| decision.is_stale())?;
            let is_nearer =
                matches!(now.entry, Entry::Menu(to) if to.abs_diff(index) < at.abs_diff(index));
            entry = Some(now.entry)
                .filter(|_| is_nearer)
                .ok_or_else(|| self.not_taken("its highlight does not follow the arrow keys"))?;
        }
        let is_there = |now: &Dialog| is_same(now) && now.entry == entry;
        if let Some(words) = words {
            if let Some(key) = self.observer.provider.as_ref().ok().and_then(|it| it.field_key()) {
                let before = self.requests.dialogs.on_screen().cloned();
                self.send(Input::Key(&key), &is_there, decision).await?;
                self.watch(REACTS_WITHIN, |now| Some(now) != before.as_ref()).await;
            }
            self.send(Input::Text(&words), &is_there, decision).await?;
            let wanted = without_blanks(&words);
            let is_typed = |now: &Dialog| {
                is_there(now)
                    && without_blanks(&now.choices[index].label).contains(last_chars(&wanted, 20))
            };
            if !self.watch(REACTS_WITHIN, is_typed).await {
                return Err(self.not_taken(
                    "it does not show the words that were typed, so Enter was not pressed",
                ));
            }
            tokio::time::sleep(PASTE_ENDS_WITHIN).await;
            self.pause_before_enter().await;
        }
        self.finish(Input::Key(&named("Enter")), &is_there, decision).await
    }

    /// A program that reads single keys may take the first for the whole answer. So nothing more is
    /// typed until it has shown that it waits for a line.
    async fn type_line(&mut self, dialog: &Dialog, text: &str, decision: &Decision) -> Result<()> {
        let is_same = |now: &Dialog| now.is_like(dialog);
        if self.observer.view.as_ref().is_some_and(|it| it.sight.line_mode) {
            return self.finish(Input::Text(&format!("{text}\r")), &is_same, decision).await;
        }
        let (first, rest) = text.split_at(text.ceil_char_boundary(1));
        let shows = |typed: &str| {
            let wanted = without_blanks(&format!("{}{typed}", dialog.text));
            let wanted = last_chars(&wanted, ECHO_CHARS + typed.len()).to_owned();
            move |now: &Dialog| without_blanks(&now.text).ends_with(&wanted)
        };
        self.send(Input::Text(first), &is_same, decision).await?;
        let has_changed = self.watch(REACTS_WITHIN, |now| !is_same(now)).await;
        // It may echo the key just before it goes on.
        tokio::time::sleep(MAY_REACT_WITHIN / 10).await;
        self.look_again().await;
        match self.requests.dialogs.on_screen().map(shows(first)) {
            Some(true) => {}
            Some(false) if !has_changed => {
                return Err(self
                    .not_taken("it does not show what is typed, so only the first character was"));
            }
            _ => return Ok(()),
        }
        if !rest.is_empty() {
            self.send(Input::Text(rest), &shows(first), decision).await?;
            self.watch(REACTS_WITHIN, shows(text)).await;
        }
        self.pause_before_enter().await;
        self.finish(Input::Key(&named("Enter")), &shows(text), decision).await
    }

    async fn press_keys(
        &mut self,
        dialog: &Dialog,
        keys: &[Key],
        decision: &Decision,
    ) -> Result<()> {
        let (words, mut typed) = (letters(&dialog.text), String::new());
        for (number, key) in keys.iter().enumerate() {
            // A key may move a highlight or be echoed. Any other change means another dialog.
            let is_same = |now: &Dialog| match number {
                0 => now.is_like(dialog),
                _ => letters(&now.text)
                    .strip_prefix(&words)
                    .is_some_and(|it| it.is_empty() || it == typed),
            };
            let before = self.requests.dialogs.on_screen().cloned();
            let sent = match number + 1 == keys.len() {
                true => self.finish(Input::Key(key), &is_same, decision).await,
                false => self.send(Input::Key(key), &is_same, decision).await,
            };
            sent.map_err(|error| {
                if number == 0 {
                    error
                } else {
                    self.not_taken(&format!("its dialog changed after {number} of the keys"))
                }
            })?;
            typed.extend(key.bytes().filter(|it| it.chars().count() == 1).map(|it| letters(&it)));
            if number + 1 < keys.len() {
                self.watch(MAY_REACT_WITHIN, |now| Some(now) != before.as_ref()).await;
            }
        }
        Ok(())
    }

    async fn pause_before_enter(&mut self) {
        tokio::time::sleep(
            self.observer.provider.as_ref().map(|it| it.settle()).unwrap_or_default(),
        )
        .await;
        self.look_again().await;
    }

    /// Sends the input that closes the dialog.
    async fn finish(
        &mut self,
        input: Input<'_>,
        is_meant: &(dyn Fn(&Dialog) -> bool + Sync),
        decision: &Decision,
    ) -> Result<()> {
        self.send(input, is_meant, decision).await?;
        self.requests.dialogs.on_answered(Instant::now());
        Ok(())
    }

    /// Tries for as long as the dialog on the screen `is_meant`, and nothing else says that it is another.
    async fn send(
        &mut self,
        input: Input<'_>,
        is_meant: &(dyn Fn(&Dialog) -> bool + Sync),
        decision: &Decision,
    ) -> Result<()> {
        let deadline = Instant::now() + REACTS_WITHIN;
        while !self.requests.dialogs.was_replaced()
            && self.requests.dialogs.on_screen().is_some_and(is_meant)
        {
            if self.observer.snapshot().is_some_and(|it| it.in_mode || it.input_off) {
                return Err(self.not_taken("its pane is in copy mode, or takes no input"));
            }
            match self.observer.send_to_dialog(input).await {
                Keys::Sent => return Ok(()),
                Keys::Unknown => {
                    self.requests.dialogs.on_answered(Instant::now());
                    return Err(self.not_taken("tmux did not say whether the key arrived"));
                }
                Keys::Refused if Instant::now() >= deadline => {
                    return Err(self.not_taken(
                        "its screen does not stand still, or it does not read its input",
                    ));
                }
                Keys::Refused => {
                    tokio::time::sleep(RECHECK).await;
                    self.look_again().await;
                }
            }
        }
        Err(decision.is_stale())
    }

    /// Looks until there is no dialog or `is_over` holds for it. Returns false if the time ran out.
    async fn watch(&mut self, within: Duration, is_over: impl Fn(&Dialog) -> bool) -> bool {
        let deadline = Instant::now() + within;
        while Instant::now() < deadline {
            tokio::time::sleep(RECHECK).await;
            self.look_again().await;
            if self.requests.dialogs.on_screen().is_none_or(&is_over) {
                return true;
            }
        }
        false
    }

    /// Looks until it is clear whether the dialog is there.
    pub(super) async fn look_again(&mut self) {
        let deadline = Instant::now() + REACTS_WITHIN;
        loop {
            self.gather();
            self.look().await;
            if !self.requests.dialogs.is_in_doubt() || Instant::now() >= deadline {
                return;
            }
            tokio::time::sleep(RECHECK).await;
        }
    }

    fn not_taken(&self, cause: &str) -> Error {
        let name = self.mailbox.name();
        err!(Conflict, "{name} did not take the answer: {cause}").hint(format!(
            "`amp approvals` shows what it asks now, and `amp attach {name}` goes there"
        ))
    }
}
