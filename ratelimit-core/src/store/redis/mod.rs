//! Counters in Redis.
//!
//! A call becomes a `wire` request on its `keys`. The `router` queues it at a `node`, which sends
//! all that is waiting as a `round`, with a `batch` for each call to the `script`.

mod batch;
mod breaker;
mod connection;
mod denials;
#[cfg(any(feature = "cluster", feature = "sentinel"))]
mod discovery;
#[cfg(feature = "cli")]
pub(crate) mod inspect;
mod keys;
mod leases;
mod node;
mod round;
mod router;
mod runtime;
mod settings;
#[cfg(feature = "tls")]
pub(crate) mod tls;
mod wire;

use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use smallvec::SmallVec;
use tokio::task::JoinHandle;

use self::denials::Denials;
use self::keys::{KeySpace, Keys};
use self::leases::{Lease, Leases};
use self::round::Route;
use self::router::{ALL_SLOTS, Router};
pub use self::settings::Topology;
pub(crate) use self::settings::{Servers, Settings};
use self::wire::{Operation, Reply, Request};
use super::{Failure, Line, Lines};
use crate::RateContext;
use crate::policy::{Kind, Shape, Terms};

#[derive(Debug)]
pub(crate) struct RedisStore {
    settings: Arc<Settings>,
    key_space: KeySpace,
    /// Started by the first call, so that making a limiter connects to nothing.
    router: OnceLock<Result<Arc<Router>, Failure>>,
    leases: Arc<Leases>,
    denials: Arc<Denials>,
}

/// A claim's keys, and what Redis has charged to them.
#[derive(Debug)]
pub(super) struct Remote {
    keys: Arc<Keys>,
    /// The request that Redis admitted, and its reply, which holds the stamps.
    receipt: Option<(Arc<Request>, Reply)>,
    lease: Option<Box<Lease>>,
}

impl RedisStore {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            key_space: KeySpace::new(&settings.prefix, settings.topology.is_cluster()),
            settings: Arc::new(settings),
            router: OnceLock::new(),
            leases: Arc::default(),
            denials: Arc::new(Denials::new()),
        }
    }

    pub(super) fn recall_denial(&self, lines: &mut [Line]) -> bool {
        self.denials.recall(lines, self.settings.clock.now())
    }

    pub(super) fn address(
        &self,
        lines: &[Line],
        shape: &Shape,
        context: &RateContext,
        ipv6_prefix: u8,
    ) -> Remote {
        let keys =
            self.key_space.keys(shape, lines.iter().map(|line| line.index), context, ipv6_prefix);
        Remote { keys: Arc::new(keys), receipt: None, lease: None }
    }

    /// Gives whether the lines were admitted.
    pub(super) async fn check(
        &self,
        lines: &mut [Line],
        remote: &mut Remote,
        terms: &Terms,
    ) -> Result<bool, Failure> {
        let router = self.router()?;
        let sent_at = self.settings.clock.now();
        for line in &*lines {
            self.denials.forget_if_changed(line, sent_at);
        }
        let versions: SmallVec<[u64; 4]> =
            lines.iter().map(|line| self.denials.version(line)).collect();
        let request = Request::check(&remote.keys, lines, terms.settled || terms.direct);
        let sending = router.try_send(Arc::clone(&request), Route::Batched)?;
        let slots = lines.iter().filter(|line| line.demand.kind == Kind::Concurrent);
        let lease = slots.clone().next().map(|_| {
            Box::new(Lease::new(router, &self.leases, &remote.keys, slots.copied().collect()))
        });
        let reply = sending.await?;
        take_readings(lines, &request, &reply);

        let is_admitted = lines.iter().all(Line::fits);
        if is_admitted {
            remote.lease = lease.inspect(|lease| lease.granted());
            remote.receipt = Some((request, reply));
        } else {
            if let Some(lease) = lease {
                lease.refused();
            }
            let received_at = self.settings.clock.now();
            for (line, version) in
                lines.iter().zip(versions).filter(|(line, _)| !terms.settled && !line.fits())
            {
                self.denials.remember(line, version, sent_at, received_at);
            }
        }
        Ok(is_admitted)
    }

    pub(super) async fn peek(&self, lines: &mut [Line], remote: &Remote) -> Result<(), Failure> {
        let request = Request::new(Operation::Peek, &remote.keys, lines.iter().copied());
        let reply = self.router()?.send(Arc::clone(&request), Route::Batched).await?;
        take_readings(lines, &request, &reply);
        Ok(())
    }

    pub(super) async fn reset(&self, lines: &[Line], remote: &Remote) -> Result<(), Failure> {
        let request = Request::new(Operation::Reset, &remote.keys, lines.iter().copied());
        self.give_back(self.router()?, request).await
    }

    /// Releases the lease, and sends the adjustments of what Redis charged. One that fails is lost.
    pub(super) fn settle(
        &self,
        remote: Remote,
        adjust: impl Fn(&Line) -> Option<Line>,
    ) -> Vec<JoinHandle<()>> {
        let Remote { keys, receipt, lease } = remote;
        let (Some((request, reply)), Ok(router)) = (receipt, self.router()) else {
            return Vec::new();
        };
        let charged = request
            .lines
            .iter()
            .zip(reply.stamps(&request))
            .filter(|(line, _)| line.demand.kind != Kind::Concurrent);
        let lines: Lines = charged
            .filter_map(|(line, stamp)| adjust(&Line { stamp: Some(stamp), ..*line }))
            .collect();
        let adjusting = (!lines.is_empty()).then(|| {
            let sending = self.give_back(router, Request::new(Operation::Adjust, &keys, lines));
            router.runtime.spawn(async { drop(sending.await) })
        });
        adjusting.into_iter().chain(lease.and_then(|mut lease| lease.release())).collect()
    }

    /// Tries each primary, and gives a line for each that fails.
    pub(super) async fn problems(&self) -> Vec<String> {
        let tried = async {
            let router = self.router()?;
            let nodes = router.primaries().await?;
            let probes =
                nodes.iter().map(|node| router.send(node.link.probe_request(), Route::Alone));
            Ok(join_all(probes).await.into_iter().filter_map(Result::err).collect())
        };
        let failures: Vec<Failure> = tried.await.unwrap_or_else(|failure| vec![failure]);
        failures.iter().map(ToString::to_string).collect()
    }

    /// Sends a request that may lower what is used, which outdates the denials before and during it.
    fn give_back(
        &self,
        router: &Arc<Router>,
        request: Arc<Request>,
    ) -> impl Future<Output = Result<(), Failure>> + use<> {
        let denials = Arc::clone(&self.denials);
        let sending = router.send(Arc::clone(&request), Route::Batched);
        denials.forget(&request.lines);
        async move {
            let sent = sending.await;
            denials.forget(&request.lines);
            sent.map(drop)
        }
    }

    fn router(&self) -> Result<&Arc<Router>, Failure> {
        self.router.get_or_init(|| self.start()).as_ref().map_err(Failure::clone)
    }

    fn start(&self) -> Result<Arc<Router>, Failure> {
        let runtime = runtime::handle()?;
        let router =
            Arc::new(Router::new(Arc::clone(&self.settings), self.key_space.clone(), runtime));
        runtime.spawn(leases::run(Arc::downgrade(&router), Arc::clone(&self.leases)));
        match self.settings.topology {
            Topology::Single => {
                router.set_layout(&vec![(ALL_SLOTS, self.settings.servers.addresses[0].clone())]);
            }
            #[cfg(any(feature = "cluster", feature = "sentinel"))]
            _ => drop(
                runtime.spawn(discovery::run(Arc::downgrade(&router), Arc::clone(&self.settings))),
            ),
        }
        Ok(router)
    }
}

fn take_readings(lines: &mut [Line], request: &Request, reply: &Reply) {
    for (line, reading) in lines.iter_mut().zip(reply.readings(request)) {
        line.reading = reading;
    }
}
