//! The slots of `concurrent` limits, which in Redis are leases: renewed while the body runs, so
//! that those of a killed process run out.
//!
//! All our leases on one counter are renewed by one request, and each counter has its own moment.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::client::Client;
use super::format::Tag;
use super::script::{Body, Operation, Reply, Script};
use crate::algorithm::{LEASE, Member};
use crate::clock::Clock;
use crate::random::jitter;
use crate::store::event::{Event, Report};
use crate::store::request::{Item, Key};
use crate::time::{Micros, SECOND};

const RENEW_EVERY: Micros = 5 * SECOND;
/// Under `allow` more calls may run than any limit has slots for, and a renewal leaves the rest out.
const MAX_RENEWED: usize = 1_000;

pub(super) struct Leases {
    client: Arc<Client<Script>>,
    clock: Clock,
    report: Report,
    counters: Mutex<HashMap<Key, LeasedCounter>>,
}

/// Our leases on one counter.
struct LeasedCounter {
    tag: Tag,
    key: Arc<str>,
    /// It has the numbers that a slot was last granted under.
    item: Item,
    members: HashMap<Member, Lease>,
    /// How many slots were in use in all processes, which says how much work a renewal is.
    used: u64,
    confirmed_at: Micros,
    renew_at: Micros,
    is_in_flight: bool,
}

/// What Redis knows of a running call's slot.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lease {
    /// The call was admitted without Redis, which has not been told.
    Untold,
    Taken,
    Lost,
}

impl Leases {
    pub(super) fn new(client: Arc<Client<Script>>, clock: Clock, report: Report) -> Self {
        Self { client, clock, report, counters: Mutex::default() }
    }

    /// Starts renewing a slot. If Redis has granted it, `used` is how many are in use, and otherwise it is taken soon.
    pub(super) fn hold(
        &self,
        item: &Item,
        used: Option<u64>,
        names: impl FnOnce() -> (Tag, Arc<str>),
    ) {
        let (now, mut counters) = (self.clock.now(), self.counters.lock());
        let counter = counters.entry(item.key).or_insert_with(|| {
            let ((tag, key), members, renew_at) =
                (names(), HashMap::new(), now + jitter(RENEW_EVERY));
            LeasedCounter {
                tag,
                key,
                item: *item,
                members,
                used: 0,
                confirmed_at: now,
                renew_at,
                is_in_flight: false,
            }
        });
        counter.item = *item;
        counter.members.insert(item.charge.member(), used.map_or(Lease::Untold, |_| Lease::Taken));
        match used {
            Some(used) => counter.used = used,
            None => counter.renew_at = 0,
        }
    }

    /// Notes that a check may have taken this slot in Redis, and returns whether its call is running.
    pub(super) fn may_be_taken(&self, item: &Item) -> bool {
        let mut counters = self.counters.lock();
        let lease = counters
            .get_mut(&item.key)
            .and_then(|counter| counter.members.get_mut(&item.charge.member()));
        lease.map(|lease| *lease = Lease::Taken).is_some()
    }

    /// Stops renewing a slot, and returns whether Redis may have it. No renewal of it is queued after this.
    pub(super) fn end(&self, item: &Item) -> bool {
        let mut counters = self.counters.lock();
        let Some(counter) = counters.get_mut(&item.key) else { return true };
        let lease = counter.members.remove(&item.charge.member());
        if counter.members.is_empty() {
            counters.remove(&item.key);
        }
        lease != Some(Lease::Untold)
    }

    /// Stops renewing every slot of a counter that is being reset.
    pub(super) fn end_all(&self, key: &Key) {
        self.counters.lock().remove(key);
    }

    /// Sends a counter's renewal if it is overdue, so that a new call cannot take the slot of a running one.
    pub(super) fn take_first(self: &Arc<Self>, key: &Key) {
        if let Some(counter) =
            self.counters.lock().get_mut(key).filter(|counter| counter.renew_at == 0)
        {
            self.report_lost(self.send(counter));
        }
    }

    /// Makes every renewal due, because Redis may have lost its data.
    pub(super) fn doubt(&self) {
        self.counters.lock().values_mut().for_each(|counter| counter.renew_at = 0);
    }

    /// Sends the renewals that are due.
    pub(super) fn renew(self: &Arc<Self>) {
        let (now, mut counters) = (self.clock.now(), self.counters.lock());
        let due = counters.values_mut().filter(|counter| now >= counter.renew_at);
        let lost = due.map(|counter| self.send(counter)).sum();
        drop(counters);
        self.report_lost(lost);
    }

    /// Sends a counter's renewal, unless one is on its way. Returns how many leases have run out if it cannot.
    fn send(self: &Arc<Self>, counter: &mut LeasedCounter) -> usize {
        let now = self.clock.now();
        if counter.is_in_flight {
            return 0;
        }
        if self.client.is_failing(counter.tag.hash_slot) {
            return counter.failed(now);
        }
        let members: Box<[_]> = counter.members.keys().copied().take(MAX_RENEWED).collect();
        let (key, item, used) = (Arc::clone(&counter.key), counter.item, counter.used);
        let renewal = Operation::tagged(
            Body::Renew { key, item, members: members.clone(), used },
            &counter.tag,
        );
        let Ok(sending) = self.client.send(Arc::clone(&renewal)) else {
            return counter.failed(now);
        };
        counter
            .members
            .values_mut()
            .filter(|lease| **lease == Lease::Untold)
            .for_each(|lease| *lease = Lease::Taken);
        // The next renewal is dated now, so that `doubt` can still bring it forward.
        let overdue = if counter.renew_at == 0 { jitter(RENEW_EVERY) } else { RENEW_EVERY };
        (counter.is_in_flight, counter.renew_at) = (true, now + overdue);
        let leases = Arc::clone(self);
        self.client.runtime.spawn(async move {
            drop(sending.await);
            leases.renewed(&item.key, &members, renewal.take_reply(), now);
        });
        0
    }

    fn renewed(&self, key: &Key, members: &[Member], reply: Option<Reply>, sent_at: Micros) {
        let mut counters = self.counters.lock();
        let Some(counter) = counters.get_mut(key) else { return };
        counter.is_in_flight = false;
        let mut lost = 0;
        if let Some(Reply::Renewed { used, held }) = reply {
            (counter.confirmed_at, counter.used) = (sent_at, used);
            for (member, is_held) in members.iter().zip(held) {
                if let Some(lease) = counter.members.get_mut(member) {
                    lost += usize::from(!is_held && *lease != Lease::Lost);
                    *lease = if is_held { Lease::Taken } else { Lease::Lost };
                }
            }
        } else {
            lost = counter.failed(self.clock.now());
        }
        drop(counters);
        self.report_lost(lost);
    }

    fn report_lost(&self, leases: usize) {
        if leases > 0 {
            (self.report)(Event::LeasesLost { leases });
        }
    }
}

impl LeasedCounter {
    /// Makes the renewal due again, and returns how many leases have now run out.
    fn failed(&mut self, now: Micros) -> usize {
        self.renew_at = 0;
        if now < self.confirmed_at + LEASE {
            return 0;
        }
        let taken = self.members.values_mut().filter(|lease| **lease == Lease::Taken);
        taken.map(|lease| *lease = Lease::Lost).count()
    }
}
