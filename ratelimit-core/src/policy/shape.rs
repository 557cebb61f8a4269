//! The part of a policy that identifies its counters: everything but the numbers.

use crate::context::{Field, Slot};
use crate::telemetry::PolicyTelemetry;
use crate::time::{self, Micros};

/// The algorithms.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Sliding,
    Fixed,
    Bucket,
    Concurrent,
    Distinct,
}

impl Kind {
    /// Whether it counts bodies or values, and not cost.
    #[inline]
    pub(crate) fn has_members(self) -> bool {
        matches!(self, Self::Concurrent | Self::Distinct)
    }
}

#[derive(Debug)]
pub(crate) struct Shape {
    pub(crate) name: Box<str>,
    /// False for a default name, which is a module path and so is never shown to clients.
    #[cfg_attr(not(feature = "_web"), expect(dead_code))]
    pub(crate) is_named: bool,
    pub(crate) rules: Box<[Rule]>,
    /// Whether every limit is a sliding window on at most one field.
    pub(crate) is_usual: bool,
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub(crate) partition: Option<Field>,
    pub(crate) telemetry: PolicyTelemetry,
}

impl Shape {
    pub(crate) fn new(
        name: &str,
        is_named: bool,
        mut rules: Box<[Rule]>,
        partition: Option<Field>,
    ) -> Self {
        let partition_name = partition.as_ref().map_or("", Field::name);
        for rule in &mut rules {
            rule.identity = Slot::digest([name, "/", partition_name, "/", &rule.id]).words()[0];
        }
        Self {
            name: name.into(),
            is_named,
            is_usual: rules.iter().all(|rule| rule.kind == Kind::Sliding && rule.fields.len() <= 1),
            telemetry: PolicyTelemetry::new(name, rules.iter().map(|rule| &*rule.id)),
            rules,
            partition,
        }
    }
}

/// A limit without its numbers.
#[derive(Clone, Debug)]
pub(crate) struct Rule {
    /// Such as `account+ip:sliding:5m`.
    pub(crate) id: Box<str>,
    /// In a shape, a digest of its name, its partition and this id, for keys within the process.
    pub(crate) identity: u64,
    /// Sorted by name, and empty for a global limit.
    pub(crate) fields: Box<[Field]>,
    pub(crate) kind: Kind,
    /// 0 for `concurrent`.
    pub(crate) window: Micros,
    /// The field whose values a `distinct` limit counts.
    pub(crate) member: Option<Field>,
}

impl Rule {
    pub(crate) fn new(
        fields: &[impl AsRef<str>],
        kind: Kind,
        window: Micros,
        member: &str,
    ) -> Self {
        let mut names: Vec<&str> = fields.iter().map(AsRef::as_ref).collect();
        names.sort_unstable();
        names.dedup();
        let by = if names.is_empty() { "global".into() } else { names.join("+") };
        let over = time::spell(window);
        let id = match kind {
            Kind::Sliding => format!("{by}:sliding:{over}"),
            Kind::Fixed => format!("{by}:fixed:{over}"),
            Kind::Bucket => format!("{by}:bucket:{over}"),
            Kind::Concurrent => format!("{by}:concurrent"),
            Kind::Distinct => format!("{by}:distinct({member}):{over}"),
        };
        Self {
            id: id.into(),
            identity: 0,
            fields: names.into_iter().map(Field::new).collect(),
            kind,
            window,
            member: (kind == Kind::Distinct).then(|| Field::new(member)),
        }
    }
}
