//! What the model knows of a metered policy: every charge, with its call and its date.

use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use fastrand::Rng;
use ratelimit_core::{Limit, MeterEvent, Period};

use super::naive::{Bound, DAY};
use super::random::micros;

const MINUTE: u64 = 60_000_000;
const HOUR: u64 = 60 * MINUTE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Window {
    SlidingMinute,
    FixedHour,
    CalendarDay,
    Forever,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    pub(super) id: &'static str,
    pub(super) window: Window,
    pub(super) number: u64,
    pub(super) is_soft: bool,
}

impl Budget {
    pub(super) fn random(rng: &mut Rng, id: &'static str) -> Self {
        use Window::{CalendarDay, FixedHour, Forever, SlidingMinute};
        let window = rng.choice([SlidingMinute, FixedHour, CalendarDay, Forever]).unwrap();
        Self { id, window, number: rng.u64(..600), is_soft: rng.usize(..3) == 0 }
    }

    pub(super) fn limit(self) -> Limit {
        let limit = match self.window {
            Window::SlidingMinute => Limit::sliding(self.number, crate::MINUTE),
            Window::FixedHour => Limit::fixed(self.number, crate::HOUR),
            Window::CalendarDay => Limit::calendar(self.number, Period::Day),
            Window::Forever => Limit::forever(self.number),
        };
        limit.name(self.id).soft(self.is_soft)
    }
}

/// An amount for each limit, by its position.
pub(super) type Costs = [Option<u64>; 3];

struct Charge {
    /// What was restored belongs to no call.
    call: Option<usize>,
    user: u8,
    limit: usize,
    at: u64,
    amount: u64,
    /// What was given back too late for a sliding window to be sure of it.
    withheld: u64,
}

#[derive(Default)]
pub(super) struct Invoice(Vec<Charge>);

impl Invoice {
    pub(super) fn used(
        &self,
        user: u8,
        limit: usize,
        window: Window,
        now: u64,
        bound: Bound,
    ) -> u64 {
        let counted = |charge: &Charge| {
            let (amount, end) = match window {
                Window::SlidingMinute if bound == Bound::Most => {
                    (charge.amount + charge.withheld, charge.at + MINUTE + MINUTE / 64)
                }
                Window::SlidingMinute => (charge.amount, charge.at + MINUTE),
                Window::FixedHour => (charge.amount, (charge.at + 1).next_multiple_of(HOUR)),
                Window::CalendarDay => (charge.amount, (charge.at + 1).next_multiple_of(DAY)),
                Window::Forever => (charge.amount, u64::MAX),
            };
            if now < end { amount } else { 0 }
        };
        self.0.iter().filter(|it| it.user == user && it.limit == limit).map(counted).sum()
    }

    pub(super) fn charge(&mut self, call: Option<usize>, user: u8, costs: Costs, at: u64) {
        for (limit, amount) in costs.into_iter().enumerate() {
            self.0.extend(amount.map(|amount| Charge {
                call,
                user,
                limit,
                at,
                amount,
                withheld: 0,
            }));
        }
    }

    /// Brings a call to its true costs. A refund takes the newest charges first.
    pub(super) fn settle(&mut self, call: usize, user: u8, costs: Costs, now: u64) {
        let mut overspend = Costs::default();
        for (limit, cost) in costs.into_iter().enumerate() {
            let Some(mut left) = cost else { continue };
            for charge in self.0.iter_mut().filter(|it| it.call == Some(call) && it.limit == limit)
            {
                let kept = charge.amount.min(left);
                charge.withheld = if now < charge.at + MINUTE { 0 } else { charge.amount - kept };
                (charge.amount, left) = (kept, left - kept);
            }
            overspend[limit] = Some(left);
        }
        self.charge(Some(call), user, overspend, now);
    }

    /// Holds the events, taken by id, to what each call cost each limit at each date.
    pub(super) fn assert_events_are_right(
        &self,
        events: &[MeterEvent],
        ids: [&str; 3],
        story: &str,
    ) {
        let (mut lacking, mut seen, mut calls) =
            (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
        for Charge { call, limit, at, amount, .. } in &self.0 {
            if let Some(call) = call {
                *lacking.entry((*call, ids[*limit], *at)).or_insert(0) += amount.cast_signed();
            }
        }
        for event in events {
            let json = serde_json::json!(event);
            if let Some(first) = seen.insert(event.id(), json.clone()) {
                assert_eq!(first, json, "one id has two events, {story}");
                continue;
            }
            let call: usize = event.context().get("call").unwrap().parse().unwrap();
            let at = micros(event.time().duration_since(UNIX_EPOCH).unwrap());
            calls.insert((call, event.call()));
            for (id, cost) in event.costs() {
                *lacking.entry((call, id, at)).or_insert(0) -= cost;
            }
        }
        lacking.retain(|_, amount| *amount != 0);
        assert!(lacking.is_empty(), "the events lack {lacking:?}, {story}");
        let (ours, theirs): (BTreeSet<_>, BTreeSet<_>) = calls.iter().copied().unzip();
        assert_eq!([ours.len(), theirs.len()], [calls.len(); 2], "calls are mixed up, {story}");
    }
}
