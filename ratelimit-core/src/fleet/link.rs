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

/// The catalogue is published again this often, which tells that its policies are still in use.
const PUBLISH_EVERY: Duration = Duration::from_secs(60);
/// The same for a process that does not poll.
const QUIET_PUBLISH_EVERY: Duration = Duration::from_secs(24 * 3600);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A command on a silent connection is given up after this long, so that a new connection is soon used.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);
/// A list with more bytes or lines is long: calls must not wait while it is put in force.
const LONG_BYTES: usize = 256 * 1024;
const LONG_LINES: usize = 256;
const LONG_TIMEOUT: Duration = Duration::from_secs(60);

/// A bit for each way in which a call can tell the catalogue something: by being in shadow mode, by not
/// being, and by each of its numbers that differs from the first call's.
const NEWS: u64 = (1 << (2 + 3 * crate::grammar::MAX_LIMITS)) - 1;

pub(crate) struct Link {
    /// No other recent link has it. It leaves the bits of `NEWS` clear.
    id: u64,
    store: RedisStore,
    timeout: Duration,
    /// `None` if the process does without shared overrides.
    poll_interval: Option<Duration>,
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
        poll_interval: Option<Duration>,
        #[cfg(feature = "overrides")] overrides: Arc<Live>,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(NEWS + 1);
        let (catalogue, has_news) = Default::default();
        let (id, has_tried) =
            (NEXT_ID.fetch_add(NEWS + 1, Relaxed), watch::Sender::new(poll_interval.is_none()));
        Arc::new(Self {
            id,
            store,
            timeout,
            poll_interval,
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
    fn apply(&self, list: &List, (store_now, now): (Micros, Micros)) {
        let problems = super::shared::apply(list, store_now, now, &self.overrides);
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
        let own = || self.overrides.has_own().then_some("own_overrides");
        if self.poll_interval.is_some() { own() } else { Some("no_overrides") }
    }
}

#[cfg(not(feature = "overrides"))]
#[expect(
    clippy::unused_self,
    clippy::unnecessary_wraps,
    reason = "they match those with the feature"
)]
impl Link {
    fn apply(&self, list: &List, _: (Micros, Micros)) {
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
    /// A random number, which names this process's own policies in Redis.
    process: u64,
    lists: Option<Lists>,
    /// The version of the overrides that were last read.
    version: Option<Vec<u8>>,
    overrides: List,
    /// The store's time at that reading, and ours.
    read_at: (Micros, Micros),
    /// The edition of the catalogue that was last published, with the process's flag, and when.
    published: Option<((u64, Option<&'static str>), Instant)>,
}

/// Runs until the limiter is dropped. While Redis fails, the last overrides stay in force.
async fn keep_in_touch(link: Weak<Link>, has_news: Arc<Notify>) {
    let mut progress = Progress { process: crate::random::random(), ..Progress::default() };
    let mut is_refused = false;
    while let Some(link) = link.upgrade() {
        let mut pause = link.poll_interval.unwrap_or(QUIET_PUBLISH_EVERY);
        let lists = link.store.lists().await;
        let result = match &lists {
            Some(lists) => Some(progress.exchange(&link, lists).await),
            None => None,
        };
        let was_served = matches!(result, Some(Ok(())));
        if let Some(lists) = &lists {
            lists.connection.note_exchange(was_served);
        }
        progress.lists = lists;
        // A node that fails is reported by its breaker.
        if let Some(Err(error)) = result
            && error.code().is_some()
            && !std::mem::replace(&mut is_refused, true)
        {
            crate::log::warning!(
                "cannot read the shared overrides or publish the policies, and will keep trying: {error}"
            );
        }
        if was_served {
            is_refused = false;
        } else {
            pause = pause.min(RETRY_AFTER);
        }
        link.has_tried.send_replace(true);
        drop(link);
        drop(timeout(pause, has_news.notified()).await);
    }
}

impl Progress {
    /// Sends one short command, unless something has changed.
    async fn exchange(&mut self, link: &Arc<Link>, lists: &Lists) -> RedisResult<()> {
        if self.lists.as_ref().is_none_or(|last| !last.is_same_as(lists)) {
            self.published = None;
        }
        if link.poll_interval.is_none() {
            return self.publish(link, lists).await.map(drop);
        }
        if self.version.is_none() {
            self.read(link, lists).await?;
            link.has_tried.send_replace(true);
        }
        // A server that refuses writes still has the overrides.
        let (version, published) = match self.publish(link, lists).await {
            Ok(Some(version)) => (version, Ok(())),
            Err(error) if error.code().is_none() => return Err(error),
            other => (within(link.timeout, lists.version()).await?, other.map(drop)),
        };
        // Publishing leaves a version, so without one Redis has lost what was published.
        if version.is_empty() {
            self.published = None;
        }
        if self.version != Some(version) {
            self.read(link, lists).await?;
        }
        if published.is_ok() {
            self.publish(link, lists).await?;
        }
        let (theirs, ours) = self.read_at;
        let now = theirs + lists.settings.clock.wall().saturating_sub(ours);
        let in_force = self.overrides.lines.iter().filter(|line| line.ends_at > now).count();
        let in_force = in_force.try_into().unwrap_or(u32::MAX);
        telemetry::set_gauge("ratelimit_overrides_shared", &[], in_force);
        published
    }

    /// Publishes the catalogue if that is due, and then returns the overrides' version.
    async fn publish(&mut self, link: &Link, lists: &Lists) -> RedisResult<Option<Vec<u8>>> {
        let (edition, mut version) = ((link.catalogue.lock().edition, link.flag()), None);
        match self.published.filter(|(last, _)| *last == edition) {
            _ if edition.0 == 0 => return Ok(None),
            Some((_, at)) if at.elapsed() < PUBLISH_EVERY => return Ok(None),
            Some(_) => version = within(link.timeout, lists.renew(self.process)).await?,
            None => {}
        }
        if version.is_none() {
            let lines = link.catalogue.lock().lines(edition.1);
            version = Some(within(link.timeout, lists.publish(self.process, &lines)).await?);
        }
        self.published = Some((edition, Instant::now()));
        Ok(version)
    }

    /// Reads the overrides, and puts them in force.
    async fn read(&mut self, link: &Arc<Link>, lists: &Lists) -> RedisResult<()> {
        let reading = lists.overrides(self.process, self.version.as_deref().unwrap_or_default());
        let mut reading = within(link.timeout, reading).await?;
        if reading.is_cut_short() {
            within(LONG_TIMEOUT, lists.complete(&mut reading)).await?;
        }
        if !reading.has_own {
            self.published = None;
        }
        let version = Some(reading.version.clone());
        let read_at = (reading.now, lists.settings.clock.wall());
        let is_long = reading.size() > LONG_BYTES || self.overrides.lines.len() > LONG_LINES;
        let (link, mut list) = (Arc::clone(link), std::mem::take(&mut self.overrides));
        self.version = None;
        let apply = move || {
            reading.update(&mut list);
            link.apply(&list, read_at);
            list
        };
        self.overrides = if is_long {
            tokio::task::spawn_blocking(apply).await.map_err(std::io::Error::other)?
        } else {
            apply()
        };
        (self.version, self.read_at) = (version, read_at);
        Ok(())
    }
}

async fn within<T>(
    longest: Duration,
    exchange: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    timeout(longest.max(SHORTEST_TIMEOUT), exchange).await.map_err(std::io::Error::from)?
}
