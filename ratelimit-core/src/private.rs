//! What the macros expand to. Nothing here is stable: the two crates are released together.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::num::NonZero;

pub use crate::description::Source;
pub use crate::grammar::Kind;
pub use crate::limiter::decide;
use crate::permit::Ending;
pub use crate::permit::{CostOfEach, TrueCost};
pub use crate::policy::{
    CalendarOptions, Call, CallOptions, Number, Numbers, Site, StaticDefinition, WrittenLimit,
    WrittenPolicy,
};
use crate::{Allowance, Costs, Error, Integer, Permit};
pub use crate::{Count, OnStoreFailure, Policy, RateContext};

#[inline]
#[must_use]
pub const fn policy(
    definition: &'static StaticDefinition,
    numbers: &[Numbers],
    calendars: Cow<'static, [CalendarOptions<'static>]>,
    options: CallOptions,
) -> Policy {
    Policy::from_macro(definition, numbers, calendars, options)
}

#[inline]
pub fn options_of(policy: &Policy) -> CallOptions {
    policy.call().options
}

#[inline]
#[must_use]
pub fn call_of(policy: &Policy, options: CallOptions) -> Call<'_> {
    Call { options, ..policy.call() }
}

/// Converts a cost in the attribute.
#[inline]
pub fn cost(value: impl Integer) -> Number {
    value.to_number()
}

/// Only checks the type of a cost in `policy!`, which as a constant expression must then cast it.
#[inline]
pub const fn primitive<T: Primitive>(value: T) -> T {
    value
}

/// Lets a constant expression, which can call no trait's method, get a primitive from any number.
#[derive(Debug)]
pub struct Given<T>(T);

#[inline]
pub const fn allowance<T: Allowance>(value: T) -> Given<T> {
    Given(value)
}

/// An integer that `as` can cast.
#[diagnostic::on_unimplemented(
    message = "a cost in `policy!` must be a primitive integer, not `{Self}`",
    label = "expected an integer: for a `NonZero`, add `.get()`"
)]
pub trait Primitive: Copy {}

impl<T: Primitive> Given<T> {
    #[inline]
    pub const fn optional(self) -> Option<T> {
        Some(self.0)
    }
}

impl<T: Primitive> Given<Option<T>> {
    #[inline]
    pub const fn optional(self) -> Option<T> {
        self.0
    }
}

macro_rules! primitives {
    ($($type:ty),+) => {$(
        impl Primitive for $type {}

        impl Given<NonZero<$type>> {
            #[inline]
            pub const fn optional(self) -> Option<$type> {
                Some(self.0.get())
            }
        }

        impl Given<Option<NonZero<$type>>> {
            #[inline]
            pub const fn optional(self) -> Option<$type> {
                if let Some(number) = self.0 { Some(number.get()) } else { None }
            }
        }
    )+};
}

primitives!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

#[diagnostic::on_unimplemented(
    message = "a rate-limited function must return a `Result` whose error can hold a denial, and `{Self}` is not one",
    label = "expected `Result<T, E>` where `E: From<ratelimit_core::Error>`",
    note = "implement `From<ratelimit_core::Error>` for the error type, or return `anyhow::Result`"
)]
pub trait Refusable {
    fn refusal(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Error>> Refusable for Result<T, E> {
    #[inline]
    fn refusal(error: Error) -> Self {
        Err(error.into())
    }
}

#[diagnostic::on_unimplemented(
    message = "`count` tells errors from successes, so the function must return a `Result`, and `{Self}` is not one",
    label = "use `settle` to say what a call costs"
)]
pub trait Fallible {
    fn is_success(&self) -> bool;
}

impl<T, E> Fallible for Result<T, E> {
    #[inline]
    fn is_success(&self) -> bool {
        self.is_ok()
    }
}

#[inline]
#[must_use]
pub fn refuse<R: Refusable>(error: Error) -> R {
    R::refusal(error)
}

/// Marks an error for `on_refusal` as handled, unless it is the application's own mistake.
#[must_use]
pub fn handled(error: Error) -> Error {
    if !error.is_mistake() {
        error.set_intercepted();
    }
    error
}

pub fn apply<R>(on_refusal: impl FnOnce(Error) -> R, error: Error) -> R {
    on_refusal(error)
}

#[inline]
pub fn release(permit: Permit) {
    permit.release();
}

/// Gives the user's closure the type of its argument.
#[inline]
pub fn true_cost<R, C: Costs>(result: &R, settle: impl FnOnce(&R) -> C) -> TrueCost {
    settle(result).into_true_cost()
}

/// The same for limits whose costs differ, which one number cannot settle.
#[inline]
pub fn true_cost_of_each<R, C: CostOfEach>(result: &R, settle: impl FnOnce(&R) -> C) -> TrueCost {
    settle(result).into_true_cost()
}

#[inline]
pub fn settle(permit: Permit, cost: TrueCost) -> impl Future<Output = ()> + Send {
    permit.end(Ending::TrueCost(cost))
}

#[inline]
pub fn finish(permit: Permit, is_success: Option<bool>) -> impl Future<Output = ()> + Send {
    permit.end(Ending::of(is_success))
}

/// Acts on a result by its type. Where a method here does not apply, lookup finds [`Fallback`]'s.
#[derive(Debug)]
pub struct Returned<R>(PhantomData<fn() -> R>);

impl<R> Returned<R> {
    #[inline]
    pub fn of(_result: &R) -> Self {
        Self(PhantomData)
    }
}

impl<T, E> Returned<Result<T, E>> {
    #[inline]
    pub fn is_success(self, result: &Result<T, E>) -> Option<bool> {
        Some(result.is_ok())
    }
}

impl<R: Send> Returned<R> {
    /// Keeps a result back until the store has its settlement, which costs the function no `Send`.
    #[inline]
    pub fn hold(self, result: R, confirmation: impl Future) -> Result<impl Future<Output = R>, R> {
        Ok(async {
            confirmation.await;
            result
        })
    }
}

impl<R> std::ops::Deref for Returned<R> {
    type Target = Fallback;

    fn deref(&self) -> &Fallback {
        &Fallback
    }
}

#[derive(Debug)]
pub struct Fallback;

impl Fallback {
    #[inline]
    pub fn is_success<R>(&self, _result: &R) -> Option<bool> {
        None
    }

    /// Gives the result back at once. The settlement is already on its way.
    #[inline]
    pub fn hold<R>(
        &self,
        result: R,
        _confirmation: impl Future,
    ) -> Result<std::future::Pending<R>, R> {
        Err(result)
    }
}
