//! Which limiter a call uses: the one in scope, else the installed one, else the environment's.

use std::sync::OnceLock;

use super::Limiter;
use crate::ConfigError;

tokio::task_local! {
    pub(super) static SCOPED: Limiter;
}

static INSTALLED: OnceLock<Limiter> = OnceLock::new();
static FROM_ENV: OnceLock<Limiter> = OnceLock::new();

impl Limiter {
    /// Makes this the process's limiter. Call it once, at start-up.
    ///
    /// # Errors
    ///
    /// If a limiter is already installed.
    pub fn install(&self) -> Result<(), ConfigError> {
        INSTALLED.set(self.clone()).map_err(|_| {
            ConfigError::new("install", "a limiter is already installed: for another one, as in a test, use `Limiter::scope`")
        })
    }

    /// Runs `future` with this limiter in place of the process's, which keeps parallel tests apart.
    pub fn scope<F: IntoFuture>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPED.scope(self.clone(), future.into_future())
    }

    /// The limiter that a rate-limited function would use here.
    ///
    /// # Errors
    ///
    /// If none is in scope or installed, and [`from_env`](Self::from_env) fails.
    pub fn current() -> Result<Self, ConfigError> {
        Self::with_current(Self::clone)
    }

    /// Shows `read` the current limiter, without the cost of a clone.
    #[inline]
    pub(super) fn with_current<T>(read: impl Fn(&Self) -> T) -> Result<T, ConfigError> {
        if let Ok(output) = SCOPED.try_with(&read) {
            return Ok(output);
        }
        Ok(read(INSTALLED.get().map_or_else(fallback, Ok)?))
    }
}

#[cold]
fn fallback() -> Result<&'static Limiter, ConfigError> {
    if let Some(limiter) = FROM_ENV.get() {
        return Ok(limiter);
    }
    let limiter = Limiter::from_env().map_err(|error| {
        let remedy = "no limiter is installed, so call `Limiter::install` at start-up or correct the environment";
        ConfigError::new(remedy, error)
    })?;
    Ok(FROM_ENV.get_or_init(|| limiter))
}
