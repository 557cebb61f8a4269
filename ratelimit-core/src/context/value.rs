//! The values that fields hold.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;

use super::packed::{Content, PackedValue, spell_uuid};
use crate::address;

/// Something that can be the value of a field in a [`RateContext`](crate::RateContext).
///
/// Values are text, compared exactly, so `7` and `"7"` are one value. An id type of your own
/// hands over to what it wraps:
///
/// ```
/// use ratelimit_core::{FieldValue, RateContext, Value};
///
/// struct UserId(u64);
///
/// impl FieldValue for UserId {
///     fn to_value(&self) -> Value { self.0.to_value() }
/// }
///
/// assert_eq!(RateContext::new().user(UserId(7)), RateContext::new().user("7"));
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the value of a rate-limit field",
    label = "expected a string, an integer, an address, a `Uuid`, or an `Option` of one",
    note = "implement `ratelimit_core::FieldValue` for it, or pass the id inside it"
)]
pub trait FieldValue {
    /// This value in the form that a context keeps.
    fn to_value(&self) -> Value;
}

/// The value of a field, made by [`FieldValue::to_value`].
#[derive(Clone, PartialEq, Eq)]
pub struct Value {
    pub(super) packed: PackedValue,
    /// The whole text, if only its digest is packed.
    pub(super) long: Option<Arc<str>>,
}

impl Value {
    /// Marks an address in text as a proxy's. It is part of the serialized form of a context.
    const PROXY: &str = "proxy:";

    #[inline]
    pub(super) const fn short(packed: PackedValue) -> Self {
        Self { packed, long: None }
    }

    /// The address of a trusted proxy, standing in for a client that it did not name.
    #[cfg(feature = "_web")]
    pub(crate) fn proxy(address: IpAddr) -> Self {
        Self::short(PackedValue::proxy(address))
    }

    /// Returns the value as text, or `None` if it is absent.
    pub(crate) fn text(&self) -> Option<Cow<'_, str>> {
        match self.packed.content() {
            Content::Unset | Content::Absent => None,
            Content::Text(bytes) => Some(String::from_utf8_lossy(bytes)),
            Content::Digest(_) => self.long.as_deref().map(Cow::Borrowed),
            Content::Uuid(id) => Some(spell_uuid(id).into()),
            Content::Address(address) => Some(address.to_string().into()),
            Content::Proxy(address) => Some(format!("{}{address}", Self::PROXY).into()),
        }
    }

    /// Converts it for the `ip` field, where text that spells an address is that address.
    #[inline]
    pub(super) fn into_address(self) -> Self {
        if self.packed.is_address() {
            return self;
        }
        let packed = self.text().and_then(|text| match text.strip_prefix(Self::PROXY) {
            Some(proxy) => address::parse(proxy).map(PackedValue::proxy),
            None => address::parse(&text).map(PackedValue::address),
        });
        packed.map_or(self, Self::short)
    }

    /// Converts it for any other field, where an address is its text.
    #[inline]
    pub(super) fn into_text(self) -> Self {
        if self.packed.is_address() { self.text().to_value() } else { self }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.text() {
            Some(text) => text.fmt(f),
            None => f.write_str("None"),
        }
    }
}

impl FieldValue for Value {
    fn to_value(&self) -> Value {
        self.clone()
    }
}

impl FieldValue for str {
    #[inline(always)]
    fn to_value(&self) -> Value {
        match PackedValue::text(self) {
            Some(packed) => Value::short(packed),
            None => Value { packed: PackedValue::digest([self]), long: Some(self.into()) },
        }
    }
}

impl<T: FieldValue> FieldValue for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::short(PackedValue::ABSENT), T::to_value)
    }
}

impl FieldValue for IpAddr {
    #[inline]
    fn to_value(&self) -> Value {
        Value::short(PackedValue::address(*self))
    }
}

/// Implements the trait by converting to a type that has it.
macro_rules! values {
    ($this:ident => $converted:expr, for $($type:ty),+) => {$(
        impl FieldValue for $type {
            #[inline(always)]
            fn to_value(&self) -> Value {
                let $this = self;
                ($converted).to_value()
            }
        }
    )+};
}

values!(flag => if *flag { "true" } else { "false" }, for bool);
values!(text => text[..], for String, Cow<'_, str>);
values!(address => IpAddr::from(*address), for Ipv4Addr, Ipv6Addr);
values!(socket => socket.ip(), for SocketAddr);
values!(number => itoa::Buffer::new().format(*number),
    for u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
values!(number => number.get(), for NonZero<u32>, NonZero<u64>, NonZero<i32>, NonZero<i64>);
#[cfg(feature = "uuid")]
values!(id => Value::short(PackedValue::uuid(id.as_u128())), for uuid::Uuid);

macro_rules! pointers {
    ($($pointer:ty),+) => {$(
        impl<T: FieldValue + ?Sized> FieldValue for $pointer {
            #[inline(always)]
            fn to_value(&self) -> Value {
                T::to_value(self)
            }
        }
    )+};
}

pointers!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);
