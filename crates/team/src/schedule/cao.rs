//! CAO's cron, in which 0 is Monday and a day must fit both the date and the weekday.

use amp_mesh_protocol::{Result, err};

const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

/// Returns standard cron that is due at the same times, and warnings about any surprises.
pub fn translate(cron: &str) -> Result<(String, Vec<String>)> {
    let broken = |cause: &str| {
        err!(InvalidInput, "{cron:?} is not a schedule of CAO's: {cause}").hint(
            "it has minute, hour, day, month and weekday, which runs from 0 or mon to 6 or sun",
        )
    };
    let lower = cron.to_lowercase();
    let [minute, hour, day, month, weekday] = lower.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return Err(broken("it needs five fields"));
    };
    let mut days = [false; 7];
    for part in weekday.split(',') {
        let listed = weekdays(part).ok_or_else(|| broken(&format!("{part:?} is no weekday")))?;
        listed.for_each(|index| days[index] = true);
    }
    let names = Vec::from_iter(DAYS.iter().zip(days).filter(|it| it.1).map(|it| *it.0)).join(",");
    let (mut warnings, day) = (Vec::new(), day.replace("last", "L"));
    let every_day = !days.contains(&false);
    if weekday.contains(|ch: char| ch.is_ascii_digit()) && !every_day {
        warnings.push(format!(
            "CAO counts weekdays from 0 for Monday, unlike cron, so {weekday:?} runs on {names}, as it did \
             there; write the days' names if you meant others"
        ));
    }
    let weekday = match (every_day, &*day) {
        (true, _) => "*".into(),
        (false, "*") => names,
        (false, _) => {
            warnings.push(
                "it runs only on days that fit both the date and the weekday, unlike cron".into(),
            );
            format!("+{names}")
        }
    };
    Ok(([minute, hour, &day, month, &weekday].join(" "), warnings))
}

fn weekdays(part: &str) -> Option<impl Iterator<Item = usize>> {
    let index = |day: &str| DAYS.iter().position(|it| *it == day).or(day.parse().ok());
    let (range, step) = match part.split_once('/') {
        Some((range, step)) => (range, Some(step.parse().ok().filter(|step| *step > 0)?)),
        None => (part, None),
    };
    let (first, last) = match range.split_once('-') {
        _ if range == "*" => (0, 6),
        Some((first, last)) => (index(first)?, index(last)?),
        None => (index(range)?, step.map_or(index(range)?, |_| 6)),
    };
    (first <= last && last < DAYS.len()).then(|| (first..=last).step_by(step.unwrap_or(1)))
}

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::Timestamp;

    use super::super::Calendar;
    use super::*;

    /// On Friday, 15 January 2027, at 08:00 UTC.
    const NOW: Timestamp = Timestamp(1_800_000_000_000);

    #[test]
    fn a_translation_is_due_when_cao_would_be() {
        for (cron, next, warnings) in [
            (
                "0 9 * * 1-5",
                ["Fri 2027-01-15 09:00", "Sat 2027-01-16 09:00", "Tue 2027-01-19 09:00"],
                1,
            ),
            (
                "0 9 * * MON-fri",
                ["Fri 2027-01-15 09:00", "Mon 2027-01-18 09:00", "Tue 2027-01-19 09:00"],
                0,
            ),
            (
                "0 7 * * */2",
                ["Sun 2027-01-17 07:00", "Mon 2027-01-18 07:00", "Wed 2027-01-20 07:00"],
                1,
            ),
            (
                "0 9 13 * fri",
                ["Fri 2027-08-13 09:00", "Fri 2028-10-13 09:00", "Fri 2029-04-13 09:00"],
                1,
            ),
            (
                "5/20 * * * *",
                ["Fri 2027-01-15 08:05", "Fri 2027-01-15 08:25", "Fri 2027-01-15 08:45"],
                0,
            ),
            (
                "0 0 last * 0-6",
                ["Sun 2027-01-31 00:00", "Sun 2027-02-28 00:00", "Wed 2027-03-31 00:00"],
                0,
            ),
        ] {
            let (standard, warned) = translate(cron).unwrap();
            let calendar = Calendar::new(&standard, Some("UTC"), NOW).unwrap();
            let spelt =
                Vec::from_iter(calendar.upcoming(NOW, 3).into_iter().map(|it| calendar.spell(it)));
            assert_eq!(spelt, next.map(|it| format!("{it} UTC")), "{cron}");
            assert_eq!(warned.len(), warnings, "{cron}");
        }
        for cron in ["0 9 * * 7", "0 9 * * sun-thu", "@daily", "0 0 9 * * *", "0 9 * * */0"] {
            assert!(translate(cron).is_err(), "{cron}");
        }
    }
}
