//! A counter in Redis: its key, and what it holds.

use std::time::{Duration, SystemTime};

use super::limit::LimitSpec;
use crate::store::redis::format::{KeyFormat, ParsedKey, StoredCounter, StoredValue};

/// What a counter's key says of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CounterKey {
    /// The key in Redis.
    pub key: String,
    /// The policy's name.
    pub policy: String,
    /// The limit that it counts for.
    pub limit: LimitSpec,
    values: Vec<StoredValue>,
}

impl CounterKey {
    pub(super) fn parse(format: &KeyFormat, key: String) -> Option<Self> {
        let ParsedKey { key, policy, limit, values } = format.parse(key)?;
        Some(Self { key, policy, limit: LimitSpec(limit), values })
    }

    /// Each field that the counter is kept by, with its value.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &StoredValue)> {
        self.limit.fields().zip(&self.values)
    }
}

/// Where a counter stands, under the numbers that were last applied to it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Counter {
    /// How much the limit allows in a window, or at once.
    pub number: u64,
    /// A bucket's burst, or the number.
    pub capacity: u64,
    /// This is 0 for a calendar's period or a ban that has ended, and is only remembered.
    pub used: u64,
    /// How long until a call fits that costs 1, with a value that a `distinct` limit has not seen.
    ///
    /// A counter does not say whether it is soft, so this is as if it were not. For a limit that
    /// [lasts forever](LimitSpec::is_forever), any wait means that the call never fits.
    pub wait: Duration,
    /// When it was read, by the store's clock.
    pub read_at: SystemTime,
}

impl Counter {
    pub(super) fn read(key: &CounterKey, value: &[u8], read_at: SystemTime) -> Option<Self> {
        let StoredCounter { number, capacity, balance } =
            StoredCounter::read(&key.limit.0, value, crate::time::since_epoch(read_at))?;
        let wait = Duration::from_micros(balance.wait);
        Some(Self { number, capacity, used: balance.used, wait, read_at })
    }
}
