//! Waiting for what takes real time, without assuming a fast machine.

use std::time::{Duration, Instant};

/// A deadline that only a hang can miss.
pub const GENEROUS: Duration = Duration::from_secs(30);

const PAUSE: Duration = Duration::from_millis(10);

/// Tries `condition` until it holds, and gives how long that took. `what` names it for the failure.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) -> Duration {
    let started = Instant::now();
    while !condition().await {
        assert!(started.elapsed() < GENEROUS, "gave up waiting until {what}");
        tokio::time::sleep(PAUSE).await;
    }
    started.elapsed()
}

/// [`eventually`], for setting servers up outside a runtime.
pub(crate) fn block_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < GENEROUS, "gave up waiting until {what}");
        std::thread::sleep(PAUSE);
    }
}
