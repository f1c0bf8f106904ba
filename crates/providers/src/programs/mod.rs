//! Finding and running other programs.

mod invocation;
mod repository;
mod search;
mod shell;

pub use self::invocation::Invocation;
pub use self::repository::tracked_files;
pub use self::search::{find, find_first, not_found};
pub use self::shell::{base_name, is_interactive_shell, is_shell};
