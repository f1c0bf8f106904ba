//! What workers are made from: a [`profile`], perhaps a [`Worktree`], and the [`Hire`] that says
//! what one is for; and the files that describe a whole team or a flow.

mod diff;
mod flow_file;
mod front_matter;
mod git;
mod hire;
pub mod profile;
mod project;
mod repository;
pub mod team_file;
pub mod text;
pub mod trust;
mod worktree;

pub use diff::uncommitted;
pub use flow_file::FlowFile;
pub use hire::Hire;
pub use project::Checkout;
pub use worktree::{Cleared, Worktree};

/// What amp keeps in a project. `.amp` belongs to another product.
const PROJECT_DIR: &str = ".amp-mesh";
