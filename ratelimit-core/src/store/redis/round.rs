//! Sends the calls that are waiting, in one script call for each cluster slot, and hands out the replies.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use redis::RedisError;
use redis::aio::MultiplexedConnection;
use tokio::sync::oneshot;

use super::batch::Batch;
use super::connection::{self, Connection};
use super::node::Link;
use super::wire::{Answers, Reply, Request};
use crate::store::Failure;
use crate::telemetry;

#[derive(Debug)]
pub(super) struct Job {
    pub(super) request: Arc<Request>,
    pub(super) route: Route,
    pub(super) answer: oneshot::Sender<Answer>,
}

/// How a request travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Batched,
    /// In a script call of its own, where no other request's keys can get it refused.
    Alone,
    /// Alone, to a cluster node that is importing its slot.
    Asking,
}

pub(super) type Answer = Result<Reply, Miss>;

/// Why a request has no reply.
#[derive(Clone, Debug)]
pub(super) enum Miss {
    /// It may have run, so it must not be sent again.
    Failed(Failure),
    /// It did not run, and belongs at this node.
    #[cfg(feature = "cluster")]
    Redirected(redis::ConnectionAddr, Route),
    /// It did not run, because its slot is being moved and only some of its keys have gone.
    #[cfg(feature = "cluster")]
    TryAgain,
}

/// What a round found wrong with the server.
pub(super) enum Setback {
    Disconnected,
    Silent,
    Refused(String),
}

type Outcome = Result<usize, Setback>;

pub(super) struct Round<'a> {
    link: &'a Link,
    commands: MultiplexedConnection,
}

impl<'a> Round<'a> {
    pub(super) fn new(link: &'a Link, connection: &Connection) -> Self {
        Self { link, commands: connection.commands.clone() }
    }

    /// Gives how many requests cost Redis nothing, because they joined an equal one.
    pub(super) async fn send(self, mut jobs: Vec<Job>) -> Outcome {
        // A call that has ended before it is sent is not charged.
        jobs.retain(|job| !job.answer.is_closed());
        let mut batches: Vec<Vec<Job>> = Vec::new();
        for job in jobs {
            let shares = |other: &Job| {
                (job.route, other.route) == (Route::Batched, Route::Batched)
                    && job.request.keys.slot == other.request.keys.slot
            };
            match batches.iter_mut().find(|batch| shares(&batch[0])) {
                Some(batch) => batch.push(job),
                None => batches.push(vec![job]),
            }
        }
        join_all(batches.into_iter().map(|jobs| self.send_batch(jobs))).await.into_iter().sum()
    }

    async fn send_batch(&self, jobs: Vec<Job>) -> Outcome {
        let settings = &self.link.settings;
        let now = settings.client_time.then(|| settings.clock.wall());
        let mut batch = Batch::with_capacity(jobs.len());
        let seats: Vec<_> = jobs.iter().map(|job| batch.add(&job.request)).collect();
        let mut commands = self.commands.clone();
        let sent_at = Instant::now();
        // The clock starts here, so that time spent in our own queue is never blamed on Redis.
        let running = connection::run(&mut commands, &batch, now, jobs[0].route == Route::Asking);
        let (miss, outcome) = match tokio::time::timeout(settings.timeout, running).await {
            Ok(Ok(reply)) if reply.len() == batch.reply_size() => {
                telemetry::time_store(sent_at.elapsed());
                let merged = seats.iter().filter(|seat| seat.rank > 0).count();
                let reply = Arc::new(Answers { bytes: reply, has_stamps: batch.wants_stamps });
                for (job, seat) in jobs.into_iter().zip(seats) {
                    drop(job.answer.send(Ok(Reply { batch: Arc::clone(&reply), seat })));
                }
                return Ok(merged);
            }
            Ok(Ok(_)) => self.refused("the reply is not the script's".into()),
            Ok(Err(error)) => self.explain(&error),
            Err(_) => self.failed("timeout", &settings.silence(), Setback::Silent),
        };
        for job in jobs {
            drop(job.answer.send(Err(miss.clone())));
        }
        outcome
    }

    fn explain(&self, error: &RedisError) -> (Miss, Outcome) {
        let is_cluster = self.link.settings.topology.is_cluster();
        match error.code() {
            None => self.failed("connection", &error.to_string(), Setback::Disconnected),
            Some("MOVED" | "ASK") if !is_cluster => {
                self.refused("this is a Redis Cluster: set the topology to `cluster`".into())
            }
            #[cfg(feature = "cluster")]
            Some("TRYAGAIN") => (Miss::TryAgain, Ok(0)),
            #[cfg(feature = "cluster")]
            Some(code @ ("MOVED" | "ASK")) => {
                let target =
                    error.redirect_node().and_then(|(target, _slot)| target.rsplit_once(':'));
                let Some((host, Ok(port))) = target.map(|(host, port)| (host, port.parse())) else {
                    return self.refused(error.to_string());
                };
                let route = if code == "ASK" { Route::Asking } else { Route::Batched };
                (
                    Miss::Redirected(connection::sibling(&self.link.address, host, port), route),
                    Ok(0),
                )
            }
            Some(code) => self.refused(format!("{code} {}", error.detail().unwrap_or_default())),
        }
    }

    fn refused(&self, cause: String) -> (Miss, Outcome) {
        self.failed("refused", &cause.clone(), Setback::Refused(cause))
    }

    fn failed(&self, kind: &'static str, cause: &str, setback: Setback) -> (Miss, Outcome) {
        telemetry::count_store_error(kind);
        (Miss::Failed(self.link.breaker.describe(cause)), Err(setback))
    }
}
