//! The limiter, and what it can be asked directly.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::engine::{Dormant, Engine, Mode};
use super::plan::{Plan, Purpose};
use crate::error::{Error, Reason};
use crate::grammar::MAX_MILLIS;
use crate::permit::Backend;
use crate::policy::{Call, Definition};
use crate::store::{Action, Decision};
use crate::time::{MILLISECOND, micros};
use crate::{Health, Permit, Policy, RateContext, Usage};

/// Keeps the counters, and decides calls against them.
///
/// Make one at start-up and [`install`](Self::install) it. Making one connects to nothing and needs
/// no runtime. Clones are cheap, and share their counters.
///
/// ```
/// # use ratelimit_core::{Limiter, RateContext, policy};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), ratelimit_core::Error> {
/// let limiter = Limiter::memory();
/// let (search, ada) = (policy!(name = "search", window = "1m", per_user = 30), RateContext::new().user("ada"));
///
/// limiter.check(&search, &ada).await?;
/// assert_eq!(limiter.peek(&search, &ada).await?.remaining(), Some(29));
///
/// limiter.reset(&search, &ada).await?;
/// assert_eq!(limiter.peek(&search, &ada).await?.remaining(), Some(30));
/// # Ok(()) }
/// ```
pub struct Limiter {
    /// This is `None` when the limiter is disabled.
    pub(super) engine: Option<Arc<Engine>>,
    /// This is made when a disabled limiter is first cloned or asked for its meter.
    pub(super) dormant: OnceLock<Arc<Dormant>>,
}

impl Clone for Limiter {
    fn clone(&self) -> Self {
        let dormant = self
            .engine
            .as_ref()
            .map_or_else(|| Arc::clone(self.dormant()).into(), |_| OnceLock::new());
        Self { engine: self.engine.clone(), dormant }
    }
}

impl Limiter {
    /// A limiter that runs every body, and needs no context. Its [`meter`](Self::meter) still has events.
    #[must_use]
    pub const fn disabled() -> Self {
        Self { engine: None, dormant: OnceLock::new() }
    }

    pub(super) fn of(engine: Engine) -> Self {
        Self { engine: Some(Arc::new(engine)), dormant: OnceLock::new() }
    }

    pub(super) fn dormant(&self) -> &Arc<Dormant> {
        self.dormant.get_or_init(Arc::default)
    }

    /// Returns the engine that has a part in this policy's calls, if any has.
    #[inline]
    pub(super) fn engine_for(&self, policy: &Definition) -> Option<&Arc<Engine>> {
        self.engine.as_ref().or_else(|| self.meter_engine().filter(|_| policy.description.metered))
    }

    #[inline]
    fn meter_engine(&self) -> Option<&Arc<Engine>> {
        self.engine.as_ref().or_else(|| self.dormant.get()?.engine.get())
    }

    /// Charges one call to every limit of the policy, or to none.
    ///
    /// Only `context` is read, not the context in scope.
    ///
    /// # Errors
    ///
    /// If the call is over a limit, a field is missing, a number is invalid, or the store cannot
    /// decide: it has failed and the failure mode is `deny`, or the call is shed.
    pub async fn check(&self, policy: &Policy, context: &RateContext) -> Result<Permit, Error> {
        let call = policy.call();
        let Some(engine) = self.engine_for(call.definition) else { return Ok(Permit::EMPTY) };
        engine.run(&Call { options: call.options.direct(), ..call }, context.into()).await
    }

    /// Like [`check`](Self::check), for a caller that needs its answer within `longest`.
    ///
    /// It gives no permit, so the charge stands and no slot is held. It ignores the policy's `wait`.
    /// A call that Redis has not decided by then is shed, as from a backlog: it
    /// runs under `allow` or in shadow mode, and is otherwise [unavailable](Error::is_unavailable).
    ///
    /// # Errors
    ///
    /// As for `check`.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime that has timers.
    pub async fn check_within(
        &self,
        policy: &Policy,
        context: &RateContext,
        longest: Duration,
    ) -> Result<(), Error> {
        let call = policy.call();
        let Some(engine) = self.engine_for(call.definition) else { return Ok(()) };
        let call = &Call { options: call.options.wait_millis(0), ..call };
        if let Ok(decision) = tokio::time::timeout(longest, engine.run(call, context.into())).await
        {
            return decision.map(Permit::release);
        }
        Box::pin(engine.shed(call, context)).await.map(Permit::release)
    }

    /// Reads where the caller stands with each limit, exhausted or not, and charges nothing.
    ///
    /// # Errors
    ///
    /// If a field is missing, a number is invalid, or the store cannot answer and the failure mode
    /// is `deny`.
    pub async fn peek(&self, policy: &Policy, context: &RateContext) -> Result<Usage, Error> {
        self.peek_call(policy.call(), context).await.map(|(usage, _)| usage)
    }

    /// Also returns whether the policy is in shadow mode for this caller.
    pub(crate) async fn peek_call(
        &self,
        call: Call<'_>,
        context: &RateContext,
    ) -> Result<(Usage, bool), Error> {
        match self.ask(call, context, Purpose::Peek, Action::Peek).await {
            Ok((plan, Decision { balances, degraded, .. })) => {
                let now = self.engine.as_ref().map_or(0, |engine| engine.moment().date());
                let limits = plan.statuses(call.definition, &balances, now);
                Ok((
                    Usage { limits, is_degraded: degraded.is_some(), block: None },
                    plan.options.shadow,
                ))
            }
            Err(error) if error.is_blocked() => {
                Ok((Usage { limits: Vec::new(), is_degraded: false, block: error.block() }, false))
            }
            Err(error) => Err(error),
        }
    }

    /// Clears the counters that a call with this context would be charged to, shared ones too.
    ///
    /// It also lifts the caller's bans, and forgets their steps. It passes over a limit that lasts forever.
    ///
    /// # Errors
    ///
    /// If a field is missing, or the store does not answer, whatever the failure mode.
    pub async fn reset(&self, policy: &Policy, context: &RateContext) -> Result<(), Error> {
        self.ask(policy.call(), context, Purpose::Reset, Action::Reset).await.map(drop)
    }

    /// Starts the policy's ban with this `id` for the caller, unless it is in force for longer already.
    ///
    /// `context` needs only the ban's own fields. A ban by hand takes no step, and one of no length
    /// does nothing.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use ratelimit_core::{Limiter, RateContext, policy};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), ratelimit_core::Error> {
    /// let vendor = policy!(name = "vendor", global = sliding(50, "1s"), global = ban(), internal);
    /// let (limiter, anyone) = (Limiter::memory(), RateContext::new());
    ///
    /// limiter.ban(&vendor, "global:ban", &anyone, Duration::from_secs(30)).await?;
    /// assert!(limiter.check(&vendor, &anyone).await.is_err());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the policy has no such ban, a field is missing, or the duration is above 366 days. Also if
    /// the store does not answer, whatever the failure mode. Under `local`, this process then enforces
    /// the ban only until the store is back.
    pub async fn ban(
        &self,
        policy: &Policy,
        id: &str,
        context: &RateContext,
        duration: Duration,
    ) -> Result<(), Error> {
        let (definition, length) = (policy.call().definition, micros(duration));
        let invalid = |problem| Error::new(definition, Reason::Invalid(problem));
        if self.engine.is_none() {
            return Ok(());
        }
        let index = definition.find(id).map_err(invalid)?;
        if !definition.limits[index].kind.has_steps() {
            return Err(invalid(format!("`{id}` is not a ban: give the id of a `ban(..)` limit")));
        }
        if length > MAX_MILLIS * MILLISECOND {
            return Err(invalid(format!("a ban of {duration:?} is too long: use at most 366d")));
        }
        if length > 0 {
            self.ask(policy.call(), context, Purpose::Counter(index), Action::Ban(Some(length)))
                .await?;
        }
        Ok(())
    }

    /// Waits until Redis has every settlement and every release of a slot so far, and every meter event is
    /// acknowledged. Call it at shutdown, once the last permit is dropped.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// # let limiter = ratelimit_core::Limiter::memory();
    /// if let Err(error) = limiter.flush().await {
    ///     eprintln!("{error}");
    /// }
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Within five seconds if some are left, in which case they are still being
    /// tried. Also if a settlement has been lost since the last flush.
    pub async fn flush(&self) -> Result<(), Error> {
        let Some(engine) = self.meter_engine() else { return Ok(()) };
        engine.flush().await.map_err(|error| Error::without_policy(Reason::NotFlushed(error)))
    }

    /// Tries the store, and says how it is doing. A failing Redis node is reported without waiting.
    ///
    /// The first time, it also waits for the shared overrides, so await it once before you serve
    /// to spare the first calls that wait.
    pub async fn health(&self) -> Health {
        let Some(engine) = self.meter_engine() else { return Health::default() };
        let mut health = Health::default();
        #[cfg(feature = "redis")]
        let has_overrides = engine.fleet.as_ref().map(crate::fleet::Link::first_read);
        engine.store.report_health(&mut health).await;
        #[cfg(feature = "redis")]
        if let Some(has_overrides) = has_overrides {
            has_overrides.await;
        }
        engine.monitor.report_health(&mut health);
        engine.outbox.report_health(&mut health);
        health.pending_changes += engine.jobs.waiting();
        #[cfg(feature = "overrides")]
        engine.overrides.report_health(&mut health);
        health
    }

    /// Replaces the overrides of this limiter and its clones, at once. Needs the `overrides` feature.
    ///
    /// What has been used stays used. If the limiter watches a file, the file's next change
    /// replaces these in turn. A disabled limiter ignores them.
    #[cfg(feature = "overrides")]
    pub fn set_overrides(&self, overrides: crate::Overrides) {
        if let Some(engine) = &self.engine {
            engine.overrides.set(overrides);
        }
    }

    /// Plans a call, and has the store act on its counters.
    pub(super) async fn ask(
        &self,
        call: Call<'_>,
        context: &RateContext,
        purpose: Purpose<'_>,
        action: Action,
    ) -> Result<(Box<Plan>, Decision), Error> {
        let Some(engine) = &self.engine else {
            return Ok((Box::new(Plan::new(call.options)), Decision::admitted(0)));
        };
        let plan = engine.plan_alone(&call, context, purpose)?;
        if plan.items.is_empty() {
            return Ok((plan, Decision::admitted(0)));
        }
        let answer = engine.store.decide(&engine.request(&call, context.into(), &plan, action));
        let outcome = answer.outcome().await;
        // A reset or a ban holds in this process even if the store fails.
        if action != Action::Peek {
            engine.waiters.counters_changed(&plan.items);
        }
        match outcome {
            Ok(decision) => Ok((plan, decision)),
            Err(failure) => Err(Error::new(call.definition, Reason::Unavailable(failure.error))),
        }
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = self.engine.as_ref().map_or(Mode::Disabled, |engine| engine.mode);
        let mode = format!("{mode:?}").to_lowercase();
        f.debug_struct("Limiter").field("mode", &mode).finish_non_exhaustive()
    }
}
