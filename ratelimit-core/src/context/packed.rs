//! A value in 24 bytes, so that contexts and keys copy and compare without touching the heap.

use std::net::{IpAddr, Ipv6Addr};

use sha2::{Digest, Sha256};

use crate::address;

/// 23 bytes of content, padded with zeros, then a tag that says what they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(align(8))]
pub(crate) struct PackedValue([u8; 24]);

/// What a [`PackedValue`] holds.
pub(crate) enum Content<'a> {
    Unset,
    Absent,
    Text(&'a [u8]),
    /// The start of the SHA-256 of something that does not fit.
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "only Redis keys spell it out"))]
    Digest(&'a [u8]),
    /// Text that spells a UUID in lower case, with hyphens.
    Uuid(u128),
    Address(IpAddr),
    /// The address of a trusted proxy that stands in for a client it did not name.
    Proxy(IpAddr),
}

const TAG: usize = 23;

/// Tags from 1 to 24 are text, one byte shorter than the tag.
const UNSET: u8 = 0;
const UUID: u8 = 0xef;
const ABSENT: u8 = 0xf0;
const DIGEST: u8 = 0xf1;
const ADDRESS: u8 = 0xf2;
const PROXY: u8 = 0xf3;

impl PackedValue {
    pub(crate) const UNSET: Self = Self::new(UNSET, &[]);
    pub(crate) const ABSENT: Self = Self::new(ABSENT, &[]);

    #[inline]
    const fn new(tag: u8, content: &[u8]) -> Self {
        let mut bytes = [0; 24];
        bytes.split_at_mut(content.len()).0.copy_from_slice(content);
        bytes[TAG] = tag;
        Self(bytes)
    }

    /// Returns `None` if the text does not fit.
    #[inline(always)]
    pub(crate) fn text(text: &str) -> Option<Self> {
        // Whole words stay in registers. A copy of unknown length would stall the next read of it.
        let word = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes);
        let [first, second, third] = match text.as_bytes().as_chunks() {
            ([], rest) => [short_word(rest), 0, 0],
            ([first], rest) => [word(first), short_word(rest), 0],
            ([first, second], rest) => [word(first), word(second), short_word(rest)],
            _ => return parse_uuid(text).map(Self::uuid),
        };
        let mut bytes = [0; 24];
        bytes[..8].copy_from_slice(&first.to_le_bytes());
        bytes[8..16].copy_from_slice(&second.to_le_bytes());
        bytes[16..].copy_from_slice(&(third | (text.len() as u64 + 1) << 56).to_le_bytes());
        Some(Self(bytes))
    }

    #[inline]
    pub(super) fn uuid(id: u128) -> Self {
        Self::new(UUID, &id.to_be_bytes())
    }

    pub(crate) fn digest(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let hash = parts.into_iter().fold(Sha256::new(), Sha256::chain_update).finalize();
        Self::new(DIGEST, &hash[..TAG])
    }

    #[inline]
    pub(crate) fn address(address: IpAddr) -> Self {
        let wide = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        Self::new(ADDRESS, &wide.octets())
    }

    pub(crate) fn proxy(address: IpAddr) -> Self {
        let mut packed = Self::address(address);
        packed.0[TAG] = PROXY;
        packed
    }

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.tag() != UNSET
    }

    #[inline]
    pub(crate) fn is_absent(&self) -> bool {
        self.tag() == ABSENT
    }

    #[inline]
    pub(crate) fn is_text(&self) -> bool {
        (1..ABSENT).contains(&self.tag())
    }

    /// Returns the id by which a `distinct` limit counts this value. It is part of the stored format.
    pub(crate) fn member(&self) -> [u8; 16] {
        let stored = match self.content() {
            Content::Uuid(id) => Self::digest([spell_uuid(id)]),
            _ => *self,
        };
        Self::digest([stored]).0.as_chunks().0[0]
    }

    #[inline]
    pub(crate) fn is_address(&self) -> bool {
        self.tag() >= ADDRESS
    }

    /// Returns an address as the `ip` field keeps it, where one that stands for IPv4 is IPv4.
    #[inline]
    pub(super) fn canonical(self) -> Self {
        match self.tag() {
            ADDRESS => Self::address(address::canonical(self.ip())),
            _ => self,
        }
    }

    /// Returns the value that names this one's budget, which for an IPv6 address is its network.
    #[inline]
    pub(crate) fn grouped(&self, ipv6_prefix: u8) -> Self {
        if !self.is_address() {
            return *self;
        }
        Self::address(match self.ip() {
            IpAddr::V6(address) => {
                let mask = u128::MAX << (128 - ipv6_prefix);
                Ipv6Addr::from_bits(address.to_bits() & mask).into()
            }
            v4 @ IpAddr::V4(_) => v4,
        })
    }

    pub(crate) fn content(&self) -> Content<'_> {
        match self.tag() {
            UNSET => Content::Unset,
            ABSENT => Content::Absent,
            DIGEST => Content::Digest(&self.0[..TAG]),
            UUID => Content::Uuid(u128::from_be_bytes(self.0.as_chunks().0[0])),
            ADDRESS => Content::Address(self.ip()),
            PROXY => Content::Proxy(self.ip()),
            tag => Content::Text(&self.0[..usize::from(tag) - 1]),
        }
    }

    #[inline]
    pub(crate) fn words(&self) -> [u64; 3] {
        let word = |index: usize| u64::from_le_bytes(self.0.as_chunks().0[index]);
        [word(0), word(1), word(2)]
    }

    /// The tag is read from its word, or the compiler would write that word in pieces.
    #[inline]
    fn tag(&self) -> u8 {
        (self.words()[2] >> 56) as u8
    }

    #[inline]
    fn ip(&self) -> IpAddr {
        Ipv6Addr::from(self.0.as_chunks::<16>().0[0]).to_canonical()
    }
}

/// Reads fewer than eight bytes as a little-endian word. The pieces overlap, which does no harm.
#[inline(always)]
fn short_word(bytes: &[u8]) -> u64 {
    if let (Some(low), Some(high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let high = u64::from(u32::from_le_bytes(*high)) << (8 * (bytes.len() - 4));
        return high | u64::from(u32::from_le_bytes(*low));
    }
    let byte = |at: usize| u64::from(bytes[at]) << (8 * at);
    bytes.len().checked_sub(1).map_or(0, |last| byte(0) | byte(bytes.len() / 2) | byte(last))
}

/// Reads exactly what [`spell_uuid`] writes, so that equal ids are equal text.
#[inline]
fn parse_uuid(text: &str) -> Option<u128> {
    let text: &[u8; 36] = text.as_bytes().try_into().ok()?;
    let mut digits = [0; 32];
    for (to, from) in digits.as_chunks_mut::<4>().0.iter_mut().zip([0, 4, 9, 14, 19, 24, 28, 32]) {
        to.copy_from_slice(&text[from..from + 4]);
    }
    let mut is_uuid = [text[8], text[13], text[18], text[23]] == [b'-'; 4];
    // This has no branches, so the compiler does many digits at once.
    for digit in &mut digits {
        is_uuid &= digit.is_ascii_digit() | (b'a'..=b'f').contains(digit);
        *digit = (*digit & 0xf) + if *digit > b'9' { 9 } else { 0 };
    }
    let bytes = std::array::from_fn(|at| digits[2 * at] << 4 | digits[2 * at + 1]);
    is_uuid.then_some(u128::from_be_bytes(bytes))
}

pub(super) fn spell_uuid(id: u128) -> String {
    let mut text = format!("{id:032x}");
    for at in [20, 16, 12, 8] {
        text.insert(at, '-');
    }
    text
}

impl AsRef<[u8]> for PackedValue {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_uuid_that_reads_back_the_same_is_packed() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let id = rng.u128(..) >> rng.u32(..128);
            let mut text = spell_uuid(id);
            assert_eq!(parse_uuid(&text), Some(id));
            let at = rng.usize(..36);
            text.replace_range(at..=at, &char::from(rng.u8(..128)).to_string());
            assert!(parse_uuid(&text).is_none_or(|other| spell_uuid(other) == text), "{text}");
        }
    }
}
