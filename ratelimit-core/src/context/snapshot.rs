//! A context in as little memory as its fields need, for when very many are kept.

use super::packed::{Content, PackedValue};
use super::rate_context::RateContext;
use super::value::Value;

pub(crate) struct Snapshot {
    /// A bit for each built-in field that is set.
    builtin: u8,
    /// The values of those, and then the name and the value of each other field.
    packed: Box<[PackedValue]>,
    /// The text of each digest among the other fields, in order.
    long: Box<[std::sync::Arc<str>]>,
}

impl Snapshot {
    #[inline]
    pub(crate) fn of(context: &RateContext) -> Self {
        let fields = context.read();
        let builtin =
            fields.builtin.iter().rfold(0_u8, |bits, value| bits << 1 | u8::from(value.is_set()));
        let (mut packed, mut long) = (
            Vec::with_capacity(builtin.count_ones() as usize + 2 * fields.extra.len()),
            Vec::new(),
        );
        for value in fields.builtin.iter().filter(|value| value.is_set()) {
            packed.push(*value);
        }
        for value in fields.extra.iter().flat_map(|(name, value)| [name, value]) {
            packed.push(value.packed);
            long.extend(value.long.clone());
        }
        Self { builtin, packed: packed.into(), long: long.into() }
    }

    pub(crate) fn context(&self) -> RateContext {
        let (mut context, mut packed, mut long) =
            (RateContext::new(), self.packed.iter(), self.long.iter());
        let fields = context.write();
        let set =
            fields.builtin.iter_mut().enumerate().filter(|(at, _)| self.builtin >> at & 1 == 1);
        for ((_, place), value) in set.zip(&mut packed) {
            *place = *value;
        }
        let mut value = |packed: PackedValue| {
            let long = matches!(packed.content(), Content::Digest(_)).then(|| long.next().cloned());
            Value { packed, long: long.flatten() }
        };
        for [name, text] in packed.as_slice().as_chunks().0 {
            fields.extra.push((value(*name), value(*text)));
        }
        context
    }

    /// Returns a bound on the bytes that it takes in JSON.
    pub(crate) fn json_size(&self) -> usize {
        /// An address or a UUID, or the name of a built-in field, with the punctuation.
        const AROUND: usize = 64;
        let escaped = |byte: &u8| if *byte < b' ' || b"\"\\".contains(byte) { 6 } else { 1 };
        let short = self
            .packed
            .iter()
            .map(|value| if let Content::Text(text) = value.content() { text } else { &[] });
        let texts = short.chain(self.long.iter().map(|text| text.as_bytes()));
        AROUND * self.packed.len() + texts.flatten().map(escaped).sum::<usize>()
    }
}
