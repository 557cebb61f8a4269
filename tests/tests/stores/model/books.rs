//! What the model knows of one policy, and what it then expects of the store.

use ratelimit_core::{Error, Permit};

use super::naive::{Algorithm, Bound, Call, Naive, NaiveBan};
use super::random::micros;

pub(super) struct Books {
    pub(super) limits: Vec<Naive>,
    pub(super) ban: Option<NaiveBan>,
    /// What each limit was charged.
    histories: Vec<Vec<Call>>,
}

/// What a call or an extension asks of some limits, each given by its position.
pub(super) type Amounts = [(usize, u64)];

pub(super) struct Running {
    pub(super) permit: Permit,
    pub(super) tab: Tab,
}

/// What one admitted call has been charged of each limit, and what it has recorded there.
pub(super) struct Tab {
    pub(super) call: Call,
    /// Positions in each limit's history, oldest first.
    charges: Vec<Vec<usize>>,
    pub(super) records: Vec<Option<u64>>,
}

impl Books {
    pub(super) fn new(limits: Vec<Naive>, ban: Option<NaiveBan>) -> Self {
        Self { histories: vec![Vec::new(); limits.len()], limits, ban }
    }

    pub(super) fn ban_left(&self, call: Call) -> u64 {
        self.ban.as_ref().map_or(0, |ban| ban.left(call))
    }

    /// Returns what a call asks: its cost, of every limit.
    pub(super) fn amounts_of(&self, call: Call) -> Vec<(usize, u64)> {
        (0..self.limits.len()).map(|at| (at, call.cost)).collect()
    }

    fn has_room(&self, call: Call, (at, cost): (usize, u64), bound: Bound) -> bool {
        self.limits[at].fits(&self.histories[at], Call { cost, ..call }, bound)
    }

    fn fits(&self, call: Call, amounts: &Amounts, bound: Bound) -> bool {
        self.ban_left(call) == 0 && amounts.iter().all(|amount| self.has_room(call, *amount, bound))
    }

    fn charge(&mut self, tab: &mut Tab, at: usize, call: Call) {
        tab.charges[at].push(self.histories[at].len());
        self.histories[at].push(call);
    }

    pub(super) fn admit(&mut self, call: Call, story: &str) -> Tab {
        assert!(self.fits(call, &self.amounts_of(call), Bound::Least), "admitted early, {story}");
        let count = self.limits.len();
        let mut tab = Tab { call, charges: vec![Vec::new(); count], records: vec![None; count] };
        (0..count).for_each(|at| self.charge(&mut tab, at, call));
        tab
    }

    /// An extension after the last record adds to that figure.
    pub(super) fn extend(&mut self, tab: &mut Tab, now: u64, amounts: &Amounts, story: &str) {
        let call = Call { at: now, is_running: false, ..tab.call };
        assert!(self.fits(call, amounts, Bound::Least), "extended early, {story}");
        for &(at, cost) in amounts {
            self.charge(tab, at, Call { cost, ..call });
            tab.records[at] = tab.records[at].map(|record| record + cost);
        }
    }

    fn charged(&self, tab: &Tab, at: usize) -> u64 {
        tab.charges[at].iter().map(|index| self.histories[at][*index].cost).sum()
    }

    /// Charges what is recorded above the charges so far. An overspend is charged when it is known.
    pub(super) fn overspend(&mut self, tab: &mut Tab, now: u64) {
        for at in 0..self.limits.len() {
            let charged = self.charged(tab, at);
            if let Some(record) = tab.records[at].filter(|record| *record > charged) {
                let (cost, estimate) = (record - charged, Some(charged));
                self.charge(
                    tab,
                    at,
                    Call { at: now, cost, estimate, is_running: false, ..tab.call },
                );
            }
        }
    }

    /// Ends a call at its true cost, or else at its records. Refunds take the newest charges first.
    pub(super) fn close(&mut self, mut tab: Tab, true_cost: Option<u64>, now: u64) {
        tab.records.iter_mut().for_each(|record| *record = true_cost.or(*record));
        self.overspend(&mut tab, now);
        for (at, record) in tab.records.iter().enumerate() {
            let mut excess = record.map_or(0, |record| self.charged(&tab, at) - record);
            for index in tab.charges[at].iter().rev() {
                let charge = &mut self.histories[at][*index];
                let amount = excess.min(charge.cost);
                (charge.refund, charge.is_running) = (Some((now, amount)), false);
                excess -= amount;
            }
        }
    }

    pub(super) fn reset(&mut self, user: u8) {
        for (limit, history) in self.limits.iter().zip(&mut self.histories) {
            for call in history {
                call.is_reset |= !limit.is_per_user || call.user == user;
            }
        }
        if let Some(ban) = &mut self.ban {
            ban.users[usize::from(user)] = (0, 0);
        }
    }

    /// Starts the ban that a denied call is due, and returns the steps taken if there is one.
    pub(super) fn start_ban(&mut self, call: Call, error: &Error, story: &str) -> Option<usize> {
        self.ban.as_ref().filter(|ban| ban.left(call) == 0)?;
        let can_fit = self.limits.iter().all(|limit| limit.fits(&[], call, Bound::Least));
        let is_due = |bound| {
            self.limits.iter().enumerate().any(|(at, limit)| {
                let is_rate = limit.algorithm != Algorithm::Concurrent;
                limit.is_per_user
                    && is_rate
                    && can_fit
                    && !self.has_room(call, (at, call.cost), bound)
            })
        };
        if error.exceeded().iter().all(|limit| limit.id() != NaiveBan::ID) {
            assert!(!is_due(Bound::Least), "no ban was started, {story}");
            return None;
        }
        assert!(is_due(Bound::Most), "a ban was started without cause, {story}");
        Some(self.ban.as_mut()?.start(call, None))
    }

    pub(super) fn assert_denial_is_right(
        &self,
        call: Call,
        amounts: &Amounts,
        error: &Error,
        story: &str,
    ) {
        let fits_at = |at, bound| self.fits(Call { at, ..call }, amounts, bound);
        assert!(error.is_limited(), "{error}");
        assert!(!fits_at(call.at, Bound::Most), "denied late, {story}");
        let Some(wait) = error.retry_after().map(micros) else {
            return assert!(!fits_at(u64::MAX / 2, Bound::Least), "it can fit, {story}");
        };
        // The wait for a slot is only a hint.
        let mut exceeded = error.exceeded().iter();
        if exceeded.all(|limit| limit.window().is_some() || limit.id() == NaiveBan::ID) {
            assert!(fits_at(call.at + wait, Bound::Least), "too short a wait, {story}: {error}");
            // The wait takes a slice for spent, though it may come back.
            let is_prefetched = self.limits.iter().any(|limit| limit.life > 0);
            let is_too_long = !is_prefetched && fits_at(call.at + wait - 1, Bound::Most);
            assert!(!is_too_long, "too long a wait, {story}: {error}");
        }
    }

    /// Holds what the store says is left of each limit to one bound on what is used.
    pub(super) fn assert_left_is_right(&self, call: Call, left: &[u64], bound: Bound, story: &str) {
        for (at, left) in left.iter().copied().enumerate() {
            let is_right = match bound {
                Bound::Least => left == 0 || self.has_room(call, (at, left), bound),
                Bound::Most => !self.has_room(call, (at, left + 1), bound),
            };
            assert!(is_right, "{left} is left of limit {at}, which is past {bound:?}, {story}");
        }
    }
}
