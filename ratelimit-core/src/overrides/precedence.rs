//! Picks the clauses that decide a call from those that match it, and applies them.

use std::sync::Arc;

use smallvec::SmallVec;

use super::OverrideMode;
use super::clause::{Clause, Setting};
use super::index::Index;
use super::target::{FOREVER, Target};
use crate::clock::Clock;
use crate::context;
use crate::grammar::MAX_LIMITS;
use crate::policy::{Call, Number, Numbers};
use crate::status::Block;
use crate::time::Micros;

/// What a call is to be decided by, in place of its policy's own.
pub(crate) struct Overridden {
    pub(crate) numbers: [Numbers; MAX_LIMITS],
    pub(crate) shadow: bool,
    pub(crate) block: Option<Block>,
}

/// The two sources of overrides. Each is replaced without rebuilding the other.
#[derive(Debug, Default)]
pub(super) struct Layers {
    /// Those of this process, from its file or its code.
    pub(super) own: Option<Arc<Index>>,
    pub(super) shared: Option<Arc<Index>>,
}

/// What a clause decides for a call. The numbers are the indexes of limits.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Question {
    Exempt,
    Block,
    Mode,
    Number(usize),
    Burst(usize),
}

/// Where a clause stands among those that set the same thing.
#[derive(Clone, Copy)]
pub(super) struct Rank {
    fields: usize,
    network_length: Option<u8>,
    is_named: bool,
    is_shared: bool,
    position: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "only `admin` needs it"))]
    pub(super) index: &'a Index,
    pub(super) clause: &'a Clause,
    question: Question,
    rank: Rank,
}

/// The strongest clauses in force that match one call.
pub(super) struct Winners<'a> {
    /// For each question, the best clause that has a network and the best that has none.
    ///
    /// The two are compared last, since a network's length counts only against another network.
    best: SmallVec<[Candidate<'a>; 2 * (3 + 2 * MAX_LIMITS)]>,
    /// The time, if a clause with an end has needed it.
    now: Option<Micros>,
}

impl Layers {
    pub(super) fn indexes(&self) -> impl Iterator<Item = &Index> {
        self.own.as_deref().into_iter().chain(self.shared.as_deref())
    }

    /// Gives `read` the clauses that decide the call, unless none in force matches it.
    #[inline]
    pub(super) fn decide<T>(
        &self,
        call: &Call<'_>,
        context: context::Layers<'_>,
        clock: &Clock,
        read: impl FnOnce(&Winners<'_>) -> T,
    ) -> Option<T> {
        let mut winners = Winners { best: SmallVec::new(), now: None };
        for (index, is_shared) in [(&self.own, false), (&self.shared, true)] {
            let Some(index) = index.as_deref() else { continue };
            index.find(call, context, |position| {
                let clause = &index.clauses()[position];
                let until = clause.target.until;
                if (until == FOREVER || *winners.now.get_or_insert_with(|| clock.wall()) < until)
                    && let Some(question) = question(index, position, call)
                {
                    index.mark(position);
                    let rank = Rank::new(&clause.target, is_shared, position);
                    winners.offer(Candidate { index, clause, question, rank });
                }
            });
        }
        (!winners.best.is_empty()).then(|| read(&winners))
    }
}

/// Returns what a clause decides for a call, or `None` if the policy has no limit that can take it.
fn question(index: &Index, position: usize, call: &Call<'_>) -> Option<Question> {
    let limit = |id: &str| {
        let at = call.definition.limits.iter().position(|limit| *limit.id == *id)?;
        index.accepts(position, call.definition.limits[at].kind).then_some(at)
    };
    match &index.clauses()[position].setting {
        Setting::Exempt => Some(Question::Exempt),
        Setting::Mode(OverrideMode::Block) => Some(Question::Block),
        Setting::Mode(_) => Some(Question::Mode),
        Setting::Number(id, _) => limit(id).map(Question::Number),
        Setting::Burst(id, _) => limit(id).map(Question::Burst),
    }
}

impl Rank {
    pub(super) fn new(target: &Target, is_shared: bool, position: usize) -> Self {
        Self {
            fields: target.conditions.len(),
            network_length: target.network().map(|network| network.prefix_len()),
            is_named: target.policy().is_some(),
            is_shared,
            position,
        }
    }

    pub(super) fn beats(self, other: Self) -> bool {
        let (own, theirs) = self.network_length.zip(other.network_length).unwrap_or_default();
        let order = |rank: Self, length| {
            (rank.fields, length, rank.is_named, rank.is_shared, rank.position)
        };
        order(self, own) > order(other, theirs)
    }
}

impl Candidate<'_> {
    fn beats(&self, other: &Self) -> bool {
        // Every block holds, so the one that ends last says how long the caller must wait.
        let (own, theirs) = (self.clause.target.until, other.clause.target.until);
        if self.question == Question::Block && own != theirs {
            return own > theirs;
        }
        self.rank.beats(other.rank)
    }
}

impl<'a> Winners<'a> {
    fn offer(&mut self, new: Candidate<'a>) {
        let class = |one: &Candidate<'_>| (one.question, one.rank.network_length.is_some());
        match self.best.iter_mut().find(|old| class(old) == class(&new)) {
            Some(old) if new.beats(old) => *old = new,
            Some(_) => {}
            None => self.best.push(new),
        }
    }

    /// Returns the clauses that decide the call. An exemption, a block or `off` decides it alone.
    pub(super) fn deciding(&self) -> impl Iterator<Item = &Candidate<'a>> {
        let is_best = |one: &&Candidate<'a>| {
            !self.best.iter().any(|other| other.question == one.question && other.beats(one))
        };
        let best = move || self.best.iter().filter(is_best);
        let answer =
            |question| self.best.iter().filter(|one| one.question == question).find(is_best);
        let is_off =
            |one: &&Candidate<'a>| matches!(one.clause.setting, Setting::Mode(OverrideMode::Off));
        let alone = answer(Question::Exempt)
            .or_else(|| answer(Question::Block))
            .or_else(|| answer(Question::Mode).filter(is_off));
        alone.into_iter().chain(best().filter(move |_| alone.is_none()))
    }

    pub(super) fn apply(&self, call: &Call<'_>) -> Overridden {
        // With every limit unlimited, a call reads no field and touches no counter.
        let numbers = [Numbers::new(Number::UNLIMITED); MAX_LIMITS];
        let mut overridden = Overridden { numbers, shadow: call.options.shadow, block: None };
        let mut changes = [(None, None); MAX_LIMITS];
        for Candidate { clause, question, .. } in self.deciding() {
            match (&clause.setting, *question) {
                (Setting::Mode(OverrideMode::Block), _) => {
                    let end = Some(clause.target.until).filter(|until| *until != FOREVER);
                    let left = end.zip(self.now).map(|(end, now)| end - now);
                    return Overridden { numbers, shadow: false, block: Some(Block { left }) };
                }
                (Setting::Exempt | Setting::Mode(OverrideMode::Off), _) => return overridden,
                (Setting::Mode(mode), _) => overridden.shadow = *mode == OverrideMode::Shadow,
                (Setting::Number(_, number), Question::Number(at)) => changes[at].0 = Some(*number),
                (Setting::Burst(_, burst), Question::Burst(at)) => changes[at].1 = Some(*burst),
                (Setting::Number(..) | Setting::Burst(..), _) => {}
            }
        }
        for (at, (limit, own)) in call.definition.limits.iter().zip(call.numbers).enumerate() {
            let (number, burst) = changes[at];
            // A bucket is unlimited if either of its numbers is, so a new number must bring the burst along.
            let keeps_burst = limit.description.burst.is_some() && own.burst != Number::UNLIMITED;
            let burst = burst.or(number.filter(|_| !keeps_burst)).unwrap_or(own.burst);
            overridden.numbers[at] =
                Numbers { number: number.unwrap_or(own.number), burst, ..*own };
        }
        overridden
    }
}
