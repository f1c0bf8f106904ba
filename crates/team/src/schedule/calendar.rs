//! When a schedule is due. Only this module knows the cron library.

use std::time::SystemTime;

use amp_mesh_protocol::{Error, Result, Timestamp, err, one_line};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calendar {
    pub cron: String,
    /// `None` only on a machine whose zone has no name.
    pub zone: Option<String>,
}

impl Calendar {
    /// Without a `zone`, this process's zone is recorded, since the team service may have another.
    pub fn new(cron: &str, zone: Option<&str>, now: Timestamp) -> Result<Self> {
        let zone = zone.map_or_else(|| Ok(TimeZone::system()), Self::zone_named)?;
        let calendar = Self { cron: one_line(cron), zone: zone.iana_name().map(Into::into) };
        calendar.parsed()?;
        if calendar.after(now).is_none() {
            return Err(calendar.broken("no date ever fits it"));
        }
        Ok(calendar)
    }

    pub fn zone_named(name: &str) -> Result<TimeZone> {
        TimeZone::get(name.trim()).map_err(|_| {
            err!(InvalidInput, "no time zone is named {name:?}")
                .hint("write it like Europe/Berlin, America/New_York or UTC")
        })
    }

    fn parsed(&self) -> Result<Cron> {
        // As in Vixie cron, listed hours are fixed times, which a clock change must not skip or
        // repeat.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard);
        let parser = parser.year(Year::Disallowed).sloppy_ranges(true).build();
        parser.parse(&self.cron).map_err(|cause| self.broken(&cause.to_string()))
    }

    fn broken(&self, cause: &str) -> Error {
        err!(InvalidInput, "{:?} is not a cron schedule: {cause}", self.cron)
            .hint("give minute, hour, day, month and weekday, like \"30 2 * * mon-fri\"")
    }

    pub(super) fn local(&self, time: Timestamp) -> ZonedDateTime {
        let zone = self.zone.as_ref().and_then(|name| TimeZone::get(name).ok());
        let time =
            jiff::Timestamp::try_from(SystemTime::from(time)).unwrap_or(jiff::Timestamp::MAX);
        time.to_zoned_datetime(zone.unwrap_or_else(TimeZone::system))
    }

    /// The first time that is later than `time`.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let second = self.local(Timestamp(time.0 - time.0 % 1000));
        let next = self.parsed().ok()?.find_next_occurrence(&second, false).ok()?;
        u64::try_from(next.timestamp().as_millisecond()).ok().map(Timestamp)
    }

    pub fn upcoming(&self, now: Timestamp, count: usize) -> Vec<Timestamp> {
        std::iter::successors(self.after(now), |time| self.after(*time)).take(count).collect()
    }

    /// Formats `time` for a person, in the calendar's zone.
    pub fn spell(&self, time: Timestamp) -> String {
        let has_seconds = !time.0.is_multiple_of(60_000);
        let format = if has_seconds { "%a %Y-%m-%d %H:%M:%S %Z" } else { "%a %Y-%m-%d %H:%M %Z" };
        self.local(time).strftime(format).to_string()
    }
}
