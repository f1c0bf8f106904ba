//! Packs commits into a file for another host, and takes in such a file.

use std::path::{Path, PathBuf};

use amp_mesh_host::Lock;
use amp_mesh_protocol::{Commit, HostId, MessageId, Name, Result, err, limits};

use crate::Repository;
use crate::repository::wait_for;

/// git bundles only what a ref names. This one exists while it does.
const SENDING: &str = "refs/amp/sending";

impl Repository {
    /// Held while code goes to `host`, so that the next sender finds it there and sends less.
    pub async fn take_sending_turn(&self, host: HostId) -> Result<Lock> {
        let path = self.own_file(&sent_marker(host))?;
        wait_for(&path, || Lock::try_take(&path)).await
    }

    pub fn was_sent_to(&self, host: HostId) -> bool {
        self.checkouts().join(sent_marker(host)).exists()
    }

    /// Writes to `file` what somebody who has the commits `theirs` needs to have `commit` too. Returns
    /// false if that is nothing.
    pub async fn bundle(&self, commit: &Commit, theirs: &[Commit], file: &Path) -> Result<bool> {
        let exclusions = String::from_iter(theirs.iter().map(|it| format!("^{it}\n")));
        let listing = self.git(["rev-list", "--ignore-missing", "-1", commit.as_str(), "--stdin"]);
        if listing.input(exclusions.clone()).text().await?.is_empty() && self.has(commit).await? {
            return Ok(false);
        }
        let _turn = self.take_turn().await?;
        self.git(["update-ref", SENDING, commit.as_str()]).text().await?;
        let packing = self.git(["bundle", "create", "--quiet"]).args([file]);
        let packed =
            packing.args(["--ignore-missing", SENDING, "--stdin"]).input(exclusions).text().await;
        self.git(["update-ref", "-d", SENDING]).text().await.and(packed)?;
        let size = file.metadata().map(|it| it.len()).unwrap_or_default();
        if size > limits::ATTACHMENT_BYTES {
            let (size, limit) = (size >> 20, limits::ATTACHMENT_BYTES >> 20);
            return Err(err!(
                TooLarge,
                "the bundle of commits is too large: {size} MiB, over the limit of {limit} MiB"
            ));
        }
        Ok(true)
    }

    /// Stores the objects of a bundle that is to have `commit`. No ref is written, and no hook runs.
    pub async fn unbundle(&self, file: &Path, commit: &Commit) -> Result<()> {
        let storing = async {
            self.git(["bundle", "unbundle"]).args([file]).text().await?;
            let whole = ["rev-list", "--quiet", "--objects", commit.as_str(), "--not", "--all"];
            self.git(whole).text().await
        };
        storing.await.map(drop).map_err(|error| {
            err!(Damaged, "the bundle of commits is damaged or incomplete: {error}")
                .hint("nothing was lost, so try again; a shallow clone needs `git fetch --unshallow` first")
        })
    }

    /// The name that another host keeps this repository under.
    pub fn key(&self) -> Result<Name> {
        let folder = self.path.file_name().map(PathBuf::from).unwrap_or_default();
        let stem = folder.to_string_lossy().replace(|ch: char| !ch.is_ascii_alphanumeric(), "-");
        let digest = MessageId::derived(&self.path.as_os_str());
        format!("{:.40}-{digest:.8}", stem.trim_matches('-')).trim_start_matches('-').parse()
    }
}

fn sent_marker(host: HostId) -> String {
    format!(".sent-to-{host:.16}")
}
