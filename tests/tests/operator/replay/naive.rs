//! What a replay must find, worked out from the manual's words by looking at every earlier request.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

/// Times are in milliseconds since the epoch.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) time: i64,
    pub(super) user: u32,
    pub(super) path: u32,
    pub(super) cost: i64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Sliding,
    Fixed,
    Bucket,
    /// It counts paths.
    Distinct,
    /// A day of the calendar in Kolkata, which is five and a half hours ahead.
    Day,
}

pub(super) struct Limit {
    pub(super) id: &'static str,
    pub(super) kind: Kind,
    pub(super) window: i64,
    pub(super) caller: fn(&Request) -> (u32, u32),
}

impl Limit {
    /// Returns how much of the limit is in use by one caller's `requests` at the last of them.
    fn used(&self, requests: &[Request]) -> i64 {
        let (now, window) = (requests.last().unwrap().time, self.window);
        let counted = requests.iter().filter(|request| match self.kind {
            Kind::Fixed => request.time / window == now / window,
            Kind::Day => (request.time + 19_800_000) / window == (now + 19_800_000) / window,
            _ => request.time > now - window,
        });
        match self.kind {
            Kind::Distinct => counted
                .map(|request| request.path)
                .collect::<BTreeSet<_>>()
                .len()
                .try_into()
                .unwrap(),
            _ => counted.map(|request| request.cost).sum(),
        }
    }

    fn allows(&self, number: i64, requests: &[Request]) -> bool {
        let Kind::Bucket = self.kind else { return self.used(requests) <= number };
        // No span may hold more than a full bucket and what it earns meanwhile.
        let (now, mut cost) = (requests.last().unwrap().time, 0);
        requests.iter().rev().all(|request| {
            cost += request.cost;
            cost * self.window <= number * (self.window + now - request.time)
        })
    }
}

#[derive(Default)]
struct Caller {
    asked: Vec<Request>,
    admitted: Vec<Request>,
    peak: i64,
    denied: usize,
}

/// Returns the requests denied, and the figures of each limit. Each limit comes with its number.
pub(super) fn replay(requests: &[Request], limits: &[(&Limit, i64)]) -> (usize, Vec<Value>) {
    let mut requests = requests.to_vec();
    requests.sort_by_key(|request| request.time);
    let mut books: Vec<BTreeMap<_, Caller>> = limits.iter().map(|_| BTreeMap::new()).collect();
    let mut denied = 0;
    for request in requests {
        let mut is_denied = false;
        for ((limit, number), book) in limits.iter().zip(&mut books) {
            let caller = book.entry((limit.caller)(&request)).or_default();
            caller.asked.push(request);
            caller.admitted.push(request);
            caller.peak = caller.peak.max(limit.used(&caller.asked));
            if !limit.allows(*number, &caller.admitted) {
                (caller.denied, is_denied) = (caller.denied + 1, true);
            }
        }
        if is_denied {
            denied += 1;
            for ((limit, _), book) in limits.iter().zip(&mut books) {
                book.get_mut(&(limit.caller)(&request)).unwrap().admitted.pop();
            }
        }
    }
    let figures = limits.iter().zip(&books).map(|((limit, number), book)| {
        let peaks = || book.values().map(|caller| caller.peak);
        let covers =
            |peak, share| 100 * peaks().filter(|p| *p <= peak).count() >= share * book.len();
        let least = |share| peaks().filter(|peak| covers(*peak, share)).min();
        json!({
            "id": limit.id,
            "number": number,
            "callers": book.len(),
            "callers_denied": book.values().filter(|caller| caller.denied > 0).count(),
            "denied": book.values().map(|caller| caller.denied).sum::<usize>(),
            "peak": {"p50": least(50), "p99": least(99), "max": peaks().max()},
        })
    });
    (denied, figures.collect())
}
