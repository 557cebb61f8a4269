// Algorithms, names, durations and bounds. The core compiles this file too, through `grammar!`.

/// The most limits that one policy may have.
pub(crate) const MAX_LIMITS: usize = 16;
/// The largest number, burst or cost.
pub(crate) const MAX_NUMBER: u64 = 1_000_000_000_000;
/// The largest number of a `concurrent` or `distinct` limit, which store every member.
const MAX_MEMBERS: u64 = 1_000;
/// The longest duration, in milliseconds.
pub(crate) const MAX_MILLIS: u64 = 366 * 86_400_000;
/// The window of `fixed(n, "forever")`. The first one lasts until the year 2223, and no store lets it expire.
pub(crate) const FOREVER_MILLIS: u64 = 8_000_000_000_000;
/// The most steps that a ban may have.
pub(crate) const MAX_STEPS: usize = 16;
/// Each unit of a calendar, and the most days that it has, in milliseconds. That serves as its window.
pub(crate) const PERIODS: [(&str, u64); 4] = [
    ("day", 86_400_000),
    ("week", 7 * 86_400_000),
    ("month", 31 * 86_400_000),
    ("year", MAX_MILLIS),
];
/// Each unit of time and its length in milliseconds, longest first.
const UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

/// What a limit counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Counts {
    /// The cost of calls within any window.
    Cost,
    /// The cost of calls within each window on the clock.
    CostOnClock,
    /// The cost of calls within a window, with a capacity apart from the number.
    CostWithBurst,
    /// The cost of calls within a period of the calendar.
    CostInPeriod,
    /// The calls that are running, so it has no window.
    RunningCalls,
    /// The different values of a field within a window.
    Values,
    /// Nothing: it denies every call for a time, once another limit has denied one.
    Nothing,
}

/// Defines `Kind` from a row for each algorithm: its name, what it counts, and an example.
macro_rules! kinds {
    ($($kind:ident: $name:literal, $counts:ident, $example:literal;)+) => {
        /// An algorithm.
        #[doc(hidden)]
        #[allow(unreachable_pub, reason = "the macros' expansion names it through the core")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Kind {
            $($kind,)+
        }

        #[allow(dead_code, reason = "each of the two crates uses some of these")]
        impl Kind {
            pub(crate) const ALL: &[Self] = &[$(Self::$kind,)+];

            /// Returns the word for it in the attribute and in a limit's id.
            pub(crate) const fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)+ }
            }

            pub(crate) const fn counts(self) -> Counts {
                match self { $(Self::$kind => Counts::$counts,)+ }
            }

            pub(crate) const fn example(self) -> &'static str {
                match self { $(Self::$kind => $example,)+ }
            }
        }
    };
}

kinds! {
    Sliding: "sliding", Cost, r#"sliding(100, "1h")"#;
    Fixed: "fixed", CostOnClock, r#"fixed(100, "1h")"#;
    Bucket: "bucket", CostWithBurst, r#"bucket(10, "1m", burst = 20)"#;
    Concurrent: "concurrent", RunningCalls, "concurrent(2)";
    Distinct: "distinct", Values, r#"distinct(project, 5, "1h")"#;
    Calendar: "calendar", CostInPeriod, r#"calendar(100, "month")"#;
    Ban: "ban", Nothing, r#"ban("5m", "1h")"#;
}

/// The properties of a kind. Code asks for these, and never for the kind itself.
#[allow(dead_code, reason = "each of the two crates uses some of these")]
impl Kind {
    /// Returns whether a call holds its charge only while it runs. That is never evicted, and has no known end.
    pub(crate) const fn has_slots(self) -> bool {
        matches!(self.counts(), Counts::RunningCalls)
    }

    /// Returns whether it is imposed for a time, and not used up. It is shown only while it is in force.
    pub(crate) const fn has_steps(self) -> bool {
        matches!(self.counts(), Counts::Nothing)
    }

    /// Returns whether all that is used comes back at once, at a time that no call decides.
    pub(crate) const fn turns(self) -> bool {
        matches!(self.counts(), Counts::CostOnClock | Counts::CostInPeriod)
    }

    /// Returns whether it follows a calendar, with a zone and an anchor.
    pub(crate) const fn has_periods(self) -> bool {
        matches!(self.counts(), Counts::CostInPeriod)
    }

    /// Returns whether it counts members, which are running calls or values, and not cost.
    pub(crate) const fn has_members(self) -> bool {
        matches!(self.counts(), Counts::RunningCalls | Counts::Values)
    }

    pub(crate) const fn has_cost(self) -> bool {
        !self.has_members() && !self.has_steps()
    }

    /// Returns what a call of this cost asks of it.
    pub(crate) const fn weigh(self, cost: u64) -> u64 {
        match self.counts() {
            Counts::RunningCalls => 1,
            Counts::Values => (cost > 0) as u64,
            Counts::Nothing => 0,
            _ => cost,
        }
    }

    /// Returns whether it keeps its bound when a slice is charged first and spent later.
    pub(crate) const fn can_prefetch(self) -> bool {
        self.has_cost() && !self.has_burst()
    }

    /// Returns whether it can go on counting past its number, and deny nothing.
    pub(crate) const fn can_be_soft(self) -> bool {
        self.can_prefetch()
    }

    /// Returns whether each charge comes back a window after its own date.
    pub(crate) const fn slides(self) -> bool {
        matches!(self.counts(), Counts::Cost | Counts::Values)
    }

    pub(crate) const fn has_burst(self) -> bool {
        matches!(self.counts(), Counts::CostWithBurst)
    }

    pub(crate) const fn has_window(self) -> bool {
        !matches!(self.counts(), Counts::RunningCalls | Counts::Nothing)
    }

    /// Reads the window of a limit of this kind as milliseconds.
    pub(crate) fn parse_window(self, text: &str) -> Result<u64, String> {
        if text.trim().eq_ignore_ascii_case("forever") {
            return (self.counts() == Counts::CostOnClock).then_some(FOREVER_MILLIS).ok_or_else(
                || "only a fixed window can last forever: write `fixed(n, \"forever\")`".into(),
            );
        }
        if !self.has_periods() {
            return parse_millis(text);
        }
        let period = PERIODS.into_iter().find(|(name, _)| *name == text);
        period.map(|(_, millis)| millis).ok_or_else(|| {
            format!(
                "{text:?} is not a unit of the calendar: write \"day\", \"week\", \"month\" or \
                 \"year\", or use `fixed` for any other length"
            )
        })
    }

    /// Returns the one spelling of a window that ids and keys use, such as `1h30m` or `month`.
    pub(crate) fn spell_window(self, millis: u64) -> String {
        if millis == FOREVER_MILLIS {
            return "forever".into();
        }
        let period =
            PERIODS.into_iter().find(|(_, length)| self.has_periods() && *length == millis);
        period.map_or_else(|| spell_millis(millis), |(unit, _)| unit.into())
    }

    /// Returns the largest number that a limit of this kind may have.
    pub(crate) const fn max_number(self) -> u64 {
        if self.has_members() { MAX_MEMBERS } else { MAX_NUMBER }
    }
}

/// Returns a duration in its largest units, such as `1h30m`.
pub(crate) fn spell_millis(mut millis: u64) -> String {
    let mut text = String::new();
    for (unit, length) in UNITS {
        if millis >= length {
            text.extend([&(millis / length).to_string(), unit]);
            millis %= length;
        }
    }
    text
}

/// Reads a duration such as `1h30m` as milliseconds.
pub(crate) fn parse_millis(text: &str) -> Result<u64, String> {
    let malformed = || {
        format!(
            "{text:?} is not a duration: write whole numbers with the units ms, s, m, h and d, \
             as in \"5m\" or \"1h30m\""
        )
    };
    let mut total: u64 = 0;
    let mut rest = text.trim();
    loop {
        let after_digits = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &rest[..rest.len() - after_digits.len()];
        let at_unit = after_digits.trim_start();
        let after_unit = at_unit.trim_start_matches(char::is_alphabetic);
        let unit = &at_unit[..at_unit.len() - after_unit.len()];
        let (_, length) = UNITS
            .into_iter()
            .find(|(name, _)| *name == unit && !digits.is_empty())
            .ok_or_else(malformed)?;
        let count = digits.parse().unwrap_or(u64::MAX);
        total = total.saturating_add(length.saturating_mul(count));
        rest = after_unit.trim_start();
        if rest.is_empty() {
            break;
        }
    }
    if (1..=MAX_MILLIS).contains(&total) {
        Ok(total)
    } else {
        Err(format!("{text:?} is out of range: a duration is from 1ms to 366d"))
    }
}

/// Checks a policy's name or a key prefix.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.:-".contains(c);
    if !name.is_empty() && name.chars().all(allowed) {
        Ok(())
    } else {
        Err(format!("{name:?} is not a valid name: use one or more letters, digits and `_.:-`"))
    }
}

/// Checks a limit's name. It has no colon, so it is never the id of a limit without one.
pub(crate) fn check_limit_name(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    if !name.is_empty() && name.chars().all(allowed) {
        Ok(())
    } else {
        Err(format!("{name:?} is not a valid name for a limit: use letters, digits, `_` and `-`"))
    }
}

/// Checks the name of a field that a limit uses.
pub(crate) fn check_field(field: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if field == "global" {
        Err("`global` is not a field: for one budget for all callers, use a global limit".into())
    } else if !field.is_empty() && field.chars().all(allowed) {
        Ok(())
    } else {
        Err(format!("{field:?} is not a valid field name: use ASCII letters, digits and `_`"))
    }
}
