//! What amp does with git: an agent's [`Worktree`], its diff, and the project of a directory.

mod diff;
mod git;
mod project;
mod repository;
mod worktree;

pub use diff::{cut_diff, uncommitted};
pub use project::Checkout;
pub use worktree::{Cleared, Worktree, in_main_checkout};

/// What amp keeps in a project. `.amp` belongs to another product.
pub const PROJECT_DIR: &str = ".amp-mesh";
