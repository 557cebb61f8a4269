//! The names of Redis keys. They are a stored format: see `docs/stored-format.md`.
//!
//! `rl:1:{export}:s5m:proj=acme/site` is the prefix, the format's version, the policy as a hash
//! tag, the algorithm and window, and each field with its value.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use smallvec::SmallVec;

use super::wire::kind_byte;
use crate::context::{Content, Field};
use crate::policy::Shape;
use crate::{RateContext, time};

pub(crate) const FORMAT_VERSION: &str = "1";

/// Shorter names for the built-in fields. A key of up to 30 bytes takes 16 bytes less in Redis.
pub(crate) const SHORT_NAMES: [(&str, &str); 3] =
    [("client_id", "cid"), ("namespace", "ns"), ("project", "proj")];

/// Longer values are replaced by their digest.
const LONGEST_VALUE: usize = 64;
const DIGEST_SIZE: usize = 20;

/// Everything that has a meaning in a key, or to a shell or terminal that shows one.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'\'')
    .add(b',')
    .add(b'=')
    .add(b'\\')
    .add(b'{')
    .add(b'}');

/// The keys of one call.
#[derive(Debug)]
pub(super) struct Keys {
    text: String,
    /// Where each limit's key is in `text`, by the limit's index.
    spans: SmallVec<[(usize, Range<usize>); 4]>,
    /// The cluster slot of them all, and 0 outside a cluster.
    pub(super) slot: u16,
}

impl Keys {
    pub(super) fn name(&self, index: usize) -> &str {
        let span =
            self.spans.iter().find(|(other, _)| *other == index).map(|(_, span)| span.clone());
        &self.text[span.expect("a request's lines are among those that its keys were made for")]
    }
}

/// Names the keys of one limiter.
#[derive(Clone, Debug)]
pub(super) struct KeySpace {
    /// Everything before the hash tag's text.
    start: Arc<str>,
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    is_cluster: bool,
}

impl KeySpace {
    pub(super) fn new(prefix: &str, is_cluster: bool) -> Self {
        Self { start: format!("{prefix}:{FORMAT_VERSION}:{{").into(), is_cluster }
    }

    /// The keys of the limits at `indexes`, whose fields are all in `context`.
    pub(super) fn keys(
        &self,
        shape: &Shape,
        indexes: impl Iterator<Item = usize>,
        context: &RateContext,
        ipv6_prefix: u8,
    ) -> Keys {
        let mut text = String::with_capacity(192);
        text.extend([&*self.start, &*shape.name]);
        if let Some(field) = &shape.partition {
            text.push('/');
            put_value(&mut text, field, context, ipv6_prefix);
        }
        let slot = self.slot(&text[self.start.len()..]);
        text.push_str("}:");
        let common = text.len();

        let spans = indexes.map(|index| {
            let (rule, start) = (&shape.rules[index], text.len());
            text.extend_from_within(..common);
            text.push(kind_byte(rule.kind).into());
            time::spell_into(&mut text, rule.window);
            if let Some(member) = &rule.member {
                text.extend(["(", member.name(), ")"]);
            }
            for (at, field) in rule.fields.iter().enumerate() {
                text.push(if at == 0 { ':' } else { ',' });
                put_name(&mut text, field.name());
                text.push('=');
                put_value(&mut text, field, context, ipv6_prefix);
            }
            (index, start..text.len())
        });
        Keys { spans: spans.collect(), text, slot }
    }

    /// A key in one of `slots` that no counter has, for trying whether a node takes writes.
    pub(super) fn probe(&self, slots: &std::ops::RangeInclusive<u16>) -> Arc<Keys> {
        // The decimal numbers below 200,000 cover all 16,384 slots.
        let mut tags = (0..200_000).map(|number: u32| number.to_string());
        let tag = tags.find(|tag| slots.contains(&self.slot(tag))).unwrap_or_default();
        let text = format!("{}{tag}}}:probe", self.start);
        Arc::new(Keys {
            spans: [(0, 0..text.len())].into_iter().collect(),
            slot: self.slot(&tag),
            text,
        })
    }

    #[cfg_attr(not(feature = "cluster"), expect(unused_variables, clippy::unused_self))]
    fn slot(&self, tag: &str) -> u16 {
        #[cfg(feature = "cluster")]
        if self.is_cluster {
            return crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % 16_384;
        }
        0
    }
}

fn put_name(text: &mut String, name: &str) {
    match SHORT_NAMES.iter().find(|(long, short)| name == *long || name == *short) {
        Some((long, short)) if name == *long => text.push_str(short),
        // An application's own `ns` must not be taken for the namespace.
        Some(_) => text.extend([".", name]),
        None => text.push_str(name),
    }
}

pub(super) fn put_value(text: &mut String, field: &Field, context: &RateContext, ipv6_prefix: u8) {
    match context.slot(field).grouped(ipv6_prefix).content() {
        Content::Text(bytes) => text.extend(percent_encode(bytes, ESCAPED)),
        Content::Digest(digest) => {
            if let Some(long) = context.long_text(field).filter(|long| long.len() <= LONGEST_VALUE)
            {
                text.extend(percent_encode(long.as_bytes(), ESCAPED));
            } else {
                text.push('#');
                digest[..DIGEST_SIZE].iter().for_each(|byte| put(text, format_args!("{byte:02x}")));
            }
        }
        // Text cannot hold `=`, so a user named like an address is another client.
        Content::Address(address) | Content::Proxy(address) if field.name() != "ip" => {
            put(text, format_args!("ip={address}"));
        }
        Content::Address(address) | Content::Proxy(address) => put(text, format_args!("{address}")),
        Content::Unset | Content::Absent => {}
    }
}

fn put(text: &mut String, arguments: std::fmt::Arguments<'_>) {
    text.write_fmt(arguments).expect("a string takes any text");
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::policy::{Kind, Rule};

    #[test]
    fn different_values_never_share_a_key_or_leave_the_hash_tag() {
        let rule = Rule::new(&["a", "b"], Kind::Sliding, time::SECOND, "");
        let shape = Shape::new("p", true, [rule].into(), Some(Field::new("a")));
        let long = "x".repeat(31);
        let pieces =
            ["", "x", ":", ",", "=", ",b=", "{", "}", "%", "%2C", "#", " ", "\n", "é", &long];
        let mut rng = fastrand::Rng::with_seed(3);
        let mut seen = HashMap::new();
        for _ in 0..20_000 {
            let values: [String; 2] = std::array::from_fn(|_| {
                (0..rng.usize(..5)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
            });
            let context = RateContext::new().with("a", &values[0]).with("b", &values[1]);
            let keys = KeySpace::new("rl", true).keys(&shape, 0..1, &context, 64);
            let key = keys.name(0);
            assert!(key.bytes().all(|byte| byte.is_ascii_graphic()), "{key}");
            assert_eq!(key.matches(['{', '}']).count(), 2, "{key}");
            assert_eq!(
                *seen.entry(key.to_owned()).or_insert_with(|| values.clone()),
                values,
                "{key}"
            );
        }
    }

    #[cfg(feature = "cluster")]
    #[test]
    fn every_slot_has_a_probe_key() {
        let space = KeySpace::new("rl", true);
        let slots: std::collections::HashSet<_> =
            (0..200_000).map(|n: u32| space.slot(&n.to_string())).collect();
        assert_eq!(slots.len(), 16_384);
        assert_eq!(space.probe(&(77..=77)).slot, 77);
    }
}
