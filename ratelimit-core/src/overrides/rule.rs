//! Tells an operator which overrides there are, and which of them decide a call.

use std::fmt;

use super::clause::{Clause, Origin, Setting};
use super::index::Index;
use super::precedence::Rank;
use super::{Live, Override, OverrideMode, Overrides};
use crate::RateContext;
use crate::grammar::MAX_NUMBER;
use crate::policy::Call;

/// One setting for some callers, or one exempt user or network. It displays as a line of words.
#[derive(Clone, Copy, Debug)]
pub struct Rule<'a>(&'a Clause);

impl Overrides {
    /// Each setting and exemption, in the order in which they were written. Needs the `redis` feature.
    pub fn rules(&self) -> impl Iterator<Item = Rule<'_>> {
        self.clauses.iter().map(Rule)
    }
}

impl<'a> Rule<'a> {
    /// Where it was written, such as `line 7`.
    #[must_use]
    pub fn origin(self) -> String {
        self.0.origin.to_string()
    }

    /// The policy that it names, if it is not for all.
    #[must_use]
    pub fn policy(self) -> Option<&'a str> {
        self.0.target.policy()
    }

    /// The id of the limit whose number or burst it sets.
    #[must_use]
    pub fn limit(self) -> Option<&'a str> {
        self.0.setting.limit()
    }

    /// Whether it is for this caller, whatever the policy and the time.
    #[must_use]
    pub fn matches(self, context: &RateContext) -> bool {
        self.0.target.is_met(context.into())
    }
}

impl fmt::Display for Rule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.origin, words(self.0))
    }
}

impl Live {
    /// Returns a line for each clause in force that decides something for this call.
    pub(crate) fn describe(&self, call: &Call<'_>, context: &RateContext) -> Vec<String> {
        let lines = self.layers.load().decide(call, context.into(), &self.clock, |winners| {
            winners.deciding().map(|winner| line(winner.index, winner.clause)).collect()
        });
        let mut lines: Vec<String> = lines.unwrap_or_default();
        lines.sort();
        lines
    }

    /// Returns a line for each clause in force that could win over `new` for some of its callers,
    /// if `new` were the newest shared entry.
    pub(crate) fn outranking(&self, new: &Override) -> Vec<String> {
        let new = new.clone().checked(Origin::Override(1)).unwrap_or_default();
        let (layers, now) = (self.layers.load_full(), self.clock.wall());
        let mut lines = Vec::new();
        for index in layers.indexes() {
            let wins = |old: &&Clause| now < old.target.until && wins_over(old, &new);
            lines.extend(index.clauses().iter().filter(wins).map(|old| line(index, old)));
        }
        lines
    }
}

/// Whether `old` could take a call from one of the clauses of the newest shared entry.
fn wins_over(old: &Clause, entry: &[Clause]) -> bool {
    let Some(Clause { target, .. }) = entry.first() else { return false };
    let sets = |key| entry.iter().any(|new| new.setting.key() == key);
    let is_stronger = Rank::new(&old.target, false, 0).beats(Rank::new(target, true, 0));
    old.target.overlaps(target)
        && match &old.setting {
            Setting::Exempt => true,
            _ if entry.iter().any(|new| new.setting.is_block()) => false,
            Setting::Mode(OverrideMode::Block) => true,
            // A policy that is off has no use for a new number, whichever entry is the stronger.
            Setting::Mode(OverrideMode::Off) => is_stronger || !sets(old.setting.key()),
            setting => is_stronger && sets(setting.key()),
        }
}

fn line(index: &Index, clause: &Clause) -> String {
    format!("{}: {}", index.origin(clause), words(clause))
}

fn words(clause: &Clause) -> String {
    let value = match &clause.setting {
        Setting::Exempt => return clause.subject(),
        Setting::Mode(mode) => format!("{mode:?}").to_lowercase(),
        Setting::Number(_, number) | Setting::Burst(_, number) => {
            number.up_to(MAX_NUMBER).map_or("unlimited".into(), |number| number.to_string())
        }
    };
    format!("{} is {value}", clause.subject())
}
