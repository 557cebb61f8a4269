//! A context in as little memory as its fields need, for when very many are kept.

use smallvec::SmallVec;

use super::packed::PackedValue;
use super::rate_context::RateContext;
use super::value::Value;

pub(crate) struct Snapshot {
    /// Those that are set, with their positions.
    builtin: SmallVec<[(usize, PackedValue); 2]>,
    extra: Box<[(Value, Value)]>,
}

impl Snapshot {
    #[inline]
    pub(crate) fn of(context: &RateContext) -> Self {
        let (fields, mut builtin) = (context.read(), SmallVec::new());
        for (at, value) in fields.builtin.iter().enumerate() {
            if value.is_set() {
                builtin.push((at, *value));
            }
        }
        Self { builtin, extra: fields.extra.as_slice().into() }
    }

    pub(crate) fn context(&self) -> RateContext {
        let mut context = RateContext::new();
        let fields = context.write();
        fields.extra.extend_from_slice(&self.extra);
        for (at, value) in &self.builtin {
            fields.builtin[*at] = *value;
        }
        context
    }

    /// Returns a bound on the bytes that it takes in JSON.
    pub(crate) fn json_size(&self) -> usize {
        /// An address, or 23 bytes that must all be escaped, with the punctuation.
        const SHORT: usize = 6 * 23 + 4;
        let escaped = |byte: u8| if byte < b' ' || byte == b'"' || byte == b'\\' { 6 } else { 1 };
        let size = |value: &Value| {
            value.long.as_ref().map_or(SHORT, |long| long.bytes().map(escaped).sum::<usize>() + 4)
        };
        let extra = self.extra.iter().map(|(name, value)| size(name) + size(value));
        self.builtin.len() * ("namespace".len() + 4 + SHORT) + extra.sum::<usize>()
    }
}
