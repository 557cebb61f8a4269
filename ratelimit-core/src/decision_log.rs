//! What the limiter decided during one request, for its entry point to answer with.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::algorithm::Balance;
use crate::policy::{CallOptions, Definition};
use crate::store::Item;
use crate::{Count, Error, LimitStatus};

/// More limits than this in one request are left out of its headers.
const MAX_LIMITS: usize = 32;
/// Beyond this many refusals in one request, the least serious is forgotten.
const MAX_REFUSALS: usize = 32;

tokio::task_local! {
    static LOG: DecisionLog;
}

/// The decisions made while it is in scope. Clones share them.
#[derive(Clone, Debug, Default)]
pub(crate) struct DecisionLog(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    record: Mutex<Record>,
    /// The log of what encloses this one, such as a GraphQL field's request. It is told everything too.
    outer: Option<DecisionLog>,
}

#[derive(Debug, Default)]
struct Record {
    limits: SmallVec<[LoggedLimit; 4]>,
    /// A call that is admitted later leaves these standing, since the calls may have been joined.
    refusals: Vec<Refusal>,
    /// Whether limits are noted with the time. Only headers that give a date pay for reading it.
    is_dated: bool,
}

#[derive(Debug)]
struct Refusal {
    error: Error,
    /// Whether a stream has sent a message since, in which case an admitted call ends the refusal.
    is_passed: bool,
}

/// A limit's latest status in one request.
#[derive(Clone, Debug)]
pub(crate) struct LoggedLimit {
    pub(crate) status: LimitStatus,
    /// Whether it is soft or internal, or counts errors and so would tell a guesser how many guesses are safe.
    #[cfg_attr(not(feature = "_web"), expect(dead_code, reason = "only headers show limits"))]
    pub(crate) is_secret: bool,
    /// When the status's waits began, if the log is dated.
    pub(crate) decided_at: Option<SystemTime>,
}

impl DecisionLog {
    pub(crate) fn current() -> Option<Self> {
        LOG.try_with(Self::clone).ok()
    }

    #[inline]
    pub(crate) fn is_in_scope() -> bool {
        LOG.try_with(|_| ()).is_ok()
    }

    pub(crate) fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        LOG.sync_scope(self.clone(), work)
    }

    #[inline(never)]
    pub(crate) fn admitted<'a>(
        policy: &Arc<Definition>,
        options: &CallOptions,
        balances: &(impl Iterator<Item = (&'a Item, &'a Balance)> + Clone),
    ) {
        Self::update(options, |record, is_secret| {
            record.refusals.retain(|refusal| !refusal.is_passed);
            let now = record.now();
            for status in LimitStatus::shown(policy, balances.clone()) {
                record.note(status, is_secret, now);
            }
        });
    }

    pub(crate) fn settled<'a>(
        policy: &Arc<Definition>,
        options: &CallOptions,
        balances: &(impl Iterator<Item = (&'a Item, &'a Balance)> + Clone),
    ) {
        Self::update(options, |record, is_secret| {
            for mut status in LimitStatus::shown(policy, balances.clone()) {
                let mut decided_at = record.now();
                // A settlement changes what is used, and not when it comes back.
                if let Some(logged) = record.limits.iter().find(|logged| logged.is(&status)) {
                    (status.refill, decided_at) = (logged.status.refill, logged.decided_at);
                }
                record.note(status, is_secret, decided_at);
            }
        });
    }

    pub(crate) fn refused(options: &CallOptions, error: &Error) {
        Self::update(options, |record, is_secret| {
            record.note_refusal(error);
            let now = record.now();
            error.exceeded().iter().for_each(|status| record.note(status.clone(), is_secret, now));
        });
    }

    /// Changes the log in scope and those that enclose it. Outside a request there is none.
    #[inline]
    fn update(options: &CallOptions, change: impl Fn(&mut Record, bool)) {
        let _ = LOG.try_with(|log| {
            let is_secret = options.internal || options.count == Some(Count::Errors);
            for log in std::iter::successors(Some(log), |log| log.0.outer.as_ref()) {
                change(&mut log.0.record.lock(), is_secret);
            }
        });
    }
}

/// What entry points do with a log.
#[cfg(any(feature = "_web", feature = "graphql"))]
impl DecisionLog {
    /// A new log, which passes all that it is told on to `outer`.
    pub(crate) fn inside(outer: Option<Self>) -> Self {
        Self(Arc::new(Shared { record: Mutex::default(), outer }))
    }

    /// Like [`inside`](Self::inside), but the log also notes when each limit was decided.
    #[cfg(feature = "_web")]
    pub(crate) fn dated_inside(outer: Option<Self>) -> Self {
        let record = Record { is_dated: true, ..Record::default() };
        Self(Arc::new(Shared { record: record.into(), outer }))
    }

    /// The most serious of the refusals that the application has not said that it handled.
    pub(crate) fn refusal(&self) -> Option<Error> {
        self.refusal_where(|error| !error.is_handled())
    }

    /// The most serious of the refusals that `is_wanted` accepts.
    pub(crate) fn refusal_where(&self, is_wanted: impl Fn(&Error) -> bool) -> Option<Error> {
        most_serious(&self.0.record.lock().refusals, is_wanted)
    }

    /// Like [`refusal`](Self::refusal), but then forgets them all.
    #[cfg(feature = "graphql")]
    pub(crate) fn take_refusal(&self) -> Option<Error> {
        let refusals = std::mem::take(&mut self.0.record.lock().refusals);
        most_serious(&refusals, |error| !error.is_handled())
    }

    /// Notes that a stream has sent a message, so that an old refusal does not explain its end.
    ///
    /// The refusals are not forgotten yet, because an encoder may send what it had buffered first.
    #[cfg(feature = "tower")]
    pub(crate) fn message_sent(&self) {
        self.0.record.lock().refusals.iter_mut().for_each(|refusal| refusal.is_passed = true);
    }

    #[cfg(feature = "graphql")]
    pub(crate) fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        LOG.scope(self.clone(), future)
    }

    #[cfg(feature = "_web")]
    pub(crate) fn with_limits<T>(&self, read: impl FnOnce(&[LoggedLimit]) -> T) -> T {
        read(&self.0.record.lock().limits)
    }
}

#[cfg(any(feature = "_web", feature = "graphql"))]
fn most_serious(refusals: &[Refusal], is_wanted: impl Fn(&Error) -> bool) -> Option<Error> {
    let errors = refusals.iter().map(|refusal| &refusal.error);
    let errors = errors.filter(|error| is_wanted(error));
    errors.max_by_key(|error| seriousness(error)).cloned()
}

/// Orders refusals: a failed store, then denials by their wait, then the application's mistakes.
fn seriousness(error: &Error) -> impl Ord + use<> {
    (error.is_mistake(), error.delay())
}

impl Record {
    #[inline]
    fn now(&self) -> Option<SystemTime> {
        self.is_dated.then(SystemTime::now)
    }

    fn note_refusal(&mut self, error: &Error) {
        if self.refusals.len() == MAX_REFUSALS {
            self.refusals
                .sort_by_key(|Refusal { error, .. }| (!error.is_handled(), seriousness(error)));
            self.refusals.remove(0);
        }
        self.refusals.push(Refusal { error: error.clone(), is_passed: false });
    }

    fn note(&mut self, status: LimitStatus, is_secret: bool, decided_at: Option<SystemTime>) {
        let logged = LoggedLimit { is_secret: is_secret || status.is_soft(), status, decided_at };
        match self.limits.iter().position(|other| other.is(&logged.status)) {
            Some(at) => self.limits[at] = logged,
            None if self.limits.len() < MAX_LIMITS => self.limits.push(logged),
            None => {}
        }
    }
}

impl LoggedLimit {
    /// Whether `other` is of the same limit.
    pub(crate) fn is(&self, other: &LimitStatus) -> bool {
        let digest = |status: &LimitStatus| status.definition.limits[status.index].digest;
        digest(&self.status) == digest(other)
    }
}
