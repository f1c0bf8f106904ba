//! When a supervised process is started, checked and killed. This has no I/O and no clock.

use std::time::{Duration, Instant};

use amp_mesh_protocol::Backoff;

const RESTART: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(10));

/// A process that has run for this long did not fail to start.
const STEADY_AFTER: Duration = Duration::from_secs(1);

/// Every check finds a suspended process without waking it. One in this many also has the process
/// answer, which finds any other hang.
const PING_EVERY: u32 = 10;

/// Generous, because a machine under load is no reason to kill anything.
pub(super) const ANSWER_WITHIN: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub(super) enum Check {
    Passed,
    /// It passes if the process answers on its socket.
    Ping,
    Failed,
}

pub(super) struct Policy {
    /// Short lives in a row.
    failures: u32,
    checks: u32,
    began: Instant,
}

impl Policy {
    pub(super) fn new(now: Instant) -> Self {
        Self { failures: 0, checks: 0, began: now }
    }

    /// The process has been started, or was found running.
    pub(super) fn on_start(&mut self, now: Instant) {
        (self.began, self.checks) = (now, 0);
    }

    pub(super) fn on_check(&mut self, is_suspended: bool) -> Check {
        self.checks = self.checks.wrapping_add(1);
        match is_suspended {
            true => Check::Failed,
            false if self.checks.is_multiple_of(PING_EVERY) => Check::Ping,
            false => Check::Passed,
        }
    }

    /// The process has ended, or could not be started. Returns when to start the next.
    pub(super) fn on_end(&mut self, now: Instant) -> Instant {
        if now.duration_since(self.began) >= STEADY_AFTER {
            self.failures = 0;
        }
        self.failures = self.failures.saturating_add(1);
        now + RESTART.pause(self.failures - 1)
    }

    /// The same failure again and again would bury the log.
    pub(super) fn is_worth_logging(&self) -> bool {
        self.failures < 3 || self.failures.is_multiple_of(360)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often a process that always lives for `life` is started in an hour.
    fn starts_in_an_hour(life: Duration) -> (u32, Policy, Instant) {
        let (began, mut starts) = (Instant::now(), 0);
        let (mut policy, mut now) = (Policy::new(began), began);
        while now < began + Duration::from_secs(3600) {
            policy.on_start(now);
            now = policy.on_end(now + life);
            starts += 1;
        }
        (starts, policy, now)
    }

    #[test]
    fn y5_a_process_that_cannot_start_is_tried_ever_less_often_and_never_given_up() {
        let (starts, ..) = starts_in_an_hour(Duration::from_millis(20));
        assert!((360..=370).contains(&starts), "{starts}");
    }

    #[test]
    fn one_steady_run_ends_the_back_off() {
        let (_, mut policy, now) = starts_in_an_hour(Duration::ZERO);
        policy.on_start(now);
        let ended = now + STEADY_AFTER;
        assert_eq!(policy.on_end(ended), ended + RESTART.first);
    }

    #[test]
    fn a_suspended_process_fails_at_once_and_a_running_one_is_seldom_woken() {
        let mut policy = Policy::new(Instant::now());
        let checks = Vec::from_iter((0..100).map(|_| policy.on_check(false)));
        assert_eq!(checks.iter().filter(|it| **it == Check::Ping).count(), 10);
        assert!(!checks.contains(&Check::Failed));
        assert_eq!(policy.on_check(true), Check::Failed);
    }

    #[test]
    fn a_new_process_has_time_to_start_before_it_must_answer() {
        let mut policy = Policy::new(Instant::now());
        assert!((1..PING_EVERY).all(|_| policy.on_check(false) == Check::Passed));
        policy.on_start(Instant::now());
        assert_eq!(policy.on_check(false), Check::Passed);
    }
}
