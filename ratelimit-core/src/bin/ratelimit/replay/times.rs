//! Reads the time of each line of one log.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::civil::{DateTime, date};
use jiff::fmt::strtime;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use ratelimit_core::ManualClock;

use super::words::{Warnings, quote, timestamp};
use crate::time::Micros;

/// The last time that the limiter's clock can be set to.
static LATEST: LazyLock<Micros> = LazyLock::new(|| {
    let clock = ManualClock::new();
    clock.advance(Duration::MAX);
    crate::time::since_epoch(clock.now())
});

static RFC_3339: DateTimeParser = DateTimeParser::new();
const UNKNOWN: &str = "is neither RFC 3339, as in 2026-03-02T09:30:00Z, nor since the epoch";
const NOT_ACCESS_LOG: &str = "is not like 02/Mar/2026:09:30:00 +0000, nor RFC 3339";
const RETYPED: &str =
    "may have its day or its month first: give the column the format yyyy-mm-dd hh:mm:ss";
const ROUNDED: &str =
    "has been rounded, as a spreadsheet does: export the log again, and do not save it from one";
const NO_ZONE: &str =
    "The log's times have no offset, and are taken as UTC: if they are not, give --zone.";
/// The days of a spreadsheet from the year 2000 to 2100.
const DAYS: std::ops::Range<f64> = 36_526.0..73_051.0;

/// Remembers the last time that it read, since a busy log repeats each one.
pub(super) struct Times {
    zone: Option<TimeZone>,
    /// Whether its numbers are a spreadsheet's days. The first number of a CSV file says.
    has_days: Option<bool>,
    last_text: Vec<u8>,
    last: Option<Micros>,
}

impl Times {
    pub(super) fn new(zone: Option<TimeZone>, is_csv: bool) -> Self {
        Self { zone, has_days: (!is_csv).then_some(false), last_text: Vec::new(), last: None }
    }

    pub(super) fn read(&mut self, text: &[u8], warnings: &mut Warnings) -> Result<Micros, String> {
        if let Some(last) = self.last.filter(|_| self.last_text == text) {
            return Ok(last);
        }
        let time = str::from_utf8(text.trim_ascii())
            .or(Err(UNKNOWN))
            .and_then(|text| self.parse(text, warnings));
        let time = time.and_then(|time| {
            let time = Micros::try_from(time).ok().filter(|time| *time <= *LATEST);
            time.ok_or("is outside the years 1970 to 2112")
        });
        let time = time.map_err(|problem| format!("the time {} {problem}", quote(text)))?;
        text.clone_into(&mut self.last_text);
        self.last = Some(time);
        Ok(time)
    }

    fn parse(&mut self, text: &str, warnings: &mut Warnings) -> Result<i128, &'static str> {
        let time = if text.contains('/') {
            if !text.as_bytes().get(3).is_some_and(u8::is_ascii_alphabetic) {
                return Err(RETYPED);
            }
            match strtime::parse("%d/%b/%Y:%H:%M:%S %z", text).and_then(|time| time.to_timestamp())
            {
                Ok(time) => time,
                Err(_) => self.local(
                    DateTime::strptime("%d/%b/%Y:%H:%M:%S%.f", text).or(Err(NOT_ACCESS_LOG))?,
                    warnings,
                )?,
            }
        } else if text.as_bytes().get(4) != Some(&b'-') {
            let days = (self.has_days != Some(false))
                .then(|| text.replace(',', ".").parse().ok())
                .flatten();
            let days = days.filter(|days: &f64| {
                DAYS.contains(days) && (self.has_days.is_some() || days.fract() > 0.0)
            });
            match (*self.has_days.get_or_insert(days.is_some()), days) {
                (false, _) => return since_epoch(text),
                (true, None) => return Err("is not a spreadsheet's day, as the first is"),
                // Six decimals, which a spreadsheet shows, are good to a tenth of a second.
                (true, Some(days)) => self.local(
                    date(1899, 12, 30).at(0, 0, 0, 0)
                        + SignedDuration::from_secs_f64((days * 86_400.0).round()),
                    warnings,
                )?,
            }
        } else if let Ok(time) = RFC_3339.parse_timestamp(text) {
            time
        } else if let Some((local, offset)) = text.rsplit_once(' ')
            && let Ok(time) = RFC_3339.parse_timestamp(
                [local, if ["UTC", "GMT"].contains(&offset) { "Z" } else { offset }].concat(),
            )
        {
            time
        } else {
            // A date alone would put a whole day's requests at midnight.
            let local =
                RFC_3339.parse_datetime(text).ok().filter(|_| text.contains(':')).ok_or(UNKNOWN)?;
            self.zone.as_ref().ok_or("has no offset: name its zone, as in --zone UTC")?;
            self.local(local, warnings)?
        };
        Ok(time.as_microsecond().into())
    }

    /// Of two times that a clock shows alike, it takes the one that is nearer to the line before.
    fn local(&self, local: DateTime, warnings: &mut Warnings) -> Result<Timestamp, &'static str> {
        let zone = self.zone.as_ref().unwrap_or_else(|| {
            warnings.add("zone", || NO_ZONE.into());
            const { &TimeZone::UTC }
        });
        let time = zone.to_ambiguous_timestamp(local);
        let (Ok(earlier), Ok(later)) = (time.earlier(), time.later()) else { return Err(UNKNOWN) };
        if earlier == later {
            return Ok(earlier);
        }
        warnings.add("ambiguous", || {
            format!(
                "The time {local} is ambiguous, since the clocks of --zone change then. \
                 Each such time is taken as the one nearer to the line before."
            )
        });
        let distance =
            |time: &Timestamp| self.last.map(|last| time.duration_since(timestamp(last)).abs());
        Ok(std::cmp::min_by_key(earlier, later, distance))
    }
}

/// Reads seconds, milliseconds, microseconds or nanoseconds, which differ in size from 1973 on.
fn since_epoch(text: &str) -> Result<i128, &'static str> {
    if let Some((digits, _)) = text.split_once(['e', 'E']) {
        // It takes ten digits to tell one second from the next.
        if text.contains("E+") && digits.len() <= 10 {
            return Err(ROUNDED);
        }
        return since_epoch(&text.parse::<f64>().or(Err(UNKNOWN))?.to_string());
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let whole: u64 = whole
        .parse()
        .ok()
        .filter(|_| fraction.bytes().all(|b| b.is_ascii_digit()))
        .ok_or(UNKNOWN)?;
    let places = match whole {
        ..100_000_000_000 => 6,
        100_000_000_000..100_000_000_000_000 => 3,
        100_000_000_000_000..100_000_000_000_000_000 => 0,
        _ => return Ok((whole / 1000).into()),
    };
    let digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(places);
    Ok(digits.fold(whole.into(), |time, digit| time * 10 + i128::from(digit - b'0')))
}
