//! Takes the meter events of each call together. They may be anywhere in the logs, so it knows every call until the end.

use ahash::{AHashMap, AHashSet, RandomState};

use super::order::Request;

#[derive(Default)]
pub(super) struct Calls {
    /// Two of them make a digest that no two ids share.
    hashers: [RandomState; 2],
    events: AHashSet<[u64; 2]>,
    /// Where each call is among the requests that are held.
    places: AHashMap<[u64; 2], usize>,
}

impl Calls {
    /// Adds an event to its call, unless it has come before. `is_sum` has which costs are more than a count of calls.
    pub(super) fn add<const KEYS: usize, const COSTS: usize>(
        &mut self,
        [call, id]: [&[u8]; 2],
        event: Request<KEYS, COSTS>,
        is_sum: impl Iterator<Item = bool>,
        held: &mut Vec<Request<KEYS, COSTS>>,
    ) {
        let [call, id] =
            [call, id].map(|text| self.hashers.each_ref().map(|hasher| hasher.hash_one(text)));
        if !self.events.insert(id) {
            return;
        }
        let place = *self.places.entry(call).or_insert(held.len());
        let Some(call) = held.get_mut(place) else { return held.push(event) };
        call.time = call.time.min(event.time);
        for (at, _) in is_sum.enumerate().filter(|(_, is_sum)| *is_sum) {
            call.costs[at] = call.costs[at].saturating_add(event.costs[at]);
        }
    }
}
