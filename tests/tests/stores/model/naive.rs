//! Each kind of limit, worked out from every call that it was charged.

use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use ratelimit_core::{Limit, Period};

pub(super) const DAY: u64 = 86_400_000_000;
const FIRST_MONDAY: u64 = 4 * DAY;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Algorithm {
    Sliding,
    Fixed,
    Bucket,
    Distinct,
    Concurrent,
    Calendar,
}

/// One limit. Times are in microseconds.
#[derive(Clone, Debug)]
pub(super) struct Naive {
    pub(super) algorithm: Algorithm,
    pub(super) number: u64,
    pub(super) burst: u64,
    pub(super) window: u64,
    pub(super) is_per_user: bool,
    pub(super) name: Option<&'static str>,
    /// The model knows only days and weeks in UTC. The stores are compared on the others.
    pub(super) period: Period,
    pub(super) zone: &'static str,
    pub(super) anchor: Option<u64>,
    /// How long a prefetched slice lasts, which is 0 if the store takes none.
    pub(super) life: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) at: u64,
    pub(super) user: u8,
    pub(super) project: u8,
    pub(super) cost: u64,
    /// When a part of the cost was given back, and how much.
    pub(super) refund: Option<(u64, u64)>,
    /// For an overspend, which is an entry of its own, what its call was first charged.
    pub(super) estimate: Option<u64>,
    pub(super) is_running: bool,
    pub(super) is_reset: bool,
}

impl Call {
    pub(super) fn new(at: u64, user: u8, project: u8, cost: u64) -> Self {
        let (refund, estimate, is_running, is_reset) = Default::default();
        Self { at, user, project, cost, refund, estimate, is_running, is_reset }
    }
}

/// The store may err on the safe side, so the model gives two bounds on what is used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bound {
    Least,
    Most,
}

impl Naive {
    pub(super) fn random(rng: &mut Rng, algorithm: Algorithm) -> Self {
        let number = match algorithm {
            Algorithm::Distinct | Algorithm::Concurrent => rng.u64(1..5),
            _ => [rng.u64(1..8), rng.u64(60..=64), rng.u64(65..300), rng.u64(1..=1_000_000_000)]
                [rng.usize(..4)],
        };
        let burst = if algorithm == Algorithm::Bucket { rng.u64(1..=2 * number) } else { number };
        let millis =
            [rng.u64(1..20), rng.u64(1000..100_000), rng.u64(1..=366) * 86_400_000][rng.usize(..3)];
        let (period, days) = [(Period::Day, 1), (Period::Week, 7)][rng.usize(..2)];
        let window = if algorithm == Algorithm::Calendar { days * DAY } else { millis * 1000 };
        let (is_per_user, anchor) = (rng.bool(), random_anchor(rng));
        Self {
            algorithm,
            number,
            burst,
            window,
            is_per_user,
            name: None,
            period,
            zone: "UTC",
            anchor,
            life: 0,
        }
    }

    /// Whether `record` and `extend` apply to it.
    pub(super) fn has_cost(&self) -> bool {
        !matches!(self.algorithm, Algorithm::Distinct | Algorithm::Concurrent)
    }

    fn first_turn(&self) -> u64 {
        let a_turn = self.anchor.filter(|_| self.algorithm == Algorithm::Calendar);
        let unanchored = if self.algorithm == Algorithm::Calendar { FIRST_MONDAY } else { 0 };
        a_turn.unwrap_or(unanchored) % self.window
    }

    /// Numbers the window or period that holds this time.
    fn turns_until(&self, at: u64) -> u64 {
        (at - self.first_turn()) / self.window
    }

    /// Returns the end of the window or period that holds this time.
    pub(super) fn next_turn(&self, at: u64) -> u64 {
        self.first_turn() + (self.turns_until(at) + 1) * self.window
    }

    pub(super) fn limit(&self) -> Limit {
        let window = Duration::from_micros(self.window);
        let limit = match self.algorithm {
            Algorithm::Sliding => Limit::sliding(self.number, window),
            Algorithm::Fixed => Limit::fixed(self.number, window),
            Algorithm::Bucket => Limit::bucket(self.number, window).burst(self.burst),
            Algorithm::Distinct => Limit::distinct("project", self.number, window),
            Algorithm::Concurrent => Limit::concurrent(self.number),
            Algorithm::Calendar => {
                let limit = Limit::calendar(self.number, self.period).zone(self.zone);
                let anchor = self.anchor.map(|at| UNIX_EPOCH + Duration::from_micros(at));
                anchor.into_iter().fold(limit, Limit::anchor)
            }
        };
        self.name.into_iter().fold(limit, Limit::name)
    }

    /// How late the store may be with a charge. Overspend can fill the log of a small limit too.
    fn slack(&self, history: &[Call]) -> u64 {
        let may_merge = self.number > 64 || history.iter().any(|call| call.estimate.is_some());
        let is_late = self.algorithm == Algorithm::Sliding && may_merge;
        if is_late { self.window / 64 + self.life } else { 0 }
    }

    /// What `call` costs this limit after any refund.
    fn net_cost(&self, call: &Call, bound: Bound) -> u64 {
        // A value was seen by the first charge, and not again by the overspend.
        if self.algorithm == Algorithm::Distinct && call.estimate.is_some_and(|cost| cost > 0) {
            return 0;
        }
        let Some((at, amount)) = call.refund else { return call.cost };
        let withheld = match (bound, self.algorithm) {
            (Bound::Most, Algorithm::Sliding) if at >= call.at + self.window => amount,
            // What has refilled since the charge may have repaid it already.
            (Bound::Most, Algorithm::Bucket) => {
                let refilled = u128::from(at - call.at) * u128::from(self.number);
                refilled.div_ceil(self.window.into()).min(amount.into()).try_into().unwrap()
            }
            // A value stays if another call has had it too.
            (Bound::Most, Algorithm::Distinct) => amount,
            _ => 0,
        };
        call.cost - amount + withheld
    }

    /// Whether `call` fits after `history`.
    pub(super) fn fits(&self, history: &[Call], call: Call, bound: Bound) -> bool {
        let late = if bound == Bound::Most { self.slack(history) } else { 0 };
        let cost = |call: &Call| self.net_cost(call, bound);
        // A slice that was charged before an overspend may still be spent after it.
        let is_unseen = |earlier: &Call| {
            bound == Bound::Least && earlier.estimate.is_some() && call.at < earlier.at + self.life
        };
        let kept = history.iter().filter(|earlier| !earlier.is_reset && !is_unseen(earlier));
        let shared = kept.filter(|earlier| !self.is_per_user || earlier.user == call.user);
        let recent = shared.clone().filter(|earlier| earlier.at + self.window + late > call.at);
        match self.algorithm {
            Algorithm::Sliding => recent.chain([&call]).map(cost).sum::<u64>() <= self.number,
            Algorithm::Fixed | Algorithm::Calendar => {
                let same = shared
                    .filter(|earlier| self.turns_until(earlier.at) == self.turns_until(call.at));
                same.chain([&call]).map(cost).sum::<u64>() <= self.number
            }
            // No span that ends now may hold more than the burst and what refills during it.
            Algorithm::Bucket => {
                let mut spent = 0;
                shared.chain([&call]).rev().all(|first| {
                    spent += u128::from(cost(first));
                    let refilled = u128::from(call.at - first.at) * u128::from(self.number);
                    spent <= u128::from(self.burst) + refilled / u128::from(self.window)
                })
            }
            Algorithm::Distinct => {
                // Overspend can put a counter over its number, and a known value still fits then.
                let other = if bound == Bound::Most { Bound::Least } else { Bound::Most };
                let mut same = recent.clone().filter(|earlier| earlier.project == call.project);
                let seen = recent.chain([&call]).filter(|call| cost(call) > 0);
                let projects = seen.fold(0_u8, |projects, call| projects | 1 << call.project);
                u64::from(projects.count_ones()) <= self.number
                    || same.any(|earlier| self.net_cost(earlier, other) > 0)
            }
            Algorithm::Concurrent => {
                (shared.filter(|earlier| earlier.is_running).count() as u64) < self.number
            }
        }
    }
}

/// Makes up no anchor, or one before or after the clock's start.
pub(super) fn random_anchor(rng: &mut Rng) -> Option<u64> {
    rng.bool().then(|| rng.u64(1_500_000_000..2_300_000_000) * 1_000_000)
}

/// A ban by user.
#[derive(Debug)]
pub(super) struct NaiveBan {
    steps: Vec<u64>,
    /// For each user, when the last ban ends, and how many steps have led to it.
    pub(super) users: [(u64, usize); 2],
}

impl NaiveBan {
    pub(super) const ID: &str = "user:ban";

    pub(super) fn random(rng: &mut Rng, limits: &[Naive]) -> Self {
        let mut steps: Vec<_> = (0..rng.usize(1..=4)).map(|_| Self::length(rng, limits)).collect();
        steps.sort_unstable();
        Self { steps, users: Default::default() }
    }

    /// Makes up a length that a run has time to outlast.
    pub(super) fn length(rng: &mut Rng, limits: &[Naive]) -> u64 {
        let longest = limits.iter().map(|limit| limit.window).max().unwrap();
        1000 * rng.u64(1..=longest / 8000 + 1)
    }

    pub(super) fn limit(&self) -> Limit {
        Limit::ban(self.steps.iter().copied().map(Duration::from_micros))
    }

    /// How much of the caller's ban is left.
    pub(super) fn left(&self, call: Call) -> u64 {
        self.users[usize::from(call.user)].0.saturating_sub(call.at)
    }

    /// Bans the caller for a length given by hand, or for the next step. Returns the steps taken.
    pub(super) fn start(&mut self, call: Call, by_hand: Option<u64>) -> usize {
        let (end, taken) = &mut self.users[usize::from(call.user)];
        if call.at >= *end + DAY {
            *taken = 0;
        }
        *taken += usize::from(by_hand.is_none());
        let length = by_hand.unwrap_or_else(|| self.steps[self.steps.len().min(*taken) - 1]);
        *end = (call.at + length).max(*end);
        *taken
    }
}
