//! The process's own limiter. Each scenario needs a process to itself, so the test runs itself again.

use ratelimit_core::{Error, Limiter, rate_limited};

#[rate_limited(window = "1m", global = 1)]
async fn export() -> Result<(), Error> {
    Ok(())
}

/// In the test runner, runs `scenario` in a child with this `RATE_LIMIT_MODE`. In the child, runs it.
async fn alone(mode: &str, scenario: impl Future<Output = ()>) {
    const MARK: &str = "RATELIMIT_TEST_CHILD";
    if std::env::var_os(MARK).is_some() {
        return scenario.await;
    }
    let child = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .envs([(MARK, "1"), ("RATE_LIMIT_MODE", mode)])
        .output()
        .unwrap();
    let output = String::from_utf8_lossy(&child.stdout);
    assert!(output.contains("1 passed"), "{output}");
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
