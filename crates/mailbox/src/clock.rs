//! Notices that the wall clock has been set forward.

use std::time::{Duration, Instant};

use amp_mesh_protocol::Timestamp;

/// A smaller step is an ordinary correction.
const JUMP: Duration = Duration::from_secs(3600);

/// While the two clocks agree this well, the machine has not slept.
const SLACK: Duration = Duration::from_secs(1);

/// The wall clock and the monotonic clock at one moment. The latter stops while the machine sleeps.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub wall: Timestamp,
    steady: Instant,
    /// How long the machine has been up, sleep included, where the system tells that.
    uptime: Option<Duration>,
}

impl Reading {
    pub(crate) fn now() -> Self {
        Self { wall: Timestamp::now(), steady: Instant::now(), uptime: uptime() }
    }

    /// Takes a new reading, and returns it with how far the wall clock has jumped since `self`.
    pub(crate) fn next(self) -> (Self, Option<Duration>) {
        self.followed_by(Timestamp::now(), Instant::now(), uptime)
    }

    fn followed_by(
        self,
        wall: Timestamp,
        steady: Instant,
        uptime: impl FnOnce() -> Option<Duration>,
    ) -> (Self, Option<Duration>) {
        let (awake, shown) = (steady - self.steady, wall.since(self.wall));
        let uptime =
            if shown > awake + SLACK { uptime() } else { self.uptime.map(|it| it + awake) };
        // Without an uptime, sleep counts as a jump, so that no mail expires because of it.
        let passed = uptime.zip(self.uptime).map_or(awake, |(now, then)| now.saturating_sub(then));
        (Self { wall, steady, uptime }, shown.checked_sub(passed).filter(|jump| *jump > JUMP))
    }
}

fn uptime() -> Option<Duration> {
    let text = std::fs::read_to_string("/proc/uptime").ok()?;
    Duration::try_from_secs_f64(text.split(' ').next()?.parse().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn l8_a_clock_that_is_set_forward_is_told_from_sleep() {
        let (start, week) = (Reading { uptime: Some(JUMP), ..Reading::now() }, 168 * JUMP);
        let jump = |wall, uptime| start.followed_by(wall, start.steady, || uptime).1;
        assert_eq!(jump(start.wall + week, Some(JUMP)), Some(week));
        assert_eq!(jump(start.wall + week, Some(JUMP + week)), None);
        assert_eq!(jump(start.wall + week, None), Some(week));
        assert_eq!(jump(start.wall - week, Some(JUMP)), None);
    }
}
