//! Finds the clauses that match a call, in a few hash lookups however many there are.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use ipnet::IpNet;
use smallvec::SmallVec;

use super::clause::{Clause, Condition, Effect, Origin, Setting};
use super::{OverrideMode, Overrides};
use crate::RateContext;
use crate::context::{Content, Field};
use crate::grammar::{Kind, MAX_LIMITS};
use crate::policy::{Call, Definition, Number, Numbers};

type Map<K, V> = hashbrown::HashMap<K, V, ahash::RandomState>;
/// The `PackedValue::words` of each value that a group of conditions looks at.
type Values = SmallVec<[[u64; 3]; 4]>;

/// What a call is to be decided by, in place of its policy's own.
pub(crate) struct Overridden {
    pub(crate) numbers: [Numbers; MAX_LIMITS],
    pub(crate) shadow: bool,
}

/// Every `usize` in it is the position of a clause, so a greater one takes precedence.
#[derive(Debug)]
pub(super) struct Index {
    clauses: Arc<[Clause]>,
    matched: Box<[AtomicBool]>,
    /// Why a clause does not suit a named limit that it has met. It then counts as unmatched.
    objections: Box<[OnceLock<Box<str>>]>,
    exempt_from_all: Exempt,
    policies: Map<Arc<str>, Entries>,
    user: Field,
    ip: Field,
}

/// The clauses that name one policy.
#[derive(Debug, Default)]
struct Entries {
    exempt: Exempt,
    /// One for each set of fields that conditions name.
    groups: Vec<Group>,
    /// The first definition seen with this name, to say what its limits are.
    seen: OnceLock<Arc<Definition>>,
}

#[derive(Debug)]
struct Group {
    fields: Box<[Field]>,
    settings: Map<Values, SmallVec<[usize; 2]>>,
}

#[derive(Debug, Default)]
struct Exempt {
    users: Map<[u64; 3], usize>,
    networks: Map<IpNet, usize>,
    prefix_lengths: BTreeSet<u8>,
}

impl Index {
    /// A clause that had matched a call under `previous` still has.
    pub(super) fn new(overrides: Overrides, previous: Option<&Self>) -> Self {
        let Overrides { clauses } = overrides;
        let proven: HashSet<String> = previous
            .iter()
            .flat_map(|index| index.those(true))
            .map(|(clause, _)| clause.subject())
            .collect();
        let (mut exempt_from_all, mut policies) = (Exempt::default(), Map::<_, Entries>::default());
        for (position, clause) in clauses.iter().enumerate() {
            match &clause.policy {
                None => exempt_from_all.insert(&clause.effect, position),
                Some(name) => {
                    policies.entry(Arc::clone(name)).or_default().insert(&clause.effect, position);
                }
            }
        }
        Self {
            matched: clauses
                .iter()
                .map(|clause| proven.contains(&clause.subject()).into())
                .collect(),
            objections: clauses.iter().map(|_| OnceLock::new()).collect(),
            clauses,
            exempt_from_all,
            policies,
            user: Field::new("user"),
            ip: Field::new("ip"),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.clauses.is_empty()
    }

    /// `None` if no clause matches the call.
    pub(super) fn apply(&self, call: Call<'_>, context: &RateContext) -> Option<Overridden> {
        let mut is_exempt = self.is_in(&self.exempt_from_all, context);
        let mut positions = SmallVec::<[usize; 2 * MAX_LIMITS]>::new();
        if let Some(entries) = self.policies.get(&*call.definition.name) {
            entries.seen.get_or_init(|| Arc::clone(call.definition));
            is_exempt |= self.is_in(&entries.exempt, context);
            for Group { fields, settings } in &entries.groups {
                let values: Values =
                    fields.iter().map(|field| context.packed(field).words()).collect();
                positions.extend(settings.get(&values).into_iter().flatten().copied());
            }
        }
        if positions.is_empty() && !is_exempt {
            return None;
        }

        let mut mode = None;
        let mut changes = [Numbers::new(Number::OMITTED); MAX_LIMITS];
        positions.sort_unstable();
        for position in positions {
            let Effect::Set(_, setting) = &self.clauses[position].effect else { continue };
            let limit = |id: &str| {
                let at = call.definition.limits.iter().position(|limit| *limit.id == *id)?;
                self.accepts(position, setting, call.definition.limits[at].kind).then_some(at)
            };
            let applied = match setting {
                Setting::Mode(new) => {
                    mode = Some(*new);
                    Some(())
                }
                Setting::Number(id, number) => limit(id).map(|at| changes[at].number = *number),
                Setting::Burst(id, burst) => limit(id).map(|at| changes[at].burst = *burst),
            };
            if applied.is_some() {
                self.mark(position);
            }
        }

        // With every limit unlimited, a call reads no field and touches no counter.
        let mut numbers = [Numbers::new(Number::UNLIMITED); MAX_LIMITS];
        if !is_exempt && mode != Some(OverrideMode::Off) {
            for ((numbers, own), change) in numbers.iter_mut().zip(call.numbers).zip(changes) {
                *numbers = changed(*own, change);
            }
        }
        let shadow = mode.map_or(call.options.shadow, |mode| mode == OverrideMode::Shadow);
        Some(Overridden { numbers, shadow })
    }

    /// Whether a limit of this kind can take the setting. If not, that is noted and logged, once.
    fn accepts(&self, position: usize, setting: &Setting, kind: Kind) -> bool {
        if setting.suits(kind) {
            return true;
        }
        let (clause, objection) = (&self.clauses[position], &self.objections[position]);
        if objection.get().is_none() && objection.set(setting.objection(kind).into()).is_ok() {
            tracing::warn!(
                policy = clause.policy.as_deref(),
                at = %clause.origin,
                "a rate-limit override is not applied: {}",
                setting.objection(kind)
            );
        }
        false
    }

    /// Where each clause that has matched no call was written, in order.
    pub(super) fn unmatched_origins(&self) -> BTreeSet<Origin> {
        self.those(false).map(|(clause, _)| clause.origin).collect()
    }

    pub(super) fn count_unmatched(&self) -> usize {
        self.those(false).count()
    }

    /// A line for each clause that has matched no call, with the reason where it is known.
    pub(super) fn describe_unmatched(&self) -> Vec<String> {
        let mut unmatched: Vec<_> = self.those(false).collect();
        unmatched.sort_by_key(|(clause, _)| clause.origin);
        let describe = |(clause, objection): (&Clause, Option<&str>)| {
            let reason = objection.map(|objection| format!("not applied: {objection}"));
            let reason =
                reason.or_else(|| self.reason(clause)).map(|reason| format!(" ({reason})"));
            format!("{}: {}{}", clause.origin, clause.subject(), reason.unwrap_or_default())
        };
        unmatched.into_iter().map(describe).collect()
    }

    fn reason(&self, clause: &Clause) -> Option<String> {
        let Some(definition) = self.policies.get(clause.policy.as_ref()?)?.seen.get() else {
            return Some("no policy of that name has been called".into());
        };
        let Effect::Set(_, Setting::Number(id, _) | Setting::Burst(id, _)) = &clause.effect else {
            return None;
        };
        let ids: Vec<&str> = definition.limits.iter().map(|limit| &*limit.id).collect();
        (!ids.contains(&&**id)).then(|| format!("the policy has `{}`", ids.join("`, `")))
    }

    /// The clauses that have matched a call, or those that have not, each with any objection to it.
    fn those(&self, matched: bool) -> impl Iterator<Item = (&Clause, Option<&str>)> {
        self.clauses.iter().enumerate().filter_map(move |(position, clause)| {
            let objection = self.objections[position].get().map(|objection| &**objection);
            let has_matched = self.matched[position].load(Relaxed) && objection.is_none();
            (has_matched == matched).then_some((clause, objection))
        })
    }

    fn is_in(&self, exempt: &Exempt, context: &RateContext) -> bool {
        let user = exempt.users.get(&context.packed(&self.user).words());
        // A proxy's address is another kind of content, and so is in no network.
        let address = match context.packed(&self.ip).content() {
            Content::Address(address) => Some(address),
            _ => None,
        };
        let networks = exempt
            .prefix_lengths
            .iter()
            .filter_map(|length| exempt.networks.get(&IpNet::new(address?, *length).ok()?.trunc()));
        let mut is_exempt = false;
        for position in user.into_iter().chain(networks) {
            self.mark(*position);
            is_exempt = true;
        }
        is_exempt
    }

    /// Reads first, so that threads do not pass a cache line around on every call.
    fn mark(&self, position: usize) {
        if !self.matched[position].load(Relaxed) {
            self.matched[position].store(true, Relaxed);
        }
    }
}

fn changed(own: Numbers, change: Numbers) -> Numbers {
    // A bucket is unlimited if either of its numbers is, so a new number must bring the burst along.
    let is_lifted = own.burst == Number::UNLIMITED && change.number != Number::OMITTED;
    let own_burst = if is_lifted { Number::OMITTED } else { own.burst };
    Numbers { number: change.number.or(own.number), burst: change.burst.or(own_burst), ..own }
}

impl Entries {
    fn insert(&mut self, effect: &Effect, position: usize) {
        let Effect::Set(conditions, _) = effect else {
            return self.exempt.insert(effect, position);
        };
        let fields = || conditions.iter().map(|condition| &condition.field);
        let known = self.groups.iter().position(|group| group.fields.iter().eq(fields()));
        let at = known.unwrap_or_else(|| {
            self.groups
                .push(Group { fields: fields().cloned().collect(), settings: Map::default() });
            self.groups.len() - 1
        });
        let values = conditions.iter().map(|Condition { value, .. }| value.words()).collect();
        self.groups[at].settings.entry(values).or_default().push(position);
    }
}

impl Exempt {
    fn insert(&mut self, effect: &Effect, position: usize) {
        match effect {
            Effect::ExemptUser(user) => _ = self.users.insert(user.value.words(), position),
            Effect::ExemptNetwork(network) => {
                self.networks.insert(*network, position);
                self.prefix_lengths.insert(network.prefix_len());
            }
            Effect::Set(..) => {}
        }
    }
}
