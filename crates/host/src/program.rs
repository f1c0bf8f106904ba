//! Which build of amp a process runs, so that an upgrade can be noticed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

use crate::daemon::executable;

/// Identifies one file of the program. A version number would not tell two builds apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Build(pub(crate) u64);

impl Build {
    /// The running build. Call this early: the first call also pins the [`executable`] path.
    pub fn ours() -> Self {
        static OURS: OnceLock<Build> = OnceLock::new();
        *OURS.get_or_init(|| {
            executable();
            amp_mesh_platform::program_file().map(Self::of).unwrap_or_default()
        })
    }

    /// The build that a process started now would run.
    pub fn installed() -> Option<Self> {
        executable().metadata().ok().map(Self::of)
    }

    /// Other versions compare this with their own, so it must stay as it is.
    fn of(file: Metadata) -> Self {
        let modified = file.mtime().wrapping_mul(1_000_000_000).wrapping_add(file.mtime_nsec());
        Self(file.ino().rotate_left(32) ^ file.len() ^ modified.cast_unsigned())
    }
}
