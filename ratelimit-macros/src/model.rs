//! The options as written, each with its tokens, so that an error can underline it.

use proc_macro2::Span;
use syn::{Expr, Ident, LitStr, Path};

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
            || self.limits.iter().any(|limit| limit.kind == Kind::Concurrent);
        may_owe && self.permit.is_none()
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
    /// How long a ban lasts at each step.
    pub(crate) steps: Vec<u64>,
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
