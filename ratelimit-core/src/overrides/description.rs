//! Overrides in words, for the command line.

use super::clause::{Clause, Origin, Setting};
use super::index::Index;
use super::precedence::Rank;
use super::{Live, Override, OverrideMode, Overrides};
use crate::RateContext;
use crate::grammar::MAX_NUMBER;
use crate::policy::Call;

impl Overrides {
    /// How many settings and exemptions there are.
    pub(crate) fn count(&self) -> usize {
        self.clauses.len()
    }

    /// Returns the origin, the policy and any limit's id of each clause that names a policy.
    pub(crate) fn names(&self) -> impl Iterator<Item = (String, &str, Option<&str>)> {
        self.clauses.iter().filter_map(|clause| {
            let policy = clause.target.policy()?;
            Some((clause.origin.to_string(), policy, clause.setting.limit()))
        })
    }

    /// A line for each clause that would match a call in `context`, to a policy that `is_wanted` accepts.
    ///
    /// This is for policies that are not published, whose limits are unknown.
    pub(crate) fn describe_for(
        &self,
        context: &RateContext,
        is_wanted: impl Fn(Option<&str>) -> bool,
    ) -> Vec<String> {
        let applies =
            |Clause { target, .. }: &&Clause| is_wanted(target.policy()) && target.is_met(context);
        let line = |clause: &Clause| format!("{}: {}", clause.origin, words(clause));
        self.clauses.iter().filter(applies).map(line).collect()
    }
}

impl Live {
    /// Returns a line for each clause in force that decides something for this call.
    pub(crate) fn describe(&self, call: &Call<'_>, context: &RateContext) -> Vec<String> {
        let lines = self.layers.load().decide(call, context, &self.clock, |winners| {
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
