//! The different charges of a batch, each encoded once as the script's `CHARGE`.

use std::ops::Range;

use super::request::{BanRule, RequestItem};
use crate::algorithm::{Charge, Detail, LEASE, Receipt, Stored};
use crate::grammar::Kind;
use crate::time::Micros;

/// How many of the latest charges a new one is compared with.
const RECENT: usize = 16;
const ALL_TIME: Range<Micros> = 0..1 << 53;

/// The first item to ask for each charge, with its rule if it is a ban that may be started.
#[derive(Default)]
pub(super) struct Charges<'a>(Vec<(&'a RequestItem, Option<&'a BanRule>)>);

impl<'a> Charges<'a> {
    /// Returns the index of the item's charge, from 1.
    pub(super) fn index(&mut self, item: &'a RequestItem, ban: Option<&'a BanRule>) -> usize {
        let age = self.0.iter().rev().take(RECENT).position(|(other, other_ban)| {
            (&other.charge, other.receipt, *other_ban) == (&item.charge, item.receipt, ban)
        });
        if age.is_none() {
            self.0.push((item, ban));
        }
        self.0.len() - age.unwrap_or(0)
    }

    /// Returns their bytes, and the span around `time` for which those hold every calendar's turns.
    pub(super) fn encode(&self, time: Micros) -> (Vec<u8>, Range<Micros>) {
        let (mut bytes, mut detail, mut covered) = (Vec::new(), Vec::new(), ALL_TIME);
        for (item, ban) in &self.0 {
            let Charge { kind, window, number, capacity, cost, .. } = item.charge;
            let window = if kind == Kind::Concurrent { LEASE } else { window };
            let receipt = item.receipt.map_or([None; 3], |Receipt { generation, at, charged }| {
                [generation, at, charged].map(Some)
            });
            bytes.push(Stored::of(kind).letter);
            bytes.extend(doubles(&[window, number, capacity, cost]));
            bytes.extend(receipt.map(double).as_flattened());
            match (item.charge.detail, ban) {
                (Detail::Member(member), _) => detail.extend(member),
                (Detail::Slice(life), _) => detail.extend(double(Some(life))),
                (Detail::Calendar(calendar), _) => {
                    // A period to either side allows for Redis's clock, and the script looks one ahead.
                    let turns: [Micros; 5] = calendar.turns(time.saturating_sub(window));
                    covered = covered.start.max(turns[0])..covered.end.min(turns[3]);
                    detail.extend(doubles(&turns));
                }
                (Detail::None, Some(BanRule { causes, length, steps, .. })) => {
                    detail.extend(causes.to_le_bytes());
                    detail.extend(doubles(&[length.unwrap_or(0)]).chain(doubles(steps)));
                }
                (Detail::None, None) => {}
            }
            bytes.push(detail.len().try_into().expect("a ban's steps are bounded"));
            bytes.append(&mut detail);
        }
        (bytes, covered)
    }
}

fn doubles(numbers: &[u64]) -> impl Iterator<Item = u8> {
    numbers.iter().flat_map(|number| double(Some(*number)))
}

/// Encodes a number for Lua, with -1 for `None`.
#[expect(clippy::cast_precision_loss, reason = "every number sent is below 2^53")]
pub(super) fn double(number: Option<u64>) -> [u8; 8] {
    number.map_or(-1.0, |number| number as f64).to_le_bytes()
}
