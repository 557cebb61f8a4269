//! Reads the values that the script writes. The files of `script/` describe their layout.

use super::super::leases::LEASE;
use super::super::wire::kind_byte;
use crate::algorithm::{Counter, Demand, Member, Reading, Saved};
use crate::policy::{Kind, Rule};
use crate::time::{Micros, SECOND};

/// As in the script: no clock steps back by a day, so a later time marks a value as garbage.
const HORIZON: Micros = 86_400 * SECOND;

/// A counter in use, under the numbers that were last applied to it.
#[derive(Debug)]
pub(crate) struct Standing {
    pub(crate) number: u64,
    pub(crate) capacity: u64,
    /// For a call that costs 1, with a value that a `distinct` limit has not seen.
    pub(crate) reading: Reading,
    /// When it was read.
    pub(crate) now: Micros,
}

impl Standing {
    /// `None` if nothing is used any more, or the bytes are not a counter of this rule.
    pub(super) fn read(rule: &Rule, bytes: &[u8], now: Micros) -> Option<Self> {
        let mut bytes = Bytes { rest: bytes, horizon: now.checked_add(HORIZON)? };
        let (kind, _generation) = (bytes.number(1)?, bytes.number(3)?);
        let (capacity, used) = (bytes.number(5)?, bytes.number(6)?);
        let mut rate = capacity;
        let saved = match rule.kind {
            Kind::Sliding => {
                let log = bytes.list(|bytes| bytes.number(6).filter(|count| *count > 0))?;
                let rest = log.iter().try_fold(used, |rest, (_, count)| rest.checked_sub(*count));
                (rest == Some(0)).then_some(Saved::Log(log))?
            }
            Kind::Fixed => Saved::Latest(bytes.time()?),
            Kind::Bucket => {
                rate = bytes.number(5)?;
                let (at, credit, _charged) = (bytes.time()?, bytes.number(6)?, bytes.number(6)?);
                (credit < rule.window).then_some(Saved::Refilled(at, credit))?
            }
            Kind::Concurrent | Kind::Distinct => {
                let mut places = bytes.list(|bytes| {
                    let _is_shared = bytes.number(1)?;
                    Member::try_from(bytes.take(16)?).ok()
                })?;
                (places.len() as u64 == used).then_some(())?;
                // A slot in memory lasts until it is freed, and one in Redis while it is renewed.
                places.retain(|(at, _)| rule.kind == Kind::Distinct || at + LEASE > now);
                Saved::Places(places)
            }
        };
        if kind != u64::from(kind_byte(rule.kind))
            || capacity == 0
            || rate == 0
            || !bytes.rest.is_empty()
        {
            return None;
        }

        let demand = Demand {
            kind: rule.kind,
            window: rule.window,
            rate,
            capacity,
            cost: 1,
            member: [0; 16],
        };
        let mut counter = Counter::restore(&demand, used, saved)?;
        counter.advance(now);
        let reading = counter.reading(counter.wait(&demand, now), now);
        (!counter.is_empty()).then_some(Self { number: rate, capacity, reading, now })
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.reading.wait > 0
    }
}

struct Bytes<'a> {
    rest: &'a [u8],
    horizon: Micros,
}

impl<'a> Bytes<'a> {
    fn take(&mut self, size: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..size)
    }

    /// Big-endian, of up to seven bytes.
    fn number(&mut self, size: usize) -> Option<u64> {
        Some(self.take(size)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    fn time(&mut self) -> Option<Micros> {
        self.number(7).filter(|time| *time <= self.horizon)
    }

    /// All that is left, as items that each follow a time, in order.
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<(Micros, T)>> {
        let mut list = Vec::new();
        while !self.rest.is_empty() {
            list.push((self.time()?, item(self)?));
        }
        list.is_sorted_by_key(|(time, _)| *time).then_some(list)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let places = [(now - 9, 7), (0, 1), hash, (1, 8), (now, 7), (0, 1), hash, (2, 8)];
        let mut rng = fastrand::Rng::with_seed(4);
        for (kind, body) in [
            (Kind::Sliding, put(&[(now - 9, 7), (1, 6), (now, 7), (1, 6)])),
            (Kind::Fixed, put(&[(now, 7)])),
            (Kind::Bucket, put(&[(2, 5), (now, 7), (5, 6), (2, 6)])),
            (Kind::Concurrent, put(&places)),
            (Kind::Distinct, put(&places)),
        ] {
            let rule = Rule::new(&["user"], kind, 60 * SECOND, "project");
            let sound =
                [put(&[(kind_byte(kind).into(), 1), (7, 3), (2, 5), (2, 6)]), body].concat();
            assert!(Standing::read(&rule, &sound, now).unwrap().is_exhausted(), "{kind:?}");
            for _ in 0..20_000 {
                let mut damaged = sound.clone();
                for _ in 0..rng.usize(1..4) {
                    damaged[rng.usize(..sound.len())] = [0, 255, rng.u8(..)][rng.usize(..3)];
                }
                damaged.truncate(rng.usize(..sound.len() * 8));
                if let Some(standing) = Standing::read(&rule, &damaged, now) {
                    assert_eq!(standing.is_exhausted(), standing.reading.used >= standing.capacity);
                }
            }
        }
    }
}
