mod files;
mod launching;
mod screens;

use std::path::Path;

use amp_mesh_protocol::Result;

use super::Provider;

fn builtin(name: &str) -> Provider {
    Provider::load(name, Path::new("/nonexistent")).unwrap()
}

/// Loads `source` as the user's file `NAME.toml`.
fn own(name: &str, source: impl AsRef<[u8]>) -> Result<Provider> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join(format!("{name}.toml")), source).unwrap();
    Provider::load(name, dir.path())
}
