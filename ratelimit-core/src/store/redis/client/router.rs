//! Gets each request to the node that holds its keys.
//!
//! A request is sent again only when Redis says that it did not run. The `redis` crate's cluster
//! client also resends after a dropped connection, which could charge or refund twice.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::ConnectionAddr;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::connection::Connection;
use super::driver;
use super::node::{Node, NodeError, ReplyReceiver, Route};
use super::protocol::{Common, Layout, Protocol};
use crate::background;
use crate::store::error::{Cause, StoreError};

/// The nodes in order of hash slot, or why they are not known. `None` until there is either.
type Routes<P> = Option<Result<Vec<(RangeInclusive<u16>, Arc<Node<P>>)>, StoreError>>;

pub(crate) struct Client<P: Protocol> {
    pub(crate) runtime: &'static Handle,
    pub(super) common: Arc<Common<P>>,
    routes: watch::Sender<Routes<P>>,
    /// The nodes in `routes`, and those that a redirection has led to since.
    nodes: Mutex<Vec<Arc<Node<P>>>>,
    /// A redirection sets this, for discovery to see.
    pub(super) is_stale: AtomicBool,
}

/// A request that is in a node's queue.
type Queued<P> = (Arc<Node<P>>, ReplyReceiver);

impl<P: Protocol> Client<P> {
    pub(super) fn new(common: Common<P>, runtime: &'static Handle) -> Self {
        let (routes, nodes) = (watch::Sender::new(None), Mutex::default());
        Self { runtime, common: Arc::new(common), routes, nodes, is_stale: false.into() }
    }

    pub(super) fn set_layout(&self, layout: &Layout) {
        let mut routes: Vec<_> = layout
            .iter()
            .map(|(hash_slots, address)| (hash_slots.clone(), self.node(address)))
            .collect();
        routes.sort_by_key(|(hash_slots, _)| *hash_slots.start());
        for node in self.nodes() {
            let served = routes
                .iter()
                .filter(|(_, other)| Arc::ptr_eq(other, &node))
                .map(|(hash_slots, _)| hash_slots);
            let mut probe = node.state.probe.lock();
            // A key is found by trial, which is quickest in the widest range.
            if !served.clone().any(|hash_slots| hash_slots.contains(&P::hash_slot(&probe)))
                && let Some(widest) = served.max_by_key(|hash_slots| hash_slots.len())
            {
                *probe = self.common.protocol.probe(widest);
            }
        }
        self.nodes
            .lock()
            .retain(|node| layout.iter().any(|(_, address)| *address == node.state.address));
        self.routes.send_replace(Some(Ok(routes)));
    }

    /// Fails calls at once until there is a layout. One that is already known stays in use.
    #[cfg(any(feature = "cluster", feature = "sentinel"))]
    pub(super) fn set_unknown(&self, error: StoreError) {
        if !matches!(*self.routes.borrow(), Some(Ok(_))) {
            self.routes.send_replace(Some(Err(error)));
        }
    }

    /// Returns the primaries, once discovery has had its first try.
    async fn primaries(&self) -> Result<Vec<Arc<Node<P>>>, StoreError> {
        self.discovered().await;
        let routes = self.routes.borrow().clone().unwrap_or(Ok(Vec::new()))?;
        let mut nodes = self.nodes();
        nodes.retain(|node| routes.iter().any(|(_, routed)| Arc::ptr_eq(node, routed)));
        Ok(nodes)
    }

    pub(super) fn nodes(&self) -> Vec<Arc<Node<P>>> {
        self.nodes.lock().clone()
    }

    /// Queues the request now, so that it is ahead of any that this process makes later.
    ///
    /// It fails at once if the request is certain never to leave.
    pub(crate) fn send(
        self: &Arc<Self>,
        request: Arc<P::Request>,
    ) -> Result<impl Future<Output = Result<(), StoreError>> + use<P>, StoreError> {
        self.send_by(request, Route::Batched)
    }

    /// Tries each primary, and returns the errors of those that fail.
    pub(crate) async fn probe_primaries(self: &Arc<Self>) -> Vec<StoreError> {
        let nodes = match self.primaries().await {
            Ok(nodes) => nodes,
            Err(error) => return vec![error],
        };
        let probes = nodes.iter().map(|node| {
            let probe = Arc::clone(&node.state.probe.lock());
            async { self.send_by(probe, Route::Alone)?.await }
        });
        join_all(probes).await.into_iter().filter_map(Result::err).collect()
    }

    fn send_by(
        self: &Arc<Self>,
        request: Arc<P::Request>,
        route: Route,
    ) -> Result<impl Future<Output = Result<(), StoreError>> + use<P>, StoreError> {
        let queued = self.enqueue(&request, route).transpose()?;
        let client = Arc::clone(self);
        Ok(async move {
            let queued = match queued {
                Some(queued) => queued,
                None => client.enqueue_when_known(&request, route).await?,
            };
            client.follow(&request, queued).await
        })
    }

    /// Returns whether requests for this hash slot are now refused without waiting.
    pub(crate) fn is_failing(&self, hash_slot: u16) -> bool {
        self.refusal(hash_slot, true).is_some()
    }

    /// Returns why a request for this hash slot would now be refused without waiting, if it would.
    pub(crate) fn refusal(&self, hash_slot: u16, is_urgent: bool) -> Option<StoreError> {
        self.with_node(hash_slot, |node| node.state.refusal(is_urgent).map_or(Ok(()), Err))?.err()
    }

    /// Returns the connection to a hash slot's node once there is one, or `None` if that is failing.
    ///
    /// What is sent on it bypasses the schedule, the breaker and the metrics.
    pub(crate) async fn connection(&self, hash_slot: u16) -> Option<Arc<Connection>> {
        let mut millis = 1;
        while !self.is_failing(hash_slot) {
            let found =
                self.with_node(hash_slot, |node| Ok(node.state.connection.lock().upgrade()));
            if let Some(Ok(Some(connection))) = found {
                return Some(connection);
            }
            tokio::time::sleep(std::time::Duration::from_millis(millis)).await;
            millis = (millis + 1).min(100);
        }
        None
    }

    /// Ends when a node has a new connection or is back, and at once if one was since the last call.
    pub(crate) async fn reconnected(&self) {
        self.common.reconnected.notified().await;
    }

    /// Waits for the reply, following a cluster's redirections for up to the timeout.
    async fn follow(
        &self,
        request: &Arc<P::Request>,
        mut queued: Queued<P>,
    ) -> Result<(), StoreError> {
        let mut redirections = None;
        loop {
            let (node, reply) = queued;
            match reply.await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(NodeError::Failed(error))) => return Err(error),
                Err(_) => {
                    let detail = "the connection was given up";
                    return Err(StoreError::at_node(
                        Cause::Connection,
                        &node.state.address,
                        detail,
                    ));
                }
                Ok(Err(NodeError::TryAgain)) => {
                    self.pause(&mut redirections, &node).await?;
                    queued = self.enqueue_when_known(request, Route::Alone).await?;
                }
                #[cfg(feature = "cluster")]
                Ok(Err(NodeError::Redirected(address, route))) => {
                    self.is_stale.store(true, Relaxed);
                    self.pause(&mut redirections, &node).await?;
                    let node = self.node(&address);
                    let reply = node.submit(request, route)?;
                    queued = (node, reply);
                }
            }
        }
    }

    /// Pauses a request that is redirected again, for longer each time, or gives it up.
    ///
    /// `redirections` holds how many it has had, and when they stopped being ordinary.
    async fn pause(
        &self,
        redirections: &mut Option<(u64, std::time::Instant)>,
        node: &Node<P>,
    ) -> Result<(), StoreError> {
        let (count, since) = redirections.get_or_insert_with(|| (0, std::time::Instant::now()));
        // The first two are an ordinary move, and the time that they take may be a backlog's.
        if *count <= 2 {
            *since = std::time::Instant::now();
        } else if since.elapsed() >= self.common.settings.timeout {
            let detail = "the keys are in a hash slot that is being moved";
            return Err(StoreError::at_node(Cause::Resharding, &node.state.address, detail));
        }
        let pause = std::time::Duration::from_millis((2 * *count).min(20));
        *count += 1;
        if !pause.is_zero() {
            let never = std::future::pending::<()>();
            drop(Box::pin(background::timeout(self.runtime, pause, never)).await);
        }
        Ok(())
    }

    /// Returns `None` while discovery is on its first try.
    fn enqueue(
        &self,
        request: &Arc<P::Request>,
        route: Route,
    ) -> Option<Result<Queued<P>, StoreError>> {
        self.with_node(P::hash_slot(request), |node| {
            Ok((Arc::clone(node), node.submit(request, route)?))
        })
    }

    async fn enqueue_when_known(
        &self,
        request: &Arc<P::Request>,
        route: Route,
    ) -> Result<Queued<P>, StoreError> {
        loop {
            match self.enqueue(request, route) {
                Some(queued) => return queued,
                None => self.discovered().await,
            }
        }
    }

    /// Shows `work` the node that serves a hash slot. Returns `None` while discovery is on its first try.
    fn with_node<T>(
        &self,
        hash_slot: u16,
        work: impl FnOnce(&Arc<Node<P>>) -> Result<T, StoreError>,
    ) -> Option<Result<T, StoreError>> {
        let routes = self.routes.borrow();
        Some(routes.as_ref()?.as_ref().map_err(StoreError::clone).and_then(|routes| {
            let candidate =
                routes.get(routes.partition_point(|(served, _)| *served.end() < hash_slot));
            let Some((_, node)) = candidate.filter(|(served, _)| served.contains(&hash_slot))
            else {
                self.is_stale.store(true, Relaxed);
                let detail = format!("no node of the Redis Cluster serves hash slot {hash_slot}");
                return Err(StoreError::new(Cause::Refused, detail));
            };
            work(node)
        }))
    }

    /// Ends with discovery's first try, which takes no longer than the timeout.
    async fn discovered(&self) {
        // A rare wait is boxed, or it would be part of every call's future.
        drop(Box::pin(self.routes.subscribe().wait_for(Option::is_some)).await);
    }

    fn node(&self, address: &ConnectionAddr) -> Arc<Node<P>> {
        let mut nodes = self.nodes.lock();
        if let Some(node) = nodes.iter().find(|node| node.state.address == *address) {
            return Arc::clone(node);
        }
        let (node, queue) = Node::new(address.clone(), &self.common);
        self.runtime.spawn(driver::run(Arc::clone(&node.state), queue));
        let node = Arc::new(node);
        nodes.push(Arc::clone(&node));
        node
    }
}
