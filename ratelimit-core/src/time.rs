//! Time as the stores count it.

use std::time::{Duration, SystemTime};

/// A span of time, or an instant since the Unix epoch, in microseconds.
pub(crate) type Micros = u64;

pub(crate) const MILLISECOND: Micros = 1_000;
pub(crate) const SECOND: Micros = 1_000_000;
pub(crate) const DAY: Micros = 86_400 * SECOND;
/// The window of a limit that never refills.
pub(crate) const FOREVER: Micros = crate::grammar::FOREVER_MILLIS * MILLISECOND;

#[inline]
pub(crate) fn micros(duration: Duration) -> Micros {
    duration.as_secs().saturating_mul(SECOND).saturating_add(duration.subsec_micros().into())
}

#[inline]
pub(crate) fn since_epoch(time: SystemTime) -> Micros {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, micros)
}

pub(crate) fn system_time(time: Micros) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(time)
}

/// Returns a time as RFC 3339 has it, in UTC and to the millisecond.
#[cfg(feature = "serde")]
pub(crate) fn rfc_3339(time: SystemTime) -> String {
    format!("{:.3}", jiff::Timestamp::try_from(time).unwrap_or(jiff::Timestamp::MAX))
}

/// Returns a duration in its largest units, such as `1h30m`.
#[cfg(any(feature = "redis", test))]
pub(crate) fn spell(window: Micros) -> String {
    crate::grammar::spell_millis(window / MILLISECOND)
}

/// Returns whole seconds, rounded up so that whoever waits that long is not early.
pub(crate) fn whole_seconds(duration: Duration) -> u64 {
    micros(duration).div_ceil(SECOND)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grammar::{MAX_MILLIS, parse_millis};

    #[test]
    fn every_window_reads_back_from_its_spelling() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let longest = (MAX_MILLIS >> rng.u32(..35)).max(1);
            let millis = rng.u64(1..=longest);
            assert_eq!(parse_millis(&spell(millis * MILLISECOND)), Ok(millis));
        }
    }

    #[test]
    fn any_text_is_a_duration_in_range_or_an_error_that_quotes_it() {
        let pieces =
            ["0", "1", "99999999999999999999", "ms", "s", "m", "h", "d", " ", "-", ".", "é"];
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let text: String =
                (0..rng.usize(..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            match parse_millis(&text) {
                Ok(millis) => assert!((1..=MAX_MILLIS).contains(&millis), "{text}"),
                Err(message) => assert!(message.starts_with(&format!("{text:?}")), "{message}"),
            }
        }
    }

    #[test]
    fn units_combine_and_spaces_are_allowed() {
        assert_eq!(parse_millis("1h30m"), Ok(5_400_000));
        assert_eq!(parse_millis(" 1 h 30 m "), Ok(5_400_000));
        assert_eq!(spell(90 * 60 * SECOND), "1h30m");
        for wrong in ["", "5", "m", "1.5h", "-1s", "5M", "1w", "0s", "366d1ms"] {
            assert!(parse_millis(wrong).is_err(), "{wrong}");
        }
    }
}
