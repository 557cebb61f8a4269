//! The numbers of a limit, which may differ from call to call.

use std::num::NonZero;

use crate::grammar::MAX_NUMBER;

/// A number from 0 to 10^12, or one of three marks.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number(u64);

impl Number {
    pub const UNLIMITED: Self = Self(u64::MAX);
    /// Not given, so a default applies.
    pub(crate) const OMITTED: Self = Self(u64::MAX - 1);
    pub(crate) const NEGATIVE: Self = Self(u64::MAX - 2);
    pub(crate) const TOO_LARGE: Self = Self(u64::MAX - 3);

    #[inline]
    #[must_use]
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "checked just above"
    )]
    pub const fn new(value: i128) -> Self {
        if value < 0 {
            Self::NEGATIVE
        } else if value > MAX_NUMBER as i128 {
            Self::TOO_LARGE
        } else {
            Self(value as u64)
        }
    }

    /// The number, unless it is a mark or above `most`.
    #[inline]
    pub(crate) fn up_to(self, most: u64) -> Option<u64> {
        (self.0 <= most).then_some(self.0)
    }

    #[inline]
    pub(crate) fn or(self, default: Self) -> Self {
        if self == Self::OMITTED { default } else { self }
    }
}

/// The numbers of one limit.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Numbers {
    pub(crate) number: Number,
    pub(crate) burst: Number,
    pub(crate) cost: Number,
}

impl Numbers {
    #[inline]
    pub const fn new(number: Number) -> Self {
        Self { number, burst: Number::OMITTED, cost: Number::OMITTED }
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
                i128::try_from(self).map_or(Number::TOO_LARGE, Number::new)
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
