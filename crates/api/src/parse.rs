//! Reading the times and words that commands and tools both take.

use std::time::Duration;

use amp_mesh_protocol::{Error, ErrorCode, Result, err, limits};
use jiff::{ZonedDateTime, civil};
use serde::de::DeserializeOwned;

/// How long it is until a time: `14:30`, which is the next such, or one with a date. It is local
/// unless it names an offset or a zone.
pub fn until(text: &str) -> Result<Duration> {
    /// A time that was computed a moment ago still means now.
    const JUST_NOW: i64 = 60;
    let (text, now) = (text.trim(), ZonedDateTime::now());
    let zone = || now.time_zone().clone();
    let next = |time: civil::Time| {
        let today = now.date().to_datetime(time).to_zoned_datetime(zone()).ok()?;
        let day = if today > now { now.date() } else { now.date().tomorrow().ok()? };
        day.to_datetime(time).to_zoned_datetime(zone()).ok()
    };
    let zoned = || {
        let dated = || text.parse::<civil::DateTime>().ok()?.to_zoned_datetime(zone()).ok();
        let clock = || next(format!("{text:0>5}").parse().ok().filter(|_| text.contains(':'))?);
        text.parse::<ZonedDateTime>()
            .ok()
            .or_else(|| if text.contains('[') { None } else { dated().or_else(clock) })
    };
    let time = text.parse::<jiff::Timestamp>().ok().or_else(|| Some(zoned()?.timestamp()));
    let refuse = |cause: &str| {
        err!(InvalidInput, "{text:?} {cause}")
            .hint("write it like 14:30, \"2030-01-31 14:30\" or 2030-01-31T14:30Z")
    };
    let left = time.ok_or_else(|| refuse("is not a time"))?.duration_since(now.timestamp());
    match Duration::try_from(left) {
        Ok(left) if left <= limits::LONGEST_TTL => Ok(left + Duration::from_millis(1)),
        Ok(_) => Err(refuse("is over ten years away")),
        Err(_) if left.as_secs() > -JUST_NOW => Ok(Duration::ZERO),
        Err(_) => Err(refuse("has passed")),
    }
}

/// Parses one of our enums by the words that files use for it.
pub fn word<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_value(text.trim().to_lowercase().into()).map_err(|cause| {
        Error::new(ErrorCode::InvalidInput, cause.to_string().replace("variant", "value"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_cannot_be_waited_for_is_refused_with_the_cause() {
        for (time, cause) in [
            ("2020-01-01T00:00Z", "has passed"),
            ("9000-01-01T00:00Z", "is over ten years away"),
            ("noonish", "is not a time"),
            ("25:00", "is not a time"),
        ] {
            assert_eq!(until(time).unwrap_err().message, format!("{time:?} {cause}"));
        }
    }
}
