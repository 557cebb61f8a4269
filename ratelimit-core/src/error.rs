//! Why a call did not run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io};

use crate::context::{Builtin, Field};
use crate::policy::Definition;
use crate::status::Block;
use crate::store::{Cause, StoreError};
use crate::time::{Micros, whole_seconds};
use crate::{ConfigError, LimitStatus};

/// A call was not let through: it is over a limit, or the limiter could not tell.
///
/// ```
/// # use ratelimit_core::{Limiter, RateContext, policy};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let policy = policy!(name = "export", window = "5m", per_user = 1);
/// let (limiter, ada) = (Limiter::memory(), RateContext::new().user("ada"));
///
/// limiter.check(&policy, &ada).await.unwrap();
/// let error = limiter.check(&policy, &ada).await.unwrap_err();
///
/// assert!(error.is_limited());
/// assert_eq!(error.to_string(), "rate limit `export` exceeded (user:sliding:5m): retry in 300s");
/// # }
/// ```
#[derive(Clone)]
pub struct Error(Arc<Inner>);

pub(crate) const EXPIRED: &str = "the call's ticket has expired: hand the call over for longer";

struct Inner {
    definition: Option<Arc<Definition>>,
    reason: Reason,
    is_internal: AtomicBool,
    is_dismissed: AtomicBool,
    /// Whether it was given to a function's `on_refusal`, which may have answered with it or fallen back.
    is_intercepted: AtomicBool,
}

#[derive(Debug)]
pub(crate) enum Reason {
    /// Holds the exceeded limits, and at least one.
    Limited {
        limits: Vec<LimitStatus>,
        is_degraded: bool,
    },
    /// An override blocks the caller.
    #[cfg_attr(not(feature = "overrides"), expect(dead_code, reason = "only overrides block"))]
    Blocked(Block),
    Unavailable(StoreError),
    /// The store lacks some settlements.
    NotFlushed(StoreError),
    MissingField(Field),
    /// Says what is wrong with a number, or with the context.
    Invalid(String),
    /// A ticket's call has been settled.
    Settled,
    /// A ticket's deadline has passed.
    Expired,
    Config(ConfigError),
}

impl Error {
    pub(crate) fn new(definition: &Arc<Definition>, reason: Reason) -> Self {
        Self::of(Some(Arc::clone(definition)), reason)
    }

    pub(crate) fn without_policy(reason: Reason) -> Self {
        Self::of(None, reason)
    }

    fn of(definition: Option<Arc<Definition>>, reason: Reason) -> Self {
        let (is_internal, is_dismissed, is_intercepted) = Default::default();
        Self(Arc::new(Inner { definition, reason, is_internal, is_dismissed, is_intercepted }))
    }

    /// Whether the call is over a limit, or blocked. At the edge this is a 429, unless it [is internal](Self::is_internal).
    #[must_use]
    pub fn is_limited(&self) -> bool {
        matches!(self.0.reason, Reason::Limited { .. } | Reason::Blocked(_))
    }

    /// Whether an override blocks the caller. The call then [is limited](Self::is_limited), though it
    /// has [exceeded](Self::exceeded) no limit.
    #[must_use]
    pub fn is_blocked(&self) -> bool {
        self.block().is_some()
    }

    pub(crate) fn block(&self) -> Option<Block> {
        if let Reason::Blocked(block) = self.0.reason { Some(block) } else { None }
    }

    /// Orders denials by how long they hold a call up. Any other refusal gives `None`.
    pub(crate) fn delay(&self) -> Option<Micros> {
        let blocked = self.block().map(|block| block.left.unwrap_or(Micros::MAX));
        blocked.or_else(|| self.tightest().map(LimitStatus::delay))
    }

    /// Whether the store could not decide: it failed and the failure mode is `deny`, or the call was
    /// shed from a backlog. At the edge this is a 503.
    #[must_use]
    pub fn is_unavailable(&self) -> bool {
        matches!(self.0.reason, Reason::Unavailable(_) | Reason::NotFlushed(_))
    }

    /// Whether a limit needs a field that was never set. At the edge this is a 500.
    #[must_use]
    pub fn is_missing_context(&self) -> bool {
        matches!(self.0.reason, Reason::MissingField(_))
    }

    /// The name of that field.
    #[must_use]
    pub fn missing_field(&self) -> Option<&str> {
        if let Reason::MissingField(field) = &self.0.reason { Some(field.name()) } else { None }
    }

    /// Whether a [`Ticket`](crate::Ticket)'s call has been settled already, so that its job is done.
    #[must_use]
    pub fn is_settled(&self) -> bool {
        matches!(self.0.reason, Reason::Settled)
    }

    /// Whether a [`Ticket`](crate::Ticket)'s deadline has passed, so that its charge stands.
    #[must_use]
    pub fn is_expired(&self) -> bool {
        matches!(self.0.reason, Reason::Expired)
    }

    /// Whether the policy is `internal`, and so not the client's limit. At the edge its denial is a 503.
    #[must_use]
    pub fn is_internal(&self) -> bool {
        self.0.is_internal.load(Relaxed)
    }

    /// Whether the call was refused without the store's answer.
    #[must_use]
    pub fn is_degraded(&self) -> bool {
        matches!(self.0.reason, Reason::Limited { is_degraded: true, .. } | Reason::Unavailable(_))
    }

    /// The shortest wait after which the call fits every limit, or its block has ended.
    ///
    /// For a `concurrent` limit, or a call that was shed, it is a hint of one second. It is `None` if
    /// the call can never fit, or was refused for any other reason.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        match &self.0.reason {
            Reason::Unavailable(error) if error.cause() == Cause::Overload => {
                Some(Duration::from_secs(1))
            }
            Reason::Blocked(block) => block.wait(),
            _ => self.tightest()?.wait(),
        }
    }

    /// The name of the policy, unless the limiter itself is misconfigured.
    #[must_use]
    pub fn policy(&self) -> Option<&str> {
        self.0.definition.as_ref().map(|definition| &*definition.name)
    }

    /// The limits that the call is over.
    #[must_use]
    pub fn exceeded(&self) -> &[LimitStatus] {
        match &self.0.reason {
            Reason::Limited { limits, .. } => limits,
            _ => &[],
        }
    }

    /// Says that the application has dealt with this refusal, and gives the same error back.
    ///
    /// The entry point then does not take a later internal error of this request for the refusal.
    #[expect(
        clippy::must_use_candidate,
        clippy::return_self_not_must_use,
        reason = "called for its effect"
    )]
    pub fn handled(&self) -> Self {
        self.0.is_dismissed.store(true, Relaxed);
        self.clone()
    }

    pub(crate) fn set_intercepted(&self) {
        self.0.is_intercepted.store(true, Relaxed);
    }

    pub(crate) fn set_internal(&self) {
        self.0.is_internal.store(true, Relaxed);
    }

    /// Whether it is the application's mistake, and neither a denial nor a failed store.
    pub(crate) fn is_mistake(&self) -> bool {
        !self.is_limited() && !self.is_unavailable()
    }

    /// Whether the application has called [`handled`](Self::handled), or `on_refusal` has had it.
    pub(crate) fn is_handled(&self) -> bool {
        self.is_dismissed() || self.0.is_intercepted.load(Relaxed)
    }

    /// Whether the application has called [`handled`](Self::handled), so that no response is about it.
    pub(crate) fn is_dismissed(&self) -> bool {
        self.0.is_dismissed.load(Relaxed)
    }

    /// Whether an exceeded limit allows no call at all, whatever its cost.
    pub(crate) fn is_closed(&self) -> bool {
        self.exceeded().iter().any(|limit| limit.capacity == 0)
    }

    /// Whether an exceeded limit never refills, so that only a higher number would let the call in.
    pub(crate) fn is_spent(&self) -> bool {
        self.exceeded().iter().any(LimitStatus::is_forever)
    }

    /// The exceeded limit that holds the call up longest.
    pub(crate) fn tightest(&self) -> Option<&LimitStatus> {
        self.exceeded().iter().max_by_key(|limit| limit.delay())
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::without_policy(Reason::Config(error))
    }
}

/// The kind is `QuotaExceeded` for a denial, `ResourceBusy` if the store could not decide, and otherwise
/// `Other`. [`io::Error::get_ref`] and [`io::Error::downcast`] give the error back.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        // `WouldBlock` and `Interrupted` would make readers and writers retry at once.
        let kind = if error.is_limited() {
            io::ErrorKind::QuotaExceeded
        } else if error.is_unavailable() {
            io::ErrorKind::ResourceBusy
        } else {
            io::ErrorKind::Other
        };
        Self::new(kind, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let policy = self.policy().unwrap_or_default();
        match &self.0.reason {
            Reason::Limited { limits, .. } => {
                let ids: Vec<_> = limits.iter().map(LimitStatus::id).collect();
                write!(f, "rate limit `{policy}` exceeded ({}): ", ids.join(", "))?;
                match self.retry_after() {
                    Some(wait) => write!(f, "retry in {}s", whole_seconds(wait)),
                    None if limits.iter().any(|limit| limit.number == 0) => {
                        f.write_str("the limit is 0, so it allows no call")
                    }
                    None if self.is_spent() => {
                        f.write_str("too little is left, and it never refills")
                    }
                    None if self.is_closed() => {
                        f.write_str("the limit's burst is 0, so it allows no call")
                    }
                    None => f.write_str("the call costs more than the limit ever allows"),
                }
            }
            Reason::Blocked(block) => {
                write!(f, "rate limit `{policy}`: the caller is blocked by an override")?;
                block.wait().map_or(Ok(()), |wait| write!(f, ": retry in {}s", whole_seconds(wait)))
            }
            Reason::Unavailable(why) => write!(f, "rate limit `{policy}` cannot be checked: {why}"),
            Reason::NotFlushed(why) => {
                write!(f, "cannot flush the rate limiter's settlements: {why}")
            }
            Reason::MissingField(field) => {
                let name = field.name();
                write!(
                    f,
                    "rate limit `{policy}` needs the field `{name}`, which is not in the context: "
                )?;
                f.write_str(match field.builtin() {
                    Some(Builtin::ClientId) => "set `user` or `ip`",
                    _ => "set it",
                })?;
                f.write_str(
                    " with `RateContext` at the entry point, or to `None` if the caller has none, \
                     and start tasks with `ratelimit_core::spawn`, since `tokio::spawn` loses the context",
                )?;
                if matches!(field.builtin(), Some(Builtin::ClientId | Builtin::Ip)) {
                    f.write_str(
                        "; axum gives the address only when served with \
                         `into_make_service_with_connect_info`",
                    )?;
                }
                Ok(())
            }
            Reason::Invalid(problem) => {
                write!(f, "rate limit `{policy}` is invalid: {problem}")
            }
            Reason::Settled => {
                write!(f, "rate limit `{policy}`: the call is settled already, so its job is done")
            }
            Reason::Expired => write!(f, "rate limit `{policy}`: {EXPIRED}"),
            Reason::Config(error) => error.fmt(f),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Error").field(&format_args!("{self}")).finish()
    }
}

impl std::error::Error for Error {}
