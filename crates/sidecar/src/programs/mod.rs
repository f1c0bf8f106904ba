//! Finding and running other programs.

mod invocation;
mod repository;
mod search;
mod shell;

pub(crate) use self::invocation::Invocation;
pub(crate) use self::repository::tracked_files;
pub(crate) use self::search::not_found;
pub use self::search::{find, find_first};
pub use self::shell::is_interactive_shell;
pub(crate) use self::shell::{base_name, is_shell};
