//! Where a limiter gets the time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

use crate::background;
use crate::time::{Micros, SECOND, micros, since_epoch, system_time};

/// A clock that moves only when told to, for tests. Clones share one time.
///
/// ```
/// # use std::time::Duration;
/// # use ratelimit_core::{Limiter, ManualClock, RateContext, policy};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), ratelimit_core::Error> {
/// let clock = ManualClock::new();
/// let limiter = Limiter::builder().clock(&clock).build()?;
/// let (hourly, anyone) = (policy!(name = "report", window = "1h", global = 1), RateContext::new());
///
/// limiter.check(&hourly, &anyone).await?;
/// assert!(limiter.check(&hourly, &anyone).await.is_err());
/// clock.advance(Duration::from_secs(3600));
/// assert!(limiter.check(&hourly, &anyone).await.is_ok());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(watch::Sender<ManualTime>);

#[derive(Clone, Copy, Debug)]
struct ManualTime {
    wall: Micros,
    /// The total of its moves forward.
    steady: Micros,
}

impl ManualClock {
    /// The stored format holds instants below 2^53 µs, and they have waits added to them.
    pub(crate) const LATEST: Micros = 1 << 52;

    /// A clock that stands at midnight UTC on 1 January 2030.
    #[must_use]
    pub fn new() -> Self {
        Self(watch::Sender::new(ManualTime { wall: 1_893_456_000 * SECOND, steady: 0 }))
    }

    /// Moves the clock forward, and wakes the calls that were waiting for that time.
    pub fn advance(&self, by: Duration) {
        self.move_to(|wall| wall.saturating_add(micros(by)));
    }

    /// Puts the clock at `time`, which may be in its past. It stays within the years 1970 to 2112.
    pub fn set(&self, time: SystemTime) {
        self.move_to(|_| since_epoch(time));
    }

    /// The time that the clock stands at.
    #[must_use]
    pub fn now(&self) -> SystemTime {
        system_time(self.time().wall)
    }

    fn move_to(&self, new: impl FnOnce(Micros) -> Micros) {
        self.0.send_modify(|time| {
            let wall = new(time.wall).min(Self::LATEST);
            *time = ManualTime { wall, steady: time.steady + wall.saturating_sub(time.wall) };
        });
    }

    #[inline(never)]
    fn time(&self) -> ManualTime {
        *self.0.borrow()
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

/// Tells two times: the wall clock's, which counters are dated by, and one that never steps.
#[derive(Clone, Debug, Default)]
pub(crate) enum Clock {
    #[default]
    System,
    /// The system's, ahead by the sleeps that tokio has skipped because a test paused its time.
    Skipping(Arc<AtomicU64>),
    Manual(ManualClock),
}

impl Clock {
    /// Returns this clock for a limiter whose counters no other process sees, so that it may skip.
    pub(crate) fn unshared(&self) -> Self {
        if let Self::System = self { Self::Skipping(Arc::default()) } else { self.clone() }
    }

    /// Returns a time to measure spans with. It never goes back, and its start means nothing.
    #[inline]
    pub(crate) fn now(&self) -> Micros {
        static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
        match self {
            Self::System => micros(STARTED.elapsed()),
            Self::Skipping(skipped) => micros(STARTED.elapsed()) + skipped.load(Relaxed),
            Self::Manual(clock) => clock.time().steady,
        }
    }

    /// Returns the time since the Unix epoch. It goes on through a suspend, and may step either way.
    #[inline(always)]
    pub(crate) fn wall(&self) -> Micros {
        match self {
            Self::System => since_epoch(SystemTime::now()),
            Self::Skipping(skipped) => since_epoch(SystemTime::now()) + skipped.load(Relaxed),
            Self::Manual(clock) => clock.time().wall,
        }
    }

    /// Sleeps until [`now`](Self::now) is `time`.
    pub(crate) async fn sleep_until(&self, time: Micros) {
        if let Self::Manual(clock) = self {
            return drop(clock.0.subscribe().wait_for(|now| now.steady >= time).await);
        }
        let left = || Duration::from_micros(time.saturating_sub(self.now()));
        // A thread that blocks on a check may have no runtime, and so no timers of its own.
        if tokio::runtime::Handle::try_current().is_err()
            && let Ok(runtime) = background::runtime()
        {
            return drop(background::timeout(runtime, left(), std::future::pending::<()>()).await);
        }
        tokio::time::sleep(left()).await;
        // Only while tokio's time is paused does a sleep end early.
        if let Self::Skipping(skipped) = self {
            skipped.fetch_max(time.saturating_sub(Self::System.now()), Relaxed);
        } else if !left().is_zero()
            && let Ok(runtime) = background::runtime()
        {
            static WARNED: std::sync::Once = std::sync::Once::new();
            WARNED.call_once(|| {
                crate::log::warning!(
                    "tokio's time is paused and Redis's is not, so `wait` sleeps in real time: \
                     to move time in a test, use a `ManualClock` with `client_time`"
                );
            });
            drop(background::timeout(runtime, left(), std::future::pending::<()>()).await);
        }
    }
}
