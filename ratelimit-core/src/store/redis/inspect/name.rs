//! Reads the names that `keys.rs` writes.

use std::borrow::Cow;
use std::net::IpAddr;

use percent_encoding::percent_decode_str;

use super::super::keys::{SHORT_NAMES, put_value};
use super::super::wire::kind_byte;
use crate::RateContext;
use crate::context::Field;
use crate::grammar::{check_field, parse_millis};
use crate::policy::{Kind, Rule};
use crate::time::MILLISECOND;

/// What a counter's key says of it.
#[derive(Debug)]
pub(crate) struct Name {
    pub(crate) key: String,
    pub(crate) policy: String,
    pub(crate) rule: Rule,
    values: Vec<StoredValue>,
}

/// A field's value as a key spells it, so that equal ones share a budget.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct StoredValue(String);

impl Name {
    /// `None` for a key that is not a counter's. `start` is everything before the policy's name.
    pub(super) fn parse(key: String, start: &str) -> Option<Self> {
        let (tag, rest) = key.strip_prefix(start)?.split_once("}:")?;
        // A partition's value is repeated among the fields.
        let policy = tag.split('/').next()?.into();
        let (limit, pairs) = rest.split_once(':').unwrap_or((rest, ""));

        let kinds = [Kind::Sliding, Kind::Fixed, Kind::Bucket, Kind::Concurrent, Kind::Distinct];
        let (kind, limit) = kinds
            .into_iter()
            .find_map(|kind| Some((kind, limit.strip_prefix(char::from(kind_byte(kind)))?)))?;
        let (window, member) = match kind {
            Kind::Distinct => limit.strip_suffix(')')?.split_once('(')?,
            _ => (limit, ""),
        };
        let window = match kind {
            Kind::Concurrent => window.is_empty().then_some(0)?,
            _ => parse_millis(window).ok()? * MILLISECOND,
        };

        let pairs = pairs.split_terminator(',').map(|pair| {
            let (field, value) = pair.split_once('=')?;
            Some((long_name(field)?, StoredValue(value.into())))
        });
        let (fields, values): (Vec<_>, Vec<_>) = pairs.collect::<Option<_>>()?;
        let is_valid = fields.is_sorted_by(|a, b| a < b)
            && (kind != Kind::Distinct || check_field(member).is_ok());
        let rule = is_valid.then(|| Rule::new(&fields, kind, window, member))?;
        Some(Self { key, policy, rule, values })
    }

    /// Each field that the counter is kept by, with its value. A global one has none.
    pub(crate) fn fields(&self) -> impl Iterator<Item = (&str, &StoredValue)> {
        self.rule.fields.iter().map(Field::name).zip(&self.values)
    }
}

fn long_name(stored: &str) -> Option<&str> {
    let builtin = SHORT_NAMES.iter().find(|(_, short)| *short == stored).map(|(long, _)| *long);
    let name = builtin.or(stored.strip_prefix('.')).unwrap_or(stored);
    check_field(name).is_ok().then_some(name)
}

impl StoredValue {
    /// What the key of a limit on `field` would hold for a call in `context`.
    pub(crate) fn of(field: &str, context: &RateContext, ipv6_prefix: u8) -> Self {
        let mut text = String::new();
        put_value(&mut text, &Field::new(field), context, ipv6_prefix);
        Self(text)
    }

    /// The address that a client without a user is known by.
    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.0.strip_prefix("ip=")?.parse().ok()
    }

    /// Whether the value was too long to keep, so that its text is `#` and its hash.
    pub(crate) fn is_hashed(&self) -> bool {
        self.0.starts_with('#')
    }

    /// The caller's own text, which may hold anything.
    pub(crate) fn text(&self) -> Cow<'_, str> {
        percent_decode_str(&self.0).decode_utf8_lossy()
    }
}
