//! The layout of values, from which both the script's formats and the command line's reader are made.
//!
//! A value is a header and then its algorithm's records, all in unsigned big-endian integers.

use crate::algorithm::{Column, Member};
use crate::time::{Micros, SECOND};

/// The bytes of the algorithm's letter, the generation, the capacity and what is used.
pub(crate) const HEADER: &[usize] = &[1, 3, size(Column::Number), size(Column::Amount)];
/// No clock steps back by a day, so a time further ahead than this marks a value as garbage.
pub(crate) const HORIZON: Micros = 86_400 * SECOND;

/// Returns the bytes that a column takes.
pub(crate) const fn size(column: Column) -> usize {
    match column {
        Column::Flag => 1,
        Column::Number => 5,
        Column::Amount => 6,
        Column::Time | Column::End => 7,
        Column::Member => size_of::<Member>(),
    }
}

/// Returns the format with which Lua's `struct` packs columns of these sizes.
pub(crate) fn lua_format(sizes: &[usize]) -> String {
    // A member is too wide for a Lua number, so there it is a string.
    let format = |bytes: &usize| format!("{}{bytes}", if *bytes > 8 { 'c' } else { 'I' });
    sizes.iter().map(format).collect()
}

/// What the command line reads from values.
#[cfg(feature = "overrides")]
pub(super) mod read {
    use super::{HEADER, HORIZON, size};
    use crate::algorithm::{Balance, Charge, Column, Counter, Detail, Stored};
    use crate::policy::LimitDefinition;
    use crate::time::Micros;

    /// A counter that holds anything, under the numbers that were last applied to it.
    #[derive(Debug)]
    pub(crate) struct StoredCounter {
        pub(crate) number: u64,
        pub(crate) capacity: u64,
        /// The balance for a call that costs 1, with a value that a `distinct` limit has not seen.
        pub(crate) balance: Balance,
    }

    impl StoredCounter {
        /// Returns `None` if nothing is used or remembered any more, or the bytes are not a counter of this limit.
        pub(crate) fn read(limit: &LimitDefinition, mut bytes: &[u8], now: Micros) -> Option<Self> {
            let (bytes, stored) = (&mut bytes, Stored::of(limit.kind));
            let header = HEADER.iter().map(|size| u64::try_from(take(bytes, *size)?).ok());
            let [letter, _generation, capacity, used] = header.collect::<Option<Vec<_>>>()?[..]
            else {
                return None;
            };
            if letter != u64::from(stored.letter) || (capacity == 0 && !limit.kind.can_be_soft()) {
                return None;
            }
            let horizon = u128::from(now) + u128::from(HORIZON);
            let mut records = Vec::new();
            while !bytes.is_empty() {
                let record = stored.record.iter().map(|column| {
                    take(bytes, size(*column))
                        .filter(|value| *column != Column::Time || *value <= horizon)
                });
                records.push(record.collect::<Option<_>>()?);
            }
            let (kind, window) = (limit.kind, limit.window);
            let charge = Charge {
                kind,
                is_soft: capacity == 0,
                window,
                number: capacity,
                capacity,
                cost: 1,
                detail: Detail::None,
            };
            let counter = Counter::restore(&charge, used, &records, now)?;
            let (number, capacity) = counter.numbers();
            let mut balance = counter.balance(counter.wait(&charge, now), now);
            if kind.has_steps() {
                // A ban in force is stored as overspent.
                balance.used = balance.used.min(capacity);
            }
            (!counter.is_empty()).then_some(Self { number, capacity, balance })
        }
    }

    /// Takes a number of `size` bytes off the front.
    fn take(bytes: &mut &[u8], size: usize) -> Option<u128> {
        Some(
            bytes.split_off(..size)?.iter().fold(0, |number, byte| number << 8 | u128::from(*byte)),
        )
    }
}

#[cfg(all(test, feature = "overrides"))]
mod tests {
    use super::read::StoredCounter;
    use super::*;
    use crate::algorithm::Stored;
    use crate::grammar::Kind;
    use crate::policy::LimitDefinition;

    #[test]
    fn a_damaged_value_is_read_or_skipped_and_never_panics() {
        let now: Micros = 1_800_000_000 * SECOND;
        let put = |fields: &[(u64, usize)]| -> Vec<u8> {
            fields
                .iter()
                .flat_map(|(number, size)| number.to_be_bytes()[8 - size..].to_vec())
                .collect()
        };
        let hash = (u64::MAX / 3, 8);
        let members = [(now - 9, 7), (0, 1), hash, (1, 8), (now, 7), (0, 1), hash, (2, 8)];
        let mut rng = fastrand::Rng::with_seed(4);
        for (kind, body) in [
            (Kind::Sliding, put(&[(now - 9, 7), (1, 6), (now, 7), (1, 6)])),
            (Kind::Fixed, put(&[(now, 7)])),
            (Kind::Bucket, put(&[(2, 5), (now, 7), (5, 6), (2, 6)])),
            (Kind::Concurrent, put(&members)),
            (Kind::Distinct, put(&members)),
            (Kind::Calendar, put(&[(now + SECOND, 7)])),
            (Kind::Ban, put(&[(now, 7), (now + SECOND, 7), (1, 1)])),
        ] {
            let limit = LimitDefinition::new(crate::description::LimitDescription::new(
                Vec::new(),
                kind,
                60_000,
            ));
            let sound = [put(&[(Stored::of(kind).letter.into(), 1), (7, 3), (2, 5), (2, 6)]), body]
                .concat();
            assert!(StoredCounter::read(&limit, &sound, now).unwrap().balance.wait > 0, "{kind:?}");
            for _ in 0..20_000 {
                let mut damaged = sound.clone();
                for _ in 0..rng.usize(1..4) {
                    damaged[rng.usize(..sound.len())] = [0, 255, rng.u8(..)][rng.usize(..3)];
                }
                damaged.truncate(rng.usize(..sound.len() * 8));
                if let Some(counter) = StoredCounter::read(&limit, &damaged, now) {
                    let is_full = (1..=counter.balance.used).contains(&counter.capacity);
                    assert_eq!(counter.balance.wait > 0, is_full);
                }
            }
        }
    }
}
