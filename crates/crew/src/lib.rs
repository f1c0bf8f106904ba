//! What a worker is made from: a [`profile`], perhaps a [`Worktree`], and the [`Hire`] that says
//! what it is for.

mod hire;
pub mod profile;
mod worktree;

pub use hire::Hire;
pub use worktree::{Cleared, Worktree};

/// What amp keeps in a project. `.amp` belongs to another product.
const PROJECT_DIR: &str = ".amp-mesh";
