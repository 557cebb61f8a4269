//! Reads the names of keys back, for `admin`.

use std::borrow::Cow;
use std::net::IpAddr;

use percent_encoding::percent_decode_str;

use super::keys::{KeyFormat, SHORT_NAMES, put_value};
use crate::algorithm::Stored;
use crate::context::{Field, RateContext};
use crate::description::LimitDescription;
use crate::grammar::{Counts, Kind, check_field, check_limit_name};
use crate::policy::LimitDefinition;

/// What a counter's key says of it.
#[derive(Debug)]
pub(crate) struct ParsedKey {
    pub(crate) key: String,
    pub(crate) policy: String,
    pub(crate) limit: LimitDefinition,
    pub(crate) values: Vec<StoredValue>,
}

/// A field's value as a key spells it, so that equal ones share a budget.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredValue(String);

impl KeyFormat {
    /// Returns the pattern that `SCAN` finds the keys of one policy with, or those of all.
    pub(crate) fn pattern(&self, policy: Option<&str>) -> String {
        // Neither a prefix nor a policy's name can hold a character that is special in a pattern.
        let start = &self.start;
        policy.map_or(format!("{start}*"), |policy| format!("{start}{policy}[/}}]*"))
    }

    /// Returns `None` for a key that is not a counter's.
    pub(crate) fn parse(&self, key: String) -> Option<ParsedKey> {
        let (tag, rest) = key.strip_prefix(&self.start)?.split_once("}:")?;
        // A partition's value is repeated among the fields.
        let policy = tag.split('/').next()?.into();
        let (limit, pairs) = rest.split_once(':').unwrap_or((rest, ""));
        let (limit, name) = match limit.split_once('.') {
            Some((limit, name)) => (limit, check_limit_name(name).map(|()| name).ok()?),
            None => (limit, ""),
        };

        let after_letter = |kind| limit.strip_prefix(char::from(Stored::of(kind).letter));
        let (kind, limit) =
            Kind::ALL.iter().find_map(|kind| Some((*kind, after_letter(*kind)?)))?;
        let (window, member) = match kind.counts() {
            Counts::Values => limit.strip_suffix(')')?.split_once('(')?,
            _ => (limit, ""),
        };
        let window = if kind.has_window() {
            kind.parse_window(window).ok()?
        } else {
            window.is_empty().then_some(0)?
        };

        let pairs = pairs.split_terminator(',').map(|pair| {
            let (field, value) = pair.split_once('=')?;
            Some((long_name(field)?, StoredValue(value.into())))
        });
        let (fields, values): (Vec<_>, Vec<_>) = pairs.collect::<Option<_>>()?;
        let is_valid = fields.is_sorted_by(|a, b| a < b)
            && (kind.counts() != Counts::Values || check_field(member).is_ok());
        let given = |text: &str| (!text.is_empty()).then(|| text.into());
        let limit =
            LimitDescription::new(fields.into_iter().map(Into::into).collect(), kind, window);
        let limit = LimitDefinition::new(LimitDescription {
            member: given(member),
            name: given(name),
            ..limit
        });
        is_valid.then_some(ParsedKey { key, policy, limit, values })
    }
}

fn long_name(stored: &str) -> Option<&str> {
    let builtin = SHORT_NAMES.iter().find(|(_, short)| *short == stored).map(|(long, _)| *long);
    let name = builtin.or(stored.strip_prefix('.')).unwrap_or(stored);
    check_field(name).is_ok().then_some(name)
}

impl StoredValue {
    /// Returns what the key of a limit on `field` would hold for a call in `context`.
    ///
    /// `ipv6_prefix` is the service's, and is brought within 1 to 128.
    #[must_use]
    pub fn of(field: &str, context: &RateContext, ipv6_prefix: u8) -> Self {
        let mut text = String::new();
        put_value(&mut text, &Field::new(field), context.into(), ipv6_prefix.clamp(1, 128));
        Self(text)
    }

    /// The address that a client without a user is known by.
    #[must_use]
    pub fn address(&self) -> Option<IpAddr> {
        self.0.strip_prefix("ip=")?.parse().ok()
    }

    /// Whether the value was too long to keep, so that its text is `#` and its hash.
    #[must_use]
    pub fn is_hashed(&self) -> bool {
        self.0.starts_with('#')
    }

    /// The caller's own text, which may hold anything.
    #[must_use]
    pub fn text(&self) -> Cow<'_, str> {
        percent_decode_str(&self.0).decode_utf8_lossy()
    }
}
