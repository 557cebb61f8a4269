//! The process's own limiter. Each scenario needs a process to itself, so the test runs itself again.

use ratelimit_core::{Error, Limiter, RateContext, policy, rate_limited};
use ratelimit_tests::{GENEROUS, Logs, Port};

#[rate_limited(window = "1m", global = 1)]
async fn export() -> Result<(), Error> {
    Ok(())
}

/// In the test runner, runs `scenario` in a child with this `RATE_LIMIT_MODE`. In the child, runs it.
async fn alone(mode: &str, scenario: impl Future<Output = ()>) {
    alone_with(("RATE_LIMIT_MODE", mode), scenario).await;
}

/// The same with any variable. In the test runner, it returns the child's standard error.
async fn alone_with(variable: (&str, &str), scenario: impl Future<Output = ()>) -> Option<String> {
    const MARK: &str = "RATELIMIT_TEST_CHILD";
    if std::env::var_os(MARK).is_some() {
        scenario.await;
        return None;
    }
    let child = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .envs([(MARK, "1"), variable])
        .output()
        .unwrap();
    let output = String::from_utf8_lossy(&child.stdout);
    assert!(output.contains("1 passed"), "{output}");
    Some(String::from_utf8(child.stderr).unwrap())
}

#[tokio::test]
async fn without_a_limiter_a_call_fails_with_the_remedy_until_one_is_installed() {
    alone("", async {
        assert_eq!(
            export().await.unwrap_err().to_string(),
            "no limiter is installed, so call `Limiter::install` at start-up or correct the environment: \
             RATE_LIMIT_MODE: it is not set: set it to `redis`, `memory` or `disabled`"
        );
        Limiter::memory().install().unwrap();
        assert!(Limiter::disabled().install().unwrap_err().to_string().contains("already installed"));
        export().await.unwrap();
        assert!(export().await.unwrap_err().is_limited());
        Limiter::memory().scope(export()).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn the_environment_can_turn_limits_off_with_no_edit() {
    alone("disabled", async { assert!(export().await.is_ok() && export().await.is_ok()) }).await;
}

#[tokio::test]
async fn the_environments_limiter_keeps_its_counters() {
    alone("memory", async { assert!(export().await.is_ok() && export().await.is_err()) }).await;
}

/// Makes two calls, of which one is denied, with nothing at Redis's port.
async fn lose_redis() {
    let port = Port::reserve();
    let limiter = Limiter::builder().redis(format!("redis://127.0.0.1:{}", port.number()));
    let limiter = limiter.timeout(GENEROUS).build().unwrap();
    limiter.scope(export()).await.unwrap();
    limiter.scope(export()).await.unwrap_err();
}

#[tokio::test]
async fn without_a_subscriber_warnings_and_errors_reach_standard_error() {
    let Some(printed) = alone_with(("RATE_LIMIT_MODE", ""), lose_redis()).await else { return };
    for start in [
        "ERROR ratelimit_core: Redis is failing, so rate limits are degraded node=\"127.0.0.1:",
        "WARN ratelimit_core: a rate-limited call was degraded: ",
    ] {
        assert!(printed.lines().any(|line| line.starts_with(start)), "{printed}");
    }
    assert!(!printed.contains("rate limit exceeded"), "{printed}");
}

#[tokio::test]
async fn with_a_subscriber_nothing_else_is_printed() {
    let printed = alone_with(("RATE_LIMIT_MODE", ""), async {
        let logs = Logs::capture();
        lose_redis().await;
        assert_eq!(logs.with("Redis is failing, so").len(), 1);
    });
    assert_eq!(printed.await.unwrap_or_default(), "");
}

#[tokio::test]
async fn zones_are_the_same_on_a_host_whose_database_has_other_names() {
    // This is a zone that is always at UTC, in the first version of the format.
    let zone = [&b"TZif"[..], &[0; 35], &[1, 0, 0, 0, 4], &[0; 6], b"UTC\0"].concat();
    let database = tempfile::tempdir().unwrap();
    for name in ["Japan", "localtime", "posixrules"] {
        std::fs::write(database.path().join(name), &zone).unwrap();
    }
    alone_with(("TZDIR", database.path().to_str().unwrap()), async {
        // The clock starts at midnight UTC, in January.
        let limiter = Limiter::builder().clock(&ratelimit_core::ManualClock::new());
        let limiter = limiter.build().unwrap();
        let hours_to_midnight = async |zone: &str| {
            let policy = policy!(name = "p", per_user = calendar(1, "day", zone = zone));
            let caller = RateContext::new().user(zone);
            limiter.check(&policy, &caller).await?;
            let wait = limiter.check(&policy, &caller).await.unwrap_err().retry_after();
            Ok::<_, Error>(wait.unwrap().as_secs() / 3600)
        };
        assert_eq!(hours_to_midnight("US/Pacific").await.unwrap(), 8);
        assert_eq!(hours_to_midnight("Europe/Kiev").await.unwrap(), 22);
        assert_eq!(hours_to_midnight("Japan").await.unwrap(), 24, "the host's rules come first");
        for zone in ["localtime", "posixrules"] {
            let error = hours_to_midnight(zone).await.unwrap_err().to_string();
            assert!(error.contains("unknown time zone"), "{error}");
        }
    })
    .await;
}
