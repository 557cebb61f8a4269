//! Runs the jobs of one limiter, and keeps those that the store has failed until it is back.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot, watch};

use super::job::Job;
use crate::background;
use crate::permit::posting::Trouble;
use crate::store::{Cause, StoreError};
use crate::time::{Micros, SECOND};

const MAX_WAITING: usize = 32_768;
/// So many try at once, and each that fails keeps its turn for the pause.
const TRYING: usize = 64;
const PAUSE: Duration = Duration::from_millis(100);
/// A job that has waited this long makes its events without the store.
const PATIENCE: Micros = 600 * SECOND;

pub(crate) struct Jobs {
    /// Those that are to be tried again, by their address.
    waiting: Mutex<HashMap<usize, Arc<Job>>>,
    turns: Semaphore,
    /// All work that may yet make an event holds a receiver.
    busy: watch::Sender<()>,
}

impl Jobs {
    pub(crate) fn new() -> Arc<Self> {
        let (waiting, busy) = Default::default();
        Arc::new(Self { waiting, turns: Semaphore::new(TRYING), busy })
    }

    /// Starts to bring a job's books up to date, which goes on if the future is dropped.
    ///
    /// The future ends with the first try, and says whether the call is still open.
    pub(crate) fn run(
        self: &Arc<Self>,
        job: &Arc<Job>,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send + Sync + use<> {
        let (jobs, job, busy, (sender, first)) =
            (Arc::clone(self), Arc::clone(job), self.busy(), oneshot::channel());
        let mut work = Box::pin(async move {
            let outcome = job.sync().await;
            let must_retry = outcome.is_err() && job.owes() && jobs.keep(&job);
            drop(sender.send(outcome));
            if must_retry {
                jobs.retry(&job).await;
            }
            drop(busy);
        });
        // Memory answers at once, and needs no thread.
        if work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
            && let Ok(runtime) = background::runtime()
        {
            runtime.spawn(work);
        }
        async {
            first.await.unwrap_or_else(|_| {
                Err(StoreError::new(Cause::Connection, "its thread did not start"))
            })
        }
    }

    /// Returns what makes a flush wait, until it is dropped.
    pub(crate) fn busy(&self) -> watch::Receiver<()> {
        self.busy.subscribe()
    }

    pub(crate) async fn idle(&self) {
        self.busy.closed().await;
    }

    pub(crate) fn waiting(&self) -> usize {
        self.waiting.lock().len()
    }

    /// Has the jobs that wait make their events, since the process may be about to end. Returns how many there are.
    pub(crate) fn presume(&self) -> usize {
        let waiting: Vec<_> = self.waiting.lock().values().cloned().collect();
        waiting.iter().inspect(|job| job.presume()).count()
    }

    /// Returns whether the job is new here, and has found room.
    fn keep(&self, job: &Arc<Job>) -> bool {
        let (mut waiting, address) = (self.waiting.lock(), Arc::as_ptr(job).addr());
        if waiting.len() >= MAX_WAITING && !waiting.contains_key(&address) {
            drop(waiting);
            give_up(job);
            return false;
        }
        waiting.insert(address, Arc::clone(job)).is_none()
    }

    async fn retry(&self, job: &Arc<Job>) {
        let (since, address) = (job.backend.now(), Arc::as_ptr(job).addr());
        while let Ok(runtime) = background::runtime()
            && !job.is_too_late()
        {
            let _turn = self.turns.acquire().await;
            let has_failed = job.sync().await.is_err();
            {
                // Under the lock, so that work which comes now is either seen here or kept anew.
                let mut waiting = self.waiting.lock();
                if !job.owes() {
                    waiting.remove(&address);
                    return;
                }
            }
            if job.backend.now() > since + PATIENCE {
                job.presume();
            }
            if has_failed {
                drop(background::timeout(runtime, PAUSE, pending::<()>()).await);
            }
        }
        self.waiting.lock().remove(&address);
        give_up(job);
    }
}

fn give_up(job: &Job) {
    job.presume();
    job.backend.report(&job.handed.call.definition, Trouble::Lost);
}
