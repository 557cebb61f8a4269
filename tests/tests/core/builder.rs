//! Policies and limiters made from configuration.

use std::time::Duration;

use ratelimit_core::{Count, Limit, Limiter, Period, Policy, PolicyBuilder, RateContext};

const HOUR: Duration = Duration::from_hours(1);

fn named() -> PolicyBuilder {
    Policy::builder("p")
}

#[tokio::test]
async fn a_built_policy_has_the_options_of_the_macro() {
    let policy = named()
        .per(["user"], Limit::fixed(10, HOUR))
        .global(Limit::bucket(1, HOUR).burst(20).cost(5))
        .global(Limit::sliding(None::<u8>, HOUR))
        .cost(2)
        .count(Count::Errors)
        .build()
        .unwrap();
    let (limiter, ada) = (Limiter::memory(), RateContext::new().user("ada"));
    let permit = limiter.check(&policy, &ada).await.unwrap();
    assert!(permit.limits().iter().map(ratelimit_core::LimitStatus::remaining).eq([8, 15]));
    permit.finish(&Ok::<(), ()>(())).await;
    let usage = limiter.peek(&policy, &ada).await.unwrap();
    assert!(usage.limits().iter().map(ratelimit_core::LimitStatus::remaining).eq([8, 20]));
}

#[test]
fn each_mistake_in_a_policy_is_named_with_its_remedy() {
    let one = || Limit::sliding(1, HOUR);
    for (builder, message) in [
        (
            Policy::builder("a b").global(one()),
            "is not a valid name: use one or more letters, digits and `_.:-`",
        ),
        (named(), "it has 0 limits: give it 1 to 16"),
        (
            (0..17).fold(named(), |policy, n| policy.per([format!("f{n}")], one())),
            "it has 17 limits: give it 1 to 16",
        ),
        (
            named().global(one()).global(one()),
            "two limits have the id `global:sliding:1h`: remove one",
        ),
        (
            named().per(["a:b"], one()),
            "is not a valid field name: use ASCII letters, digits and `_`",
        ),
        (
            named().global(Limit::fixed(1, Duration::ZERO)),
            "use whole milliseconds from 1ms to 366d",
        ),
        (named().global(Limit::fixed(1, Duration::MAX)), "use whole milliseconds from 1ms to 366d"),
        (
            named().global(Limit::fixed(-1, HOUR)),
            "has a number out of range: use 0 to 1000000000000",
        ),
        (named().global(Limit::concurrent(1001)), "has a number out of range: use 0 to 1000"),
        (named().global(one().burst(2)), "has a burst, which only a bucket can have"),
        (named().global(Limit::concurrent(1).cost(2)), "counts each call once: remove its cost"),
        (named().per(["a"], Limit::distinct("a", 1, HOUR)), "count another field"),
        (named().global(one().name("a b")), "use letters, digits, `_` and `-`"),
        (
            named().global(one().name("a")).per(["ip"], one().name("a")),
            "two limits have the id `a`: remove one",
        ),
        (
            named().global(one().zone("UTC")),
            "has a zone or an anchor, which only a calendar can have",
        ),
        (
            named().global(Limit::calendar(1, Period::Day).zone("CEST")),
            "give an IANA name, such as \"Europe/Berlin\"",
        ),
        (named().global(Limit::ban([HOUR])), "give it no steps, and start it by hand"),
        (named().per(["ip"], Limit::ban([])), "has 0 steps: give it 1 to 16"),
        (
            named().per(["ip"], Limit::ban([Duration::ZERO])),
            "is not a valid step: use whole milliseconds from 1ms to 366d",
        ),
        (named().per(["ip"], Limit::ban([HOUR]).cost(2)), "counts nothing: remove its cost"),
        (
            named().global(Limit::bucket(1, HOUR)).prefetch(),
            "cannot be prefetched: remove `prefetch`, or move that limit to another policy",
        ),
        (named().global(one()).cost(-1), "its cost is out of range: use 0 to 1000000000000"),
        (named().global(one()).wait(Duration::MAX), "its wait is out of range: use at most 366d"),
        (named().global(one()).partition_by("org"), "`global:sliding:1h` must name that field"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.starts_with("policy \"") && error.ends_with(message), "{error}");
    }
}

#[test]
fn each_mistake_in_a_limiter_is_named() {
    let redis = || Limiter::builder().redis("redis://127.0.0.1:1");
    for (builder, setting) in [
        (Limiter::builder().max_counters(0), "max_counters: "),
        (Limiter::builder().ipv6_prefix(0), "ipv6_prefix: "),
        (Limiter::builder().redis("localhost"), "the Redis URL: "),
        (redis().prefix("{a}"), "prefix: "),
        (redis().timeout(Duration::ZERO), "timeout: "),
        (redis().timeout(Duration::MAX), "timeout: "),
        (redis().tls_authorities("junk"), "TLS for Redis: "),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.starts_with(setting), "{error}");
    }
}
