//! The slots of `concurrent` limits, which in Redis are leases: renewed while the body runs, so
//! that those of a killed process run out.
//!
//! All our leases on one counter are renewed by one request, and each counter has its own moment.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::client::Client;
use super::script::{Operation, Reply, Request, Script};
use crate::algorithm::{LEASE, Member};
use crate::clock::Clock;
use crate::random::jitter;
use crate::store::event::{Event, Report};
use crate::store::plan::{Item, Key};
use crate::time::{Micros, SECOND};

const RENEW_EVERY: Micros = 5 * SECOND;

pub(super) struct Leases {
    client: Arc<Client<Script>>,
    clock: Clock,
    report: Report,
    counters: Mutex<HashMap<Key, LeasedCounter>>,
}

/// Our leases on one counter.
struct LeasedCounter {
    /// A request for this counter alone, with the numbers that it was last granted under.
    request: Request,
    /// The running calls, and whether each is known to have lost its lease.
    members: HashMap<Member, bool>,
    /// How many slots were in use in all processes, which says how much work a renewal is.
    used: u64,
    confirmed_at: Micros,
    renew_at: Micros,
    is_in_flight: bool,
}

impl Leases {
    pub(super) fn new(client: Arc<Client<Script>>, clock: Clock, report: Report) -> Self {
        Self { client, clock, report, counters: Mutex::default() }
    }

    /// Starts renewing the slots of a check that Redis admitted. `items` are those of its plan.
    pub(super) fn granted(&self, check: &Request, items: &[Item]) {
        let (now, mut counters) = (self.clock.now(), self.counters.lock());
        for (at, item) in items.iter().enumerate().filter(|(_, item)| item.is_slot()) {
            let counter = counters.entry(item.key).or_insert_with(|| LeasedCounter {
                request: check
                    .select(Operation::Peek, |index, item| (index == at).then_some(*item)),
                members: HashMap::new(),
                used: 0,
                confirmed_at: now,
                renew_at: now + jitter(RENEW_EVERY),
                is_in_flight: false,
            });
            (counter.request.items[0].charge, counter.used) = (item.charge, item.balance.used);
            counter.members.insert(item.charge.member(), false);
        }
    }

    /// Stops renewing these slots. No renewal of them is queued after this returns.
    pub(super) fn end<'a>(&self, slots: impl Iterator<Item = &'a Item>) {
        for slot in slots {
            let mut counters = self.counters.lock();
            let Some(counter) = counters.get_mut(&slot.key) else { continue };
            counter.members.remove(&slot.charge.member());
            if counter.members.is_empty() {
                counters.remove(&slot.key);
            }
        }
    }

    /// Stops renewing every slot of these counters, which are being reset.
    pub(super) fn end_all<'a>(&self, slots: impl Iterator<Item = &'a Item>) {
        for slot in slots {
            self.counters.lock().remove(&slot.key);
        }
    }

    /// Makes every renewal due, because Redis may have lost its data.
    pub(super) fn doubt(&self) {
        self.counters.lock().values_mut().for_each(|counter| counter.renew_at = 0);
    }

    /// Sends the renewals that are due.
    pub(super) fn renew(self: &Arc<Self>) {
        let (now, mut lost) = (self.clock.now(), 0);
        for (key, counter) in self.counters.lock().iter_mut() {
            if counter.is_in_flight || now < counter.renew_at {
                continue;
            }
            let is_failing = self.client.is_failing(counter.request.keys.hash_slot);
            let renewal = (!is_failing).then(|| Arc::new(counter.renewal()));
            let sending = renewal
                .and_then(|renewal| Some((self.client.send(Arc::clone(&renewal)).ok()?, renewal)));
            let Some((sending, renewal)) = sending else {
                lost += counter.failed(now);
                continue;
            };
            // The next renewal is dated now, so that `doubt` can still bring it forward.
            let overdue = if counter.renew_at == 0 { jitter(RENEW_EVERY) } else { RENEW_EVERY };
            (counter.is_in_flight, counter.renew_at) = (true, now + overdue);
            let (leases, key) = (Arc::clone(self), *key);
            self.client.runtime.spawn(async move {
                leases.renewed(&key, &renewal, sending.await.ok(), now);
            });
        }
        self.report_lost(lost);
    }

    fn renewed(&self, key: &Key, renewal: &Request, reply: Option<Reply>, sent_at: Micros) {
        let mut counters = self.counters.lock();
        let Some(counter) = counters.get_mut(key) else { return };
        counter.is_in_flight = false;
        let lost = match reply {
            None => counter.failed(self.clock.now()),
            Some(reply) => {
                (counter.confirmed_at, counter.used) = (sent_at, reply.items[0].0.used);
                let mut lost = 0;
                for (member, is_held) in renewal.operation.members().iter().zip(reply.held) {
                    if let Some(is_lost) = counter.members.get_mut(member) {
                        lost += usize::from(!is_held && !*is_lost);
                        *is_lost = !is_held;
                    }
                }
                lost
            }
        };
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
    fn renewal(&self) -> Request {
        let (members, used) = (self.members.keys().copied().collect(), self.used);
        self.request.select(Operation::Renew { members, used }, |_, item| Some(*item))
    }

    /// Makes the renewal due again, and returns how many leases have now run out.
    fn failed(&mut self, now: Micros) -> usize {
        self.renew_at = 0;
        if now < self.confirmed_at + LEASE {
            return 0;
        }
        self.members
            .values_mut()
            .map(|is_lost| usize::from(!std::mem::replace(is_lost, true)))
            .sum()
    }
}
