//! What each policy keeps in order to report on itself.
//!
//! Policies of one name share it, so that one that is built for each request is sampled as one policy.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::monitor;
use crate::metrics::{Reporter, Samplers, Series};
use crate::policy::Definition;
use crate::sampler::Sampler;

/// How many names are remembered. A policy whose name is forgotten keeps what it already has.
const MAX_NAMES: usize = 1024;

static BY_NAME: RwLock<Names> = RwLock::new(Names(BTreeMap::new()));

/// How a call was decided, for the `outcome` label.
#[derive(Clone, Copy)]
pub(super) enum Label {
    Allowed,
    Denied,
    /// It would have been refused, but the policy is in shadow mode.
    Shadow,
    /// It was decided, either way, without the store or with a limit skipped.
    Degraded,
    /// It could not be decided: a field was missing, or a number was invalid.
    Error,
}

/// The text of each [`Label`], in order.
const LABELS: [&str; 5] = ["allowed", "denied", "shadow", "degraded", "error"];
/// The outcomes that a call can have when it has exceeded no limit, and when it has exceeded one.
const WITHOUT_LIMIT: [Label; 4] = [Label::Allowed, Label::Shadow, Label::Degraded, Label::Error];
const WITH_LIMIT: [Label; 3] = [Label::Denied, Label::Shadow, Label::Degraded];

impl Reporter {
    #[inline]
    pub(super) fn of(definition: &Definition) -> &Self {
        definition.reporter.get_or_init(|| Self::shared(definition))
    }

    /// Counts one decision, against the index of the limit that was exceeded, if any.
    #[inline]
    pub(super) fn count(&self, outcome: Label, limit: Option<usize>) {
        self.series(outcome, limit).count(1);
    }

    #[inline]
    fn series(&self, outcome: Label, limit: Option<usize>) -> &Series {
        &self.decisions[limit.map_or(0, |index| index + 1)][outcome as usize]
    }

    #[cold]
    fn shared(definition: &Definition) -> Arc<Self> {
        if let Some(known) = BY_NAME.read().0.get(&definition.name)
            && known.limits.iter().eq(definition.limits.iter().map(|limit| &limit.digest))
        {
            return Arc::clone(known);
        }
        let new = Self::new(definition);
        new.register();
        // The recorder may have been installed since the limiter was made.
        monitor::register_counters();
        BY_NAME.write().insert(&definition.name, new)
    }

    fn new(definition: &Definition) -> Self {
        let ids = std::iter::once("none").chain(definition.limits.iter().map(|limit| &*limit.id));
        let decisions = ids.map(|limit| {
            LABELS.map(|outcome| {
                let labels =
                    [("policy", &*definition.name), ("limit", limit), ("outcome", outcome)];
                Series::new("ratelimit_decisions_total", &labels)
            })
        });
        Self {
            limits: definition.limits.iter().map(|limit| limit.digest).collect(),
            decisions: decisions.collect(),
            samplers: Arc::new(Samplers { denials: Sampler::new(), mistakes: Sampler::new() }),
        }
    }

    fn register(&self) {
        for outcome in WITHOUT_LIMIT {
            self.series(outcome, None).register();
        }
        for limit in 0..self.limits.len() {
            for outcome in WITH_LIMIT {
                self.series(outcome, Some(limit)).register();
            }
        }
    }
}

/// The latest telemetry that was made for each name.
struct Names(BTreeMap<Box<str>, Arc<Reporter>>);

impl Names {
    /// Remembers `new`, which takes over the samplers of any earlier policy of its name.
    fn insert(&mut self, name: &str, mut new: Reporter) -> Arc<Reporter> {
        match self.0.get(name) {
            Some(earlier) => new.samplers = Arc::clone(&earlier.samplers),
            None if self.0.len() >= MAX_NAMES => self.make_room(),
            None => {}
        }
        let new = Arc::new(new);
        self.0.insert(name.into(), Arc::clone(&new));
        new
    }

    /// Forgets at least half of the names. Those that stay are holding back a flood of lines.
    fn make_room(&mut self) {
        let mut kept = 0;
        self.0.retain(|_, telemetry| {
            let Samplers { denials, mistakes } = &*telemetry.samplers;
            let is_flooded = denials.has_suppressed() || mistakes.has_suppressed();
            kept += usize::from(is_flooded);
            is_flooded && kept <= MAX_NAMES / 2
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::description::Description;

    #[test]
    fn endless_names_take_bounded_room_and_a_flooded_one_stays() {
        let mut names = Names(BTreeMap::new());
        let mut insert = |name: &str| {
            let definition = Definition::new(name, Description::default());
            let telemetry = names.insert(name, Reporter::new(&definition));
            assert!(names.0.len() <= MAX_NAMES);
            telemetry
        };
        let flooded = insert("flooded");
        while flooded.samplers.denials.sample().is_some() {}
        for tenant in 0..3 * MAX_NAMES {
            insert(&format!("tenant-{tenant}")).samplers.denials.sample();
        }
        assert!(Arc::ptr_eq(&insert("flooded").samplers, &flooded.samplers));

        for tenant in 0..3 * MAX_NAMES {
            let telemetry = insert(&format!("flooded-{tenant}"));
            while telemetry.samplers.denials.sample().is_some() {}
        }
    }
}
