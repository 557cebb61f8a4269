//! A set of members: the running calls of `concurrent`, or the values that `distinct` has seen.

use super::interface::{Algorithm, Charge, Detail, Header, Member, Receipt};
#[cfg(feature = "redis")]
use super::interface::{Balance, Column};
use crate::time::{Micros, SECOND};

/// A lease outlives its last renewal by this long. In Redis every slot is one.
pub(crate) const LEASE: Micros = 25 * SECOND;
/// Nobody knows when a running call will end, so this stands in for the wait.
const SLOT_WAIT: Micros = SECOND;

/// A member stays until its call ends.
pub(super) type Concurrent = Members<false>;
/// A member stays until it has not been seen for a window.
pub(super) type Distinct = Members<true>;

/// The members in the order in which they were last seen.
#[derive(Clone, Debug, Default)]
pub(super) struct Members<const EXPIRE: bool>(Vec<Entry>);

#[derive(Clone, Debug)]
struct Entry {
    member: Member,
    seen_at: Micros,
    /// Whether more than one call has charged it, so that no single refund may remove it.
    is_shared: bool,
    /// Whether it is a slot that runs out, since its call has been handed over.
    is_lease: bool,
}

impl<const EXPIRE: bool> Algorithm for Members<EXPIRE> {
    /// There is a record for each member, oldest first: when it was seen, and whether it is shared.
    #[cfg(feature = "redis")]
    const RECORD: &[Column] = &[Column::Time, Column::Flag, Column::Member];

    #[inline(never)]
    fn advance(&mut self, header: &mut Header, now: Micros) {
        if let Some(step @ 1..) = self.0.last().map(|last| last.seen_at.saturating_sub(now)) {
            self.0.iter_mut().for_each(|entry| entry.seen_at = entry.seen_at.saturating_sub(step));
            header.lapse();
        }
        if EXPIRE {
            let expired = self.0.partition_point(|entry| entry.seen_at + header.window <= now);
            self.0.drain(..expired);
        } else {
            self.0.retain(|entry| !entry.is_lease || now < entry.seen_at + LEASE);
        }
        header.used = self.0.len() as u64;
    }

    #[inline(never)]
    fn holds(&self, charge: &Charge) -> bool {
        self.position(charge.member()).is_some()
    }

    #[inline(never)]
    fn freed_at(&self, header: &Header, count: u64, now: Micros) -> Micros {
        let last_to_go = self.0.iter().zip(0..count).last().filter(|_| EXPIRE);
        last_to_go.map_or(now + SLOT_WAIT, |(entry, _)| entry.seen_at + header.window)
    }

    /// Adds the member, or moves it to the end if it is already there.
    #[inline(never)]
    fn charge(&mut self, header: &mut Header, charge: &Charge, now: Micros) {
        let member = charge.member();
        let is_shared = self.position(member).map(|index| self.0.remove(index)).is_some();
        let is_lease = matches!(charge.detail, Detail::Lease(_));
        self.0.push(Entry { member, seen_at: now, is_shared, is_lease });
        header.used = self.0.len() as u64;
    }

    /// Removes the member. A value goes only if the receipt's call is the one that charged it.
    fn refund(&mut self, header: &mut Header, charge: &Charge, receipt: &Receipt, now: Micros) {
        if EXPIRE && receipt.at + header.window <= now {
            return;
        }
        let is_its_own = |at| at == receipt.at || (receipt.stamp.is_none() && at > receipt.at);
        self.0.retain(|entry| {
            entry.member != charge.member()
                || (EXPIRE && (entry.is_shared || !is_its_own(entry.seen_at)))
        });
        header.used = self.0.len() as u64;
    }

    #[cfg(feature = "redis")]
    fn ends_at(charge: &Charge, date: Micros) -> Micros {
        date + if EXPIRE { charge.window } else { LEASE }
    }

    /// Only charges of one member are ever summed.
    fn join(_: &Charge, _earlier: Micros, later: Micros) -> Option<Micros> {
        Some(later)
    }

    /// A balance does not say which members the other store holds.
    #[cfg(feature = "redis")]
    fn follow(&mut self, _: &mut Header, _: &Charge, _: &Balance, _: Micros) {}

    #[cfg(all(feature = "redis", feature = "overrides"))]
    fn restore(header: &mut Header, records: &[Vec<u128>], now: Micros) -> Option<Self> {
        let entry = |record: &Vec<u128>| {
            let [seen_at, is_shared, member] = record[..] else { return None };
            let member = member.to_be_bytes();
            let (seen_at, is_shared) = (seen_at.try_into().ok()?, is_shared != 0);
            Some(Entry { member, seen_at, is_shared, is_lease: !EXPIRE })
        };
        let mut entries: Vec<_> = records.iter().map(entry).collect::<Option<_>>()?;
        if entries.len() as u64 != header.used || !entries.is_sorted_by_key(|entry| entry.seen_at) {
            return None;
        }
        entries.retain(|entry| EXPIRE || entry.seen_at + LEASE > now);
        header.used = entries.len() as u64;
        Some(Self(entries))
    }
}

impl<const EXPIRE: bool> Members<EXPIRE> {
    fn position(&self, member: Member) -> Option<usize> {
        self.0.iter().position(|entry| entry.member == member)
    }
}
