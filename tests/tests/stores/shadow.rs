//! Policies that are counted and not enforced.

use ratelimit_core::{Error, policy, rate_limited};
use ratelimit_tests::{Fixture, on_both_stores};

use crate::ANYONE;

on_both_stores!(
    a_shadow_limit_leaves_the_decision_to_the_enforced_one,
    a_shadow_policy_is_charged_as_if_enforced,
    a_shadow_policy_lets_a_missing_field_pass,
);

async fn a_shadow_limit_leaves_the_decision_to_the_enforced_one(fx: Fixture) {
    #[rate_limited(name = "trial", window = "1m", global = 1, shadow)]
    #[rate_limited(name = "enforced", window = "1m", global = 3)]
    async fn export() -> Result<(), Error> {
        Ok(())
    }
    for _ in 0..3 {
        fx.limiter.scope(export()).await.unwrap();
    }
    assert_eq!(fx.limiter.scope(export()).await.unwrap_err().policy(), Some("enforced"));
}

async fn a_shadow_policy_is_charged_as_if_enforced(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", global = 2, global = sliding(9, "1h"), shadow);
    assert_eq!(fx.admitted(&policy, ANYONE, 5).await, 5);
    assert_eq!(fx.remaining(&policy, ANYONE).await, [0, 7]);
}

async fn a_shadow_policy_lets_a_missing_field_pass(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", per_user = 1, shadow);
    assert_eq!(fx.admitted(&policy, ANYONE, 2).await, 2);
}
