//! A checked set of overrides and exemptions.

use std::sync::Arc;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::clause::{Clause, Origin, Problem, Setting};
use super::entry::{Exemption, Override};
use crate::ConfigError;

/// Changes to the numbers and modes of policies, and the callers that are exempt from them.
/// Needs the `overrides` feature.
///
/// Parse them from TOML, in the format of `docs/overrides.md`, or build them with [`new`](Self::new).
/// The default changes nothing.
///
/// ```
/// # use ratelimit_core::{Limiter, RateContext, policy};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let export = policy!(name = "export", window = "5m", per_namespace = 50);
/// let limiter = Limiter::memory();
///
/// limiter.set_overrides(r#"
///     [[override]]
///     policy = "export"
///     when = { namespace = "acme" }
///     limits = { "namespace:sliding:5m" = 500 }
/// "#.parse()?);
///
/// let acme = RateContext::new().namespace("acme");
/// assert_eq!(limiter.peek(&export, &acme).await?.remaining(), Some(500));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// In the order in which they were written.
    pub(super) clauses: Arc<Vec<Clause>>,
}

impl Overrides {
    /// Checks and gathers entries that were built in code.
    ///
    /// ```
    /// use ratelimit_core::{Exemption, Override, OverrideMode, Overrides};
    ///
    /// let overrides = Overrides::new(
    ///     [
    ///         Override::new("search").mode(OverrideMode::Shadow),
    ///         Override::new("export").when("namespace", "acme").number("namespace:sliding:5m", 500),
    ///     ],
    ///     [Exemption::user("deploy-bot"), Exemption::network("10.0.0.0/8").policy("export")],
    /// );
    /// assert!(overrides.is_ok());
    /// ```
    ///
    /// # Errors
    ///
    /// If a name, id, number or network is invalid, or one thing is set twice for the same callers.
    pub fn new(
        overrides: impl IntoIterator<Item = Override>,
        exemptions: impl IntoIterator<Item = Exemption>,
    ) -> Result<Self, ConfigError> {
        let overrides = (1..).map(Origin::Override).zip(overrides);
        let exemptions = (1..).map(Origin::Exemption).zip(exemptions);
        let results = overrides
            .flat_map(|(origin, entry)| entry.clauses(origin))
            .chain(exemptions.map(|(origin, entry)| entry.clause(origin)));
        let mut problems = Vec::new();
        let clauses = results.filter_map(|result| result.map_err(|bad| problems.push(bad)).ok());
        Self::gather(clauses.collect(), problems).map_err(|problems| first_of(&problems))
    }

    /// Takes clauses in order of origin. An error has every problem in order, and at least one.
    pub(super) fn gather(
        mut clauses: Vec<Clause>,
        mut problems: Vec<Problem>,
    ) -> Result<Self, Vec<Problem>> {
        problems.extend(remove_repeats(&mut clauses));
        problems.sort();
        problems.dedup();
        clauses.shrink_to_fit();
        if problems.is_empty() { Ok(Self { clauses: clauses.into() }) } else { Err(problems) }
    }

    /// Gathers shared clauses, oldest first, without those that a later one replaces for good.
    #[cfg(feature = "redis")]
    pub(super) fn without_replaced(mut clauses: Vec<Clause>) -> Self {
        let hasher = ahash::RandomState::new();
        let hash = |clause: &Clause| hasher.hash_one(role(clause));
        let mut longest = HashTable::<Clause>::new();
        clauses.reverse();
        clauses.retain(|clause| {
            let entry = longest.entry(hash(clause), |other| role(other) == role(clause), hash);
            let until = clause.target.until;
            if matches!(&entry, Entry::Occupied(later) if later.get().target.until >= until) {
                return false;
            }
            entry.insert(clause.clone());
            true
        });
        clauses.reverse();
        Self { clauses: clauses.into() }
    }
}

/// Returns what two clauses have in common if either can stand in for the other in every call.
#[cfg(feature = "redis")]
fn role(clause: &Clause) -> impl std::hash::Hash + PartialEq {
    let kinds = crate::grammar::Kind::ALL.iter();
    let suited = kinds.fold(0_u32, |bits, kind| bits << 1 | u32::from(clause.setting.suits(*kind)));
    (clause.key(), clause.setting.is_block(), suited)
}

/// Keeps the first clause of each key and end. A repeated setting is a problem, as one would be ignored.
fn remove_repeats(clauses: &mut Vec<Clause>) -> Vec<Problem> {
    let hasher = ahash::RandomState::new();
    let key = |at: &usize| (clauses[*at].key(), clauses[*at].target.until);
    let hash = |at: &usize| hasher.hash_one(key(at));
    let mut seen = HashTable::with_capacity(clauses.len());
    let (mut is_first, mut problems) = (vec![true; clauses.len()], Vec::new());
    for (at, clause) in clauses.iter().enumerate() {
        let entry = seen.entry(hash(&at), |other| key(other) == key(&at), hash);
        if let Entry::Occupied(earlier) = &entry {
            is_first[at] = false;
            if !matches!(clause.setting, Setting::Exempt) {
                let earlier = clauses[*earlier.get()].origin;
                let message = format!("{} is also set at {earlier}: keep one", clause.subject());
                problems.push(Problem(clause.origin, message));
            }
        }
        entry.insert(at);
    }
    let mut is_first = is_first.into_iter();
    clauses.retain(|_| is_first.next() == Some(true));
    problems
}

pub(super) fn first_of(problems: &[Problem]) -> ConfigError {
    ConfigError::new("overrides", summary(problems))
}

/// The first problem, and how many follow it.
pub(super) fn summary(problems: &[impl std::fmt::Display]) -> String {
    match problems {
        [] => String::new(),
        [only] => only.to_string(),
        [first, rest @ ..] => format!("{first} (and {} more)", rest.len()),
    }
}
