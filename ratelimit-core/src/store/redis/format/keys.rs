//! Writes the names of keys.
//!
//! `rl:1:{export}:s5m:proj=acme/site` is the prefix, the format's version, the policy as a hash
//! tag, the algorithm and window with any name after a dot, and each field with its value.

use std::fmt::Write;
use std::ops::{Range, RangeInclusive};

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use smallvec::SmallVec;

use crate::algorithm::Stored;
use crate::context::{Content, Field, RateContext};
use crate::policy::{Definition, LimitDefinition};
use crate::time;

const VERSION: &str = "1";

/// Shorter names for the built-in fields. A key of up to 30 bytes takes 16 bytes less in Redis.
pub(super) const SHORT_NAMES: [(&str, &str); 3] =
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

/// The keys of one request.
#[derive(Debug)]
pub(crate) struct Keys {
    text: String,
    /// Where each key is in `text`.
    spans: SmallVec<[Range<usize>; 4]>,
    /// The hash slot of them all, which is 0 outside a cluster.
    pub(crate) hash_slot: u16,
}

impl Keys {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.spans.iter().map(|span| &self.text[span.clone()])
    }

    /// Returns what every key starts with, up to the end of the hash tag.
    pub(crate) fn tagged_prefix(&self) -> &str {
        self.text.split_inclusive('}').next().unwrap_or_default()
    }

    /// Returns the keys at these indexes.
    pub(crate) fn select(&self, indexes: impl Iterator<Item = usize>) -> Self {
        let spans = indexes.map(|index| self.spans[index].clone()).collect();
        Self { text: self.text.clone(), spans, hash_slot: self.hash_slot }
    }

    /// Adds the key of a settlement's marker, with the same hash tag as the counters.
    pub(crate) fn push_marker(&mut self, owner: u64, marker: u32) {
        let (start, tag_end) = (self.text.len(), self.text.find('}').unwrap_or_default());
        self.text.extend_from_within(..=tag_end);
        put(&mut self.text, format_args!(":m:{owner:016x}.{marker}"));
        self.spans.push(start..self.text.len());
    }
}

/// Names the keys of one limiter.
#[derive(Debug)]
pub(crate) struct KeyFormat {
    #[cfg_attr(not(feature = "overrides"), expect(dead_code))]
    pub(crate) prefix: String,
    /// Everything before the hash tag's text.
    pub(super) start: String,
    ipv6_prefix: u8,
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    is_cluster: bool,
}

impl KeyFormat {
    pub(crate) fn new(prefix: &str, ipv6_prefix: u8, is_cluster: bool) -> Self {
        Self {
            prefix: prefix.into(),
            start: format!("{prefix}:{VERSION}:{{"),
            ipv6_prefix,
            is_cluster,
        }
    }

    /// Returns the keys of the limits at these indexes, whose fields are all in `context`.
    pub(crate) fn counters(
        &self,
        definition: &Definition,
        limits: impl Iterator<Item = usize>,
        context: &RateContext,
    ) -> Keys {
        let mut text = String::with_capacity(256);
        text.extend([&*self.start, &*definition.name]);
        if let Some(field) = &definition.partition {
            text.push('/');
            put_value(&mut text, field, context, self.ipv6_prefix);
        }
        let hash_slot = self.hash_slot(&text[self.start.len()..]);
        text.push_str("}:");
        let common = text.len();

        let stems =
            definition.key_stems.get_or_init(|| definition.limits.iter().map(stem).collect());
        let mut spans = SmallVec::new();
        for index in limits {
            let start = text.len();
            text.extend_from_within(..common);
            text.push_str(&stems[index]);
            for (at, field) in definition.limits[index].fields.iter().enumerate() {
                if at > 0 {
                    put_name(&mut text, ',', field);
                }
                put_value(&mut text, field, context, self.ipv6_prefix);
            }
            spans.push(start..text.len());
        }
        Keys { text, spans, hash_slot }
    }

    /// Returns a key in one of `hash_slots` that no counter has, to try whether a node takes writes.
    pub(crate) fn probe(&self, hash_slots: &RangeInclusive<u16>) -> Keys {
        // The decimal numbers below 200,000 cover all 16,384 hash slots.
        let mut tags = (0..200_000).map(|number: u32| number.to_string());
        let tag = tags.find(|tag| hash_slots.contains(&self.hash_slot(tag))).unwrap_or_default();
        let text = format!("{}{tag}}}:probe", self.start);
        let spans = std::iter::once(0..text.len()).collect();
        Keys { spans, text, hash_slot: self.hash_slot(&tag) }
    }

    /// Returns the keys of the fleet's lists, in the script's order. No policy's name has an `@`.
    pub(crate) fn lists(&self) -> Keys {
        const TAG: &str = "@fleet";
        let mut text = String::new();
        let spans = ["version", "overrides", "changes", "policies"].map(|list| {
            let start = text.len();
            text.extend([&self.start, TAG, "}:", list]);
            start..text.len()
        });
        Keys { text, spans: spans.into(), hash_slot: self.hash_slot(TAG) }
    }

    /// Returns a key that no counter has, to try where a server or a proxy keeps it.
    pub(crate) fn trial(&self, tag: u64, name: u64) -> String {
        format!("{}{tag:x}}}:probe:{name:x}", self.start)
    }

    #[cfg_attr(not(feature = "cluster"), expect(unused_variables, clippy::unused_self))]
    fn hash_slot(&self, tag: &str) -> u16 {
        #[cfg(feature = "cluster")]
        if self.is_cluster {
            return crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % 16_384;
        }
        0
    }
}

/// Returns the name of a counter's second key, which no build takes for a counter.
pub(crate) fn side_key(counter: &str, side: &str) -> String {
    let (tag, rest) = counter.split_once("}:").unwrap_or_default();
    [tag, "}:", side, ":", rest].concat()
}

/// Returns the part of a limit's keys between the hash tag and the first value.
fn stem(limit: &LimitDefinition) -> String {
    let mut text = char::from(Stored::of(limit.kind).letter).to_string();
    time::spell_window(&mut text, limit.kind, limit.window);
    if let Some(member) = &limit.member {
        text.extend(["(", member.name(), ")"]);
    }
    if let Some(name) = limit.name() {
        text.extend([".", name]);
    }
    if let Some(field) = limit.fields.first() {
        put_name(&mut text, ':', field);
    }
    text
}

fn put_name(text: &mut String, separator: char, field: &Field) {
    let name = field.name();
    text.push(separator);
    match SHORT_NAMES.iter().find(|(long, short)| name == *long || name == *short) {
        Some((long, short)) if name == *long => text.push_str(short),
        // An application's own `ns` must not be taken for the namespace.
        Some(_) => text.extend([".", name]),
        None => text.push_str(name),
    }
    text.push('=');
}

pub(super) fn put_value(text: &mut String, field: &Field, context: &RateContext, ipv6_prefix: u8) {
    match context.packed(field).grouped(ipv6_prefix).content() {
        Content::Text(bytes) => text.extend(percent_encode(bytes, ESCAPED)),
        Content::Uuid(_) => text.extend(context.text(field)),
        Content::Digest(digest) => {
            if let Some(long) = context.text(field).filter(|long| long.len() <= LONGEST_VALUE) {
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
    use crate::grammar::Kind;

    #[test]
    fn different_values_never_share_a_key_or_leave_the_hash_tag() {
        let limit = LimitDefinition::new(&["a", "b"], Kind::Sliding, time::SECOND, "");
        let definition = Definition::new("p", true, [limit].into(), Some(Field::new("a")));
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
            let keys = KeyFormat::new("rl", 64, true).counters(&definition, 0..1, &context);
            let key = keys.names().next().unwrap();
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
        let format = KeyFormat::new("rl", 64, true);
        let slots: std::collections::HashSet<_> =
            (0..200_000).map(|n: u32| format.hash_slot(&n.to_string())).collect();
        assert_eq!(slots.len(), 16_384);
        assert_eq!(format.probe(&(77..=77)).hash_slot, 77);
    }
}
