//! A limit without its numbers.

use std::str::FromStr;
use std::time::Duration;

use super::error::Error;
use crate::context::Field;
use crate::grammar::Kind;
use crate::overrides::limit_id;
use crate::policy::LimitDefinition;

/// A limit without its numbers. It parses from the id of a limit that has no name.
///
/// ```
/// use ratelimit_core::admin::{Algorithm, LimitSpec};
///
/// let limit: LimitSpec = "org:bucket:60m".parse()?;
/// assert_eq!((limit.id(), limit.algorithm()), ("org:bucket:1h", Algorithm::Bucket));
/// # Ok::<(), ratelimit_core::admin::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LimitSpec(pub(super) LimitDefinition);

/// How a limit counts. Each is described at its constructor in [`Limit`](crate::Limit).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are described at their constructors")]
pub enum Algorithm {
    Sliding,
    Fixed,
    Bucket,
    Concurrent,
    Distinct,
    Calendar,
    Ban,
}

impl LimitSpec {
    /// Its name, or else its [shape](Self::shape).
    #[must_use]
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Its fields, algorithm and window, such as `project:sliding:5m`.
    #[must_use]
    pub fn shape(&self) -> &str {
        &self.0.shape
    }

    /// The fields that it is counted by, in order of name. A global limit has none.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.fields.iter().map(Field::name)
    }

    /// Whether all callers share one budget.
    #[must_use]
    pub fn is_global(&self) -> bool {
        self.0.fields.is_empty()
    }

    /// The field whose values a `distinct` limit counts.
    #[must_use]
    pub fn member(&self) -> Option<&str> {
        self.0.member.as_ref().map(Field::name)
    }

    /// How it counts.
    #[must_use]
    pub fn algorithm(&self) -> Algorithm {
        match self.0.kind {
            Kind::Sliding => Algorithm::Sliding,
            Kind::Fixed => Algorithm::Fixed,
            Kind::Bucket => Algorithm::Bucket,
            Kind::Concurrent => Algorithm::Concurrent,
            Kind::Distinct => Algorithm::Distinct,
            Kind::Calendar => Algorithm::Calendar,
            Kind::Ban => Algorithm::Ban,
        }
    }

    /// Its window, or zero if it has none. A calendar's is the most days that its unit has.
    ///
    /// That of a limit that [lasts forever](Self::is_forever) is centuries.
    #[must_use]
    pub fn window(&self) -> Duration {
        Duration::from_micros(self.0.window)
    }

    /// Whether it never refills.
    #[must_use]
    pub fn is_forever(&self) -> bool {
        self.0.description.is_forever()
    }

    /// The largest number that it may have.
    #[must_use]
    pub fn max_number(&self) -> u64 {
        self.0.kind.max_number()
    }
}

impl FromStr for LimitSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        limit_id::definition(text).map(Self).map_err(Error::invalid)
    }
}
