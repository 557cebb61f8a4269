//! Reads the time of a line.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use ratelimit_core::ManualClock;

use super::words::quote;
use crate::time::Micros;

/// The last time that the limiter's clock can be set to.
static LATEST: LazyLock<Micros> = LazyLock::new(|| {
    let clock = ManualClock::new();
    clock.advance(Duration::MAX);
    crate::time::since_epoch(clock.now())
});

const ACCESS_LOG: &str = "%d/%b/%Y:%H:%M:%S %z";
static RFC_3339: DateTimeParser = DateTimeParser::new();

/// Remembers the last time that it read, since a busy log repeats each one.
pub(super) struct Times {
    zone: Option<TimeZone>,
    last_text: Vec<u8>,
    last: Option<Micros>,
}

impl Times {
    pub(super) fn new(zone: Option<TimeZone>) -> Self {
        Self { zone, last_text: Vec::new(), last: None }
    }

    pub(super) fn read(&mut self, text: &[u8]) -> Result<Micros, String> {
        if let Some(last) = self.last.filter(|_| self.last_text == text) {
            return Ok(last);
        }
        let time = self.parse(text.trim_ascii()).and_then(|time| {
            let time = Micros::try_from(time).ok().filter(|time| *time <= *LATEST);
            time.ok_or("is outside the years 1970 to 2112")
        });
        let time = time.map_err(|problem| format!("the time {} {problem}", quote(text)))?;
        text.clone_into(&mut self.last_text);
        self.last = Some(time);
        Ok(time)
    }

    fn parse(&self, text: &[u8]) -> Result<i128, &'static str> {
        const UNKNOWN: &str =
            "is neither RFC 3339, as in 2026-03-02T09:30:00Z, nor since the epoch";
        const NOT_ACCESS_LOG: &str = "is not like 02/Mar/2026:09:30:00 +0000, nor RFC 3339";
        let time: Timestamp = if text.get(2) == Some(&b'/') {
            strtime::parse(ACCESS_LOG, text)
                .and_then(|time| time.to_timestamp())
                .or(Err(NOT_ACCESS_LOG))?
        } else if text.get(4) != Some(&b'-') {
            return since_epoch(text).ok_or(UNKNOWN);
        } else if let Ok(time) = RFC_3339.parse_timestamp(text) {
            time
        } else {
            // A date alone would put a whole day's requests at midnight.
            let local = RFC_3339.parse_datetime(text).ok().filter(|_| text.contains(&b':'));
            let local = local.ok_or(UNKNOWN)?;
            let zone =
                self.zone.as_ref().ok_or("has no offset: name its zone, as in --zone UTC")?;
            zone.to_timestamp(local).or(Err(UNKNOWN))?
        };
        Ok(time.as_microsecond().into())
    }
}

/// Reads seconds, milliseconds, microseconds or nanoseconds, which differ in size from 1973 on.
fn since_epoch(text: &[u8]) -> Option<i128> {
    let text = str::from_utf8(text).ok()?;
    if text.contains(['e', 'E']) {
        return since_epoch(text.parse::<f64>().ok()?.to_string().as_bytes());
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let whole: u64 = whole.parse().ok().filter(|_| fraction.bytes().all(|b| b.is_ascii_digit()))?;
    let places = match whole {
        ..100_000_000_000 => 6,
        100_000_000_000..100_000_000_000_000 => 3,
        100_000_000_000_000..100_000_000_000_000_000 => 0,
        _ => return Some((whole / 1000).into()),
    };
    let digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(places);
    Some(digits.fold(whole.into(), |time, digit| time * 10 + i128::from(digit - b'0')))
}
