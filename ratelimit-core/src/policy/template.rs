//! The static that the macros write, from which a policy's shape is built on first use.

use std::sync::{Arc, OnceLock};

use super::name::Name;
use super::{Kind, Rule, Shape};
use crate::context::Field;
use crate::time::MILLISECOND;

/// A limit's fields, algorithm, window in milliseconds, and the field that `distinct` counts.
type RuleTemplate = (&'static [&'static str], Kind, u64, &'static str);

#[doc(hidden)]
#[derive(Debug)]
pub struct Template {
    name: Name,
    rules: &'static [RuleTemplate],
    partition: &'static str,
    first: OnceLock<Built>,
}

/// A list with one shape per owner, since every type that shares a method's code shares its static.
#[derive(Debug)]
struct Built {
    owner: &'static str,
    shape: Arc<Shape>,
    next: Box<OnceLock<Built>>,
}

impl Template {
    #[must_use]
    pub const fn new(name: Name, rules: &'static [RuleTemplate], partition: &'static str) -> Self {
        Self { name, rules, partition, first: OnceLock::new() }
    }

    /// The shape for `owner`, the `type_name` that a default name is made from.
    #[inline]
    pub(crate) fn shape(&self, owner: &'static str) -> &Arc<Shape> {
        let mut cell = &self.first;
        loop {
            let built = cell.get_or_init(|| self.build(owner));
            if std::ptr::eq(built.owner, owner) || built.owner == owner {
                return &built.shape;
            }
            cell = &built.next;
        }
    }

    #[cold]
    fn build(&self, owner: &'static str) -> Built {
        let rule = |&(fields, kind, millis, member): &RuleTemplate| {
            Rule::new(fields, kind, millis * MILLISECOND, member)
        };
        let shape = Shape::new(
            &self.name.resolve(owner),
            matches!(self.name, Name::Given(_)),
            self.rules.iter().map(rule).collect(),
            (!self.partition.is_empty()).then(|| Field::new(self.partition)),
        );
        Built { owner, shape: Arc::new(shape), next: Box::default() }
    }
}
