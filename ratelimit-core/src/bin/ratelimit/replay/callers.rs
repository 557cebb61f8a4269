//! Numbers the different values of one key, so that a request is a few integers.

use ahash::RandomState;
use hashbrown::HashTable;

use super::row::Row;
use super::schema::Schema;
use super::source::Source;

/// Stands for the caller of a line that lacks one of the fields, and so is outside the limit.
pub(super) const ABSENT: u32 = u32::MAX;

/// Each value is stored after its length and a flag that keeps a user apart from an address.
const HEAD: usize = size_of::<u32>() + 1;

#[derive(Default)]
pub(super) struct Callers {
    ids: HashTable<u32>,
    hasher: RandomState,
    /// The values of every caller, end to end.
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Callers {
    /// Returns the number of the row's caller. They count up from 0.
    #[expect(clippy::cast_possible_truncation, reason = "memory ends before 2^32 of either")]
    pub(super) fn id(&mut self, schema: &Schema, key: &[Source], row: &Row) -> u32 {
        let Self { ids, hasher, bytes, ends } = self;
        let start = bytes.len();
        for source in key {
            let head = bytes.len();
            bytes.extend([0; HEAD]);
            let Some(is_address) = schema.value(source, row, bytes) else {
                bytes.truncate(start);
                return ABSENT;
            };
            let length = (bytes.len() - head - HEAD) as u32;
            bytes[head] = is_address.into();
            bytes[head + 1..head + HEAD].copy_from_slice(&length.to_le_bytes());
        }
        let hash = hasher.hash_one(&bytes[start..]);
        if let Some(id) = ids.find(hash, |id| *stored(bytes, ends, *id) == bytes[start..]) {
            bytes.truncate(start);
            return *id;
        }
        let id = ends.len() as u32;
        ends.push(bytes.len());
        ids.insert_unique(hash, id, |id| hasher.hash_one(stored(bytes, ends, *id)));
        id
    }

    /// Returns bytes that stand for a caller's values.
    pub(super) fn stored(&self, id: u32) -> &[u8] {
        stored(&self.bytes, &self.ends, id)
    }

    /// Returns a caller's value for each field of the key, after whether it is an address.
    pub(super) fn values(&self, id: u32) -> impl Iterator<Item = (bool, &[u8])> {
        let mut rest = self.stored(id);
        std::iter::from_fn(move || {
            let ([is_address, length @ ..], after) = rest.split_first_chunk::<HEAD>()?;
            rest = after;
            Some((*is_address == 1, rest.split_off(..u32::from_le_bytes(*length) as usize)?))
        })
    }
}

fn stored<'a>(bytes: &'a [u8], ends: &[usize], id: u32) -> &'a [u8] {
    let id = id as usize;
    &bytes[id.checked_sub(1).map_or(0, |before| ends[before])..ends[id]]
}
