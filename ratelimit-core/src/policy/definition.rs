//! A compiled policy: its description, and all that follows from that without a call.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use super::number::{Number, Numbers};
use super::options::CallOptions;
use crate::context::{Field, PackedValue};
use crate::description::{Description, LimitDescription};
use crate::grammar::Kind;
use crate::metrics::Reporter;
use crate::time::{MILLISECOND, Micros};

/// A policy without its numbers and options. It identifies the counters.
#[doc(hidden)]
#[expect(clippy::struct_excessive_bools, reason = "each spares a call some work")]
pub struct Definition {
    pub(crate) name: Box<str>,
    pub(crate) description: Description,
    pub(crate) limits: Box<[LimitDefinition]>,
    pub(crate) has_slots: bool,
    /// Whether any of its values is in a field of the context.
    pub(crate) reads_fields: bool,
    /// Whether a call needs work before it is planned, since it reads fields or is metered.
    pub(crate) needs_preparing: bool,
    /// Whether a denial can start any ban.
    pub(crate) starts_bans: bool,
    #[cfg(feature = "redis")]
    has_forever: bool,
    #[cfg(feature = "redis")]
    pub(crate) partition: Option<Field>,
    /// What the catalogue knows of it, so that a call need not look it up there.
    #[cfg(feature = "redis")]
    pub(crate) catalogued: (std::sync::atomic::AtomicU64, OnceLock<Box<[Numbers]>>),
    /// How each limit's keys in Redis go on after the hash tag, so that a call need not spell that.
    #[cfg(feature = "redis")]
    pub(crate) key_stems: OnceLock<Box<[String]>>,
    pub(crate) reporter: AssertUnwindSafe<OnceLock<Arc<Reporter>>>,
}

impl Definition {
    /// Compiles a description that has been checked.
    pub(crate) fn new(name: &str, description: Description) -> Self {
        let partition = description.partition.as_deref();
        let compile = |limit: &LimitDescription| {
            let mut compiled = LimitDefinition::new(limit.clone());
            let parts =
                [name, "/", partition.unwrap_or_default(), "/", &compiled.shape, "/", &compiled.id];
            compiled.digest = PackedValue::digest(parts).words()[0];
            let starts_it = |cause: &LimitDescription| {
                !limit.steps.is_empty()
                    && cause.kind.has_window()
                    && limit.fields.iter().all(|field| cause.fields.contains(field))
            };
            let causes = description.limits.iter().map(starts_it);
            compiled.causes = causes.rfold(0, |bits, is_cause| bits << 1 | u16::from(is_cause));
            compiled
        };
        let limits: Box<[_]> = description.limits.iter().map(compile).collect();
        let reads_fields = description.cost_field.is_some()
            || description.limits.iter().any(|limit| !limit.value_fields.is_empty());
        Self {
            name: name.into(),
            reads_fields,
            needs_preparing: reads_fields || description.metered,
            has_slots: limits.iter().any(|limit| limit.kind.has_slots()),
            starts_bans: limits.iter().any(|limit| limit.causes != 0),
            #[cfg(feature = "redis")]
            has_forever: description.limits.iter().any(LimitDescription::is_forever),
            #[cfg(feature = "redis")]
            partition: partition.map(Field::new),
            #[cfg(feature = "redis")]
            catalogued: Default::default(),
            #[cfg(feature = "redis")]
            key_stems: OnceLock::new(),
            reporter: AssertUnwindSafe::default(),
            limits,
            description,
        }
    }

    /// Returns whether the limit with this index goes on counting, as soft, when it is lifted.
    pub(crate) fn keeps_counting(&self, limit: usize) -> bool {
        let LimitDefinition { kind, description, fields, .. } = &self.limits[limit];
        let is_budget = kind.has_periods() || description.is_forever();
        self.description.metered && is_budget && !fields.is_empty()
    }

    /// Returns whether a check must not be merely presumed charged, since money follows from it.
    #[cfg(feature = "redis")]
    pub(crate) fn is_billed(&self) -> bool {
        self.description.metered || self.has_forever
    }

    /// Returns the index of the limit with this id, or says which ids there are.
    pub(crate) fn find(&self, id: &str) -> Result<usize, String> {
        self.limits.iter().position(|limit| *limit.id == *id).ok_or_else(|| {
            let ids: Vec<_> = self.limits.iter().map(|limit| &*limit.id).collect();
            format!("it has no limit with the id {id:?}: use one of `{}`", ids.join("`, `"))
        })
    }
}

impl fmt::Debug for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Definition").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A compiled limit.
#[derive(Clone, Debug)]
pub(crate) struct LimitDefinition {
    pub(crate) description: LimitDescription,
    /// The id that errors and headers show: its name, or else its shape.
    pub(crate) id: Box<str>,
    /// Its fields, algorithm and window, such as `account+ip:sliding:5m`.
    pub(crate) shape: Box<str>,
    /// A digest of the policy's name, its partition and the two above, which counters in memory go by.
    pub(crate) digest: u64,
    pub(crate) fields: Box<[Field]>,
    pub(crate) kind: Kind,
    pub(crate) window: Micros,
    pub(crate) max_number: u64,
    /// Whether a call gives it only its cost, and it always denies and refills.
    pub(crate) is_plain: bool,
    pub(crate) member: Option<Field>,
    /// How long a ban lasts at each step. They are no part of a counter's identity.
    pub(crate) steps: Box<[Micros]>,
    /// A bit for the index of each limit whose denial starts this ban.
    pub(crate) causes: u16,
}

impl LimitDefinition {
    /// Compiles a limit by itself, so with no digest and no causes.
    pub(crate) fn new(description: LimitDescription) -> Self {
        Self {
            id: description.id().into(),
            shape: description.shape().into(),
            digest: 0,
            fields: description.fields.iter().map(|field| Field::new(field)).collect(),
            kind: description.kind,
            window: description.window * MILLISECOND,
            max_number: description.kind.max_number(),
            is_plain: description.kind.has_cost()
                && !description.kind.has_periods()
                && description.soft.is_none()
                && !description.is_forever(),
            member: description.member.as_deref().map(Field::new),
            steps: description.steps.iter().map(|millis| millis * MILLISECOND).collect(),
            causes: 0,
            description,
        }
    }

    /// Returns the field of the context that holds the value with this key, if one does.
    pub(super) fn field_of(&self, key: &str) -> Option<&str> {
        let mut fields = self.description.value_fields.iter();
        fields.find(|(other, _)| *other == key).map(|(_, field)| &**field)
    }

    /// Returns what a call with these numbers and options costs this limit, as it was given.
    #[inline(always)]
    pub(crate) fn cost(&self, numbers: &Numbers, options: &CallOptions) -> Number {
        if self.description.cost.is_some() { numbers.cost } else { options.cost }
    }
}
