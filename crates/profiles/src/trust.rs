//! Anybody, including an agent, may have written a project's files. The commands in such a file
//! therefore run only after the person has trusted its exact content.

use std::path::{Path, PathBuf};

use amp_mesh_host::{Home, files};
use amp_mesh_protocol::Result;
use amp_mesh_workspace::in_main_checkout;
use sha2::{Digest as _, Sha256};

/// The marker that says that the person trusts one file with one content.
pub struct Trust(PathBuf);

impl Trust {
    pub fn of(home: &Home, path: &Path, content: &str) -> Self {
        let path = in_main_checkout(path);
        let path = path.as_os_str().as_encoded_bytes();
        let digest = Sha256::digest([path, b"\0", content.as_bytes()].concat());
        Self(home.trusted().join(hex::encode(digest)))
    }

    pub fn is_given(&self) -> bool {
        self.0.exists()
    }

    pub fn give(&self, home: &Home) -> Result<()> {
        home.prepare()?;
        files::make_private_dir(&home.trusted())?;
        files::touch(&self.0)
    }
}
