//! Where a caller stands with each limit.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::algorithm::{Balance, Detail};
use crate::calendar::Calendar;
use crate::policy::Definition;
use crate::store::Item;
use crate::time::{Micros, system_time};

/// Where one caller stands with one limit.
#[derive(Clone)]
pub struct LimitStatus {
    pub(crate) definition: Arc<Definition>,
    pub(crate) index: usize,
    pub(crate) number: u64,
    pub(crate) capacity: u64,
    pub(crate) used: u64,
    pub(crate) wait: Option<Micros>,
    pub(crate) refill: Micros,
    /// When it was read, by the store's clock.
    at: Micros,
    pub(crate) calendar: Option<Calendar>,
    is_soft: bool,
}

impl LimitStatus {
    #[inline]
    pub(crate) fn new(definition: &Arc<Definition>, item: &Item, balance: &Balance) -> Self {
        Self {
            definition: Arc::clone(definition),
            index: item.limit,
            number: item.charge.number,
            capacity: item.charge.capacity,
            used: if item.charge.kind.has_steps() { balance.used.min(1) } else { balance.used },
            wait: Some(balance.wait).filter(|wait| *wait == 0 || !item.charge.is_forever()),
            refill: if item.charge.is_forever() { 0 } else { balance.refill },
            at: balance.at,
            calendar: if let Detail::Calendar(calendar) = item.charge.detail {
                Some(calendar)
            } else {
                None
            },
            is_soft: item.charge.is_soft,
        }
    }

    /// Returns the statuses that a caller is told of. A ban has one only while it is in force.
    #[inline]
    pub(crate) fn shown<'a>(
        definition: &Arc<Definition>,
        balances: impl Iterator<Item = (&'a Item, &'a Balance)>,
    ) -> impl Iterator<Item = Self> {
        let shown =
            balances.filter(|(item, balance)| !(item.charge.kind.has_steps() && balance.fits()));
        shown.map(|(item, balance)| Self::new(definition, item, balance))
    }

    /// The limit's name, or else its fields, algorithm and window, such as `project:sliding:5m`.
    #[must_use]
    pub fn id(&self) -> &str {
        &self.definition.limits[self.index].id
    }

    /// The fields that the limit is counted by, in order of name. A global limit has none.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.definition.limits[self.index].fields.iter().map(crate::context::Field::name)
    }

    /// The limit's number: how much it allows in a window, or at once.
    #[must_use]
    pub fn number(&self) -> u64 {
        self.number
    }

    /// What [`remaining`](Self::remaining) is when nothing is used: a bucket's burst, or the number.
    #[must_use]
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The limit's window. A `concurrent` limit, a ban and one that lasts forever have none.
    ///
    /// A calendar's is the most days that its unit has, so 31 for a month.
    #[must_use]
    pub fn window(&self) -> Option<Duration> {
        let limit = &self.definition.limits[self.index];
        (limit.kind.has_window() && !self.is_forever()).then(|| Duration::from_micros(limit.window))
    }

    /// The period in use of a `calendar` or a `fixed` window, whose meter events add up to what is [used](Self::used).
    #[must_use]
    pub fn period(&self) -> Option<Range<SystemTime>> {
        let limit = &self.definition.limits[self.index];
        let [start, end] = match self.calendar {
            Some(calendar) => {
                calendar.period(self.at, (self.refill > 0).then(|| self.at + self.refill))
            }
            None if limit.kind.turns() && !self.is_forever() => {
                let start = self.at - self.at % limit.window;
                [start, start + limit.window]
            }
            None => return None,
        };
        Some(system_time(start)..system_time(end))
    }

    /// Whether the limit only counts, and never denies.
    #[must_use]
    pub fn is_soft(&self) -> bool {
        self.is_soft
    }

    pub(crate) fn is_forever(&self) -> bool {
        self.definition.limits[self.index].description.is_forever()
    }

    /// How much is used. Overspend can make it more than the [`capacity`](Self::capacity).
    #[must_use]
    pub fn used(&self) -> u64 {
        self.used
    }

    /// How much is left.
    #[must_use]
    pub fn remaining(&self) -> u64 {
        self.capacity.saturating_sub(self.used)
    }

    /// How long until the call fits this limit: zero if it does, and `None` if it never will.
    #[must_use]
    pub fn wait(&self) -> Option<Duration> {
        self.wait.map(Duration::from_micros)
    }

    /// How long until some of what is used comes back, or zero if nothing is used or nothing ever does.
    #[must_use]
    pub fn refill(&self) -> Duration {
        Duration::from_micros(self.refill)
    }

    /// Whether the call does not fit this limit now.
    #[must_use]
    pub fn is_exceeded(&self) -> bool {
        self.wait != Some(0)
    }

    #[cfg(feature = "_web")]
    pub(crate) fn kind(&self) -> crate::grammar::Kind {
        self.definition.limits[self.index].kind
    }

    /// Orders limits by how long they hold a call up.
    pub(crate) fn delay(&self) -> Micros {
        self.wait.unwrap_or(Micros::MAX)
    }
}

impl fmt::Debug for LimitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimitStatus")
            .field("id", &self.id())
            .field("number", &self.number)
            .field("remaining", &self.remaining())
            .field("wait", &self.wait())
            .finish_non_exhaustive()
    }
}

/// An override's block on a caller.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    /// The time until it ends, if it does.
    pub(crate) left: Option<Micros>,
}

impl Block {
    pub(crate) fn wait(self) -> Option<Duration> {
        self.left.map(Duration::from_micros)
    }
}

/// Where one caller stands with a policy, from [`Limiter::peek`](crate::Limiter::peek).
#[derive(Clone, Debug)]
pub struct Usage {
    pub(crate) limits: Vec<LimitStatus>,
    pub(crate) is_degraded: bool,
    pub(crate) block: Option<Block>,
}

impl Usage {
    /// The limits that apply, in the policy's order. Unlimited ones, those on absent fields, and bans that
    /// are not in force do not.
    #[must_use]
    pub fn limits(&self) -> &[LimitStatus] {
        &self.limits
    }

    /// The least that any limit has left, or `None` if no limit applies. Soft ones do not count. A blocked caller has 0.
    #[must_use]
    pub fn remaining(&self) -> Option<u64> {
        let hard = self.limits.iter().filter(|limit| !limit.is_soft);
        self.block.map(|_| 0).or_else(|| hard.map(LimitStatus::remaining).min())
    }

    /// How long until a call fits every limit: zero if it does, and `None` if it never will.
    #[must_use]
    pub fn wait(&self) -> Option<Duration> {
        if let Some(block) = self.block {
            return block.wait();
        }
        self.limits
            .iter()
            .max_by_key(|limit| limit.delay())
            .map_or(Some(Duration::ZERO), LimitStatus::wait)
    }

    /// Whether an override blocks the caller. No limit is then listed, and the wait is the block's.
    #[must_use]
    pub fn is_blocked(&self) -> bool {
        self.block.is_some()
    }

    /// Whether the store did not answer, so that this is only what this process has seen.
    #[must_use]
    pub fn is_degraded(&self) -> bool {
        self.is_degraded
    }
}

/// Users serve this shape from their own APIs, so no field may be renamed or removed.
#[cfg(feature = "serde")]
mod serialize {
    use serde::ser::{Serialize, SerializeStruct, Serializer};

    use super::{LimitStatus, Usage};
    use crate::time::{MILLISECOND, micros, rfc_3339};

    #[derive(serde::Serialize)]
    struct Period {
        start: String,
        end: String,
    }

    /// A struct of `id`, `number`, `capacity`, `used`, `remaining`, `window_ms`, `wait_ms`, `refill_ms`
    /// and `period`, and for a soft limit `soft`. Spans are rounded up, and a period has its `start` and
    /// `end` in RFC 3339. Each is null where the method gives `None`. Needs the `serde` feature.
    impl Serialize for LimitStatus {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let millis = |time| micros(time).div_ceil(MILLISECOND);
            let mut fields =
                serializer.serialize_struct("LimitStatus", 9 + usize::from(self.is_soft))?;
            fields.serialize_field("id", self.id())?;
            fields.serialize_field("number", &self.number)?;
            fields.serialize_field("capacity", &self.capacity)?;
            fields.serialize_field("used", &self.used)?;
            fields.serialize_field("remaining", &self.remaining())?;
            fields.serialize_field("window_ms", &self.window().map(millis))?;
            fields.serialize_field("wait_ms", &self.wait().map(millis))?;
            fields.serialize_field("refill_ms", &millis(self.refill()))?;
            let period = self
                .period()
                .map(|period| Period { start: rfc_3339(period.start), end: rfc_3339(period.end) });
            fields.serialize_field("period", &period)?;
            if self.is_soft {
                fields.serialize_field("soft", &true)?;
            }
            fields.end()
        }
    }

    /// A struct of `limits` and `degraded`, and for a blocked caller `blocked`. Needs the `serde` feature.
    impl Serialize for Usage {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut fields =
                serializer.serialize_struct("Usage", 2 + usize::from(self.is_blocked()))?;
            fields.serialize_field("limits", &self.limits)?;
            fields.serialize_field("degraded", &self.is_degraded)?;
            if self.is_blocked() {
                fields.serialize_field("blocked", &true)?;
            }
            fields.end()
        }
    }
}
