//! A value in 24 bytes, so that contexts and keys copy and compare without touching the heap.

use std::net::{IpAddr, Ipv6Addr};

use sha2::{Digest, Sha256};

/// 23 bytes of content, padded with zeros, then a tag that says what they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(align(8))]
pub(crate) struct Slot([u8; 24]);

/// What a [`Slot`] holds.
pub(crate) enum Content<'a> {
    Unset,
    Absent,
    Text(&'a [u8]),
    /// The start of the SHA-256 of something that does not fit.
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "only Redis keys spell it out"))]
    Digest(&'a [u8]),
    Address(IpAddr),
    /// The address of a trusted proxy that stands in for a client it did not name.
    Proxy(IpAddr),
}

const TAG: usize = 23;

/// Tags from 1 to 24 are text, one byte shorter than the tag.
const UNSET: u8 = 0;
const ABSENT: u8 = 0xf0;
const DIGEST: u8 = 0xf1;
const ADDRESS: u8 = 0xf2;
const PROXY: u8 = 0xf3;

impl Slot {
    pub(crate) const UNSET: Self = Self::new(UNSET, &[]);
    pub(crate) const ABSENT: Self = Self::new(ABSENT, &[]);

    #[inline]
    const fn new(tag: u8, content: &[u8]) -> Self {
        let mut bytes = [0; 24];
        bytes.split_at_mut(content.len()).0.copy_from_slice(content);
        bytes[TAG] = tag;
        Self(bytes)
    }

    /// `None` if the text does not fit.
    #[inline(always)]
    pub(crate) fn text(text: &str) -> Option<Self> {
        // Whole words stay in registers. A copy of unknown length would stall the next read of it.
        let word = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes);
        let [first, second, third] = match text.as_bytes().as_chunks() {
            ([], rest) => [short_word(rest), 0, 0],
            ([first], rest) => [word(first), short_word(rest), 0],
            ([first, second], rest) => [word(first), word(second), short_word(rest)],
            _ => return None,
        };
        let mut bytes = [0; 24];
        bytes[..8].copy_from_slice(&first.to_le_bytes());
        bytes[8..16].copy_from_slice(&second.to_le_bytes());
        bytes[16..].copy_from_slice(&(third | (text.len() as u64 + 1) << 56).to_le_bytes());
        Some(Self(bytes))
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
        let mut slot = Self::address(address);
        slot.0[TAG] = PROXY;
        slot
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

    #[inline]
    pub(crate) fn is_address(&self) -> bool {
        self.tag() >= ADDRESS
    }

    /// The slot that shares this one's budget: an IPv6 address gives its network of `ipv6_prefix` bits.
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

    /// Read from its word, or the compiler would write that word in pieces.
    #[inline]
    fn tag(&self) -> u8 {
        (self.words()[2] >> 56) as u8
    }

    #[inline]
    fn ip(&self) -> IpAddr {
        Ipv6Addr::from(self.0.as_chunks::<16>().0[0]).to_canonical()
    }
}

/// Fewer than eight bytes as a little-endian word. The pieces read overlap, which does no harm.
#[inline(always)]
fn short_word(bytes: &[u8]) -> u64 {
    if let (Some(low), Some(high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let high = u64::from(u32::from_le_bytes(*high)) << (8 * (bytes.len() - 4));
        return high | u64::from(u32::from_le_bytes(*low));
    }
    let byte = |at: usize| u64::from(bytes[at]) << (8 * at);
    bytes.len().checked_sub(1).map_or(0, |last| byte(0) | byte(bytes.len() / 2) | byte(last))
}

impl AsRef<[u8]> for Slot {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
