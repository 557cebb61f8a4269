//! The short way through the store, for the usual call: one that fits counters which already exist.

use super::MemoryStore;
use crate::algorithm::Counter;
use crate::context::Slot;
use crate::store::Key;
use crate::time::Micros;

/// A line of a sliding window, without all that only other calls need.
#[derive(Clone, Copy)]
pub(crate) struct ExpressLine<'a> {
    pub(crate) limit: u64,
    pub(crate) values: &'a Slot,
    pub(crate) capacity: u64,
}

impl MemoryStore {
    /// Charges every line and shows each to `charged`, or charges none and leaves it to `check`.
    ///
    /// With `N` known the loops unroll, and the lines' reads of memory overlap.
    #[inline(always)]
    pub(crate) fn try_express<const N: usize>(
        &self,
        lines: &[ExpressLine<'_>; N],
        cost: u64,
        mut charged: impl FnMut(usize, &Counter, Micros),
    ) -> Option<()> {
        let now = self.clock.now();
        let key = |at: usize| Key::new(lines[at].limit, *lines[at].values);
        let mut hashes = [0; N];
        for (at, hash) in hashes.iter_mut().enumerate() {
            *hash = self.hasher.hash_one(key(at));
        }
        // These locks are in no fixed order, so only the first may be waited for.
        let mut shards = [const { None }; N];
        for (at, shard) in shards.iter_mut().enumerate() {
            let mutex = &self.shards[self.shard_of(hashes[at])].0;
            *shard = Some(if at == 0 { mutex.lock() } else { mutex.try_lock()? });
        }
        let mut counters = [const { None }; N];
        for (at, shard) in shards.iter_mut().enumerate() {
            let shard = &mut **shard.as_mut()?;
            let entry = shard.find(hashes[at], &key(at))?;
            counters[at] = Some(shard.counter(entry));
        }
        for (counter, line) in counters.iter_mut().zip(lines) {
            counter.as_mut()?.takes_more(cost, line.capacity, now).then_some(())?;
        }
        for (at, counter) in counters.iter_mut().enumerate() {
            let counter = counter.as_mut()?;
            counter.add_more(cost, now);
            charged(at, counter, now);
        }
        Some(())
    }
}
