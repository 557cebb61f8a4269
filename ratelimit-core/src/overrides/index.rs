//! Finds the clauses that match a call, in a few hash lookups however many there are.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use ahash::RandomState;
use parking_lot::Mutex;

use super::Overrides;
use super::clause::{Clause, Origin};
use super::target::{Policies, Target, Wanted};
use crate::context;
use crate::grammar::Kind;
use crate::policy::{Call, Definition};
use crate::time::Micros;

type Map<K, V> = hashbrown::HashMap<K, V, RandomState>;

/// The flags of a clause. One that does not suit a named limit that it has met counts as unmatched.
const MATCHED: u8 = 1;
const UNSUITABLE: u8 = 2;
/// Ends a chain of clauses.
const END: usize = usize::MAX;

/// Every `usize` in it is the position of a clause.
#[derive(Debug)]
pub(super) struct Index {
    clauses: Arc<Vec<Clause>>,
    /// The ids of the shared entries, in the order of their origins. Other overrides have none.
    ids: Vec<Box<str>>,
    flags: Box<[AtomicU8]>,
    /// Why each clause that is flagged as unsuitable is so.
    objections: Mutex<HashMap<usize, String>>,
    /// For each clause, the previous one in its group with the same hash.
    previous: Box<[usize]>,
    hasher: RandomState,
    all: Vec<Group>,
    wildcard: Vec<Group>,
    named: Map<Arc<str>, Named>,
}

/// The clauses that name one policy.
#[derive(Debug, Default)]
struct Named {
    groups: Vec<Group>,
    /// The first definition seen with this name, to say what its limits are.
    seen: OnceLock<Arc<Definition>>,
}

/// The clauses whose conditions name the same fields, and networks of the same length.
#[derive(Debug)]
struct Group {
    /// The target of one of them, which says what to read from a call.
    example: Arc<Target>,
    /// The last clause for each hash of the wanted values.
    last: Map<u64, usize>,
}

impl Index {
    /// A clause that had matched a call under `earlier` still has.
    pub(super) fn new(overrides: Overrides, ids: Vec<Box<str>>, earlier: Option<&Self>) -> Self {
        let (clauses, hasher) = (overrides.clauses, RandomState::new());
        let identity = |clause: &Clause| hasher.hash_one((clause.key(), clause.target.until));
        let proven = earlier.iter().flat_map(|index| index.those(true));
        let proven: HashSet<u64> = proven.map(|(_, clause)| identity(clause)).collect();
        let flag = |clause| if proven.contains(&identity(clause)) { MATCHED } else { 0 };
        let flags = clauses.iter().map(|clause| flag(clause).into()).collect();
        drop(proven);

        let (mut all, mut wildcard, mut named) =
            (Vec::new(), Vec::new(), Map::<_, Named>::default());
        let link = |(position, Clause { target, .. }): (usize, &Clause)| {
            let groups = match &target.policies {
                Policies::All => &mut all,
                Policies::Wildcard => &mut wildcard,
                Policies::Named(name) => &mut named.entry(Arc::clone(name)).or_default().groups,
            };
            let wanted = target.conditions.iter().map(|condition| Some(condition.wanted));
            let hash = hash_of(&hasher, wanted).unwrap_or_default();
            Group::among(groups, target).last.insert(hash, position).unwrap_or(END)
        };
        let previous = clauses.iter().enumerate().map(link).collect();
        let objections = Mutex::default();
        Self { clauses, ids, flags, objections, previous, hasher, all, wildcard, named }
    }

    pub(super) fn clauses(&self) -> &[Clause] {
        &self.clauses
    }

    /// Gives `found` the position of each clause whose policy and conditions the call meets.
    #[inline]
    pub(super) fn find(
        &self,
        call: &Call<'_>,
        context: context::Layers<'_>,
        mut found: impl FnMut(usize),
    ) {
        let named = self.named.get(&*call.definition.name).map_or(&[][..], |named| {
            named.seen.get_or_init(|| Arc::clone(call.definition));
            &named.groups
        });
        let wildcard = if call.options.internal { &[][..] } else { &self.wildcard };
        for group in [&self.all[..], wildcard, named].into_iter().flatten() {
            let values = group.example.conditions.iter().map(|condition| condition.read(context));
            let last = hash_of(&self.hasher, values).and_then(|hash| group.last.get(&hash));
            let mut position = last.copied().unwrap_or(END);
            while let Some(clause) = self.clauses.get(position) {
                if clause.target.is_met(context) {
                    found(position);
                }
                position = self.previous[position];
            }
        }
    }

    /// Notes that a clause has matched a call. It reads first, so that threads share the cache line.
    pub(super) fn mark(&self, position: usize) {
        if self.flags[position].load(Relaxed) & MATCHED == 0 {
            self.flags[position].fetch_or(MATCHED, Relaxed);
        }
    }

    /// Whether a limit of this kind can take the clause. If not, that is noted and logged, once.
    pub(super) fn accepts(&self, position: usize, kind: Kind) -> bool {
        let (clause, flags) = (&self.clauses[position], &self.flags[position]);
        if clause.setting.suits(kind) {
            return true;
        }
        if flags.load(Relaxed) & UNSUITABLE == 0
            && flags.fetch_or(UNSUITABLE, Relaxed) & UNSUITABLE == 0
        {
            let objection = clause.setting.objection(kind);
            crate::log::warning!(
                policy = clause.target.policy(),
                at = tracing::field::display(self.origin(clause)),
                "a rate-limit override is not applied: {objection}"
            );
            self.objections.lock().insert(position, objection);
        }
        false
    }

    /// Returns where one of its clauses was written, in words.
    pub(super) fn origin(&self, clause: &Clause) -> String {
        match clause.origin {
            Origin::Override(number) if !self.ids.is_empty() => {
                format!("shared override {}", self.ids[number as usize - 1].escape_debug())
            }
            origin => origin.to_string(),
        }
    }

    /// Where each clause that has matched no call was written, in order.
    pub(super) fn unmatched_origins(&self) -> BTreeSet<Origin> {
        self.those(false).map(|(_, clause)| clause.origin).collect()
    }

    pub(super) fn count_unmatched(&self) -> usize {
        self.flags.iter().filter(|flags| flags.load(Relaxed) != MATCHED).count()
    }

    /// A line for each clause that has matched no call, with the reason where it is known.
    pub(super) fn describe_unmatched(&self, now: Micros) -> Vec<String> {
        let objections = self.objections.lock().clone();
        let describe = |(position, clause): (usize, &Clause)| {
            let reason = objections.get(&position).map(|why| format!("not applied: {why}"));
            let reason = reason.or_else(|| self.reason(clause, now));
            let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            format!("{}: {}{reason}", clause.origin, clause.subject())
        };
        self.those(false).map(describe).collect()
    }

    fn reason(&self, clause: &Clause, now: Micros) -> Option<String> {
        if clause.target.until <= now {
            return Some("it has ended".into());
        }
        let Some(definition) = self.named.get(clause.target.policy()?)?.seen.get() else {
            return Some("no policy of that name has been called".into());
        };
        let ids: Vec<&str> = definition.limits.iter().map(|limit| &*limit.id).collect();
        let is_known = ids.contains(&clause.setting.limit()?);
        (!is_known).then(|| format!("the policy has `{}`", ids.join("`, `")))
    }

    /// The clauses that have matched a call, or those that have not, each with its position.
    fn those(&self, matched: bool) -> impl Iterator<Item = (usize, &Clause)> {
        let clauses = self.clauses.iter().enumerate();
        clauses.filter(move |(at, _)| (self.flags[*at].load(Relaxed) == MATCHED) == matched)
    }
}

impl Group {
    /// Returns the group that a target belongs in, which it adds if there is none.
    fn among<'a>(groups: &'a mut Vec<Self>, target: &Arc<Target>) -> &'a mut Self {
        let known = groups.iter().position(|group| {
            let (theirs, own) = (&group.example.conditions, &target.conditions);
            theirs.len() == own.len() && theirs.iter().zip(own).all(|(a, b)| a.reads_like(b))
        });
        let at = known.unwrap_or_else(|| {
            groups.push(Self { example: Arc::clone(target), last: Map::default() });
            groups.len() - 1
        });
        &mut groups[at]
    }
}

/// Returns one hash of all the values, or `None` if one is missing.
#[inline]
fn hash_of(hasher: &RandomState, values: impl Iterator<Item = Option<Wanted>>) -> Option<u64> {
    let mut state = hasher.build_hasher();
    for value in values {
        value?.hash(&mut state);
    }
    Some(state.finish())
}
