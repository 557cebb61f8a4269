//! The table of algorithms, and the counter that runs any of them.

use super::ban::Ban;
use super::bucket::Bucket;
use super::calendar::Calendar;
use super::fixed::Fixed;
#[cfg(feature = "redis")]
use super::interface::Column;
use super::interface::{Algorithm, Balance, Charge, Header, Issuer, Receipt, Stamp};
use super::members::{Concurrent, Distinct};
use super::sliding::Sliding;
use crate::grammar::Kind;
use crate::time::{FOREVER, Micros};

/// The most that a counter records as used. Overspend beyond it is dropped, to stay exact in Lua.
pub(crate) const MAX_USED: u64 = 100_000_000_000_000;

/// Defines all that depends on the list of algorithms. Each type is named like its `Kind`.
macro_rules! algorithms {
    ($($kind:ident: $letter:literal, $lua:literal;)+) => {
        #[derive(Clone, Debug)]
        enum State {
            $($kind($kind),)+
        }

        impl State {
            fn new(kind: Kind) -> Self {
                match kind { $(Kind::$kind => Self::$kind($kind::default()),)+ }
            }

            #[cfg(all(feature = "redis", feature = "overrides"))]
            fn restore(
                kind: Kind, header: &mut Header, records: &[Vec<u128>], now: Micros,
            ) -> Option<Self> {
                match kind {
                    $(Kind::$kind => $kind::restore(header, records, now).map(Self::$kind),)+
                }
            }
        }

        impl Charge {
            /// Returns a date under which this charge, made at `earlier`, can be summed with one at `later`.
            pub(crate) fn join(&self, earlier: Micros, later: Micros) -> Option<Micros> {
                match self.kind { $(Kind::$kind => $kind::join(self, earlier, later),)+ }
            }

            /// Returns a time by which nothing is left of this charge, if it was made at `date`.
            #[cfg(feature = "redis")]
            pub(crate) fn ends_at(&self, date: Micros) -> Micros {
                match self.kind { $(Kind::$kind => $kind::ends_at(self, date),)+ }
            }
        }

        #[cfg(feature = "redis")]
        impl Stored {
            pub(crate) const fn of(kind: Kind) -> Self {
                match kind {
                    $(Kind::$kind => {
                        Self { letter: $letter, record: $kind::RECORD, side_key: $kind::SIDE_KEY, lua: include_str!($lua) }
                    })+
                }
            }
        }

        /// Two algorithms with one letter would share keys, and here they do not compile.
        #[expect(dead_code, reason = "it is only for the compiler to check")]
        #[repr(u8)]
        enum Letter {
            $($kind = $letter,)+
        }

        /// Runs `$body` with `$algorithm` bound to whichever algorithm `$state` holds.
        macro_rules! with_algorithm {
            ($state:expr, $algorithm:ident => $body:expr) => {
                match $state { $(State::$kind($algorithm) => $body,)+ }
            };
        }
    };
}

// Each row has the Rust type, the letter that stands for it in Redis, and the Lua file.
algorithms! {
    Sliding: b's', "sliding.lua";
    Fixed: b'f', "fixed.lua";
    Bucket: b'b', "bucket.lua";
    Concurrent: b'c', "members.lua";
    Distinct: b'd', "members.lua";
    Calendar: b'p', "calendar.lua";
    Ban: b'x', "ban.lua";
}

/// What Redis needs of an algorithm.
#[cfg(feature = "redis")]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stored {
    pub(crate) letter: u8,
    pub(crate) record: &'static [Column],
    pub(crate) side_key: Option<&'static str>,
    pub(crate) lua: &'static str,
}

/// One caller's use of one limit.
#[derive(Clone, Debug)]
pub(crate) struct Counter {
    header: Header,
    state: State,
}

impl Counter {
    pub(crate) fn new(charge: &Charge, now: Micros) -> Self {
        let header = Header { window: charge.window, capacity: 0, used: 0, generation: 0 };
        let mut counter = Self { header, state: State::new(charge.kind) };
        counter.set_numbers(charge);
        counter.advance(now);
        counter
    }

    /// Rebuilds a counter from what Redis holds, so that a tool can ask it the same questions.
    #[cfg(all(feature = "redis", feature = "overrides"))]
    pub(crate) fn restore(
        charge: &Charge,
        used: u64,
        records: &[Vec<u128>],
        now: Micros,
    ) -> Option<Self> {
        let mut header =
            Header { window: charge.window, capacity: charge.capacity, used, generation: 0 };
        let state = State::restore(charge.kind, &mut header, records, now)?;
        let mut counter = Self { header, state };
        counter.advance(now);
        Some(counter)
    }

    /// Lets go of what has expired or refilled by `now`. The other methods assume that it has run.
    #[inline(always)]
    pub(crate) fn advance(&mut self, now: Micros) {
        with_algorithm!(&mut self.state, algorithm => algorithm.advance(&mut self.header, now));
    }

    /// Takes on the charge's numbers. What was used stays used.
    #[inline(always)]
    pub(crate) fn set_numbers(&mut self, charge: &Charge) {
        with_algorithm!(&mut self.state, algorithm => {
            algorithm.set_numbers(&mut self.header, charge);
        });
    }

    /// Advances, takes on the charge's numbers, and returns whether the charge is within them.
    #[inline(always)]
    pub(crate) fn prepare(&mut self, charge: &Charge, now: Micros) -> bool {
        with_algorithm!(&mut self.state, algorithm => {
            algorithm.advance(&mut self.header, now);
            algorithm.set_numbers(&mut self.header, charge);
            self.header.used + charge.cost <= charge.capacity || algorithm.holds(charge)
        })
    }

    /// Returns the number and the capacity that were last set.
    #[cfg(feature = "redis")]
    pub(crate) fn numbers(&self) -> (u64, u64) {
        let number = with_algorithm!(&self.state, algorithm => algorithm.number(&self.header));
        (number, self.header.capacity)
    }

    /// Returns how long until the charge fits, which is 0 if it fits now.
    #[inline(always)]
    pub(crate) fn wait(&self, charge: &Charge, now: Micros) -> Micros {
        let excess = (self.header.used + charge.cost).saturating_sub(charge.capacity);
        if excess == 0 || charge.is_soft || with_algorithm!(&self.state, it => it.holds(charge)) {
            return 0;
        }
        self.time_to_free(excess, now)
    }

    #[inline(always)]
    pub(crate) fn balance(&self, wait: Micros, now: Micros) -> Balance {
        let refill = if self.header.used == 0 { 0 } else { self.time_to_free(1, now) };
        Balance { used: self.header.used, wait, refill, at: now }
    }

    /// Returns what a check would find used, and changes nothing.
    ///
    /// Until a check brings new numbers the counter goes by its old ones, and so does this wait.
    pub(crate) fn peek(&self, charge: &Charge, now: Micros) -> Balance {
        let mut copy = self.clone();
        copy.set_numbers(charge);
        let excess =
            (self.header.used.max(copy.header.used) + charge.cost).saturating_sub(charge.capacity);
        let wait = if copy.wait(charge, now) == 0 { 0 } else { self.time_to_free(excess, now) };
        copy.balance(wait, now)
    }

    /// Adds the charge's cost, which is not 0, whether or not it fits.
    ///
    /// An empty counter takes the next of `generations`, which must differ from those that it had before.
    #[inline(always)]
    pub(crate) fn charge(&mut self, charge: &Charge, now: Micros, generations: &mut u32) {
        if self.is_empty() {
            *generations = generations.wrapping_add(1);
            self.header.generation = *generations;
        }
        with_algorithm!(&mut self.state, algorithm => algorithm.charge(&mut self.header, charge, now));
    }

    /// Returns the receipt of the charge that it has just had.
    pub(crate) fn receipt(&self, now: Micros) -> Receipt {
        let charged = with_algorithm!(&self.state, algorithm => algorithm.charged());
        let stamp = Stamp { issuer: Issuer::Memory, generation: self.header.generation, charged };
        Receipt { at: now, stamp: Some(stamp) }
    }

    /// Returns how much of an overspend it can take.
    pub(crate) fn bounded(&self, cost: u64) -> u64 {
        cost.min(MAX_USED.saturating_sub(self.header.used).max(1))
    }

    /// Takes back up to the charge's cost, out of what is left of the receipt's charge.
    pub(crate) fn refund(&mut self, charge: &Charge, receipt: &Receipt, now: Micros) {
        let receipt = &receipt.for_store(Issuer::Memory);
        // A slot is known by its member alone.
        let is_lapsed =
            receipt.stamp.is_some_and(|stamp| stamp.generation != self.header.generation);
        if !is_lapsed || charge.kind.has_slots() {
            with_algorithm!(&mut self.state, algorithm => {
                algorithm.refund(&mut self.header, charge, receipt, now);
            });
        }
    }

    /// Starts a ban for `length`, or else for its next step unless it is in force.
    pub(crate) fn ban(&mut self, steps: &[Micros], length: Option<Micros>, now: Micros) {
        if let State::Ban(ban) = &mut self.state {
            ban.start(&mut self.header, steps, length, now);
        }
    }

    /// Makes what is used what another store has found.
    #[cfg(feature = "redis")]
    pub(crate) fn follow(&mut self, charge: &Charge, balance: &Balance, now: Micros) {
        with_algorithm!(&mut self.state, algorithm => {
            algorithm.follow(&mut self.header, charge, balance, now);
        });
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.header.used == 0 && !with_algorithm!(&self.state, algorithm => algorithm.remembers())
    }

    pub(crate) fn is_forever(&self) -> bool {
        self.header.window == FOREVER
    }

    /// Returns the share that is used, in 2^-32ths, or `None` if the counter holds slots.
    pub(crate) fn share_used(&self) -> Option<u128> {
        let share = (u128::from(self.header.used) << 32) / u128::from(self.header.capacity.max(1));
        (!matches!(self.state, State::Concurrent(_))).then_some(share)
    }

    /// Returns how long until `amount` of what is used has come back.
    #[inline(always)]
    fn time_to_free(&self, amount: u64, now: Micros) -> Micros {
        with_algorithm!(&self.state, algorithm => algorithm.freed_at(&self.header, amount, now))
            - now
    }
}

// A million of these are in memory at once.
const _: () = assert!(size_of::<Counter>() <= 72);
