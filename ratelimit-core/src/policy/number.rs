//! The numbers of a limit, which may differ from call to call.

use std::num::NonZero;

use crate::grammar::MAX_NUMBER;

/// An integer as a caller gave it, or no limit at all. One that is out of range stays so.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number(i64);

impl Number {
    pub const UNLIMITED: Self = Self(i64::MAX);
    /// Stands for one that is yet to be read from a field of the context.
    pub(crate) const UNREAD: Self = Self(-2);

    #[inline]
    #[must_use]
    #[expect(clippy::cast_possible_truncation, reason = "it is clamped first")]
    pub const fn new(value: i128) -> Self {
        const TOO_LARGE: i128 = MAX_NUMBER as i128 + 1;
        Self(if value < 0 {
            -1
        } else if value > TOO_LARGE {
            TOO_LARGE as i64
        } else {
            value as i64
        })
    }

    /// The number, if it is from 0 to `most`.
    #[inline]
    pub(crate) fn up_to(self, most: u64) -> Option<u64> {
        Some(self.0.cast_unsigned()).filter(|number| *number <= most)
    }

    pub(crate) fn is_negative(self) -> bool {
        self.0 < 0
    }
}

/// The numbers of one limit, for one call.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Numbers {
    pub(crate) number: Number,
    /// This is the number, unless it is given.
    pub(crate) burst: Number,
    /// This is read only if the limit has a cost of its own.
    pub(crate) cost: Number,
}

impl Numbers {
    #[inline]
    pub(crate) fn all(&self) -> [Number; 3] {
        [self.number, self.burst, self.cost]
    }

    #[inline]
    pub const fn new(number: Number) -> Self {
        Self { number, burst: number, cost: Number(0) }
    }

    #[inline]
    pub const fn burst(self, burst: Number) -> Self {
        Self { burst, ..self }
    }

    #[inline]
    pub const fn cost(self, cost: Number) -> Self {
        Self { cost, ..self }
    }
}

/// Any primitive integer or `NonZero` one, as a cost. It must be from 0 to 10^12.
#[diagnostic::on_unimplemented(
    message = "a cost must be an integer, not `{Self}`",
    label = "expected an integer"
)]
pub trait Integer: Copy + sealed::ToNumber {}

/// Any [`Integer`], or an `Option` of one where `None` is unlimited, as a limit's number.
#[diagnostic::on_unimplemented(
    message = "a limit must be an integer or an `Option` of one, not `{Self}`",
    label = "expected an integer"
)]
pub trait Allowance: Copy + sealed::ToNumber {}

pub(crate) mod sealed {
    pub trait ToNumber {
        fn to_number(self) -> super::Number;
    }
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Integer for $type {}
        impl Allowance for $type {}
        impl sealed::ToNumber for $type {
            #[inline]
            fn to_number(self) -> Number {
                Number::new(i128::try_from(self).unwrap_or(i128::MAX))
            }
        }

        impl Integer for NonZero<$type> {}
        impl Allowance for NonZero<$type> {}
        impl sealed::ToNumber for NonZero<$type> {
            #[inline]
            fn to_number(self) -> Number {
                self.get().to_number()
            }
        }
    )+};
}

integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

impl<T: Integer> Allowance for Option<T> {}

impl<T: Integer> sealed::ToNumber for Option<T> {
    fn to_number(self) -> Number {
        self.map_or(Number::UNLIMITED, T::to_number)
    }
}
