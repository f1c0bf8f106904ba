//! What the mailboxes of one user on one host share: files, settings and processes.

mod allowance;
mod config;
pub mod daemon;
mod directory;
pub mod fifo;
pub mod files;
mod home;
pub mod input;
mod lock;
mod process;
mod program;
mod roster;
pub mod written;

pub use allowance::{Allowance, Limits};
pub use config::{Config, Consent, Delivery, PeerLimits, Settings, Team};
pub use directory::{Card, Directory, Lineage, Outsider, machine_name};
pub use home::{HOME_VARIABLE, Home, LAUNCH_VARIABLE, MailboxDir};
pub use lock::Lock;
pub use process::{Process, ProcessStatus};
pub use program::Build;
pub use roster::{RemoteHost, Roster};
pub use written::{parse_duration, parse_toml};
