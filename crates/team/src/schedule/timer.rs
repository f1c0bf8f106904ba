//! Decides when a schedule runs, also after downtime and while its last run goes on.

use std::time::Duration;

use amp_mesh_protocol::Timestamp;
use serde::{Deserialize, Serialize};

use super::Calendar;

/// A time noticed later than this counts as missed. It allows for a restart or a laptop waking up.
const LATE_AFTER: Duration = Duration::from_secs(5 * 60);
/// A clock that is set back by less than this is waited for, so that nothing runs twice.
const SET_BACK: Duration = Duration::from_secs(60);

/// What to do about times that pass while amp is down or paused, or the machine sleeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Missed {
    /// One run makes up for them all.
    #[default]
    Once,
    Skip,
}

/// What to do when a schedule is due while its last run still goes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    #[default]
    Skip,
    /// One run follows the current one, however many times were due.
    Queue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tick {
    Run,
    Missed,
    Overlapped,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timer {
    /// `None` while the schedule is turned off.
    pub next: Option<Timestamp>,
    /// A run is to begin as soon as none goes on.
    pub(super) owed: bool,
}

impl Timer {
    pub(super) fn poll(
        &mut self,
        calendar: &Calendar,
        missed: Missed,
        overlap: Overlap,
        busy: bool,
        now: Timestamp,
    ) -> Option<Tick> {
        // A time beyond the coming one was worked out by a clock that has since been put right.
        let soon = now + SET_BACK;
        if self.next.is_some_and(|next| next > soon && Some(next) > calendar.after(soon)) {
            self.next = calendar.after(now);
        }
        if let Some(due) = self.next.filter(|next| *next <= now) {
            self.next = calendar.after(now);
            let is_recent = now.since(due) <= LATE_AFTER
                || calendar.after(now - LATE_AFTER).is_some_and(|latest| latest <= now);
            match (missed, overlap) {
                (Missed::Skip, _) if !is_recent => return Some(Tick::Missed),
                (_, Overlap::Skip) if busy => return Some(Tick::Overlapped),
                _ => self.owed = true,
            }
        }
        (!busy && std::mem::take(&mut self.owed)).then_some(Tick::Run)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// A schedule in Berlin under a clock that goes minute by minute.
    struct Trial {
        cron: &'static str,
        missed: Missed,
        overlap: Overlap,
        run_minutes: u32,
        /// In hours from the start.
        down: Range<u32>,
    }

    const DAILY: Trial = Trial {
        cron: "30 2 * * *",
        missed: Missed::Once,
        overlap: Overlap::Skip,
        run_minutes: 0,
        down: 0..0,
    };

    impl Trial {
        /// All that happens in so many hours after noon UTC of `day`.
        fn from(self, day: &str, hours: u32) -> Vec<String> {
            let noon: jiff::Timestamp = format!("{day}T12:00Z").parse().unwrap();
            let start = Timestamp(noon.as_millisecond() as u64);
            let calendar = Calendar::new(self.cron, Some("europe/berlin"), start).unwrap();
            let (mut timer, mut busy_until) =
                (Timer { next: calendar.after(start), owed: false }, start);
            let happen = |minute| {
                let now = start + MINUTE * minute;
                let tick =
                    timer.poll(&calendar, self.missed, self.overlap, now < busy_until, now)?;
                if tick == Tick::Run {
                    busy_until = now + MINUTE * self.run_minutes;
                }
                Some(format!("{tick:?} {}", calendar.local(now).strftime("%d %H:%M %Z")))
            };
            (1..=60 * hours)
                .filter(|minute| !self.down.contains(&(minute / 60)))
                .filter_map(happen)
                .collect()
        }
    }

    #[test]
    fn a_fixed_time_that_the_spring_skips_runs_once_when_the_gap_ends() {
        let expected = ["Run 27 02:30 CET", "Run 28 03:00 CEST", "Run 29 02:30 CEST"];
        assert_eq!(DAILY.from("2027-03-26", 72), expected);
        let twice_daily = Trial { cron: "30 2,16 * * *", ..DAILY }.from("2027-03-27", 24);
        assert_eq!(twice_daily, ["Run 27 16:30 CET", "Run 28 03:00 CEST"]);
    }

    #[test]
    fn a_fixed_time_that_the_autumn_repeats_runs_once() {
        let expected = ["Run 30 02:30 CEST", "Run 31 02:30 CEST", "Run 01 02:30 CET"];
        assert_eq!(DAILY.from("2027-10-29", 72), expected);
        let twice_daily = Trial { cron: "30 2,16 * * *", ..DAILY }.from("2027-10-30", 24);
        assert_eq!(twice_daily, ["Run 30 16:30 CEST", "Run 31 02:30 CEST"]);
    }

    #[test]
    fn an_hourly_schedule_runs_once_in_each_real_hour_through_both_changes() {
        for day in ["2027-03-27", "2027-10-30"] {
            assert_eq!(Trial { cron: "30 * * * *", ..DAILY }.from(day, 24).len(), 24, "{day}");
        }
    }

    #[test]
    fn days_of_downtime_across_a_change_are_one_run_or_none() {
        let caught_up = Trial { down: 1..70, ..DAILY }.from("2027-03-26", 96);
        assert_eq!(caught_up, ["Run 29 12:00 CEST", "Run 30 02:30 CEST"]);
        let skipped = Trial { down: 1..70, missed: Missed::Skip, ..DAILY }.from("2027-10-29", 96);
        assert_eq!(skipped, ["Missed 01 11:00 CET", "Run 02 02:30 CET"]);
        let just_in_time = Trial { cron: "58 * * * *", down: 0..5, missed: Missed::Skip, ..DAILY };
        assert_eq!(just_in_time.from("2027-01-01", 5), ["Run 01 18:00 CET"]);
    }

    #[test]
    fn coming_back_within_the_repeated_hour_runs_nothing_twice() {
        // It is down from before the first 02:30 until the second 02:00.
        let runs = Trial { down: 12..13, ..DAILY }.from("2027-10-30", 24);
        assert_eq!(runs, ["Run 31 02:00 CET"]);
    }

    #[test]
    fn a_time_that_comes_during_a_run_is_skipped_or_queued_once() {
        let slow = || Trial { cron: "0 * * * *", run_minutes: 150, ..DAILY };
        let expected = [
            "Run 01 14:00 CET",
            "Overlapped 01 15:00 CET",
            "Overlapped 01 16:00 CET",
            "Run 01 17:00 CET",
        ];
        assert_eq!(slow().from("2027-01-01", 4), expected);
        let queued = Trial { overlap: Overlap::Queue, ..slow() }.from("2027-01-01", 4);
        assert_eq!(queued, ["Run 01 14:00 CET", "Run 01 16:30 CET"]);
    }
}
