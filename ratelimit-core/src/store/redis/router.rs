//! Gets each request to the node that holds its keys, within the one deadline.
//!
//! A request is sent again only when Redis says that it did not run. The `redis` crate's cluster
//! client also resends after a dropped connection, which could charge or refund twice.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use redis::ConnectionAddr;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use super::Settings;
use super::keys::KeySpace;
use super::node::Node;
use super::round::{Answer, Miss, Route};
use super::wire::{Reply, Request};
use crate::store::Failure;

pub(super) const ALL_SLOTS: RangeInclusive<u16> = 0..=16_383;

/// Which primary serves which slots. Outside a cluster, one serves them all.
pub(super) type Layout = Vec<(RangeInclusive<u16>, ConnectionAddr)>;

/// In order of slot, or the reason why it is not known. `None` until there is one or the other.
type Routes = Option<Result<Vec<(RangeInclusive<u16>, Arc<Node>)>, Failure>>;

#[derive(Debug)]
pub(super) struct Router {
    pub(super) settings: Arc<Settings>,
    pub(super) runtime: &'static Handle,
    routes: watch::Sender<Routes>,
    /// Those in `routes`, and those that a redirection has led to since.
    nodes: Mutex<Vec<Arc<Node>>>,
    key_space: KeySpace,
    /// Set by a redirection, for discovery to see.
    pub(super) is_stale: AtomicBool,
}

/// A request that is in a node's queue, or failed to get there.
type Queued = Result<(Arc<Node>, oneshot::Receiver<Answer>), Failure>;

impl Router {
    pub(super) fn new(
        settings: Arc<Settings>,
        key_space: KeySpace,
        runtime: &'static Handle,
    ) -> Self {
        Self {
            settings,
            runtime,
            routes: watch::Sender::new(None),
            nodes: Mutex::default(),
            key_space,
            is_stale: false.into(),
        }
    }

    pub(super) fn set_layout(&self, layout: &Layout) {
        let mut routes: Vec<_> =
            layout.iter().map(|(slots, address)| (slots.clone(), self.node(address))).collect();
        routes.sort_by_key(|(slots, _)| *slots.start());
        for node in self.nodes() {
            let served = routes
                .iter()
                .filter(|(_, other)| Arc::ptr_eq(other, &node))
                .map(|(slots, _)| slots);
            let mut probe = node.link.probe.lock();
            // A key is found by trial, which is quickest in the widest range.
            if !served.clone().any(|slots| slots.contains(&probe.slot))
                && let Some(widest) = served.max_by_key(|slots| slots.len())
            {
                *probe = self.key_space.probe(widest);
            }
        }
        self.nodes
            .lock()
            .retain(|node| layout.iter().any(|(_, address)| *address == node.link.address));
        self.routes.send_replace(Some(Ok(routes)));
    }

    /// Fails calls at once until there is a layout. One that is already known stays in use.
    #[cfg(any(feature = "cluster", feature = "sentinel"))]
    pub(super) fn set_unknown(&self, failure: Failure) {
        if !matches!(*self.routes.borrow(), Some(Ok(_))) {
            self.routes.send_replace(Some(Err(failure)));
        }
    }

    /// The nodes that serve slots, once discovery has had its first try.
    pub(super) async fn primaries(&self) -> Result<Vec<Arc<Node>>, Failure> {
        self.within_deadline(self.discovered()).await?;
        let routes = self.routes.borrow().clone().unwrap_or(Ok(Vec::new()))?;
        let mut nodes = self.nodes();
        nodes.retain(|node| routes.iter().any(|(_, routed)| Arc::ptr_eq(node, routed)));
        Ok(nodes)
    }

    pub(super) fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.lock().clone()
    }

    /// Queues the request now, so that it is ahead of any that this process makes later.
    pub(super) fn send(
        self: &Arc<Self>,
        request: Arc<Request>,
        route: Route,
    ) -> impl Future<Output = Result<Reply, Failure>> + use<> {
        let sending = self.try_send(request, route);
        async { sending?.await }
    }

    /// Like [`send`](Self::send), but fails at once if the request is certain never to leave.
    pub(super) fn try_send(
        self: &Arc<Self>,
        request: Arc<Request>,
        route: Route,
    ) -> Result<impl Future<Output = Result<Reply, Failure>> + use<>, Failure> {
        let queued = self.enqueue(&request, route).transpose()?.map(Ok);
        let router = Arc::clone(self);
        Ok(async move { router.within_deadline(router.follow(&request, route, queued)).await? })
    }

    /// Waits for the reply, following a cluster's redirections.
    #[cfg_attr(not(feature = "cluster"), expect(clippy::never_loop))]
    async fn follow(
        &self,
        request: &Arc<Request>,
        route: Route,
        mut queued: Option<Queued>,
    ) -> Result<Reply, Failure> {
        #[cfg(feature = "cluster")]
        let mut pause = std::time::Duration::ZERO;
        loop {
            let (node, answer) = loop {
                match queued.take().or_else(|| self.enqueue(request, route)) {
                    Some(queued) => break queued?,
                    None => self.discovered().await,
                }
            };
            let miss = match answer.await {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(miss)) => miss,
                Err(_) => Miss::Failed(node.link.breaker.describe("the connection was given up")),
            };
            #[cfg(feature = "cluster")]
            if !pause.is_zero() && !matches!(miss, Miss::Failed(_)) {
                self.on_own_timer(|| tokio::time::sleep(pause)).await;
            }
            match miss {
                Miss::Failed(failure) => return Err(failure),
                #[cfg(feature = "cluster")]
                Miss::TryAgain => queued = self.enqueue(request, Route::Alone),
                #[cfg(feature = "cluster")]
                Miss::Redirected(address, route) => {
                    self.is_stale.store(true, std::sync::atomic::Ordering::Relaxed);
                    let node = self.node(&address);
                    queued = Some(node.submit(request, route).map(|answer| (node, answer)));
                }
            }
            #[cfg(feature = "cluster")]
            {
                pause = (pause + std::time::Duration::from_millis(2))
                    .min(std::time::Duration::from_millis(20));
            }
        }
    }

    /// `None` while discovery is on its first try.
    fn enqueue(&self, request: &Arc<Request>, route: Route) -> Option<Queued> {
        let slot = request.keys.slot;
        let routes = self.routes.borrow();
        Some(routes.as_ref()?.as_ref().map_err(Failure::clone).and_then(|routes| {
            let candidate = routes.get(routes.partition_point(|(slots, _)| *slots.end() < slot));
            let Some((_, node)) = candidate.filter(|(slots, _)| slots.contains(&slot)) else {
                self.is_stale.store(true, std::sync::atomic::Ordering::Relaxed);
                return Err(format!("no node of the Redis Cluster serves slot {slot}").into());
            };
            Ok((Arc::clone(node), node.submit(request, route)?))
        }))
    }

    async fn discovered(&self) {
        drop(self.routes.subscribe().wait_for(Option::is_some).await);
    }

    fn node(&self, address: &ConnectionAddr) -> Arc<Node> {
        let mut nodes = self.nodes.lock();
        if let Some(node) = nodes.iter().find(|node| node.link.address == *address) {
            return Arc::clone(node);
        }
        let node = Node::start(
            address.clone(),
            self.key_space.probe(&ALL_SLOTS),
            Arc::clone(&self.settings),
            self.runtime,
        );
        nodes.push(Arc::clone(&node));
        node
    }

    async fn within_deadline<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        let timed = self.on_own_timer(|| tokio::time::timeout(self.settings.timeout, work));
        timed.await.map_err(|_| format!("Redis: {}", self.settings.silence()).into())
    }

    /// Makes a timer on the Redis thread's clock, since the caller's may be paused or missing.
    fn on_own_timer<T>(&self, timer: impl FnOnce() -> T) -> T {
        let _entered = self.runtime.enter();
        timer()
    }
}
