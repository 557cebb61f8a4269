//! The fixed window.

use ratelimit_core::policy;
use ratelimit_tests::{Fixture, on_both_stores};

use crate::{ANYONE, HOUR, TICK};

on_both_stores!(a_day_ends_at_midnight_utc, a_refund_does_not_reach_into_the_next_window);

async fn a_day_ends_at_midnight_utc(fx: Fixture) {
    let policy = policy!(name = "p", global = fixed(3, "1d"));
    fx.advance(23 * HOUR);
    assert_eq!(fx.admitted(&policy, ANYONE, 4).await, 3);
    assert_eq!(fx.denied(&policy, ANYONE).await, Some(HOUR));

    fx.advance(HOUR.saturating_sub(TICK));
    assert_eq!(fx.denied(&policy, ANYONE).await, Some(TICK));
    fx.advance(TICK);
    assert_eq!(fx.admitted(&policy, ANYONE, 4).await, 3);
}

async fn a_refund_does_not_reach_into_the_next_window(fx: Fixture) {
    let policy = policy!(name = "p", global = fixed(3, "1h"));
    let permit = fx.limiter.check(&policy, ANYONE).await.unwrap();
    fx.advance(HOUR);
    fx.admitted(&policy, ANYONE, 2).await;
    permit.settle(0).await;
    assert_eq!(fx.remaining(&policy, ANYONE).await, [1]);
}
