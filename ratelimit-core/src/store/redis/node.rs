//! One server: a bounded queue of calls, and the task that keeps a connection to serve it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use redis::ConnectionAddr;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::Settings;
use super::breaker::Breaker;
use super::connection::Connection;
use super::keys::Keys;
use super::round::{Answer, Job, Miss, Round, Route, Setback};
use super::runtime::Task;
use super::wire::Request;
use crate::store::Failure;
use crate::telemetry;

const MAX_QUEUED: usize = 32_768;
/// Bounds how long one script keeps Redis from its other clients.
const MAX_CALLS_PER_ROUND: usize = 128;
/// Redis works on one round while the replies to the other are handed out.
const MAX_ROUNDS_IN_FLIGHT: usize = 2;
/// After a round in which this many checks merged, the next flies alone: a second beside it would
/// split checks that could have merged, and double Redis's work.
const MANY_MERGED: usize = 16;
const RETRY_DELAY: Duration = Duration::from_millis(200);
/// An idle connection is tried this often, so that nothing between us and Redis forgets it.
const HEARTBEAT: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(super) struct Node {
    pub(super) link: Arc<Link>,
    queue: mpsc::Sender<Job>,
    _task: Task,
}

/// What a node shares with its task.
#[derive(Debug)]
pub(super) struct Link {
    pub(super) address: ConnectionAddr,
    pub(super) breaker: Breaker,
    pub(super) settings: Arc<Settings>,
    /// A key that this node serves.
    pub(super) probe: Mutex<Arc<Keys>>,
}

impl Node {
    pub(super) fn start(
        address: ConnectionAddr,
        probe: Arc<Keys>,
        settings: Arc<Settings>,
        runtime: &Handle,
    ) -> Arc<Self> {
        let (queue, jobs) = mpsc::channel(MAX_QUEUED);
        let breaker = Breaker::new(address.to_string());
        let link = Arc::new(Link { address, breaker, settings, probe: probe.into() });
        Arc::new(Self { queue, _task: Task(runtime.spawn(Arc::clone(&link).run(jobs))), link })
    }

    /// Queues a request. It is not sent if the receiver is dropped first.
    pub(super) fn submit(
        &self,
        request: &Arc<Request>,
        route: Route,
    ) -> Result<oneshot::Receiver<Answer>, Failure> {
        if let Some(failure) = self.link.breaker.failure() {
            return Err(failure);
        }
        let (answer, receiver) = oneshot::channel();
        if let Ok(()) = self.queue.try_send(Job { request: Arc::clone(request), route, answer }) {
            Ok(receiver)
        } else {
            telemetry::count_store_error("overload");
            Err(self.link.breaker.describe(format_args!("{MAX_QUEUED} calls are already waiting")))
        }
    }
}

impl Link {
    async fn run(self: Arc<Self>, mut jobs: mpsc::Receiver<Job>) {
        loop {
            let ending = match self.connect(&mut jobs).await {
                Ok(connection) => {
                    self.breaker.close();
                    self.serve(connection, &mut jobs).await
                }
                Err(cause) => Err(cause),
            };
            match ending {
                // A closed connection is no failure until a new one cannot be made.
                Ok(()) => sleep(Duration::from_millis(1)).await,
                Err(cause) => {
                    self.breaker.open(&cause);
                    self.refusing(&mut jobs, sleep(RETRY_DELAY)).await;
                }
            }
        }
    }

    /// Opens a connection that has shown it can run the script and write.
    async fn connect(&self, jobs: &mut mpsc::Receiver<Job>) -> Result<Connection, String> {
        let settings = &*self.settings;
        let mut attempt = pin!(async {
            let opening = Connection::open(&self.address, &settings.servers.login, settings);
            let opened =
                timeout(settings.patience(), opening).await.map_err(|_| settings.silence())?;
            let connection = opened.map_err(|error| error.to_string())?;
            self.probe(&connection).await.map(|()| connection)
        });
        if self.breaker.failure().is_none() {
            match timeout(settings.timeout, &mut attempt).await {
                Ok(connected) => return connected,
                Err(_) => self.breaker.open(&settings.silence()),
            }
        }
        self.refusing(jobs, attempt).await
    }

    /// Sends whatever is waiting, never waiting for more, until the connection ends or Redis fails.
    async fn serve(
        &self,
        mut connection: Connection,
        jobs: &mut mpsc::Receiver<Job>,
    ) -> Result<(), String> {
        let mut rounds = FuturesUnordered::new();
        let (mut waiting, mut room) = (Vec::new(), MAX_ROUNDS_IN_FLIGHT);
        let mut heartbeat =
            tokio::time::interval_at(tokio::time::Instant::now() + HEARTBEAT, HEARTBEAT);
        loop {
            tokio::select! {
                biased;
                Some(landed) = rounds.next() => match landed {
                    Ok(merged) => room = if merged < MANY_MERGED { MAX_ROUNDS_IN_FLIGHT } else { 1 },
                    Err(Setback::Disconnected) => break,
                    Err(Setback::Silent) => return Err(self.settings.silence()),
                    // The error may have been those calls' own, so a probe decides.
                    Err(Setback::Refused(_)) => self.probe(&connection).await?,
                },
                () = connection.closed() => break,
                1.. = jobs.recv_many(&mut waiting, MAX_CALLS_PER_ROUND), if rounds.len() < room => {
                    rounds.push(Round::new(self, &connection).send(std::mem::take(&mut waiting)));
                }
                _ = heartbeat.tick(), if rounds.is_empty() => self.probe(&connection).await?,
            }
        }
        // Replies may have come just before the end.
        drop(connection);
        while rounds.next().await.is_some() {}
        Ok(())
    }

    async fn probe(&self, connection: &Connection) -> Result<(), String> {
        let (answer, _receiver) = oneshot::channel();
        let job = Job { request: self.probe_request(), route: Route::Alone, answer };
        Round::new(self, connection).send(vec![job]).await.map(drop).map_err(
            |setback| match setback {
                Setback::Disconnected => "the connection was closed".into(),
                Setback::Silent => self.settings.silence(),
                Setback::Refused(cause) => cause,
            },
        )
    }

    pub(super) fn probe_request(&self) -> Arc<Request> {
        Request::probe(&self.probe.lock())
    }

    /// Awaits `work`, turning away the calls that were queued before the breaker opened.
    async fn refusing<T>(
        &self,
        jobs: &mut mpsc::Receiver<Job>,
        work: impl Future<Output = T>,
    ) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return done,
                Some(job) = jobs.recv() => {
                    if let Some(failure) = self.breaker.failure() {
                        drop(job.answer.send(Err(Miss::Failed(failure))));
                    }
                }
            }
        }
    }
}
