//! The part of a policy that identifies its counters: everything but the numbers.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use super::calendar_options::CalendarOptions;
use super::collision;
use super::name::Name;
use super::number::Numbers;
use super::options::CallOptions;
use crate::context::{Field, PackedValue};
use crate::grammar::Kind;
use crate::time::{self, MILLISECOND, Micros};

/// A policy without its numbers and options.
#[doc(hidden)]
#[derive(Debug)]
pub struct Definition {
    pub(crate) name: Box<str>,
    /// This is false for a default name, which is a module path and so is never shown to clients.
    #[cfg_attr(not(feature = "_web"), expect(dead_code))]
    pub(crate) is_named: bool,
    pub(crate) limits: Box<[LimitDefinition]>,
    /// Whether any limit is `concurrent`.
    pub(crate) has_slots: bool,
    /// Whether a denial can start any ban.
    pub(crate) has_steps: bool,
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub(crate) partition: Option<Field>,
    /// Says which limiter's catalogue last took note of it, so that a call need not look it up there.
    #[cfg(feature = "redis")]
    pub(crate) catalogued: std::sync::atomic::AtomicU64,
    /// How each limit's keys in Redis go on after the hash tag, so that a call need not spell that.
    #[cfg(feature = "redis")]
    pub(crate) key_stems: OnceLock<Box<[String]>>,
    /// What telemetry keeps for this policy. It is here so that a call finds it without a lookup.
    pub(crate) telemetry: AssertUnwindSafe<OnceLock<Arc<dyn Any + Send + Sync>>>,
}

impl Definition {
    pub(crate) fn new(
        name: &str,
        is_named: bool,
        mut limits: Box<[LimitDefinition]>,
        partition: Option<Field>,
    ) -> Self {
        let partition_name = partition.as_ref().map_or("", Field::name);
        for limit in &mut limits {
            let parts = [name, "/", partition_name, "/", &limit.shape, "/", &limit.id];
            limit.digest = PackedValue::digest(parts).words()[0];
        }
        Self {
            has_slots: limits.iter().any(|limit| limit.kind == Kind::Concurrent),
            has_steps: limits.iter().any(|limit| limit.steps.is_some()),
            name: name.into(),
            is_named,
            limits,
            partition,
            #[cfg(feature = "redis")]
            catalogued: 0.into(),
            #[cfg(feature = "redis")]
            key_stems: OnceLock::new(),
            telemetry: AssertUnwindSafe::default(),
        }
    }

    /// Returns the index of the limit with this id, or says which ids there are.
    pub(crate) fn find(&self, id: &str) -> Result<usize, String> {
        self.limits.iter().position(|limit| *limit.id == *id).ok_or_else(|| {
            let ids: Vec<_> = self.limits.iter().map(|limit| &*limit.id).collect();
            format!("it has no limit with the id {id:?}: use one of `{}`", ids.join("`, `"))
        })
    }
}

/// A limit without its numbers.
#[derive(Clone, Debug)]
pub(crate) struct LimitDefinition {
    /// The id that errors and headers show: its name, or else its shape.
    pub(crate) id: Box<str>,
    /// Its fields, algorithm and window, such as `account+ip:sliding:5m`.
    pub(crate) shape: Box<str>,
    /// A digest of the policy's name, its partition and the two above, which counters in memory go by.
    pub(crate) digest: u64,
    /// The fields in order of name. A global limit has none.
    pub(crate) fields: Box<[Field]>,
    pub(crate) kind: Kind,
    /// This is 0 for `concurrent` and `ban`.
    pub(crate) window: Micros,
    /// The field whose values a `distinct` limit counts.
    pub(crate) member: Option<Field>,
    /// How long a ban lasts at each step, if it has any. They are no part of a counter's identity.
    pub(crate) steps: Option<Arc<[Micros]>>,
    /// Whether a macro saw that its number or burst, or its cost, may differ from call to call.
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub(crate) has_computed_number: bool,
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub(crate) has_computed_cost: bool,
}

impl LimitDefinition {
    /// `member` is empty unless the limit counts a field's values.
    pub(crate) fn new(
        fields: &[impl AsRef<str>],
        kind: Kind,
        window: Micros,
        member: &str,
    ) -> Self {
        let mut names: Vec<&str> = fields.iter().map(AsRef::as_ref).collect();
        names.sort_unstable();
        names.dedup();
        let mut id = if names.is_empty() { "global".into() } else { names.join("+") };
        id.extend([":", kind.name()]);
        if !member.is_empty() {
            id.extend(["(", member, ")"]);
        }
        if kind.has_window() {
            id.push(':');
            time::spell_window(&mut id, kind, window);
        }
        Self {
            shape: id.as_str().into(),
            id: id.into(),
            digest: 0,
            fields: names.into_iter().map(Field::new).collect(),
            kind,
            window,
            member: (!member.is_empty()).then(|| Field::new(member)),
            steps: None,
            has_computed_number: false,
            has_computed_cost: false,
        }
    }

    /// Gives it this name, unless that is empty.
    pub(crate) fn named(self, name: &str) -> Self {
        if name.is_empty() { self } else { Self { id: name.into(), ..self } }
    }

    pub(crate) fn with_steps(self, steps: impl IntoIterator<Item = Micros>) -> Self {
        Self {
            steps: Some(steps.into_iter().collect::<Arc<_>>()).filter(|s| !s.is_empty()),
            ..self
        }
    }

    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub(crate) fn name(&self) -> Option<&str> {
        (self.id != self.shape).then_some(&self.id)
    }

    /// Returns whether a denial by this limit starts `ban`, if that has steps.
    pub(crate) fn starts(&self, ban: &Self) -> bool {
        self.kind.has_window() && ban.fields.iter().all(|field| self.fields.contains(field))
    }
}

/// A limit as the macros write it. What it lacks is empty or 0.
#[doc(hidden)]
#[derive(Debug)]
pub struct StaticLimit {
    pub fields: &'static [&'static str],
    pub kind: Kind,
    pub window_millis: u64,
    pub member: &'static str,
    pub name: &'static str,
    pub steps_millis: &'static [u64],
    pub has_computed_number: bool,
    pub has_computed_cost: bool,
}

/// A definition as the macros write it into a `static`. The real one is built on first use.
#[doc(hidden)]
#[derive(Debug)]
pub struct StaticDefinition {
    name: Name,
    limits: &'static [StaticLimit],
    partition: &'static str,
    first: OnceLock<Built>,
}

/// A list with one definition for each `Self`, since types that share a method share its `static`.
#[derive(Debug)]
struct Built {
    owner: &'static str,
    definition: Arc<Definition>,
    next: Box<OnceLock<Built>>,
}

impl StaticDefinition {
    #[must_use]
    pub const fn new(name: Name, limits: &'static [StaticLimit], partition: &'static str) -> Self {
        Self { name, limits, partition, first: OnceLock::new() }
    }

    /// Returns the definition for `owner`, the `type_name` that a default name is made from.
    #[inline]
    pub fn get(&self, owner: &'static str) -> &Arc<Definition> {
        let mut cell = &self.first;
        loop {
            let built = cell.get_or_init(|| self.build(owner));
            if std::ptr::eq(built.owner, owner) || built.owner == owner {
                return &built.definition;
            }
            cell = &built.next;
        }
    }

    #[cold]
    fn build(&self, owner: &'static str) -> Built {
        let limit = |limit: &StaticLimit| {
            let window = limit.window_millis * MILLISECOND;
            let definition = LimitDefinition::new(limit.fields, limit.kind, window, limit.member)
                .named(limit.name)
                .with_steps(limit.steps_millis.iter().map(|millis| millis * MILLISECOND));
            let StaticLimit { has_computed_number, has_computed_cost, .. } = *limit;
            LimitDefinition { has_computed_number, has_computed_cost, ..definition }
        };
        let name = self.name.resolve(owner);
        collision::report(&name, &self.name, owner);
        let definition = Definition::new(
            &name,
            matches!(self.name, Name::Given(_)),
            self.limits.iter().map(limit).collect(),
            (!self.partition.is_empty()).then(|| Field::new(self.partition)),
        );
        Built { owner, definition: Arc::new(definition), next: Box::default() }
    }
}

/// A policy as it applies to one call, borrowed from a `Policy` or straight from an attribute.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub(crate) definition: &'a Arc<Definition>,
    /// There is one of these for each limit of the definition.
    pub(crate) numbers: &'a [Numbers],
    /// There is one of these for each `calendar` limit.
    pub(crate) calendars: &'a [CalendarOptions<'a>],
    pub(crate) options: CallOptions,
}

impl<'a> Call<'a> {
    #[inline]
    #[must_use]
    pub fn new(
        definition: &'a Arc<Definition>,
        numbers: &'a [Numbers],
        calendars: &'a [CalendarOptions<'a>],
        options: CallOptions,
    ) -> Self {
        Self { definition, numbers, calendars, options }
    }
}
