//! The policies that the services have published.

use std::collections::BTreeSet;

use ratelimit_core::admin::{Fleet, LimitSpec, PublishedPolicy};

use crate::time::{Micros, SECOND, since_epoch};

/// Processes publish every minute. A policy that is this far behind another of its name was replaced by it.
const REPLACED_AFTER: Micros = 180 * SECOND;

#[derive(Default)]
pub(super) struct Catalogue {
    /// These are in order of name. Functions that share a name may have several.
    pub(super) current: Vec<PublishedPolicy>,
    replaced: Vec<PublishedPolicy>,
}

/// A name that no process has published.
pub(super) struct Unknown {
    pub(super) message: String,
    /// Whether it is so like a published name that it must be a slip.
    pub(super) is_slip: bool,
}

impl Catalogue {
    pub(super) fn new(fleet: &Fleet) -> Self {
        let mut all: Vec<_> = fleet.policies().collect();
        all.sort_by(|a, b| (&a.name, b.last_seen).cmp(&(&b.name, a.last_seen)));
        let mut catalogue = Self::default();
        for namesakes in all.chunk_by(|a, b| a.name == b.name) {
            let seen = |policy: &PublishedPolicy| since_epoch(policy.last_seen);
            let newest = seen(&namesakes[0]);
            let count = namesakes.partition_point(|policy| seen(policy) + REPLACED_AFTER > newest);
            catalogue.current.extend_from_slice(&namesakes[..count]);
            catalogue.replaced.extend_from_slice(&namesakes[count..]);
        }
        catalogue
    }

    /// Returns whether the policy had this limit, and has been replaced by one that lacks it.
    pub(super) fn has_dropped(&self, name: &str, limit: &LimitSpec) -> bool {
        let has_it = |policy: &PublishedPolicy| {
            let mut limits = policy.limits.iter().map(|limit| &limit.spec);
            policy.name == name
                && limits.any(|other| (other.id(), other.shape()) == (limit.id(), limit.shape()))
        };
        self.replaced.iter().any(has_it) && !self.current.iter().any(has_it)
    }

    /// Returns whether a policy's limit is soft, or `None` if that differs from call to call.
    pub(super) fn is_soft(&self, name: &str, limit: &LimitSpec) -> Option<bool> {
        let limits = self.named(Some(name)).flat_map(|policy| &policy.limits);
        let same =
            limits.filter(|it| (it.spec.id(), it.spec.shape()) == (limit.id(), limit.shape()));
        let mut answers = same.map(|limit| limit.is_soft);
        let first = answers.next().unwrap_or(Some(false));
        first.filter(|_| answers.all(|other| other == first))
    }

    /// Returns the name of a policy that has a limit that never refills.
    pub(super) fn with_forever(&self) -> Option<&str> {
        let has_one =
            |policy: &&PublishedPolicy| policy.limits.iter().any(|it| it.spec.is_forever());
        self.current.iter().find(has_one).map(|policy| &*policy.name)
    }

    /// Returns the policies with this name, or all of them.
    pub(super) fn named(
        &self,
        name: Option<&str>,
    ) -> impl Iterator<Item = &PublishedPolicy> + Clone {
        self.current.iter().filter(move |policy| name.is_none_or(|name| policy.name == name))
    }

    /// Checks a policy's name and a limit's id. Without a policy, the limit may be in any.
    pub(super) fn check(&self, policy: Option<&str>, limit: Option<&str>) -> Result<(), Unknown> {
        if let Some(name) = policy.filter(|_| self.named(policy).next().is_none()) {
            let names = self.named(None).map(|policy| &*policy.name);
            return Err(Unknown::new(&format!("a policy `{name}`"), name, names));
        }
        let limits = self.named(policy).flat_map(|policy| &policy.limits);
        let ids = limits.map(|limit| limit.spec.id());
        match limit.filter(|limit| ids.clone().all(|id| id != *limit)) {
            Some(id) => {
                let place = policy.map(|name| format!(" in policy `{name}`")).unwrap_or_default();
                Err(Unknown::new(&format!("a limit `{id}`{place}"), id, ids))
            }
            None => Ok(()),
        }
    }
}

impl Unknown {
    fn new<'a>(what: &str, written: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let distance = |name: &str| {
            // A default name is a path, of which people remember the end.
            let last = name.rsplit("::").next().unwrap_or(name);
            [name, last].map(|name| strsim::damerau_levenshtein(written, name)).into_iter().min()
        };
        let nearest = known.collect::<BTreeSet<_>>().into_iter().min_by_key(|name| distance(name));
        let remedy = match nearest {
            Some(name) => format!("the nearest is `{name}`"),
            None => "none has published any, so check RATE_LIMIT_PREFIX".into(),
        };
        Self {
            message: format!("no process has published {what}: {remedy}"),
            is_slip: nearest
                .and_then(distance)
                .is_some_and(|edits| edits <= (written.len() / 3).clamp(1, 3)),
        }
    }
}
