//! The time at which a screen says that a usage limit is lifted.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use regex::Regex;

const DAY: u64 = 24 * 3600;

/// A time of day that was this recent is taken to have passed, not to come again tomorrow.
const JUST_PASSED: u64 = 3600;

static CLOCK: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?i-u)\b([0-9]{1,2})(?::([0-9]{2})(?: ?([ap]m))?| ?([ap]m))(?: \(([\w/+-]+)\))?")
        .ok()
});

/// The time of day in `text`, such as `6:21 AM` or `3pm (Europe/Rome)`, and nothing else of it.
pub(super) fn clock_in(text: &str) -> Option<&str> {
    Some(CLOCK.as_ref()?.find(text)?.as_str())
}

/// The time left until the clock time in `text`. A date is ignored, so a probe may come early.
pub(super) fn until(text: &str, now: Timestamp) -> Option<Duration> {
    let found = CLOCK.as_ref()?.captures(text)?;
    let mut hour: i8 = found[1].parse().ok()?;
    if let Some(half) = found.get(3).or(found.get(4)) {
        hour = hour % 12 + if half.as_str().eq_ignore_ascii_case("pm") { 12 } else { 0 };
    }
    let minute = found.get(2).map_or(Some(0), |minute| minute.as_str().parse().ok())?;
    let zone = found.get(5).and_then(|name| TimeZone::get(name.as_str()).ok());
    let clock_now = now.to_zoned_datetime(zone.unwrap_or_else(TimeZone::system)).time();
    let ahead = clock_now.duration_until(civil::Time::new(hour, minute, 0, 0).ok()?);
    let seconds = ahead.as_secs().rem_euclid(DAY as i64).unsigned_abs();
    (1..DAY - JUST_PASSED).contains(&seconds).then(|| Duration::from_secs(seconds))
}

#[cfg(feature = "fuzzing")]
pub fn read_reset_time(text: &str) -> Option<Duration> {
    until(clock_in(text)?, Timestamp::UNIX_EPOCH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_is_the_next_one_unless_it_has_just_passed() {
        let now = "2026-12-25T12:30:00Z".parse().unwrap();
        for (text, minutes) in [
            ("1:21 PM (UTC)", Some(51)),
            ("3pm (UTC)", Some(150)),
            ("Dec 27th, 2026 12:05 AM (UTC)", Some(695)),
            ("14:00 (UTC)", Some(90)),
            ("6am (UTC)", Some(1050)),
            ("12:29 PM (UTC)", None),
            ("99:99", None),
            ("in 2 days", None),
        ] {
            assert_eq!(until(text, now).map(|left| left.as_secs() / 60), minutes, "{text}");
        }
    }
}
