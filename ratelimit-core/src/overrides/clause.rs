//! The smallest part of an override: one setting for some callers, or one exempt user or network.

use std::fmt::{self, Write};
use std::hash::Hash;
use std::mem::discriminant;
use std::sync::Arc;

use super::limit_id::LimitId;
use super::target::{FOREVER, Policies, Target, Wanted};
use crate::grammar::{Kind, MAX_NUMBER};
use crate::policy::Number;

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
    /// Denies every call and charges nothing, whatever else is set. Only an exemption wins over it.
    Block,
}

impl OverrideMode {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let modes = [
            ("enforce", Self::Enforce),
            ("shadow", Self::Shadow),
            ("off", Self::Off),
            ("block", Self::Block),
        ];
        crate::env::keyword(text, &modes)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Clause {
    pub(super) origin: Origin,
    pub(super) target: Arc<Target>,
    pub(super) setting: Setting,
}

/// Where something was written, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    Line(u32),
    Override(u32),
    Exemption(u32),
}

/// A limit's id, behind a pointer of one word, since a file may have very many clauses.
pub(super) type Id = Arc<Box<str>>;

#[derive(Clone, Debug)]
pub(super) enum Setting {
    Exempt,
    Mode(OverrideMode),
    /// For the limit with this id.
    Number(Id, Number),
    Burst(Id, Number),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Problem(pub(super) Origin, pub(super) String);

impl Clause {
    /// Returns what it sets and for whom, to compare or hash. Its value and its end are left out.
    pub(super) fn key(&self) -> impl Hash + PartialEq {
        (&self.target.policies, &self.target.conditions[..], self.setting.key())
    }

    /// Returns what it sets, for whom and until when, in words.
    pub(super) fn subject(&self) -> String {
        let Target { policies, conditions, until } = &*self.target;
        let (mut subject, conditions) = match (&self.setting, &conditions[..]) {
            (Setting::Exempt, [who]) => match who.wanted {
                Wanted::Network(network) => (format!("the exemption of {network}"), &[][..]),
                Wanted::Value(_) => (format!("the exemption of user {:?}", who.text()), &[][..]),
            },
            (setting, conditions) => (setting.subject(), conditions),
        };
        match policies {
            Policies::Named(policy) => _ = write!(subject, " in policy `{policy}`"),
            Policies::Wildcard => subject.push_str(" in every policy"),
            Policies::All => {}
        }
        for (index, condition) in conditions.iter().enumerate() {
            let joint = if index == 0 { "when" } else { "and" };
            _ = write!(subject, " {joint} {} = {:?}", condition.field.name(), condition.text());
        }
        if *until != FOREVER {
            let end = i64::try_from(*until).ok();
            let end = end.and_then(|end| jiff::Timestamp::from_microsecond(end).ok());
            _ = write!(subject, " until {:.0}", end.unwrap_or(jiff::Timestamp::MAX));
        }
        subject
    }
}

impl Setting {
    pub(super) fn number(limit: &LimitId, number: Number) -> Result<Self, String> {
        Self::Number(Id::new(limit.text.clone()), number).checked(limit)
    }

    pub(super) fn burst(limit: &LimitId, burst: Number) -> Result<Self, String> {
        Self::Burst(Id::new(limit.text.clone()), burst).checked(limit)
    }

    /// A name may be a bucket's, which takes the most. It is checked again when it meets its limit.
    fn checked(self, limit: &LimitId) -> Result<Self, String> {
        let kind = limit.kind.unwrap_or(Kind::Bucket);
        if self.suits(kind) { Ok(self) } else { Err(self.objection(kind)) }
    }

    /// Whether a limit of this kind can take it.
    pub(super) fn suits(&self, kind: Kind) -> bool {
        match self {
            Self::Exempt | Self::Mode(_) | Self::Number(_, Number::UNLIMITED) => true,
            Self::Number(_, number) => {
                !kind.has_steps() && number.up_to(kind.max_number()).is_some()
            }
            Self::Burst(_, burst) => kind.has_burst() && burst.up_to(MAX_NUMBER).is_some(),
        }
    }

    /// Says why it does not [suit](Self::suits) a limit of this kind.
    pub(super) fn objection(&self, kind: Kind) -> String {
        let (subject, most) = (self.subject(), kind.max_number());
        match self {
            Self::Number(id, _) if kind.has_steps() => {
                format!("`{id}` is a ban, which has no number: make it unlimited to turn it off")
            }
            Self::Burst(id, _) if !kind.has_burst() => {
                format!("`{id}` is given a burst, which only a bucket can have")
            }
            Self::Burst(..) => format!("{subject} is out of range: use 0 to {most}"),
            _ => format!("{subject} is out of range: use 0 to {most}, or make it unlimited"),
        }
    }

    /// Returns the id of the limit that it is for.
    pub(super) fn limit(&self) -> Option<&str> {
        match self {
            Self::Number(id, _) | Self::Burst(id, _) => Some(id),
            Self::Exempt | Self::Mode(_) => None,
        }
    }

    #[cfg(feature = "redis")]
    pub(super) fn is_block(&self) -> bool {
        matches!(self, Self::Mode(OverrideMode::Block))
    }

    /// Returns what it sets, to compare or hash.
    pub(super) fn key(&self) -> impl Hash + PartialEq {
        (discriminant(self), self.limit())
    }

    fn subject(&self) -> String {
        match self {
            Self::Exempt => "the exemption".into(),
            Self::Mode(_) => "the mode".into(),
            Self::Number(id, _) => format!("the number of `{id}`"),
            Self::Burst(id, _) => format!("the burst of `{id}`"),
        }
    }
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
