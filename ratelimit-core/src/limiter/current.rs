//! Which limiter a call uses: the one in scope, else the installed one, else the environment's.

use std::sync::OnceLock;

use super::decision::refuse;
use super::limiter::Limiter;
use super::pending::PendingDecision;
use crate::permit::{Ending, Permit};
use crate::policy::Call;
use crate::{ConfigError, Error, Policy, RateContext};

tokio::task_local! {
    pub(super) static SCOPED: Limiter;
}

static INSTALLED: OnceLock<Limiter> = OnceLock::new();
static FROM_ENV: OnceLock<Limiter> = OnceLock::new();

/// Asks the current limiter about a call, in the current context with `fields` laid over it.
///
/// This is where the attribute's expansion enters the core.
#[doc(hidden)]
pub fn decide(call: &Call<'_>, fields: Option<&RateContext>) -> PendingDecision {
    let decision = Limiter::with_current(
        #[inline(always)]
        |limiter| match limiter.engine_for(call.definition) {
            None => PendingDecision::ready(Ok(Permit::EMPTY)),
            Some(engine) => RateContext::with_current(fields, |context| engine.run(call, context)),
        },
    );
    decision.unwrap_or_else(|error| {
        PendingDecision::ready(
            refuse(call.definition, &call.options, error.into()).map(|()| Permit::EMPTY),
        )
    })
}

/// Runs `future` if the policy admits a call in the current context, and holds any slot meanwhile.
///
/// The charge stands whatever the future gives. To settle it, use [`Limiter::check`] and its [`Permit`].
///
/// ```
/// # use ratelimit_core::{Limiter, Policy, RateContext, for_context, policy};
/// static EMAIL: Policy = policy!(name = "email", window = "1h", per_user = 1);
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// # Limiter::memory().scope(RateContext::new().user("ada").scope(async {
/// assert_eq!(for_context(&EMAIL, async { "sent" }).await.unwrap(), "sent");
/// assert!(for_context(&EMAIL, async { "sent" }).await.is_err());
/// # })).await }
/// ```
///
/// # Errors
///
/// As for [`Limiter::check`], and if there is no limiter.
pub async fn for_context<F: IntoFuture>(policy: &Policy, future: F) -> Result<F::Output, Error> {
    let permit = decide(&policy.call(), None).await?;
    let output = future.await;
    permit.close(Ending::Unknown).await;
    Ok(output)
}

impl Limiter {
    /// Makes this the process's limiter. Call it once, at start-up.
    ///
    /// On Redis it starts to connect in the background, to have the shared overrides by its first call.
    ///
    /// # Errors
    ///
    /// If a limiter is already installed.
    pub fn install(&self) -> Result<(), ConfigError> {
        INSTALLED.set(self.clone()).map_err(|_| {
            let remedy = "for another one, as in a test, use `Limiter::scope`";
            ConfigError::new("install", format!("a limiter is already installed: {remedy}"))
        })?;
        #[cfg(feature = "redis")]
        if let Some(fleet) = self.engine.as_ref().and_then(|engine| engine.fleet.as_ref()) {
            fleet.start();
        }
        Ok(())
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
    fn with_current<T>(read: impl Fn(&Self) -> T) -> Result<T, ConfigError> {
        if let Ok(output) = SCOPED.try_with(&read) {
            return Ok(output);
        }
        Ok(read(INSTALLED.get().map_or_else(from_environment, Ok)?))
    }
}

#[cold]
fn from_environment() -> Result<&'static Limiter, ConfigError> {
    if let Some(limiter) = FROM_ENV.get() {
        return Ok(limiter);
    }
    let limiter = Limiter::from_env().map_err(|error| {
        let remedy = "no limiter is installed, so call `Limiter::install` at start-up or \
                      correct the environment";
        ConfigError::new(remedy, error)
    })?;
    Ok(FROM_ENV.get_or_init(|| limiter))
}
