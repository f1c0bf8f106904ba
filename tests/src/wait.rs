//! Bounded waiting for a condition.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Only there to end a test that hangs, so generous enough for an overloaded machine.
pub(crate) const DEADLINE: Duration = Duration::from_secs(40);

/// Polls until `probe` yields a value, and fails the test if it never does.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_millis(2);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// Polls until `holds`, and fails the test if it never does.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
