//! Which calls an override or an exemption is for, and until when.

use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use smallvec::SmallVec;

use super::limit_id;
use crate::context::{Builtin, Content, Field, PackedValue};
use crate::time::Micros;
use crate::{RateContext, Value};

/// The end of something that has none.
pub(super) const FOREVER: Micros = Micros::MAX;

pub(super) type Conditions = SmallVec<[Condition; 1]>;

/// The calls that the clauses of one entry apply to.
#[derive(Debug)]
pub(super) struct Target {
    pub(super) policies: Policies,
    /// A call must meet all of these, which are in order of field.
    pub(super) conditions: Conditions,
    /// The time on the wall clock from which it no longer applies.
    pub(super) until: Micros,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Policies {
    Named(Arc<str>),
    /// An override's `*`, which skips `internal` policies.
    Wildcard,
    /// Those of an exemption that names none.
    All,
}

/// What one field of a call must hold.
#[derive(Clone, Debug)]
pub(super) struct Condition {
    pub(super) field: Arc<Field>,
    pub(super) wanted: Wanted,
    /// The value's text, if its packed form does not hold it.
    text: Option<Arc<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wanted {
    Value(PackedValue),
    /// This is for the `ip` field, where one address is the longest network.
    Network(IpNet),
}

impl Target {
    pub(super) fn new(
        policies: Policies,
        conditions: Conditions,
        until: Micros,
    ) -> Result<Arc<Self>, String> {
        if policies == Policies::Wildcard && conditions.is_empty() {
            return Err(
                "\"*\" needs a `when`: say which callers it is for, or name a policy".into()
            );
        }
        Ok(Arc::new(Self { policies, conditions, until }))
    }

    /// Returns the target of an exemption, from one policy or from all.
    pub(super) fn exempt(policy: Option<Arc<str>>, condition: Condition) -> Arc<Self> {
        let policies = policy.map_or(Policies::All, Policies::Named);
        Arc::new(Self { policies, conditions: [condition].into(), until: FOREVER })
    }

    pub(super) fn policy(&self) -> Option<&str> {
        match &self.policies {
            Policies::Named(name) => Some(name),
            Policies::Wildcard | Policies::All => None,
        }
    }

    pub(super) fn network(&self) -> Option<IpNet> {
        self.conditions.iter().find_map(|condition| match condition.wanted {
            Wanted::Network(network) => Some(network),
            Wanted::Value(_) => None,
        })
    }

    pub(super) fn is_met(&self, context: crate::context::Layers<'_>) -> bool {
        self.conditions.iter().all(|condition| condition.read(context) == Some(condition.wanted))
    }

    /// Whether some call could meet both.
    #[cfg(feature = "redis")]
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let agree = |a: &Condition, b: &Condition| match (a.wanted, b.wanted) {
            (Wanted::Network(a), Wanted::Network(b)) => a.contains(&b) || b.contains(&a),
            _ => a.field != b.field || a.wanted == b.wanted,
        };
        self.policy().zip(other.policy()).is_none_or(|(own, other)| own == other)
            && self.conditions.iter().all(|a| other.conditions.iter().all(|b| agree(a, b)))
    }
}

impl Policies {
    /// Reads the `policy` of an override.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.trim() == "*" { Ok(Self::Wildcard) } else { policy_name(text).map(Self::Named) }
    }
}

impl Condition {
    pub(super) fn new(name: &str, value: &Value) -> Result<Self, String> {
        let field = Field::new(limit_id::field(name)?);
        let context = RateContext::new().with(field.name(), value);
        let text = context
            .get(field.name())
            .ok_or_else(|| format!("`{}` is `None`: give it a value", field.name()))?;
        let value = *crate::context::Layers::from(&context).packed(&field);
        let text = match value.content() {
            Content::Address(address) => return Ok(Self::network(address.into())),
            _ if field.builtin() == Some(Builtin::Ip) => {
                return crate::network::parse(&text).map(Self::network);
            }
            Content::Text(_) => None,
            _ => Some(text.into()),
        };
        Ok(Self { field: field.into(), wanted: Wanted::Value(value), text })
    }

    pub(super) fn network(network: IpNet) -> Self {
        Self { field: Field::new("ip").into(), wanted: Wanted::Network(network), text: None }
    }

    /// Puts conditions in order of field.
    pub(super) fn all(mut conditions: Conditions) -> Result<Conditions, String> {
        conditions.sort_by(|a, b| a.field.name().cmp(b.field.name()));
        conditions.shrink_to_fit();
        match conditions.windows(2).find(|pair| pair[0].field == pair[1].field) {
            Some(pair) => Err(format!(
                "`{}` is given twice: make one override for each value",
                pair[0].field.name()
            )),
            None => Ok(conditions),
        }
    }

    /// Returns the call's value of this field, or its network of the same length as this one's.
    #[inline]
    pub(super) fn read(&self, context: crate::context::Layers<'_>) -> Option<Wanted> {
        let value = context.packed(&self.field);
        let Wanted::Network(like) = self.wanted else { return Some(Wanted::Value(*value)) };
        // A proxy's address is another kind of content, and so is in no network.
        match (value.content(), like) {
            (Content::Address(address @ IpAddr::V4(_)), IpNet::V4(_))
            | (Content::Address(address @ IpAddr::V6(_)), IpNet::V6(_)) => {
                Some(Wanted::Network(IpNet::new(address, like.prefix_len()).ok()?.trunc()))
            }
            _ => None,
        }
    }

    /// Whether both [read](Self::read) the same thing from every call.
    pub(super) fn reads_like(&self, other: &Self) -> bool {
        match (self.wanted, other.wanted) {
            (Wanted::Network(own), Wanted::Network(other)) => own.netmask() == other.netmask(),
            _ => self.field == other.field,
        }
    }

    pub(super) fn text(&self) -> String {
        match &self.wanted {
            Wanted::Network(one) if one.prefix_len() == one.max_prefix_len() => {
                one.addr().to_string()
            }
            Wanted::Network(network) => network.to_string(),
            Wanted::Value(value) => match value.content() {
                Content::Text(bytes) => String::from_utf8_lossy(bytes).into(),
                _ => self.text.as_deref().cloned().unwrap_or_default(),
            },
        }
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.field == other.field && self.wanted == other.wanted
    }
}

impl Hash for Condition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.field.name(), self.wanted).hash(state);
    }
}

impl Hash for Wanted {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Value(value) => value.words().into_iter().for_each(|word| state.write_u64(word)),
            Self::Network(IpNet::V4(network)) => state.write_u32(network.addr().to_bits()),
            Self::Network(IpNet::V6(network)) => state.write_u128(network.addr().to_bits()),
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
