//! Writes the names of keys.
//!
//! `rl:1:{export}:s5m:proj=acme/site` is the prefix, the format's version, the policy as a hash
//! tag, the algorithm and window with any name after a dot, and each field with its value.

use std::fmt::Write;
use std::ops::RangeInclusive;
use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::algorithm::Stored;
use crate::context::{Content, Field, Layers};
use crate::policy::{Definition, LimitDefinition};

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

/// What the keys that can be acted on together start with, up to the end of their hash tag.
#[derive(Clone, Debug)]
pub(crate) struct Tag {
    pub(crate) text: Arc<str>,
    /// This is 0 outside a cluster.
    pub(crate) hash_slot: u16,
}

impl Tag {
    /// Returns the key with this tag and this name.
    pub(crate) fn key(&self, name: impl std::fmt::Display) -> String {
        format!("{}:{name}", self.text)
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

    /// Returns the tag of a policy's keys for this caller.
    pub(crate) fn tag(&self, definition: &Definition, context: Layers<'_>) -> Tag {
        let mut text = String::new();
        self.put_tag(&mut text, definition, context);
        Tag {
            hash_slot: self.hash_slot(&text[self.start.len()..text.len() - 1]),
            text: text.into(),
        }
    }

    /// Returns that tag's hash slot, and spells it only in a cluster.
    pub(crate) fn hash_slot_of(&self, definition: &Definition, context: Layers<'_>) -> u16 {
        if self.is_cluster { self.tag(definition, context).hash_slot } else { 0 }
    }

    /// Returns the key of the limit at this index, whose fields are all in `context`.
    pub(crate) fn counter(
        &self,
        definition: &Definition,
        limit: usize,
        context: Layers<'_>,
    ) -> String {
        let mut text = String::with_capacity(96);
        self.put_counter(&mut text, definition, limit, context);
        text
    }

    pub(crate) fn put_counter(
        &self,
        text: &mut String,
        definition: &Definition,
        limit: usize,
        context: Layers<'_>,
    ) {
        self.put_tag(text, definition, context);
        let stems =
            definition.key_stems.get_or_init(|| definition.limits.iter().map(stem).collect());
        text.push_str(&stems[limit]);
        for (at, field) in definition.limits[limit].fields.iter().enumerate() {
            if at > 0 {
                put_name(text, ',', field);
            }
            put_value(text, field, context, self.ipv6_prefix);
        }
    }

    fn put_tag(&self, text: &mut String, definition: &Definition, context: Layers<'_>) {
        text.push_str(&self.start);
        text.push_str(&definition.name);
        if let Some(field) = &definition.partition {
            text.push('/');
            put_value(text, field, context, self.ipv6_prefix);
        }
        text.push('}');
    }

    /// Returns a tag in one of `hash_slots`, for a key that tries whether a node takes writes.
    pub(crate) fn probe(&self, hash_slots: &RangeInclusive<u16>) -> Tag {
        // The decimal numbers below 200,000 cover all 16,384 hash slots.
        let mut tags = (0..200_000).map(|number: u32| number.to_string());
        self.plain_tag(
            &tags.find(|tag| hash_slots.contains(&self.hash_slot(tag))).unwrap_or_default(),
        )
    }

    /// Returns the tag of the fleet's lists. No policy's name has an `@`.
    pub(crate) fn lists(&self) -> Tag {
        self.plain_tag("@fleet")
    }

    pub(crate) fn plain_tag(&self, tag: &str) -> Tag {
        Tag { text: format!("{}{tag}}}", self.start).into(), hash_slot: self.hash_slot(tag) }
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
    let mut text = format!(":{}", char::from(Stored::of(limit.kind).letter));
    text.push_str(&limit.kind.spell_window(limit.description.window));
    if let Some(member) = &limit.member {
        text.extend(["(", member.name(), ")"]);
    }
    if let Some(name) = &limit.description.name {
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

pub(super) fn put_value(text: &mut String, field: &Field, context: Layers<'_>, ipv6_prefix: u8) {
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
    use crate::RateContext;
    use crate::description::{Description, LimitDescription};
    use crate::grammar::Kind;

    #[test]
    fn different_values_never_share_a_key_or_leave_the_hash_tag() {
        let limits =
            vec![LimitDescription::new(vec!["a".into(), "b".into()], Kind::Sliding, 1_000)];
        let description =
            Description { limits, partition: Some("a".into()), ..Description::default() };
        let definition = Definition::new("p", description);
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
            let key = KeyFormat::new("rl", 64, true).counter(&definition, 0, (&context).into());
            assert!(key.bytes().all(|byte| byte.is_ascii_graphic()), "{key}");
            assert_eq!(key.matches(['{', '}']).count(), 2, "{key}");
            assert_eq!(*seen.entry(key.clone()).or_insert_with(|| values.clone()), values, "{key}");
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
