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
    #[inline]
    pub(crate) fn text(text: &str) -> Option<Self> {
        let length = u8::try_from(text.len()).ok().filter(|_| text.len() <= TAG)?;
        // Whole words stay in registers. A copy of unknown length would stall the next read of it.
        let mut words = [0, 8, 16].map(|start| word_at(text.as_bytes(), start));
        words[2] |= u64::from(length + 1) << 56;
        let mut bytes = [0; 24];
        bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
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
        self.0[TAG] != UNSET
    }

    #[inline]
    pub(crate) fn is_absent(&self) -> bool {
        self.0[TAG] == ABSENT
    }

    #[inline]
    pub(crate) fn is_address(&self) -> bool {
        self.0[TAG] >= ADDRESS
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
        match self.0[TAG] {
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
        let (words, _) = self.0.as_chunks();
        std::array::from_fn(|index| u64::from_le_bytes(words[index]))
    }

    #[inline]
    fn ip(&self) -> IpAddr {
        Ipv6Addr::from(self.0.as_chunks::<16>().0[0]).to_canonical()
    }
}

/// Up to eight bytes from `start`, as a little-endian word.
#[inline]
fn word_at(bytes: &[u8], start: usize) -> u64 {
    let rest = bytes.get(start..).unwrap_or_default();
    if let Some(word) = rest.first_chunk() {
        return u64::from_le_bytes(*word);
    }
    // The pieces overlap, which does no harm.
    if let (Some(low), Some(high)) = (rest.first_chunk(), rest.last_chunk()) {
        let [low, high] = [low, high].map(|half| u64::from(u32::from_le_bytes(*half)));
        return low | high << (8 * (rest.len() - 4));
    }
    let Some(last) = rest.len().checked_sub(1) else { return 0 };
    [0, rest.len() / 2, last].into_iter().fold(0, |word, at| word | u64::from(rest[at]) << (8 * at))
}

impl AsRef<[u8]> for Slot {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
