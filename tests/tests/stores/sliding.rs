//! The sliding window.

use std::time::Duration;

use ratelimit_core::{RateContext, policy};
use ratelimit_tests::{Fixture, on_both_stores};

on_both_stores!(one_per_window_admits_the_first_call_only);

async fn one_per_window_admits_the_first_call_only(fx: Fixture) {
    let (policy, anyone) = (policy!(name = "p", window = "10s", global = 1), RateContext::new());
    assert_eq!(fx.admitted(&policy, &anyone, 1).await, 1);
    assert_eq!(fx.denied(&policy, &anyone).await, Some(Duration::from_secs(10)));
}
