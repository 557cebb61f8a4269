//! What the limiter decided during one request, for its entry point to answer with.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::policy::Terms;
use crate::{Count, Error, LimitStatus};

/// More limits than this in one request are left out of its headers.
const MAX_LIMITS: usize = 32;

tokio::task_local! {
    static TRAIL: Trail;
}

/// The decisions made while it is in scope. Clones share them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trail(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    record: Mutex<Record>,
    /// The trail of what encloses this one, such as a GraphQL field's request. It is told everything too.
    outer: Option<Trail>,
}

#[derive(Debug, Default)]
struct Record {
    limits: Vec<Seen>,
    /// Set while the last enforced decision is a refusal.
    refusal: Option<Error>,
}

/// The latest that a request has seen of one limit.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) status: LimitStatus,
    /// Whether it counts errors. What remains of it would tell a guesser how many guesses are safe.
    #[cfg_attr(not(feature = "_web"), expect(dead_code, reason = "only headers show limits"))]
    pub(crate) is_secret: bool,
}

impl Trail {
    pub(crate) fn current() -> Option<Self> {
        TRAIL.try_with(Self::clone).ok()
    }

    #[inline]
    pub(super) fn is_in_scope() -> bool {
        TRAIL.try_with(|_| ()).is_ok()
    }

    pub(crate) fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        TRAIL.sync_scope(self.clone(), work)
    }

    #[inline]
    pub(super) fn admitted(terms: &Terms, statuses: impl FnOnce() -> Vec<LimitStatus>) {
        Self::update(terms, statuses, |refusal| *refusal = None);
    }

    pub(super) fn settled(terms: &Terms, statuses: impl FnOnce() -> Vec<LimitStatus>) {
        Self::update(terms, statuses, |_| {});
    }

    pub(super) fn refused(terms: &Terms, error: &Error) {
        Self::update(terms, || error.exceeded().to_vec(), |refusal| *refusal = Some(error.clone()));
    }

    #[inline]
    fn update(
        terms: &Terms,
        statuses: impl FnOnce() -> Vec<LimitStatus>,
        set_refusal: impl Fn(&mut Option<Error>),
    ) {
        // Outside a request there is no trail, and nobody to tell.
        let _ = TRAIL.try_with(|trail| {
            let (mut statuses, is_secret) = (statuses(), terms.count == Some(Count::Errors));
            for trail in std::iter::successors(Some(trail), |trail| trail.0.outer.as_ref()) {
                let is_last = trail.0.outer.is_none();
                let statuses =
                    if is_last { std::mem::take(&mut statuses) } else { statuses.clone() };
                let mut record = trail.0.record.lock();
                set_refusal(&mut record.refusal);
                for status in statuses {
                    record.note(Seen { status, is_secret });
                }
            }
        });
    }
}

/// What entry points do with a trail.
#[cfg(any(feature = "_web", feature = "graphql"))]
impl Trail {
    /// A new trail, which passes all that it is told on to `outer`.
    pub(crate) fn inside(outer: Option<Self>) -> Self {
        Self(Arc::new(Shared { record: Mutex::default(), outer }))
    }

    /// The refusal that was the last decision, unless the application has said that it handled it.
    pub(crate) fn refusal(&self) -> Option<Error> {
        self.0.record.lock().refusal.clone().filter(|error| !error.is_handled())
    }

    /// Like [`refusal`](Self::refusal), but gives each refusal only once.
    #[cfg(feature = "graphql")]
    pub(crate) fn take_refusal(&self) -> Option<Error> {
        self.0.record.lock().refusal.take().filter(|error| !error.is_handled())
    }

    #[cfg(feature = "graphql")]
    pub(crate) fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        TRAIL.scope(self.clone(), future)
    }

    #[cfg(feature = "_web")]
    pub(crate) fn with_limits<T>(&self, read: impl FnOnce(&[Seen]) -> T) -> T {
        read(&self.0.record.lock().limits)
    }
}

impl Record {
    fn note(&mut self, seen: Seen) {
        match self.limits.iter().position(|other| other.is(&seen.status)) {
            Some(at) => self.limits[at] = seen,
            None if self.limits.len() < MAX_LIMITS => self.limits.push(seen),
            None => {}
        }
    }
}

impl Seen {
    /// Whether `other` is of the same limit.
    pub(crate) fn is(&self, other: &LimitStatus) -> bool {
        let identity = |status: &LimitStatus| status.shape.rules[status.index].identity;
        identity(&self.status) == identity(other)
    }
}
