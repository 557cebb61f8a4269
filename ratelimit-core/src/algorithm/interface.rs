//! What an algorithm must do, and the words that it is asked and answers in.

use crate::calendar::Calendar;
use crate::grammar::Kind;
use crate::time::{FOREVER, Micros};

/// What `concurrent` and `distinct` count: a running call's id, or the digest of a value.
pub(crate) type Member = [u8; 16];

/// What one call asks of one counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Charge {
    pub(crate) kind: Kind,
    /// Whether it fits whatever is used.
    pub(crate) is_soft: bool,
    pub(crate) window: Micros,
    /// The limit's number. Stores are given 0 only if it is soft.
    pub(crate) number: u64,
    /// The most that can be in use: a bucket's burst, and otherwise the number.
    pub(crate) capacity: u64,
    /// This is at most the capacity in a check, unless it is soft, and at most 1 where members are counted.
    pub(crate) cost: u64,
    pub(crate) detail: Detail,
}

/// What only some algorithms are told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    None,
    Member(Member),
    /// The slot of a call that has been handed over, which nobody renews.
    Lease(Member),
    Calendar(Calendar),
    /// The charge is a prefetched slice, which may be spent for this long.
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "only Redis is prefetched"))]
    Slice(Micros),
}

impl Charge {
    /// Returns the member. Without one, it is one that no counter has.
    pub(crate) fn member(&self) -> Member {
        match self.detail {
            Detail::Member(member) | Detail::Lease(member) => member,
            _ => Member::default(),
        }
    }

    pub(crate) fn is_forever(&self) -> bool {
        self.window == FOREVER
    }
}

/// Where a counter stands after a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Balance {
    pub(crate) used: u64,
    /// How long until the call would have fitted, so 0 if it did.
    pub(crate) wait: Micros,
    /// How long until some of what is used comes back.
    pub(crate) refill: Micros,
    /// The time that those two count from, by the store's clock.
    pub(crate) at: Micros,
}

impl Balance {
    pub(crate) fn empty(at: Micros) -> Self {
        Self { at, ..Self::default() }
    }

    #[inline]
    pub(crate) fn fits(&self) -> bool {
        self.wait == 0
    }
}

/// Says which charge a refund is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    pub(crate) at: Micros,
    /// A charge that no store has confirmed has none, and is known by its date alone.
    pub(crate) stamp: Option<Stamp>,
}

/// What a store adds to a receipt, so that the refund can take back no other charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) issuer: Issuer,
    pub(crate) generation: u32,
    /// A bucket's running total of charges, this one included.
    pub(crate) charged: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Issuer {
    Memory,
    Redis,
}

impl Receipt {
    pub(crate) fn dated(at: Micros) -> Self {
        Self { at, stamp: None }
    }

    /// Returns the receipt as one store can read it. Another's stamp means nothing there.
    pub(crate) fn for_store(self, issuer: Issuer) -> Self {
        Self { stamp: self.stamp.filter(|stamp| stamp.issuer == issuer), ..self }
    }
}

/// What every counter has, whatever its algorithm.
#[derive(Clone, Debug)]
pub(super) struct Header {
    pub(super) window: Micros,
    pub(super) capacity: u64,
    pub(super) used: u64,
    /// This changes whenever the counter is charged from empty, so that older receipts lapse.
    pub(super) generation: u32,
}

/// The type of a column in the records that an algorithm keeps in Redis.
#[cfg(feature = "redis")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Column {
    Time,
    /// A time that may be far ahead.
    End,
    Number,
    Amount,
    Flag,
    Member,
}

/// The state that an algorithm keeps beside the header.
///
/// Every method but `advance` assumes that `advance` was just called with the same time.
pub(super) trait Algorithm: Clone + Default {
    /// The columns of each record that the Lua file stores after the header.
    #[cfg(feature = "redis")]
    const RECORD: &[Column];

    /// The name of a second key that the Lua file stores, for state that the value has no room for.
    #[cfg(feature = "redis")]
    const SIDE_KEY: Option<&str> = None;

    /// Lets go of what has expired or refilled by `now`.
    ///
    /// State that is dated after `now` shows that the clock has stepped back. It is then moved back
    /// too, as if no time had passed since it last changed, and its receipts [lapse](Header::lapse).
    fn advance(&mut self, header: &mut Header, now: Micros);

    /// Takes on the charge's numbers.
    #[inline]
    fn set_numbers(&mut self, header: &mut Header, charge: &Charge) {
        header.capacity = charge.capacity;
    }

    /// Returns the limit's number as it was last set.
    #[cfg(feature = "redis")]
    #[inline]
    fn number(&self, header: &Header) -> u64 {
        header.capacity
    }

    /// Returns whether it still has something to remember when nothing is used.
    #[inline]
    fn remembers(&self) -> bool {
        false
    }

    /// Returns whether the charge's member is already counted, so that charging it needs no room.
    #[inline]
    fn holds(&self, _: &Charge) -> bool {
        false
    }

    /// Returns the time at which `amount` of what is used will have come back.
    fn freed_at(&self, header: &Header, amount: u64, now: Micros) -> Micros;

    /// Adds the charge's cost, which is not 0, whether or not it fits.
    fn charge(&mut self, header: &mut Header, charge: &Charge, now: Micros);

    /// Returns the running total of charges, if its refunds need that.
    fn charged(&self) -> u64 {
        0
    }

    /// Takes back up to the charge's cost, out of what is left of the receipt's charge.
    fn refund(&mut self, header: &mut Header, charge: &Charge, receipt: &Receipt, now: Micros);

    /// Returns a date under which a charge made at `earlier` can be summed with one at `later`, if any.
    fn join(_: &Charge, _earlier: Micros, _later: Micros) -> Option<Micros> {
        None
    }

    /// Returns a time by which nothing is left of a charge that was made at `date`.
    #[cfg(feature = "redis")]
    fn ends_at(charge: &Charge, date: Micros) -> Micros {
        date + charge.window
    }

    /// Makes what is used what another store has found.
    #[cfg(feature = "redis")]
    fn follow(&mut self, header: &mut Header, _: &Charge, balance: &Balance, _now: Micros) {
        header.used = balance.used;
    }

    /// Rebuilds the state from the records in Redis, or returns `None` if they are malformed.
    #[cfg(all(feature = "redis", feature = "overrides"))]
    fn restore(header: &mut Header, records: &[Vec<u128>], now: Micros) -> Option<Self>;
}

impl Header {
    /// Makes the receipts of the charges so far worthless.
    #[cold]
    pub(super) fn lapse(&mut self) {
        self.generation = self.generation.wrapping_add(0x9e37_79b9);
    }
}

/// Returns the columns of a record that holds `N` numbers and no member.
#[cfg(all(feature = "redis", feature = "overrides"))]
pub(super) fn numbers<const N: usize>(record: &[u128]) -> Option<[u64; N]> {
    let numbers: Option<Vec<u64>> = record.iter().map(|wide| (*wide).try_into().ok()).collect();
    numbers?.try_into().ok()
}
