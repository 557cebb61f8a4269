//! When the periods of a calendar turn, in a time zone and from an anchor.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::SystemTime;

use jiff::civil::{self, DateTime};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Span, Timestamp};
use parking_lot::Mutex;

use crate::time::{DAY, Micros};

/// The start of a day, a week, a month and a year alike.
const DEFAULT_ANCHOR: DateTime = civil::datetime(2001, 1, 1, 0, 0, 0, 0);
/// The last time that a store can hold, in the year 2255.
const LATEST: i64 = 1 << 53;
/// No zone's name is this long, so an error quotes no more.
const MOST_QUOTED: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Calendar {
    zone: &'static TimeZone,
    /// The local time of one turn. Every other is counted from it, so the 31st survives February.
    anchor: DateTime,
    unit: Unit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Unit {
    Days(u8),
    Months(u8),
}

impl Calendar {
    /// `window` stands for the unit, as in `PERIODS`. An error completes a sentence about a limit.
    pub(crate) fn new(
        window: Micros,
        Zone(zone): Zone,
        anchor: Option<SystemTime>,
    ) -> Result<Self, String> {
        let local = |time| Some(zone.to_datetime(Timestamp::try_from(time).ok()?));
        let anchor = anchor.map_or(Some(DEFAULT_ANCHOR), local).filter(|anchor| anchor.year() > 0);
        let anchor = anchor.ok_or("has an anchor out of range: use the years 1 to 9999")?;
        let unit = match window / DAY {
            1 => Unit::Days(1),
            7 => Unit::Days(7),
            31 => Unit::Months(1),
            _ => Unit::Months(12),
        };
        Ok(Self { zone, anchor, unit })
    }

    /// Returns the start of the period that `time` is in, and then the turns that follow it.
    pub(crate) fn turns<const N: usize>(self, time: Micros) -> [Micros; N] {
        let time = i64::try_from(time).map_or(LATEST, |time| time.min(LATEST));
        let mut count = self.estimate(time);
        while self.turn(count) > time {
            count -= 1;
        }
        while self.turn(count + 1) <= time {
            count += 1;
        }
        let mut last = None;
        // Where a zone has skipped a whole day, two turns fall together.
        let mut turns = (count..)
            .map(|count| self.turn(count))
            .filter(|turn| last.replace(*turn) != Some(*turn));
        std::array::from_fn(|_| turns.next().and_then(|turn| turn.try_into().ok()).unwrap_or(0))
    }

    /// Returns the start and the end of the period at `time`. One in use keeps its `end`, wherever the anchor has gone.
    pub(crate) fn period(self, time: Micros, end: Option<Micros>) -> [Micros; 2] {
        let own = self.turns(time);
        let moved = end.filter(|end| *end != own[1]).and_then(|end| {
            let at_end = Timestamp::from_microsecond(end.try_into().ok()?).ok()?;
            let [start] = Self { anchor: self.zone.to_datetime(at_end), ..self }.turns(time);
            Some([start, end])
        });
        moved.unwrap_or(own)
    }

    /// Returns how long after a whole second each turn is.
    #[cfg(feature = "_web")]
    pub(crate) fn subsecond(self) -> Micros {
        Micros::from(self.anchor.subsec_nanosecond().unsigned_abs()) / 1_000
    }

    /// Returns about how many units `time` is after the anchor.
    fn estimate(self, time: i64) -> i64 {
        let local =
            self.zone.to_datetime(Timestamp::from_microsecond(time).unwrap_or(Timestamp::MAX));
        let months = |time: DateTime| 12 * i64::from(time.year()) + i64::from(time.month());
        match self.unit {
            Unit::Days(days) => local.duration_since(self.anchor).as_hours() / 24 / i64::from(days),
            Unit::Months(unit) => (months(local) - months(self.anchor)) / i64::from(unit),
        }
    }

    /// Returns the time that is `count` units after the anchor, in microseconds since the epoch.
    fn turn(self, count: i64) -> i64 {
        let span = match self.unit {
            Unit::Days(days) => Span::new().try_days(count * i64::from(days)),
            Unit::Months(months) => Span::new().try_months(count * i64::from(months)),
        };
        // jiff moves a skipped local time forward, and takes the first of one that repeats.
        let turn = span.and_then(|span| self.zone.to_timestamp(self.anchor.checked_add(span)?));
        turn.map_or(if count < 0 { i64::MIN } else { i64::MAX }, Timestamp::as_microsecond)
    }
}

/// A time zone. Each is kept for the life of the process, so that a charge can be copied. There are some 600.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Zone(&'static TimeZone);

type Zones = BTreeMap<Box<str>, Zone>;

impl Zone {
    /// An error completes a sentence about a limit.
    pub(crate) fn find(name: &str) -> Result<Self, String> {
        static ZONES: Mutex<Zones> = Mutex::new(Zones::new());
        thread_local! {
            /// The zones that this thread has met, which it finds again without a lock.
            static MET: RefCell<Zones> = const { RefCell::new(Zones::new()) };
        }
        if let Ok(Some(zone)) = MET.try_with(|met| met.borrow().get(name).copied()) {
            return Ok(zone);
        }
        let (known_as, zone) = read_zone(name).ok_or_else(|| {
            let name: String = name.chars().take(MOST_QUOTED).collect();
            format!(
                "has the unknown time zone {name:?}: give an IANA name, such as \"Europe/Berlin\""
            )
        })?;
        let keep = || Self(Box::leak(Box::new(zone)));
        let zone = *ZONES.lock().entry(known_as.clone()).or_insert_with(keep);
        _ = MET.try_with(|met| met.borrow_mut().insert(known_as, zone));
        Ok(zone)
    }
}

/// Returns the zone, and its name as the database spells it.
///
/// The built-in database says which names there are, as it does for the macros, so every host has the
/// same ones. The system's rules come first, since they are updated without a new build.
fn read_zone(name: &str) -> Option<(Box<str>, TimeZone)> {
    let built_in = TimeZoneDatabase::bundled().get(name).ok()?;
    let name: Box<str> = built_in.iana_name()?.into();
    let zone = TimeZone::get(&name).unwrap_or(built_in);
    Some((name, zone))
}
