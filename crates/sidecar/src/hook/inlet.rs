//! Hands text to a plugin or a hook inside the CLI.
//!
//! An offer is a file. Its taker renames it and the sidecar revokes it by deleting it, so exactly
//! one of them wins, and a later sidecar can still tell which. A FIFO wakes the taker, and shows
//! whether there is one.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use amp_mesh_host::fifo::{open_bell, open_fifo};
use amp_mesh_host::{Home, files};
use amp_mesh_protocol::{IoContext, Name, Nonce, Result};
use rustix::process::getppid;
use serde::Serialize;
use tokio::io::AsyncReadExt;

use super::journal;
use crate::agent::Agent;
use crate::agent::identity::LaunchToken;
use crate::delivery::{Route, Signal};

const OFFERED: &str = "offered";
const TAKEN: &str = "taken";

/// A taker whose CLI is dead ends within this time, and takes nothing meanwhile.
const ORPHAN_CHECK: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize)]
pub struct Offer {
    pub claim: Nonce,
    pub text: String,
}

pub(crate) struct Inlet(PathBuf);

impl Inlet {
    pub(crate) fn new(home: &Home, name: &Name, route: Route) -> Self {
        Self(home.mailbox(name).path().join(match route {
            Route::Plugin => "inlet-plugin",
            Route::MidTurn => "inlet-turn",
        }))
    }

    pub(crate) fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    fn bell(&self) -> PathBuf {
        self.0.join("bell")
    }

    fn file(&self, claim: Nonce, stage: &str) -> PathBuf {
        self.0.join(format!("{claim}.{stage}"))
    }

    fn files(&self, stage: &str) -> impl Iterator<Item = PathBuf> {
        let paths = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|it| it.path());
        paths.filter(move |path| path.extension().is_some_and(|it| it == stage))
    }

    fn flag(&self) -> PathBuf {
        self.0.join("wanted")
    }

    /// Says whether a taker that comes by should wait for an offer.
    pub(crate) fn set_wanted(&self, wanted: bool) -> Result<()> {
        match wanted {
            true => files::make_private_dir(&self.0).and_then(|()| files::touch(&self.flag())),
            false => files::remove(&self.flag()),
        }
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.flag().exists()
    }

    /// Whether the claim was offered here and not revoked.
    pub(crate) fn has(&self, claim: Nonce) -> bool {
        // In this order, so that a rename in between cannot hide it.
        self.file(claim, OFFERED).exists() || self.file(claim, TAKEN).exists()
    }

    pub(crate) fn is_taken(&self, claim: Nonce) -> bool {
        self.file(claim, TAKEN).exists()
    }

    pub(crate) fn has_taker(&self) -> bool {
        open_bell(&self.bell()).is_ok()
    }

    /// Writes the offer and wakes the taker. If this fails, the offer is never taken.
    pub(crate) fn offer(&self, claim: Nonce, text: &str) -> Result<()> {
        self.clear();
        let path = self.file(claim, OFFERED);
        let mut draft = files::draft_of(&path)?;
        draft.write_all(text.as_bytes()).cannot("write", &path)?;
        draft.persist(&path).cannot("write", &path)?;
        let ring = |mut bell: File| bell.write_all(b"\n");
        open_bell(&self.bell()).and_then(ring).cannot("write", &self.bell())
    }

    /// Whether it is certain that nobody has taken the offer, or will.
    pub(crate) fn revoke(&self, claim: Nonce) -> bool {
        match fs::remove_file(self.file(claim, OFFERED)) {
            Ok(()) => true,
            Err(cause) => cause.kind() == ErrorKind::NotFound && !self.file(claim, TAKEN).exists(),
        }
    }

    /// Call only while no claim of this launch is open, since `revoke` relies on these files.
    pub(crate) fn clear(&self) {
        self.files(OFFERED).chain(self.files(TAKEN)).for_each(|path| drop(fs::remove_file(path)));
    }

    /// Waits for an offer for as long as `may_take` holds, which is asked at least every `tick`.
    /// `on_listening` is called once an offer can be made.
    pub(crate) async fn take(
        &self,
        on_listening: impl FnOnce(),
        may_take: impl Fn() -> bool,
        tick: Duration,
    ) -> Result<Option<Offer>> {
        files::make_private_dir(&self.0)?;
        let mut bell = open_fifo(&self.bell(), true)?;
        on_listening();
        while may_take() {
            if let Some(offer) = self.files(OFFERED).find_map(|path| take_file(&path)) {
                return Ok(Some(offer));
            }
            let _ = tokio::time::timeout(tick, bell.read_u8()).await;
        }
        Ok(None)
    }
}

fn take_file(offered: &Path) -> Option<Offer> {
    let claim = offered.file_stem()?.to_str()?.parse().ok()?;
    // Read first: what has been taken must not then turn out to be unreadable.
    let text = fs::read_to_string(offered).ok()?;
    fs::rename(offered, offered.with_extension(TAKEN)).ok()?;
    Some(Offer { claim, text })
}

/// Runs as our plugin's child, and returns the next mail for it. `None` once the CLI has gone.
pub async fn await_mail(home: &Home, token: &LaunchToken) -> Result<Option<Offer>> {
    let Some(binding) = token.binding(&Agent::load(home, &token.name)?).cloned() else {
        return Ok(None);
    };
    // A CLI that is killed leaves its children running.
    let parent = getppid();
    let may_take = || getppid() == parent && binding.process.is_alive();
    let announce = || drop(journal::write(home, &token.name, &[Signal::Other]));
    Inlet::new(home, &token.name, Route::Plugin).take(announce, may_take, ORPHAN_CHECK).await
}

/// Reports that the CLI has refused the text that the plugin took.
pub fn refuse(home: &Home, token: &LaunchToken, claim: Nonce) -> Result<()> {
    journal::write(home, &token.name, &[Signal::Refused(claim)])
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLAIM: Nonce = Nonce([1; 5]);

    #[tokio::test]
    async fn an_offer_is_taken_or_revoked_and_never_both() {
        let dir = tempfile::tempdir().unwrap();
        let inlet = Inlet(dir.path().into());
        assert!(!inlet.has_taker());
        let offer = || inlet.offer(CLAIM, "mail").unwrap();
        let taken = inlet.take(offer, || true, Duration::MAX).await.unwrap().unwrap();
        assert_eq!((taken.claim, &*taken.text), (CLAIM, "mail"));
        assert!(!inlet.revoke(CLAIM) && inlet.has(CLAIM) && !inlet.has_taker());

        assert!(inlet.take(offer, || false, Duration::MAX).await.unwrap().is_none());
        assert!(inlet.revoke(CLAIM) && !inlet.has(CLAIM));
        assert!(take_file(&inlet.file(CLAIM, OFFERED)).is_none());
    }
}
