//! One server as callers see it: a queue to put requests in. Its `driver` sends them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use redis::ConnectionAddr;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::breaker::Breaker;
use super::connection::Connection;
use super::placement::Placement;
use super::protocol::{ALL_HASH_SLOTS, Common, Protocol};
use super::schedule::{self, MAX_QUEUED};
use super::settings::Topology;
use super::window::Work;
use crate::store::error::{Cause, StoreError};

/// How a request travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Batched,
    /// In a command of its own, where no other request's keys can get it refused.
    Alone,
    /// Alone, to a cluster node that is importing its hash slot.
    #[cfg(feature = "cluster")]
    Asking,
    /// The same, when the old node is known to have none of its keys, so that missing ones may be made.
    #[cfg(feature = "cluster")]
    Creating,
}

/// Why a request has no reply.
#[derive(Clone, Debug)]
pub(super) enum NodeError {
    /// It may have run, so the client must not send it again.
    Failed(StoreError),
    /// It did not run, and belongs at this node.
    #[cfg(feature = "cluster")]
    Redirected(ConnectionAddr, Route),
    /// It did not run, because the keys of its command are not all in one place. It may run alone, or later.
    TryAgain,
}

pub(super) type ReplyReceiver = oneshot::Receiver<Result<(), NodeError>>;

/// The driver runs until this is dropped.
pub(super) struct Node<P: Protocol> {
    pub(super) state: Arc<NodeState<P>>,
    queue: mpsc::UnboundedSender<Job<P>>,
}

/// What a node shares with its driver.
pub(super) struct NodeState<P: Protocol> {
    pub(super) address: ConnectionAddr,
    pub(super) common: Arc<Common<P>>,
    pub(super) breaker: Breaker,
    /// A probe in a hash slot that this node serves.
    pub(super) probe: Mutex<Arc<P::Request>>,
    /// A probe that a proxy has served when it refused another.
    pub(super) spare_probe: Mutex<Option<Arc<P::Request>>>,
    pub(super) placement: Mutex<Placement>,
    /// The driver's connection, for commands that are no part of any call.
    pub(super) connection: Mutex<Weak<Connection>>,
    pub(super) surveyed_at: Mutex<Instant>,
    /// Whether the log has been told that the node ignores hash tags.
    pub(super) has_warned: AtomicBool,
    /// How many requests are queued that are not urgent, and how many may be.
    pub(super) queued: AtomicUsize,
    pub(super) queue_limit: AtomicUsize,
    pub(super) shed: StoreError,
}

impl<P: Protocol> NodeState<P> {
    /// Returns why a request would now be refused at once. Whoever makes urgent ones bounds their number.
    pub(super) fn refusal(&self, is_urgent: bool) -> Option<StoreError> {
        let is_shed = || !is_urgent && self.queued.load(Relaxed) >= self.queue_limit.load(Relaxed);
        self.breaker.error().or_else(|| is_shed().then(|| self.shed.clone()))
    }
}

impl<P: Protocol> Node<P> {
    /// Returns a node, and the end of its queue that the driver reads.
    pub(super) fn new(
        address: ConnectionAddr,
        common: &Arc<Common<P>>,
    ) -> (Self, mpsc::UnboundedReceiver<Job<P>>) {
        let (queue, jobs) = mpsc::unbounded_channel();
        let placement = match &common.settings.topology {
            Topology::Single => Placement::Unknown,
            #[cfg(feature = "cluster")]
            Topology::Cluster => Placement::ByHashSlot,
            #[cfg(feature = "sentinel")]
            Topology::Sentinel(_) => Placement::Together,
        };
        let state = NodeState {
            breaker: Breaker::new(address.to_string(), Arc::clone(&common.report)),
            probe: common.protocol.probe(&ALL_HASH_SLOTS).into(),
            spare_probe: Mutex::default(),
            placement: placement.into(),
            connection: Mutex::default(),
            surveyed_at: Instant::now().into(),
            has_warned: false.into(),
            queued: 0.into(),
            queue_limit: MAX_QUEUED.into(),
            shed: StoreError::at_node(
                Cause::Overload,
                &address,
                "too many calls are waiting for it",
            ),
            common: Arc::clone(common),
            address,
        };
        (Self { state: Arc::new(state), queue }, jobs)
    }

    /// Queues a request. It is not sent if the receiver is dropped first.
    pub(super) fn submit(
        &self,
        request: &Arc<P::Request>,
        route: Route,
    ) -> Result<ReplyReceiver, StoreError> {
        let state = &*self.state;
        let is_urgent = P::is_urgent(request);
        if let Some(error) = state.refusal(is_urgent) {
            return Err(error);
        }
        if !is_urgent {
            state.queued.fetch_add(1, Relaxed);
        }
        let (job, receiver) = Job::new(Arc::clone(request), route);
        // If the driver has ended, the receiver tells of it.
        drop(self.queue.send(job));
        Ok(receiver)
    }
}

/// A request, and the way back to its caller.
pub(super) struct Job<P: Protocol> {
    pub(super) request: Arc<P::Request>,
    pub(super) route: Route,
    work: Work,
    /// This is `None` once the caller has been told of an error.
    caller: Option<oneshot::Sender<Result<(), NodeError>>>,
}

impl<P: Protocol> Job<P> {
    pub(super) fn new(request: Arc<P::Request>, route: Route) -> (Self, ReplyReceiver) {
        let (caller, receiver) = oneshot::channel();
        (Self { work: P::work(&request).max(1), request, route, caller: Some(caller) }, receiver)
    }

    pub(super) fn fail(&mut self, error: impl FnOnce() -> NodeError) {
        if let Some(caller) = self.caller.take() {
            drop(caller.send(Err(error())));
        }
    }

    /// The request is let go first, so that its caller's thread is the one to free it.
    pub(super) fn succeed(self) {
        drop(self.request);
        if let Some(caller) = self.caller {
            drop(caller.send(Ok(())));
        }
    }
}

impl<P: Protocol> schedule::Job for Job<P> {
    fn work(&self) -> Work {
        self.work
    }

    fn is_urgent(&self) -> bool {
        P::is_urgent(&self.request)
    }

    fn is_abandoned(&self) -> bool {
        self.caller.as_ref().is_none_or(oneshot::Sender::is_closed)
    }
}
