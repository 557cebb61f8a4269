//! The different charges of a batch, each encoded once as the script's `CHARGE`.

use std::ops::Range;

use crate::algorithm::{Charge, Detail, LEASE, Member, Stored};
use crate::time::Micros;

/// How many of the latest charges a new one is compared with.
const RECENT: usize = 16;
const ALL_TIME: Range<Micros> = 0..1 << 53;

/// What an operation adds to a charge.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Usage<'a> {
    Plain,
    /// A counter in use keeps its numbers, which may be newer than those of the call being settled.
    Settling,
    Renewing(&'a [Member]),
    /// `causes` has a bit for the position of each item whose denial starts the ban. A `length` is by hand.
    Banning {
        causes: u16,
        length: Option<Micros>,
        steps: &'a [Micros],
    },
}

#[derive(Default)]
pub(super) struct Charges<'a>(Vec<(Charge, Usage<'a>)>);

impl<'a> Charges<'a> {
    /// Returns the index of a charge, from 1.
    pub(super) fn index(&mut self, charge: &Charge, usage: Usage<'a>) -> usize {
        let age = self
            .0
            .iter()
            .rev()
            .take(RECENT)
            .position(|known| known.0 == *charge && known.1 == usage);
        if age.is_none() {
            self.0.push((*charge, usage));
        }
        self.0.len() - age.unwrap_or(0)
    }

    /// Returns their bytes, and the span around `time` for which those hold every calendar's turns.
    pub(super) fn encode(&self, time: Micros) -> (Vec<u8>, Range<Micros>) {
        let (mut bytes, mut detail, mut covered) = (Vec::new(), Vec::new(), ALL_TIME);
        for (charge, usage) in &self.0 {
            let Charge { kind, window, number, capacity, cost, .. } = *charge;
            let window = if kind.has_slots() { LEASE } else { window };
            let ahead = if let Detail::Slice(life) = charge.detail { life } else { 0 };
            let keeps_numbers = matches!(usage, Usage::Settling | Usage::Renewing(_));
            let manner = if keeps_numbers { 1 } else { 2 * u8::from(charge.is_soft) };
            bytes.extend([Stored::of(kind).letter, manner]);
            bytes.extend(doubles(&[window, number, capacity, cost, ahead]));
            match (charge.detail, usage) {
                (_, Usage::Renewing(members)) => detail.extend(members.as_flattened()),
                (_, Usage::Banning { causes, length, steps }) => {
                    detail.extend(causes.to_le_bytes());
                    detail.extend(doubles(&[length.unwrap_or(0)]).chain(doubles(steps)));
                }
                (Detail::Member(member) | Detail::Lease(member), _) => detail.extend(member),
                (Detail::Calendar(calendar), _) => {
                    // A period to either side allows for Redis's clock, and the script looks one ahead.
                    let turns: [Micros; 5] = calendar.turns(time.saturating_sub(window));
                    covered = covered.start.max(turns[0])..covered.end.min(turns[3]);
                    detail.extend(doubles(&turns));
                }
                (Detail::None | Detail::Slice(_), _) => {}
            }
            bytes.extend(
                u16::try_from(detail.len()).expect("steps and members are bounded").to_le_bytes(),
            );
            bytes.append(&mut detail);
        }
        (bytes, covered)
    }
}

fn doubles(numbers: &[u64]) -> impl Iterator<Item = u8> {
    numbers.iter().flat_map(|number| double(number.cast_signed()))
}

#[expect(clippy::cast_precision_loss, reason = "every number sent is below 2^53")]
pub(super) fn double(number: i64) -> [u8; 8] {
    (number as f64).to_le_bytes()
}
