//! Reads when a limit resets from the many ways that CLIs say it.

use std::time::Duration;

use crate::model::clock::{Time, WallTime};
use crate::model::regex;

/// A clock time drops its seconds, so the reset can be up to this much later.
const MINUTE: Duration = Duration::from_secs(60);

/// A time that has only just passed means now, not tomorrow.
const JUST_PASSED: i64 = 600;

pub(super) fn stated_in(message: &str, now: Time) -> Option<Time> {
    if let Some(found) = regex!(r"\|([0-9]{10})(?:[^0-9]|$)").captures(message) {
        return Time::from_unix(found[1].parse().ok()?);
    }
    after_a_wait(message, now).or_else(|| at_a_time(message, now))
}

fn after_a_wait(message: &str, now: Time) -> Option<Time> {
    let wait =
        regex!(r"(?i)(?:again in|retry after|retry in|resets? in|reset after) ((?:[0-9.]+ ?(?:ms|[dhms][a-z]*) ?)+)")
            .captures(message)?;
    Some(now + humantime::parse_duration(wait[1].trim()).ok()?)
}

fn at_a_time(message: &str, now: Time) -> Option<Time> {
    let found = regex!(
        r"(?xi) (?:resets?|again) \ (?:at\ |on\ )?
          (?: (?<weekday>mon|tue|wed|thu|fri|sat|sun)[a-z]* ,?\ (?:at\ )? )?
          (?: (?<month>[a-z]{3})[a-z]* \ (?<day>[0-9]{1,2}) (?:st|nd|rd|th)? ,?\ (?:[0-9]{4},?\ )? (?:at\ )? )?
          (?<hour>[0-9]{1,2}) (?: :(?<minute>[0-9]{2}) )? \ ?(?<half>[ap]m)? (?: \ \((?<zone>[^)]+)\) )?"
    )
    .captures(message)?;
    let text = |name| found.name(name).map(|part| part.as_str());
    let number = |name| text(name)?.parse::<u32>().ok();
    let hour = match text("half") {
        Some(half) => {
            number("hour")? % 12
                + if half.eq_ignore_ascii_case("pm") {
                    12
                } else {
                    0
                }
        }
        None => text("minute").and(number("hour"))?,
    };
    let time = WallTime {
        hour,
        minute: number("minute").unwrap_or(0),
        date: text("month").zip(number("day")),
        weekday: text("weekday"),
        zone: text("zone"),
    };
    Some(time.next(Time::from_unix(now.unix() - JUST_PASSED)?)? + MINUTE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_known_wording_is_read() {
        // Friday 1 January 2027, 03:00 UTC.
        let now = Time::from_unix(1_798_772_400).unwrap();
        let hours = |hours: f64| (hours * 3600.0) as i64;
        let cases = [
            (
                "You've hit your 5-hour limit · resets 5:46am (Europe/Berlin)",
                hours(1.0) + 47 * 60,
            ),
            (
                "You've hit your 5-hour limit · resets Jan 4, 2:06pm (UTC)",
                hours(83.0) + 7 * 60,
            ),
            (
                "You've hit your weekly limit · resets Mon 12:00am (UTC)",
                hours(69.0) + 60,
            ),
            (
                "You've hit your weekly limit · resets Jan 2 at 3pm (UTC)",
                hours(36.0) + 60,
            ),
            (
                "You've hit your limit · resets 1:30am (Asia/Dhaka)",
                hours(16.5) + 60,
            ),
            (
                "Your limit will reset at 7pm (Asia/Tokyo).",
                hours(7.0) + 60,
            ),
            (
                "or try again at Jan 4th, 2027 3:06 PM (UTC).",
                hours(84.0) + 7 * 60,
            ),
            ("5-hour limit reached ∙ resets 2:59am (UTC)", 0),
            ("Claude AI usage limit reached|1798772500", 100),
            (
                "try again in 5 days 22 hours 11 minutes.",
                hours(142.0) + 11 * 60,
            ),
            ("Suggested retry after 7200s.]", 7200),
        ];
        for (message, wait) in cases {
            assert_eq!(
                stated_in(message, now).map(|reset| reset.unix() - now.unix()),
                Some(wait),
                "{message}"
            );
        }
        assert_eq!(stated_in("try again later.", now), None);
    }
}
