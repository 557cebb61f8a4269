//! The task that serves one node: it keeps a connection, follows the `schedule`, and works the breaker.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep, timeout};

use super::batch::{self, Results};
use super::connection::Connection;
use super::node::{Job, NodeError, NodeState};
use super::probe::probe;
use super::protocol::Protocol;
use super::remedy::after_hang_up;
use super::running_clock::RunningClock;
use super::schedule::{Delay, Job as _, Schedule};
use crate::random::jitter;
use crate::store::error::{Cause, StoreError};
use crate::store::event::Event;
use crate::time::{MILLISECOND, Micros, micros};

/// The breaker opens after this many timeouts of silence. After only one, a single slow reply would
/// degrade the calls that it is about to let through in time.
const TIMEOUTS_TO_OPEN: u64 = 2;
const FIRST_BACKOFF: Micros = 20 * MILLISECOND;
/// With the second that connecting may take, this keeps recovery within two seconds.
const LONGEST_BACKOFF: Micros = 500 * MILLISECOND;
/// An idle connection is tried this often, so that nothing between us and Redis forgets it.
const HEARTBEAT: Duration = Duration::from_secs(15);

type Attempt<T> = Option<BoxFuture<'static, Result<T, StoreError>>>;

struct Driver<P: Protocol> {
    node: Arc<NodeState<P>>,
    timeout: Micros,
    silence: StoreError,
    clock: RunningClock,
    schedule: Schedule<Job<P>>,
    /// How many of the requests that the node counts as queued have reached the schedule.
    received: usize,
    connection: Option<Arc<Connection>>,
    /// A new connection, which is made when there is none or the present one is silent.
    connecting: Attempt<Arc<Connection>>,
    /// How many connections have been tried since one last served a batch.
    attempts: u32,
    /// A probe of the present connection.
    probing: Attempt<()>,
    replies: FuturesUnordered<BoxFuture<'static, (u64, Instant, Results)>>,
}

/// Serves the queue until its node is dropped.
pub(super) async fn run<P: Protocol>(
    node: Arc<NodeState<P>>,
    mut queue: UnboundedReceiver<Job<P>>,
) {
    let mut driver = Driver::new(node);
    let (mut jobs, mut timer) = (Vec::new(), std::pin::pin!(sleep(HEARTBEAT)));
    let mut is_open = true;
    // The batches in flight are seen to their end, since their callers may still be waiting.
    while is_open || !driver.replies.is_empty() {
        let due = driver.step();
        let wake_at = Instant::now() + due.unwrap_or(HEARTBEAT);
        // A timer that is early does no harm, and moving it costs a system call.
        if timer.is_elapsed() || wake_at < timer.deadline() {
            timer.as_mut().reset(wake_at);
        }
        let (is_long_wait, connection) = (due.is_none(), driver.connection.clone());
        let idle_since = Instant::now();
        tokio::select! {
            biased;
            Some((id, sent_at, results)) = driver.replies.next() => driver.finish(id, sent_at, results),
            result = outcome(&mut driver.connecting) => driver.connected(result),
            result = outcome(&mut driver.probing) => driver.probed(result),
            () = closed(connection.as_deref()) => driver.disconnect(),
            count = queue.recv_many(&mut jobs, 4096), if is_open => {
                is_open = count > 0;
                driver.enqueue(jobs.drain(..));
            }
            () = &mut timer => if is_long_wait && idle_since.elapsed() >= HEARTBEAT / 2 { driver.heartbeat() },
        }
    }
}

impl<P: Protocol> Driver<P> {
    fn new(node: Arc<NodeState<P>>) -> Self {
        let settings = &node.common.settings;
        let timeout = micros(settings.timeout);
        let mut schedule = Schedule::new(timeout);
        schedule.disconnected(0);
        Self {
            timeout,
            silence: StoreError::at_node(Cause::Timeout, &node.address, settings.silence()),
            clock: RunningClock::new(timeout, Instant::now()),
            schedule,
            received: 0,
            connection: None,
            connecting: None,
            attempts: 0,
            probing: None,
            replies: FuturesUnordered::new(),
            node,
        }
    }

    /// Does all that is due. Returns how soon it must run again, or `None` if nothing is waiting.
    fn step(&mut self) -> Option<Duration> {
        let now = self.now();
        let (node, silence) = (Arc::clone(&self.node), self.schedule.silence(now));
        let mut has_timed_out = false;
        self.schedule.expire(now, |job, delay| {
            job.fail(|| {
                has_timed_out |= delay == Delay::Silence;
                NodeError::Failed(
                    if delay == Delay::Silence { &self.silence } else { &node.shed }.clone(),
                )
            });
        });
        if has_timed_out {
            (node.common.report)(Event::Failed(Cause::Timeout));
        }
        if silence >= TIMEOUTS_TO_OPEN * self.timeout && !node.breaker.is_open() {
            self.open_breaker(&self.silence.clone());
        }
        if self.connecting.is_none() && (self.connection.is_none() || silence >= self.timeout) {
            self.connect();
        }
        while let Some(connection) = &self.connection
            && let Some((id, jobs)) = self.schedule.next_batch(now)
        {
            let (sent_at, running) = (Instant::now(), batch::run(&node, connection, jobs));
            self.replies.push(running.map(move |results| (id, sent_at, results)).boxed());
        }
        let still_queued = self.schedule.queued();
        node.queued.fetch_sub(self.received - still_queued, Relaxed);
        self.received = still_queued;
        node.queue_limit.store(self.schedule.queue_limit(now), Relaxed);
        // While the breaker is open nobody waits, so no deadline is kept.
        let due = self.schedule.next_due(now).filter(|_| !node.breaker.is_open());
        due.map(|due| Duration::from_micros(due.min(self.clock.tick())))
    }

    fn enqueue(&mut self, jobs: impl Iterator<Item = Job<P>>) {
        let (now, error) = (self.now(), self.node.breaker.error());
        for mut job in jobs {
            self.received += usize::from(!job.is_urgent());
            match &error {
                None => self.schedule.push(job, now),
                // It was submitted just before the breaker opened.
                Some(error) => job.fail(|| NodeError::Failed(error.clone())),
            }
        }
    }

    /// Hands out a batch's results, and acts on what they say of the server.
    fn finish(&mut self, id: u64, sent_at: Instant, results: Results) {
        let failure = results.iter().find_map(|result| match result {
            Err(NodeError::Failed(error)) => Some(error.cause()),
            _ => None,
        });
        let now = self.now();
        let (jobs, is_current) = self.schedule.finish(id, failure != Some(Cause::Connection), now);
        (self.node.common.report)(
            failure.map_or(Event::Answered(sent_at.elapsed()), Event::Failed),
        );
        match failure {
            _ if !is_current => {}
            None => {
                (self.connecting, self.attempts) = (None, 0);
                self.close_breaker();
            }
            // A closed connection is no failure of the server until a new one cannot be made.
            Some(Cause::Connection) => self.disconnect(),
            // The refusal may have been those requests' own, so a probe decides.
            Some(_) => self.probe(),
        }
        for (mut job, result) in jobs.into_iter().zip(results) {
            match result {
                Ok(()) => job.succeed(),
                Err(error) => job.fail(|| error),
            }
        }
    }

    /// Starts to open a connection that shows that it can serve, after a pause if others have not.
    fn connect(&mut self) {
        let backoff = match self.attempts {
            0 => 0,
            attempts => jitter(LONGEST_BACKOFF.min(FIRST_BACKOFF << attempts.min(16))),
        };
        self.attempts = self.attempts.saturating_add(1);
        let (node, silence) = (Arc::clone(&self.node), self.silence.clone());
        self.connecting = Some(Box::pin(async move {
            if backoff > 0 {
                sleep(Duration::from_micros(backoff)).await;
            }
            let settings = &node.common.settings;
            let attempt = async {
                let opened =
                    Connection::open(&node.address, &settings.servers.login, settings).await;
                let failed = |error| StoreError::at_node(Cause::Connection, &node.address, error);
                let connection = Arc::new(opened.map_err(failed)?);
                match probe(&node, &connection).await {
                    Err(error) if error.cause() == Cause::Connection => {
                        let detail = after_hang_up(error.detail(), &node.address);
                        Err(StoreError::at_node(Cause::Connection, &node.address, detail))
                    }
                    result => result.map(|()| connection),
                }
            };
            timeout(settings.connect_timeout(), attempt).await.unwrap_or(Err(silence))
        }));
    }

    fn connected(&mut self, result: Result<Arc<Connection>, StoreError>) {
        match result {
            Ok(connection) => {
                let now = self.now();
                self.schedule.connected(now);
                super::survey::restart(&self.node, &connection);
                *self.node.connection.lock() = Arc::downgrade(&connection);
                (self.connection, self.probing) = (Some(connection), None);
                self.node.breaker.close();
                self.node.common.reconnected.notify_one();
            }
            // Silence is judged on the running clock, and the present connection may yet answer.
            Err(error) if error.cause() == Cause::Timeout || self.connection.is_some() => {}
            Err(error) => self.open_breaker(&error),
        }
    }

    fn heartbeat(&mut self) {
        if self.connection.as_ref().is_some_and(|it| !it.has_served_within(HEARTBEAT)) {
            self.probe();
        }
    }

    fn probe(&mut self) {
        if let (Some(connection), None) = (&self.connection, &self.probing) {
            let probing = probe(&self.node, connection);
            let probing = timeout(self.node.common.settings.connect_timeout(), probing);
            let silence = self.silence.clone();
            self.probing = Some(probing.map(|result| result.unwrap_or(Err(silence))).boxed());
        }
    }

    fn probed(&mut self, result: Result<(), StoreError>) {
        match result {
            Ok(()) => self.close_breaker(),
            Err(error) => {
                self.disconnect();
                if error.cause() == Cause::Refused {
                    self.open_breaker(&error);
                }
            }
        }
    }

    fn disconnect(&mut self) {
        let now = self.now();
        self.schedule.disconnected(now);
        *self.node.connection.lock() = std::sync::Weak::new();
        (self.connection, self.probing) = (None, None);
    }

    fn open_breaker(&mut self, error: &StoreError) {
        self.node.breaker.open(error);
        self.schedule.expire_all(|job| job.fail(|| NodeError::Failed(error.clone())));
    }

    fn close_breaker(&self) {
        if self.node.breaker.close() {
            self.node.common.reconnected.notify_one();
        }
    }

    fn now(&mut self) -> Micros {
        self.clock.read(Instant::now())
    }
}

/// Ends with the attempt, and clears it. Without one it never ends.
async fn outcome<T>(attempt: &mut Attempt<T>) -> Result<T, StoreError> {
    let Some(future) = attempt else { return pending().await };
    let result = future.await;
    *attempt = None;
    result
}

async fn closed(connection: Option<&Connection>) {
    match connection {
        Some(connection) => connection.closed().await,
        None => pending().await,
    }
}
