//! The metrics, as Prometheus would scrape them.

use std::sync::LazyLock;
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use ratelimit_core::{Limiter, OnStoreFailure, RateContext, policy};
use ratelimit_tests::{Fixture, GENEROUS, Redis, Store, eventually, on_both_stores};

on_both_stores!(decisions_are_counted_by_policy_limit_and_outcome);

/// Tests share it, so each reads series of its own, or only checks that a shared one has grown.
static RECORDER: LazyLock<PrometheusHandle> =
    LazyLock::new(|| PrometheusBuilder::new().install_recorder().unwrap());

fn value(series: &str) -> Option<u64> {
    let scrape = RECORDER.render();
    scrape.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

/// Each of a policy's series of decisions that is above zero, without its name and the `policy` label.
fn decisions(policy: &str) -> Vec<String> {
    let (scrape, start) =
        (RECORDER.render(), format!("ratelimit_decisions_total{{policy=\"{policy}\","));
    let series = scrape.lines().filter_map(|line| line.strip_prefix(&start));
    let series = series.filter(|line| !line.ends_with(" 0"));
    let mut series: Vec<_> = series.map(|line| line.replace(['"', '}'], "")).collect();
    series.sort();
    series
}

#[tokio::test]
async fn a_denial_is_counted_under_its_limits_name_or_its_ban() {
    LazyLock::force(&RECORDER);
    let policy = policy!(
        name = "named",
        per_user = sliding(1, "1m"),
        per_user = ban("1h"),
        global = calendar(2, "year", name = "spend"),
    );
    let limiter = Limiter::builder().clock(&ratelimit_core::ManualClock::new()).build().unwrap();
    for user in ["ada", "ada", "bob", "eve"] {
        drop(limiter.check(&policy, &RateContext::new().user(user)).await);
    }
    let expected = [
        "limit=none,outcome=allowed 2",
        "limit=spend,outcome=denied 1",
        "limit=user:ban,outcome=denied 1",
    ];
    assert_eq!(decisions("named"), expected);
}

async fn decisions_are_counted_by_policy_limit_and_outcome(store: Store) {
    LazyLock::force(&RECORDER);
    let (fx, name) = (Fixture::new(store), format!("counted-{store:?}"));
    let minute = Duration::from_mins(1);
    let policy = ratelimit_core::Policy::builder(&name)
        .per(["user"], ratelimit_core::Limit::sliding(2, minute))
        .per(["project"], ratelimit_core::Limit::fixed(3, minute))
        .build()
        .unwrap();
    let caller = RateContext::new().user("metered-user").project("metered-project");

    assert_eq!(fx.admitted(&policy, &caller, 5).await, 2);
    assert_eq!(fx.admitted(&policy, &caller.clone().user("other"), 2).await, 1);
    assert!(fx.limiter.check(&policy, &RateContext::new()).await.is_err());
    fx.limiter.peek(&policy, &caller).await.unwrap();
    let shadow = format!("[[override]]\npolicy = '{name}'\nmode = 'shadow'");
    fx.limiter.set_overrides(shadow.parse().unwrap());
    assert_eq!(fx.admitted(&policy, &caller.user("third"), 4).await, 4);

    assert_eq!(
        decisions(&name),
        [
            "limit=none,outcome=allowed 3",
            "limit=none,outcome=error 1",
            "limit=project:fixed:1m,outcome=denied 1",
            "limit=project:fixed:1m,outcome=shadow 4",
            "limit=user:sliding:1m,outcome=denied 3",
        ]
    );
    assert!(!RECORDER.render().contains("metered-"));
}

#[tokio::test]
async fn every_outcome_that_can_happen_has_a_series_from_the_first_call() {
    LazyLock::force(&RECORDER);
    let policy = policy!(name = "fresh", window = "1h", global = 9);
    Limiter::memory().check(&policy, &RateContext::new()).await.unwrap();
    let values = |limit| {
        ["allowed", "denied", "shadow", "degraded", "error"].map(|outcome| {
            let labels = format!(r#"policy="fresh",limit="{limit}",outcome="{outcome}""#);
            value(&format!("ratelimit_decisions_total{{{labels}}}"))
        })
    };
    assert_eq!(values("none"), [Some(1), None, Some(0), Some(0), Some(0)]);
    assert_eq!(values("global:sliding:1h"), [None, Some(0), Some(0), Some(0), None]);
    assert_eq!(value("ratelimit_leases_lost_total"), Some(0));
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn an_outage_shows_in_the_breaker_and_as_degraded_decisions() {
    let timed = value("ratelimit_store_latency_seconds_count");
    let mut redis = Redis::start_with("requirepass metered-password");
    let url = redis.url().replace("//", "//:metered-password@");
    let builder = Limiter::builder().redis(url).timeout(GENEROUS);
    let limiter = builder.on_store_failure(OnStoreFailure::Local).build().unwrap();
    let (policy, anyone) =
        (policy!(name = "outage", window = "1h", global = 2), RateContext::new());
    let breaker = format!("ratelimit_breaker_open{{node=\"127.0.0.1:{}\"}}", redis.port());

    limiter.check(&policy, &anyone).await.unwrap();
    assert!(value("ratelimit_store_latency_seconds_count") > timed);
    assert_eq!(value(&breaker), Some(0));

    redis.kill();
    eventually("the breaker opens", async || value(&breaker) == Some(1)).await;
    assert!(limiter.check(&policy, &anyone).await.unwrap().is_degraded());
    assert!(limiter.check(&policy, &anyone).await.unwrap_err().is_degraded());
    assert_eq!(
        decisions("outage"),
        [
            "limit=global:sliding:1h,outcome=degraded 1",
            "limit=none,outcome=allowed 1",
            "limit=none,outcome=degraded 1",
        ]
    );

    redis.restart();
    eventually("the breaker closes", async || value(&breaker) == Some(0)).await;
    assert!(!RECORDER.render().contains("metered-"));
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn store_errors_are_counted_by_kind() {
    let errors = |kind| value(&format!("ratelimit_store_errors_total{{kind=\"{kind}\"}}"));
    let (refused, timeouts) = (errors("refused"), errors("timeout"));
    let redis = Redis::start();
    let limiter = Limiter::redis(redis.url()).unwrap();
    let (policy, anyone) =
        (policy!(name = "errors", window = "1h", global = 99), RateContext::new());
    let is_healthy = async || limiter.health().await.is_healthy();

    eventually("Redis answers", is_healthy).await;
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert!(limiter.check(&policy, &anyone).await.unwrap().is_degraded());
    eventually("the refusal is counted", async || errors("refused") > refused).await;

    redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
    eventually("Redis answers again", is_healthy).await;
    redis.freeze();
    assert!(limiter.check(&policy, &anyone).await.unwrap().is_degraded());
    eventually("the silence is counted", async || errors("timeout") > timeouts).await;
    for cause in ["refused", "timeout"] {
        assert!(value(&format!("ratelimit_degraded_total{{cause=\"{cause}\"}}")) > Some(0));
    }
}

#[tokio::test]
async fn evictions_are_counted() {
    LazyLock::force(&RECORDER);
    let fx = Fixture::with(Store::Memory, Limiter::builder().max_counters(100));
    let policy = policy!(name = "evicted", window = "1h", per_user = 10);
    for user in 0..1000 {
        assert_eq!(fx.admitted(&policy, &RateContext::new().user(user), 1).await, 1);
    }
    let evictions = fx.limiter.health().await.evictions();
    assert!(evictions > 0);
    assert_eq!(value("ratelimit_evictions_total"), Some(evictions));
}

/// The gauges are the process's, so this reads them from a copy of it that runs no other test.
#[tokio::test]
async fn overrides_that_are_unmatched_or_stale_show_in_gauges() {
    const NAME: &str = "metrics::overrides_that_are_unmatched_or_stale_show_in_gauges";
    if !std::env::args().any(|argument| argument == NAME) {
        let mut alone = tokio::process::Command::new(std::env::current_exe().unwrap());
        let output = alone.args(["--exact", NAME]).output().await.unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
        return;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[[exempt]]\nusers = ['ada', 'bob']").unwrap();
    let limiter = Limiter::builder().overrides_file(file.path()).build().unwrap();
    let gauges = || ["ratelimit_overrides_unmatched", "ratelimit_overrides_stale"].map(value);
    eventually("both are unmatched", async || gauges() == [Some(2), Some(0)]).await;

    let policy = policy!(name = "gauged", window = "1h", per_user = 1);
    limiter.check(&policy, &RateContext::new().user("ada")).await.unwrap();
    std::fs::write(&file, "[[exempt]").unwrap();
    eventually("one has matched, and the file is bad", async || gauges() == [Some(1), Some(1)])
        .await;
}
