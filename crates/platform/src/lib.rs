//! Every call that only Linux has, and its counterpart for macOS and the other Unixes.
//!
//! Both modules offer the same functions, and the tests run the same checks on each.

#[cfg(all(target_os = "linux", any(test, not(feature = "portable"))))]
mod linux;
#[cfg(any(test, feature = "portable", not(target_os = "linux")))]
mod portable;
#[cfg(test)]
mod tests;

#[cfg(all(target_os = "linux", not(feature = "portable")))]
pub use linux::*;
#[cfg(any(feature = "portable", not(target_os = "linux")))]
pub use portable::*;

/// What the system says of a live process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    /// In the system's own unit. It tells a process from a later one with the same pid.
    pub started: u64,
    /// Suspended by a signal.
    pub stopped: bool,
    pub parent: u32,
    pub group: u32,
    pub session: u32,
}
