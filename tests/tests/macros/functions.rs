//! Every kind of function that the attribute goes on.

use std::fmt::Display;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use ratelimit_core::{Error, rate_limited};

use crate::as_ada;

type Outcome<T> = Result<T, Error>;

/// Checks that the call gives `expected`, and that a second one is denied.
macro_rules! passes_once {
    ($call:expr, $expected:expr) => {
        as_ada(async {
            assert_eq!($call.await.unwrap(), $expected);
            assert!($call.await.is_err_and(|error| error.to_string().contains("exceeded")));
        })
        .await
    };
}

/// Gives each function both expansions: the plain one, and the one that acts after the body.
macro_rules! with_options {
    ($module:ident, $($options:tt)*) => { mod $module {
        use super::*;

        #[derive(Debug, thiserror::Error)]
        enum AppError {
            #[error(transparent)]
            Limited(#[from] Error),
            #[error(transparent)]
            Parse(#[from] std::num::ParseIntError),
        }

        #[tokio::test]
        async fn free_functions_with_any_error_that_can_hold_a_denial() {
            #[rate_limited($($options)*)]
            async fn aliased() -> Outcome<u8> { Ok(1) }
            #[rate_limited($($options)*)]
            async fn wrapped(text: &str) -> Result<u8, AppError> { Ok(text.parse()?) }
            #[rate_limited($($options)*)]
            async fn erased(text: &str) -> anyhow::Result<u8> {
                if text.is_empty() {
                    anyhow::bail!("it is empty");
                }
                Ok(text.parse()?)
            }
            #[rate_limited($($options)*)]
            async fn coerced(early: bool) -> Result<Box<dyn Display + Send>, Box<dyn std::error::Error + Send + Sync>> {
                if early {
                    return Ok(Box::new(1));
                }
                Ok(Box::new("late"))
            }
            passes_once!(aliased(), 1);
            passes_once!(wrapped("2"), 2);
            passes_once!(erased("3"), 3);
            passes_once!(async { coerced(true).await.map(|shown| shown.to_string()) }, "1");
        }

        #[tokio::test]
        async fn generics_borrows_patterns_and_impl_trait() {
            #[rate_limited($($options)*)]
            async fn first<'a, T, const N: usize>(items: &'a [T; N], _unused: &str) -> Outcome<&'a T>
            where
                T: Sync,
            { Ok(&items[0]) }
            #[rate_limited($($options)*)]
            async fn sum((a, b): (u8, u8), [c]: [u8; 1], mut total: u8, _: ()) -> Outcome<u8> {
                total += a + b + c;
                Ok(total)
            }
            #[rate_limited($($options)*)]
            async fn doubled(items: impl Iterator<Item = u8>) -> Outcome<impl Iterator<Item = u8>> {
                Ok(items.map(|item| 2 * item))
            }
            passes_once!(first(&[7], ""), &7);
            passes_once!(sum((1, 2), [3], 4, ()), 10);
            passes_once!(async { doubled(1..3).await.map(Vec::from_iter) }, [2, 4]);
        }

        #[tokio::test]
        async fn methods_with_every_receiver() {
            struct Repo<T>(T);
            impl<T: Copy> Repo<T> {
                #[rate_limited($($options)*)]
                async fn open(value: T) -> Outcome<Self> { Ok(Self(value)) }
                #[rate_limited($($options)*)]
                async fn get(&self) -> Outcome<&T> { Ok(&self.0) }
                #[rate_limited($($options)*)]
                async fn swap(&mut self, value: T) -> Outcome<T> { Ok(std::mem::replace(&mut self.0, value)) }
                #[rate_limited($($options)*)]
                async fn take(self) -> Outcome<T> { Ok(self.0) }
                #[rate_limited($($options)*)]
                async fn shared(self: Arc<Self>) -> Outcome<T> { Ok(self.0) }
            }
            let mut repo = Repo(1);
            passes_once!(async { Repo::open(5).await.map(|repo| repo.0) }, 5);
            passes_once!(repo.get(), &1);
            passes_once!(repo.swap(2), 1);
            passes_once!(Repo(3).take(), 3);
            passes_once!(Arc::new(Repo(4)).shared(), 4);
        }

        #[tokio::test]
        async fn trait_impls_and_default_methods() {
            trait Export {
                type Failure: From<Error>;
                async fn own(&self) -> Result<u8, Self::Failure>;
                #[rate_limited($($options)*)]
                async fn provided(&self) -> Result<u8, Self::Failure> { Ok(2) }
                #[rate_limited($($options)*)]
                fn sendable(&self) -> impl Future<Output = Outcome<u8>> + Send { async { Ok(3) } }
            }
            impl Export for () {
                type Failure = Error;
                #[rate_limited($($options)*)]
                async fn own(&self) -> Outcome<u8> { Ok(1) }
            }
            passes_once!(().own(), 1);
            passes_once!(().provided(), 2);
            passes_once!(().sendable(), 3);
        }

        #[tokio::test]
        async fn under_async_trait_and_in_a_boxed_future() {
            #[async_trait]
            trait Export: Sync {
                async fn own(&self, pair: (u8, u8), name: &str) -> Outcome<usize>;
                #[rate_limited($($options)*)]
                async fn provided(&self) -> anyhow::Result<u8> { Ok("2".parse()?) }
            }
            #[async_trait]
            impl Export for u8 {
                #[rate_limited($($options)*)]
                async fn own(&self, (a, b): (u8, u8), name: &str) -> Outcome<usize> {
                    Ok(usize::from(self + a + b) + name.len())
                }
            }
            #[rate_limited($($options)*)]
            fn boxed(value: u8) -> Pin<Box<dyn Future<Output = Outcome<u8>> + Send>> {
                Box::pin(async move { Ok(value) })
            }
            let export: &dyn Export = &1_u8;
            passes_once!(export.own((2, 3), "four"), 10);
            passes_once!(export.provided(), 2);
            passes_once!(boxed(3), 3);
        }

        #[tokio::test]
        async fn beside_instrument() {
            #[tracing::instrument(err)]
            #[rate_limited($($options)*)]
            async fn inside(id: u8) -> Outcome<u8> { Ok(id) }
            #[rate_limited($($options)*)]
            #[tracing::instrument(ret)]
            async fn outside(id: u8) -> Outcome<u8> { Ok(id) }
            passes_once!(inside(1), 1);
            passes_once!(outside(2), 2);
        }

        #[tokio::test]
        async fn send_is_neither_needed_nor_lost() {
            #[rate_limited($($options)*)]
            async fn local(value: Rc<u8>) -> Outcome<Rc<u8>> {
                tokio::task::yield_now().await;
                Ok(value)
            }
            #[rate_limited($($options)*)]
            async fn not_sync(value: std::cell::Cell<u8>) -> Outcome<std::cell::Cell<u8>> { Ok(value) }
            #[rate_limited($($options)*)]
            async fn local_result() -> Outcome<Rc<u8>> { Ok(Rc::new(3)) }
            fn sendable<F: Send>(future: F) -> F { future }

            passes_once!(local(Rc::new(1)), Rc::new(1));
            passes_once!(sendable(not_sync(2.into())), 2.into());
            passes_once!(local_result(), Rc::new(3));
        }
    }};
}

with_options!(plain, window = "1m", per_user = 1);
with_options!(settled, window = "1m", per_project = 1, count = "successes", context(project = 7));

#[tokio::test]
async fn a_result_that_is_not_send_leaves_the_future_send() {
    #[rate_limited(window = "1m", per_project = 1, context(project = 7))]
    async fn scoped() -> Outcome<Rc<u8>> {
        Ok(Rc::new(1))
    }
    #[rate_limited(window = "1m", per_user = 1, count = "successes")]
    async fn settled() -> Result<u8, Box<dyn std::error::Error>> {
        Ok(2)
    }
    fn sendable<F: Send>(future: F) -> F {
        future
    }
    passes_once!(sendable(scoped()), Rc::new(1));
    passes_once!(sendable(settled()), 2);
}

#[tokio::test]
async fn a_denied_body_does_not_start_and_an_unpolled_call_is_not_charged() {
    #[rate_limited(window = "1m", per_user = 2)]
    async fn count(runs: &mut u8) -> Outcome<()> {
        *runs += 1;
        Ok(())
    }
    let mut runs = 0;
    as_ada(async {
        drop(count(&mut runs));
        for _ in 0..5 {
            drop(count(&mut runs).await);
        }
    })
    .await;
    assert_eq!(runs, 2);
}

#[tokio::test]
async fn nested_calls_are_each_charged() {
    #[rate_limited(window = "1m", per_user = 3)]
    async fn descend(depth: u8) -> Outcome<u8> {
        Ok(Box::pin(descend(depth + 1)).await.unwrap_or(depth))
    }
    assert_eq!(as_ada(descend(1)).await.unwrap(), 3);
}

#[tokio::test]
async fn a_guard_among_the_arguments_lives_as_long_as_the_body() {
    #[rate_limited(window = "1m", per_project = 1, context(project = 7), count = "errors")]
    async fn holders(_guard: Arc<()>, seen: &Arc<()>) -> Outcome<usize> {
        Ok(Arc::strong_count(seen))
    }
    let shared = Arc::new(());
    assert_eq!(as_ada(holders(Arc::clone(&shared), &shared)).await.unwrap(), 2);
}
