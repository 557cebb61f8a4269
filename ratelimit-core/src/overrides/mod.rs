//! Changes to policies that need no deploy.
//!
//! A file's `syntax`, or an `entry` built in code, becomes a list of `clause`s. A limiter keeps
//! them `live` in an `index`, and replaces that when the `file` changes.

mod clause;
#[cfg(feature = "cli")]
mod description;
mod entry;
pub(crate) mod file;
mod index;
pub(crate) mod limit_id;
mod live;
mod syntax;

use std::str::FromStr;
use std::sync::Arc;

#[cfg(feature = "cli")]
pub(crate) use self::clause::policy_name;
use self::clause::{Clause, Origin, Problem};
pub use self::entry::{Exemption, Override, OverrideMode};
pub(crate) use self::live::{Live, Source};
use crate::{ConfigError, Limiter};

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
    /// In order of precedence, weakest first.
    clauses: Arc<[Clause]>,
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
        let clauses = overrides
            .flat_map(|(origin, entry)| entry.clauses(origin))
            .chain(exemptions.map(|(origin, entry)| entry.clause(origin)));
        Self::gather(clauses).map_err(|problems| first_of(&problems))
    }

    /// Gives every problem, of which there is at least one, in order.
    fn gather(
        results: impl IntoIterator<Item = Result<Clause, Problem>>,
    ) -> Result<Self, Vec<Problem>> {
        let (mut clauses, mut problems) = (Vec::new(), Vec::new());
        for result in results {
            match result {
                Ok(clause) => clauses.push(clause),
                Err(problem) => problems.push(problem),
            }
        }
        clauses.sort_by_key(Clause::precedence);
        problems.extend(clause::remove_repeats(&mut clauses));
        problems.sort();
        problems.dedup();
        if problems.is_empty() { Ok(Self { clauses: clauses.into() }) } else { Err(problems) }
    }
}

impl FromStr for Overrides {
    type Err = ConfigError;

    /// Parses TOML. An error names the first line that is wrong.
    fn from_str(text: &str) -> Result<Self, ConfigError> {
        syntax::parse(text).map_err(|problems| first_of(&problems))
    }
}

fn first_of(problems: &[Problem]) -> ConfigError {
    ConfigError::new("overrides", summary(problems))
}

/// The first problem, and how many follow it.
fn summary(problems: &[impl std::fmt::Display]) -> String {
    match problems {
        [] => String::new(),
        [only] => only.to_string(),
        [first, rest @ ..] => format!("{first} (and {} more)", rest.len()),
    }
}

impl Limiter {
    /// Replaces the overrides of this limiter and its clones, at once. Needs the `overrides` feature.
    ///
    /// What has been used stays used. If the limiter watches a file, the file's next change
    /// replaces these in turn. A disabled limiter ignores them.
    pub fn set_overrides(&self, overrides: Overrides) {
        if let Some(live) = self.live_overrides() {
            live.set(overrides);
        }
    }
}
