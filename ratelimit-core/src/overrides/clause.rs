//! The smallest part of an override: one setting for some callers, or one exempt user or network.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::sync::Arc;

use ipnet::IpNet;

use super::limit_id::{self, LimitId};
use crate::context::{Builtin, Content, Field, PackedValue};
use crate::grammar::{Kind, MAX_NUMBER};
use crate::policy::Number;
use crate::{RateContext, Value};

/// What a policy does with its calls. Needs the `overrides` feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OverrideMode {
    /// Denies the calls over a limit, even if the code says `shadow`.
    Enforce,
    /// Charges and reports as if enforced, and never denies.
    Shadow,
    /// Neither charges nor denies, and needs no context.
    Off,
}

#[derive(Clone, Debug)]
pub(super) struct Clause {
    pub(super) origin: Origin,
    /// `None` for an exemption from every policy.
    pub(super) policy: Option<Arc<str>>,
    pub(super) effect: Effect,
}

/// Where something was written, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    Line(usize),
    Override(usize),
    Exemption(usize),
}

#[derive(Clone, Debug)]
pub(super) enum Effect {
    ExemptUser(Condition),
    ExemptNetwork(IpNet),
    /// For the callers that meet all the conditions, which are in order of field.
    Set(Arc<[Condition]>, Setting),
}

/// A value that a field must have.
#[derive(Clone, Debug)]
pub(super) struct Condition {
    pub(super) field: Field,
    pub(super) value: PackedValue,
    text: String,
}

#[derive(Clone, Debug)]
pub(super) enum Setting {
    Mode(OverrideMode),
    /// For the limit with this id.
    Number(Box<str>, Number),
    Burst(Box<str>, Number),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Problem(pub(super) Origin, pub(super) String);

impl Clause {
    /// Of two settings for one call, the one with more conditions wins, and then the later one.
    pub(super) fn precedence(&self) -> (usize, Origin) {
        match &self.effect {
            Effect::Set(conditions, _) => (conditions.len(), self.origin),
            Effect::ExemptUser(_) | Effect::ExemptNetwork(_) => (0, self.origin),
        }
    }

    /// What it sets and for whom, in words. No two clauses of one `Overrides` have the same.
    pub(super) fn subject(&self) -> String {
        let (what, conditions) = match &self.effect {
            Effect::ExemptUser(user) => (format!("the exemption of user {:?}", user.text), &[][..]),
            Effect::ExemptNetwork(network) => (format!("the exemption of {network}"), &[][..]),
            Effect::Set(conditions, setting) => (setting.subject(), &conditions[..]),
        };
        let mut subject = match &self.policy {
            Some(policy) => format!("{what} in policy `{policy}`"),
            None => what,
        };
        for (index, Condition { field, text, .. }) in conditions.iter().enumerate() {
            let joint = if index == 0 { "when" } else { "and" };
            _ = write!(subject, " {joint} {} = {text:?}", field.name());
        }
        subject
    }
}

/// Keeps the first clause of each subject. A repeated setting is a problem, as one would be ignored.
pub(super) fn remove_repeats(clauses: &mut Vec<Clause>) -> Vec<Problem> {
    let (mut seen, mut problems) = (HashMap::new(), Vec::new());
    clauses.retain(|clause| {
        let Some(first) = seen.insert(clause.subject(), clause.origin) else { return true };
        if let Effect::Set(..) = clause.effect {
            let message = format!("{} is also set at {first}: keep one", clause.subject());
            problems.push(Problem(clause.origin, message));
        }
        false
    });
    problems
}

impl Condition {
    pub(super) fn new(name: &str, value: &Value) -> Result<Self, String> {
        let field = Field::new(limit_id::field(name)?);
        let context = RateContext::new().with(field.name(), value);
        let text = context
            .get(field.name())
            .ok_or_else(|| format!("`{}` is `None`: give it a value", field.name()))?;
        let value = *context.packed(&field);
        if field.builtin() == Some(Builtin::Ip) && !matches!(value.content(), Content::Address(_)) {
            return Err(format!(
                "{text:?} is not an IP address: give one address, or exempt a whole network"
            ));
        }
        Ok(Self { field, value, text })
    }

    /// Puts conditions in order of field.
    pub(super) fn all(mut conditions: Vec<Self>) -> Result<Arc<[Self]>, String> {
        conditions.sort_by(|a, b| a.field.name().cmp(b.field.name()));
        match conditions.windows(2).find(|pair| pair[0].field == pair[1].field) {
            Some(pair) => Err(format!(
                "`{}` is given twice: make one override for each value",
                pair[0].field.name()
            )),
            None => Ok(conditions.into()),
        }
    }
}

impl Setting {
    pub(super) fn number(limit: &LimitId, number: Number) -> Result<Self, String> {
        Self::Number(limit.text.clone(), number).checked(limit)
    }

    pub(super) fn burst(limit: &LimitId, burst: Number) -> Result<Self, String> {
        Self::Burst(limit.text.clone(), burst).checked(limit)
    }

    /// A name may be a bucket's, which takes the most. It is checked again when it meets its limit.
    fn checked(self, limit: &LimitId) -> Result<Self, String> {
        let kind = limit.kind.unwrap_or(Kind::Bucket);
        if self.suits(kind) { Ok(self) } else { Err(self.objection(kind)) }
    }

    /// Whether a limit of this kind can take it.
    pub(super) fn suits(&self, kind: Kind) -> bool {
        match self {
            Self::Mode(_) | Self::Number(_, Number::UNLIMITED) => true,
            Self::Number(_, number) => {
                kind != Kind::Ban && number.up_to(kind.max_number()).is_some()
            }
            Self::Burst(_, burst) => kind.has_burst() && burst.up_to(MAX_NUMBER).is_some(),
        }
    }

    /// Says why it does not [suit](Self::suits) a limit of this kind.
    pub(super) fn objection(&self, kind: Kind) -> String {
        let (subject, most) = (self.subject(), kind.max_number());
        match self {
            Self::Number(id, _) if kind == Kind::Ban => {
                format!("`{id}` is a ban, which has no number: make it unlimited to turn it off")
            }
            Self::Burst(id, _) if !kind.has_burst() => {
                format!("`{id}` is given a burst, which only a bucket can have")
            }
            Self::Burst(..) => format!("{subject} is out of range: use 0 to {most}"),
            _ => format!("{subject} is out of range: use 0 to {most}, or make it unlimited"),
        }
    }

    fn subject(&self) -> String {
        match self {
            Self::Mode(_) => "the mode".into(),
            Self::Number(id, _) => format!("the number of `{id}`"),
            Self::Burst(id, _) => format!("the burst of `{id}`"),
        }
    }
}

/// Checks a policy's name. A default name is a Rust path, whose letters need not be ASCII.
pub(crate) fn policy_name(text: &str) -> Result<Arc<str>, String> {
    let name = text.trim();
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_.:-".contains(c)) {
        return Err(format!(
            "{text:?} is not a policy's name: give one whole name, of letters, digits and `_.:-`"
        ));
    }
    Ok(name.into())
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Override(number) => write!(f, "override {number}"),
            Self::Exemption(number) => write!(f, "exemption {number}"),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0, self.1)
    }
}
