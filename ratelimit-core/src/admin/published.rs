//! Reads the policies that the services have published. `fleet/published.rs` writes them.

use std::time::{Duration, SystemTime};

use super::limit::LimitSpec;
use super::text;
use crate::Policy;
use crate::description::LimitDescription;
use crate::fleet::{Amount, KEPT_FOR, Published};
use crate::grammar::{MAX_LIMITS, check_limit_name};
use crate::policy::LimitDefinition;
use crate::store::redis::lists::Line;
use crate::time::{MILLISECOND, micros};

/// A policy that some process has used. Functions that share a name may have several.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PublishedPolicy {
    /// The policy's name.
    pub name: String,
    /// When a process last published it, which each does every minute.
    pub last_seen: SystemTime,
    /// Those that are not at their default, by their names in the attribute. A flag has no value.
    pub options: Vec<(String, String)>,
    /// Its limits, in the policy's order.
    pub limits: Vec<PublishedLimit>,
}

/// One limit of a [`PublishedPolicy`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PublishedLimit {
    /// What it counts, and how.
    pub spec: LimitSpec,
    /// How much it allows.
    pub number: Amount,
    /// How much a bucket holds.
    pub burst: Amount,
    /// Its own cost, in place of the call's.
    pub cost: Amount,
    /// How long a ban lasts at each step.
    pub steps: Vec<Duration>,
    /// Whether it only counts, and never denies. This is `None` if that differs from call to call.
    pub is_soft: Option<bool>,
}

impl PublishedPolicy {
    /// A policy as a service would publish it, or `None` if its name is not one that the command line takes.
    #[must_use]
    pub fn of(policy: &Policy) -> Option<Self> {
        Self::read(&Published::of(&policy.call()).line(0, None))
    }

    /// The value of one of its options.
    #[must_use]
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().find(|(other, _)| other == name).map(|(_, value)| &**value)
    }

    /// Returns `None` if the line makes no sense to this build.
    pub(super) fn read(line: &Line) -> Option<Self> {
        let mut parts = line.fields.chunk_by(|_, (name, _)| name != "limit");
        let ((key, name), options) = parts.next()?.split_first()?;
        let limits = parts.map(PublishedLimit::read).collect::<Option<Vec<_>>>()?;
        let is_sound = key == "policy"
            && text::policy_name(name).is_ok()
            && (1..=MAX_LIMITS).contains(&limits.len());
        let age = Duration::from_micros(line.ends_at.saturating_sub(KEPT_FOR));
        let last_seen = SystemTime::UNIX_EPOCH + age;
        is_sound.then(|| Self { name: name.clone(), last_seen, options: options.into(), limits })
    }
}

impl PublishedLimit {
    fn read(fields: &[(String, String)]) -> Option<Self> {
        let all = |wanted| {
            fields.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| &**value)
        };
        let [number, burst, cost] =
            ["number", "burst", "cost"].map(|name| match all(name).next() {
                None | Some("") => Amount::Omitted,
                Some("unlimited") => Amount::Unlimited,
                Some(text) => text.parse().map_or(Amount::Computed, Amount::Constant),
            });
        let steps: Vec<_> = all("step").map(text::duration).collect::<Result<_, _>>().ok()?;
        let name = all("name").find(|name| check_limit_name(name).is_ok());
        let LimitSpec(limit) = all("limit").next()?.parse().ok()?;
        let millis = steps.iter().map(|step| micros(*step) / MILLISECOND).collect();
        let described =
            LimitDescription { name: name.map(Into::into), steps: millis, ..limit.description };
        let spec = LimitSpec(LimitDefinition::new(described));
        let is_soft = all("soft").next().map_or(Some(false), |text| text.parse().ok());
        Some(Self { spec, number, burst, cost, steps, is_soft })
    }
}
