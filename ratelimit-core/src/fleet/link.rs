//! Keeps one process in touch with its fleet: it publishes the catalogue, and reads the shared overrides.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use redis::RedisResult;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use super::catalogue::Catalogue;
#[cfg(feature = "overrides")]
use crate::overrides::Live;
use crate::policy::Call;
use crate::store::redis::RedisStore;
use crate::store::redis::lists::{List, Lists};
use crate::time::Micros;
use crate::{background, telemetry};

const POLL_EVERY: Duration = Duration::from_millis(500);
/// The catalogue is published again this often, which tells that its policies are still in use.
const PUBLISH_EVERY: Duration = Duration::from_secs(60);
/// A poll on a silent connection is given up after this long, so that a new connection is soon used.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);

/// A bit for each way in which a call can tell the catalogue something: by being in shadow mode, by not
/// being, and by each of its numbers that differs from the first call's.
const NEWS: u64 = (1 << (2 + 3 * crate::grammar::MAX_LIMITS)) - 1;

pub(crate) struct Link {
    /// No other recent link has it. It leaves the bits of `NEWS` clear.
    id: u64,
    store: RedisStore,
    timeout: Duration,
    #[cfg(feature = "overrides")]
    overrides: Arc<Live>,
    catalogue: Mutex<Catalogue>,
    has_news: Arc<Notify>,
    started: Once,
    has_tried: watch::Sender<bool>,
}

impl Link {
    pub(crate) fn new(
        store: RedisStore,
        timeout: Duration,
        #[cfg(feature = "overrides")] overrides: Arc<Live>,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(NEWS + 1);
        let (catalogue, has_news) = Default::default();
        let (id, has_tried) = (NEXT_ID.fetch_add(NEWS + 1, Relaxed), watch::Sender::new(false));
        Arc::new(Self {
            id,
            store,
            timeout,
            #[cfg(feature = "overrides")]
            overrides,
            catalogue,
            has_news,
            started: Once::new(),
            has_tried,
        })
    }

    /// Puts the call's policy in the catalogue, unless it is there.
    #[inline(never)]
    pub(crate) fn note(self: &Arc<Self>, call: &Call<'_>) {
        let (noted, first) = &call.definition.catalogued;
        let (first, mut news) =
            (first.get_or_init(|| call.numbers.into()), 1 << u8::from(call.options.shadow));
        for (at, (first, own)) in
            first.iter().zip(call.numbers).enumerate().filter(|(_, (first, own))| first != own)
        {
            let differs =
                (0..3).map(|which| u64::from(first.all()[which] != own.all()[which]) << which);
            news |= differs.sum::<u64>() << (2 + 3 * at);
        }
        let known = Some(noted.load(Relaxed)).filter(|noted| noted & !NEWS == self.id).unwrap_or(0);
        if news & !known != 0 {
            self.note_new(call);
            noted.store(self.id | known | news, Relaxed);
        }
    }

    pub(crate) fn start(self: &Arc<Self>) {
        self.started.call_once(|| match background::runtime() {
            Ok(runtime) => {
                runtime.spawn(keep_in_touch(Arc::downgrade(self), Arc::clone(&self.has_news)));
            }
            Err(_) => drop(self.has_tried.send_replace(true)),
        });
    }

    #[cfg(feature = "overrides")]
    pub(crate) fn has_tried(&self) -> bool {
        *self.has_tried.borrow()
    }

    /// Starts, and returns a future that ends with the first try at reading the overrides.
    pub(crate) fn first_read(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        self.start();
        let mut has_tried = self.has_tried.subscribe();
        let tried = async move { drop(has_tried.wait_for(|has_tried| *has_tried).await) };
        let tried =
            background::runtime().map(|runtime| background::timeout(runtime, self.timeout, tried));
        async move {
            if let Ok(tried) = tried {
                drop(tried.await);
            }
        }
    }

    #[cold]
    fn note_new(self: &Arc<Self>, call: &Call<'_>) {
        if self.catalogue.lock().note(call) {
            self.has_news.notify_one();
            self.start();
        }
    }
}

#[cfg(feature = "overrides")]
impl Link {
    fn apply(&self, list: &List, store_now: Micros) {
        let problems =
            super::shared::apply(list, store_now, self.store.clock().wall(), &self.overrides);
        if let Some(first) = problems.first() {
            let (skipped, first) = (problems.len(), first.escape_debug());
            crate::log::error!(
                skipped,
                "a shared override is skipped, so remove it with `ratelimit unset`: {first}"
            );
        } else if !list.lines.is_empty() {
            tracing::info!(entries = list.lines.len(), "loaded the shared rate-limit overrides");
        }
    }

    /// Tells the command line that the catalogue's numbers may not be the ones that this process applies.
    fn flag(&self) -> Option<&'static str> {
        self.overrides.has_own().then_some("own_overrides")
    }
}

#[cfg(not(feature = "overrides"))]
#[expect(
    clippy::unused_self,
    clippy::unnecessary_wraps,
    reason = "they match those with the feature"
)]
impl Link {
    fn apply(&self, list: &List, _: Micros) {
        if !list.lines.is_empty() || list.malformed > 0 {
            crate::log::error!(
                "this process ignores the shared rate-limit overrides: build it with the `overrides` \
                 feature of ratelimit-core"
            );
        }
    }

    fn flag(&self) -> Option<&'static str> {
        Some("no_overrides")
    }
}

/// What Redis has from this process, and this process from Redis.
#[derive(Default)]
struct Progress {
    lists: Option<Lists>,
    version: Option<Vec<u8>>,
    /// When each shared override ends, by the store's clock.
    ends: Vec<Micros>,
    /// The edition of the catalogue that was last published, with the process's flag, and when.
    published: Option<((u64, Option<&'static str>), Instant)>,
}

/// Runs until the limiter is dropped. While Redis fails, the last overrides stay in force.
async fn keep_in_touch(link: Weak<Link>, has_news: Arc<Notify>) {
    let (mut progress, mut is_refused) = (Progress::default(), false);
    while let Some(link) = link.upgrade() {
        match timeout(link.timeout.max(SHORTEST_TIMEOUT), progress.exchange(&link)).await {
            Ok(Ok(())) => is_refused = false,
            // A node that fails is reported by its breaker.
            Ok(Err(error))
                if error.code().is_some() && !std::mem::replace(&mut is_refused, true) =>
            {
                crate::log::warning!(
                    "cannot read the shared overrides or publish the policies, and will keep trying: {error}"
                );
            }
            _ => {}
        }
        link.has_tried.send_replace(true);
        drop(link);
        drop(timeout(POLL_EVERY, has_news.notified()).await);
    }
}

impl Progress {
    async fn exchange(&mut self, link: &Link) -> RedisResult<()> {
        let Some(lists) = link.store.lists().await else {
            self.lists = None;
            return Ok(());
        };
        if self.lists.as_ref().is_none_or(|last| !last.is_same_as(&lists)) {
            self.published = None;
        }
        let lists = self.lists.insert(lists);
        let poll = lists.poll(self.version.as_deref()).await?;
        if let Some(overrides) = &poll.overrides {
            link.apply(overrides, poll.now);
            self.ends = overrides.lines.iter().map(|line| line.ends_at).collect();
        }
        self.version = Some(poll.version);
        self.ends.retain(|end| *end > poll.now);
        let in_force = self.ends.len().try_into().unwrap_or(u32::MAX);
        telemetry::set_gauge("ratelimit_overrides_shared", &[], in_force);

        let edition = (link.catalogue.lock().edition, link.flag());
        if self.published.is_none_or(|(last, at)| last != edition || at.elapsed() >= PUBLISH_EVERY)
        {
            let lines = link.catalogue.lock().lines(edition.1, poll.now);
            if !lines.is_empty() {
                lists.publish(&lines).await?;
            }
            self.published = Some((edition, Instant::now()));
        }
        Ok(())
    }
}
