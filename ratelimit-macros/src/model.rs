//! The options as written, each with its tokens, so that an error can underline it.

use proc_macro2::Span;
use quote::ToTokens;
use syn::{Expr, Ident, LitStr, Path};

use crate::description::{Description, LimitDescription, Source};
use crate::grammar::Kind;

/// Which macro the options were given to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Attribute,
    Policy,
}

/// An option's value, beside the keyword that introduced it.
pub(crate) struct Keyed<T> {
    pub(crate) key: Ident,
    pub(crate) value: T,
}

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) limits: Vec<Limit>,
    /// In milliseconds, as are all durations here.
    pub(crate) window: Option<Keyed<u64>>,
    pub(crate) name: Option<Keyed<LitStr>>,
    pub(crate) policy: Option<Keyed<Expr>>,
    pub(crate) context: Option<Keyed<Vec<(Field, Expr)>>>,
    pub(crate) cost: Option<Keyed<Expr>>,
    pub(crate) settle: Option<Keyed<Expr>>,
    /// A variant of the core's `Count`.
    pub(crate) count: Option<Keyed<Ident>>,
    pub(crate) wait: Option<Keyed<u64>>,
    pub(crate) shadow: Option<Keyed<()>>,
    pub(crate) internal: Option<Keyed<()>>,
    pub(crate) prefetch: Option<Keyed<()>>,
    pub(crate) metered: Option<Keyed<()>>,
    /// The variable that the body has the permit in.
    pub(crate) permit: Option<Keyed<Ident>>,
    pub(crate) on_refusal: Option<Keyed<Expr>>,
    /// A variant of the core's `OnStoreFailure`.
    pub(crate) on_store_failure: Option<Keyed<Ident>>,
    pub(crate) partition_by: Option<Keyed<Field>>,
    pub(crate) krate: Option<Keyed<Path>>,
}

impl Options {
    /// Whether there may be a charge to settle or a slot to free once the body has ended.
    pub(crate) fn acts_afterwards(&self) -> bool {
        let may_owe = self.policy.is_some()
            || self.settle.is_some()
            || self.count.is_some()
            || self.limits.iter().any(|limit| limit.kind.has_slots());
        may_owe && self.permit.is_none()
    }

    pub(crate) fn describe(&self) -> Description {
        let mut costs = self.limits.iter().filter_map(|limit| limit.cost.as_ref());
        let text = |cost: &Keyed<Expr>| bare(&cost.value).to_token_stream().to_string();
        let first = costs.next().map(text);
        Description {
            name: self.name.as_ref().map(|name| name.value.value()),
            limits: self.limits.iter().map(Limit::describe).collect(),
            partition: self.partition_by.as_ref().map(|field| field.value.name.clone()),
            prefetch: self.prefetch.is_some(),
            metered: self.metered.is_some(),
            cost_field: None,
            costs_differ: costs.any(|cost| Some(text(cost)) != first),
        }
    }

    /// Whether the body must run in an async block of its own.
    pub(crate) fn encloses_body(&self) -> bool {
        self.acts_afterwards() || self.context.is_some()
    }
}

#[derive(Clone)]
pub(crate) struct Field {
    pub(crate) name: String,
    pub(crate) span: Span,
}

pub(crate) struct Limit {
    pub(crate) key: Ident,
    /// Sorted, and empty for `global`.
    pub(crate) fields: Vec<String>,
    pub(crate) kind: Kind,
    /// The field whose values a `distinct` limit counts.
    pub(crate) member: Option<String>,
    pub(crate) number: Expr,
    /// `None` for `concurrent` and `ban`, and for a plain number until it is given the policy's window.
    pub(crate) window: Option<u64>,
    pub(crate) burst: Option<Keyed<Expr>>,
    pub(crate) cost: Option<Keyed<Expr>>,
    pub(crate) name: Option<Keyed<LitStr>>,
    pub(crate) zone: Option<Keyed<Expr>>,
    pub(crate) anchor: Option<Keyed<Expr>>,
    pub(crate) soft: Option<Keyed<Expr>>,
    /// How long a ban lasts at each step.
    pub(crate) steps: Vec<u64>,
}

impl Limit {
    fn describe(&self) -> LimitDescription {
        let source =
            |expr: &Expr| if is_constant(expr) { Source::Constant } else { Source::Computed };
        let given =
            |option: &Option<Keyed<Expr>>| option.as_ref().map(|given| source(&given.value));
        LimitDescription {
            member: self.member.clone(),
            name: self.name.as_ref().map(|name| name.value.value()),
            steps: self.steps.clone(),
            number: source(&self.number),
            burst: given(&self.burst),
            cost: given(&self.cost),
            zone: given(&self.zone),
            anchor: given(&self.anchor),
            soft: given(&self.soft),
            ..LimitDescription::new(self.fields.clone(), self.kind, self.window.unwrap_or(0))
        }
    }

    /// Returns where the option with this name is written, or else the limit itself.
    pub(crate) fn span_of(&self, key: &str) -> Span {
        let keys = [&self.burst, &self.cost, &self.zone, &self.anchor, &self.soft];
        let keys = keys.into_iter().flatten().map(|given| &given.key);
        let mut keys = keys.chain(self.name.iter().map(|name| &name.key));
        keys.find(|written| *written == key).unwrap_or(&self.key).span()
    }
}

/// Whether an expression is made only of literals and of what is named like a constant.
pub(crate) fn is_constant(expr: &Expr) -> bool {
    let is_capitals = |name: &Ident| !name.to_string().contains(char::is_lowercase);
    match bare(expr) {
        Expr::Lit(_) => true,
        Expr::Path(path) => path.path.segments.last().is_some_and(|last| {
            path.path.segments[0].ident != "Self"
                && (is_capitals(&last.ident) || last.ident == "None")
        }),
        Expr::Binary(binary) => is_constant(&binary.left) && is_constant(&binary.right),
        Expr::Cast(cast) => is_constant(&cast.expr),
        _ => false,
    }
}

/// Looks through the parentheses and the invisible groups that `macro_rules!` leaves.
pub(crate) fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => bare(&group.expr),
        Expr::Paren(paren) => bare(&paren.expr),
        other => other,
    }
}
