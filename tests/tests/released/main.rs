//! Today's build and the released one on one Redis, under the released ACL, as in a rolling deploy.
//!
//! The first test to run compiles the released commit, which must be in this clone's history, into
//! the user's cache.
//!
//! To add a scenario, write a `fn(Order)` and name it in `in_both_orders!`. For a feature that the
//! release lacks, make a `Limiter` in the test itself, on `Deployment::url`.

/// Makes two tests of each named `fn(Order)`, so that each build reads what the other wrote.
macro_rules! in_both_orders {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            #[test]
            fn released_first() {
                super::$scenario($crate::deployment::Order::ReleasedFirst);
            }

            #[test]
            fn today_first() {
                super::$scenario($crate::deployment::Order::TodayFirst);
            }
        }
    )+};
}

mod call;
mod command_line;
mod counters;
mod deployment;
mod peer;
mod prefetch;
mod quotas;
mod recorded;
mod values;
