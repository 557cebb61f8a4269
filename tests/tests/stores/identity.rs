//! Which calls share a counter.

use std::net::IpAddr;

use ratelimit_core::{Limit, Limiter, Policy, RateContext, for_context, policy};
use ratelimit_tests::{Fixture, Store, on_both_stores};

use crate::{ANYONE, MINUTE, user};

on_both_stores!(
    values_cannot_run_into_each_other,
    a_number_and_its_text_are_one_value,
    ipv6_is_grouped_by_network_and_mapped_addresses_are_ipv4,
    the_ipv6_prefix_can_be_set,
    the_client_is_the_user_and_else_the_address,
    an_absent_field_drops_its_limits_and_an_unset_one_is_an_error,
    policies_with_one_name_share_the_limits_whose_ids_match,
    long_values_are_told_apart,
    calls_in_scope_share_with_direct_calls_and_still_need_their_fields,
);

fn from(address: &str) -> RateContext {
    RateContext::new().ip(address.parse::<IpAddr>().unwrap())
}

/// Whether each context, in turn, is admitted.
async fn each<const N: usize>(
    fx: &Fixture,
    policy: &Policy,
    contexts: [RateContext; N],
) -> Vec<bool> {
    let mut answers = Vec::new();
    for context in contexts {
        let call = fx.limiter.scope(context.scope(for_context(policy, async {}))).await;
        answers.push(call.inspect_err(|error| assert!(error.is_limited(), "{error}")).is_ok());
    }
    answers
}

async fn values_cannot_run_into_each_other(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", per(a, b) = 1);
    let pairs = [
        ("x:y", "z"),
        ("x", "y:z"),
        ("x,b=y", "z"),
        ("x", "y,b=z"),
        ("", "xy"),
        ("xy", ""),
        ("x\0", "y"),
        ("x", "y"),
    ];
    let contexts = pairs.map(|(a, b)| RateContext::new().with("a", a).with("b", b));
    assert_eq!(each(&fx, &policy, contexts.clone()).await, [true; 8]);
    assert_eq!(each(&fx, &policy, contexts).await, [false; 8]);
}

async fn a_number_and_its_text_are_one_value(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", per_user = 1);
    let contexts = [RateContext::new().user(7), user("7"), user("07"), user("Ada"), user("ada")];
    assert_eq!(each(&fx, &policy, contexts).await, [true, false, true, true, true]);
}

async fn ipv6_is_grouped_by_network_and_mapped_addresses_are_ipv4(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", per_ip = 1);
    let v6 = ["2001:db8::1", "2001:db8::2", "2001:db8:0:1::1"];
    assert_eq!(each(&fx, &policy, v6.map(from)).await, [true, false, true]);
    let v4 = ["192.0.2.1", "::ffff:192.0.2.1", "::ffff:192.0.2.2"];
    assert_eq!(each(&fx, &policy, v4.map(from)).await, [true, false, true]);
    assert_eq!(each(&fx, &policy, [RateContext::new().ip("2001:DB8::3")]).await, [false]);
}

async fn the_ipv6_prefix_can_be_set(store: Store) {
    let fx = Fixture::with(store, Limiter::builder().ipv6_prefix(48));
    let policy = policy!(name = "p", window = "1m", per_client_id = 1);
    let addresses = ["2001:db8::1", "2001:db8:0:1::1", "2001:db8:1::1"];
    assert_eq!(each(&fx, &policy, addresses.map(from)).await, [true, false, true]);
}

async fn the_client_is_the_user_and_else_the_address(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", per_client_id = 1);
    let office = || from("192.0.2.1");
    let first = [
        office(),
        office().user("ada"),
        user("192.0.2.1"),
        user("ip=192.0.2.1"),
        user("ada").client_id("app"),
    ];
    assert_eq!(each(&fx, &policy, first).await, [true; 5]);
    let again =
        [office().user(None::<&str>), from("192.0.2.2").user("ada"), user("bob").client_id("app")];
    assert_eq!(each(&fx, &policy, again).await, [false; 3]);
}

async fn an_absent_field_drops_its_limits_and_an_unset_one_is_an_error(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", per_user = 1, global = 3);
    let error = fx.limiter.check(&policy, ANYONE).await.unwrap_err();
    assert!(error.is_missing_context() && !error.is_limited(), "{error}");
    assert_eq!(fx.admitted(&policy, &RateContext::new().user(None::<u64>), 5).await, 3);
}

async fn policies_with_one_name_share_the_limits_whose_ids_match(fx: Fixture) {
    let web = policy!(name = "export", window = "1m", per(a, b) = 3, global = 9);
    let api = Policy::builder("export").per(["b", "a"], Limit::sliding(3, MINUTE)).build().unwrap();
    let other = policy!(name = "import", window = "60s", per(a, b) = 3);
    let context = RateContext::new().with("a", 1).with("b", 2);
    assert_eq!(fx.admitted(&web, &context, 2).await, 2);
    assert_eq!(fx.admitted(&api, &context, 2).await, 1);
    assert_eq!(fx.remaining(&web, &context).await, [0, 7]);
    assert_eq!(fx.remaining(&other, &context).await, [3]);
}

async fn long_values_are_told_apart(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", per_user = 1);
    for length in [22, 23, 63, 64, 1 << 20] {
        let ending = |last| user(&format!("{}{last}", "x".repeat(length)));
        assert_eq!(each(&fx, &policy, ['a', 'b', 'a'].map(ending)).await, [true, true, false]);
    }
    assert!(fx.redis.is_none_or(|redis| redis.keys().iter().all(|key| key.len() < 100)));
}

async fn calls_in_scope_share_with_direct_calls_and_still_need_their_fields(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", per_client_id = 4, global = 99);
    assert_eq!(fx.admitted(&policy, &from("2001:db8::1"), 1).await, 1);
    let neighbours = ["2001:db8::2", "2001:db8::3", "2001:db8::4", "2001:db8::5"];
    assert_eq!(each(&fx, &policy, neighbours.map(from)).await, [true, true, true, false]);
    let lost = fx.limiter.scope(for_context(&policy, async {})).await;
    assert!(lost.unwrap_err().is_missing_context());
    assert_eq!(fx.remaining(&policy, &user("ada")).await, [4, 95]);
}
