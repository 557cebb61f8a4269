//! The overrides that a limiter is using, and what it tells operators about them.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once, OnceLock, Weak};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::Overrides;
use super::file::interpret;
use super::index::Index;
use super::precedence::{Layers, Overridden};
use super::set::summary;
use super::watch::WatchedFile;
use crate::clock::Clock;
use crate::context;
use crate::housekeeping::{self, Chore};
use crate::policy::Call;
use crate::time::{Micros, SECOND};
use crate::{ConfigError, Health, telemetry};

/// How long new overrides have to match a call before the log says that they have not.
const GRACE: Micros = 60 * SECOND;
const MAX_ORIGINS_LOGGED: usize = 20;

/// Where a new limiter gets its overrides.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    Given(Overrides),
    /// The setting that named the file, and its path.
    File(&'static str, PathBuf),
}

/// Is told when other overrides have come into use.
pub(crate) trait Listener: Send + Sync {
    fn overrides_changed(&self);
}

#[derive(Debug)]
pub(crate) struct Live {
    /// Whether there is an index with any clause, which is all that a call reads if there is not.
    is_active: AtomicBool,
    pub(super) layers: ArcSwap<Layers>,
    /// Its lock also keeps two replacements of the layers apart.
    report: Mutex<Report>,
    /// Only the housekeeping thread takes this lock, so a slow disk holds up no caller.
    watch: Mutex<Option<WatchedFile>>,
    scheduled: Once,
    pub(crate) clock: Clock,
    listener: OnceLock<Weak<dyn Listener>>,
}

#[derive(Debug, Default)]
struct Report {
    /// Why the file's latest contents are not in use.
    problem: Option<String>,
    /// When to log the clauses that have still matched no call.
    due_at: Option<Micros>,
}

impl Live {
    pub(crate) fn new(clock: Clock) -> Arc<Self> {
        Arc::new(Self {
            is_active: false.into(),
            layers: ArcSwap::default(),
            report: Mutex::default(),
            watch: Mutex::default(),
            scheduled: Once::new(),
            clock,
            listener: OnceLock::new(),
        })
    }

    pub(crate) fn telling(self: Arc<Self>, listener: &Arc<impl Listener + 'static>) -> Arc<Self> {
        self.listener.get_or_init(|| Arc::downgrade(listener) as _);
        self
    }

    pub(crate) fn start(self: &Arc<Self>, source: Source) -> Result<(), ConfigError> {
        match source {
            Source::Given(overrides) => self.set(overrides),
            Source::File(setting, path) => {
                let (watch, contents) = WatchedFile::start(&path);
                let overrides = interpret(watch.path(), &contents)
                    .map_err(|problems| ConfigError::new(setting, summary(&problems)))?;
                self.load(&watch, overrides);
                *self.watch.lock() = Some(watch);
                self.schedule();
            }
        }
        Ok(())
    }

    pub(crate) fn set(self: &Arc<Self>, overrides: Overrides) {
        self.replace(overrides);
        self.schedule();
    }

    /// Replaces the shared entries, which come with their ids and oldest first.
    ///
    /// An entry that is wrong is skipped whole. Returns a line for each of those.
    #[cfg(feature = "redis")]
    pub(crate) fn set_shared(
        self: &Arc<Self>,
        entries: Vec<(Box<str>, super::Override)>,
    ) -> Vec<String> {
        let (mut ids, mut clauses, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
        for (id, entry) in entries {
            let number = u32::try_from(ids.len() + 1).unwrap_or(u32::MAX);
            match entry.checked(super::clause::Origin::Override(number)) {
                Ok(checked) => {
                    clauses.extend(checked);
                    ids.push(id);
                }
                Err(problem) => {
                    skipped.push(format!("shared override {}: {problem}", id.escape_debug()));
                }
            }
        }
        let index = Index::new(Overrides::without_replaced(clauses), ids, None);
        let _report = self.report.lock();
        self.store(Layers { own: self.own(), shared: Some(Arc::new(index)) });
        skipped
    }

    /// `None` if the call is to be decided as its policy says.
    #[inline]
    pub(crate) fn apply(
        &self,
        call: &Call<'_>,
        context: context::Layers<'_>,
    ) -> Option<Overridden> {
        if self.is_active.load(Relaxed) { self.look_up(call, context) } else { None }
    }

    /// Returns whether it has any from a file or from code.
    #[cfg(feature = "redis")]
    pub(crate) fn has_own(&self) -> bool {
        self.own().is_some_and(|index| !index.clauses().is_empty())
    }

    pub(crate) fn report_health(&self, health: &mut Health) {
        let unmatched = self.own().map(|index| index.describe_unmatched(self.clock.wall()));
        health.overrides_problem.clone_from(&self.report.lock().problem);
        health.unmatched_overrides = unmatched.unwrap_or_default();
    }

    #[inline(never)]
    fn look_up(&self, call: &Call<'_>, context: context::Layers<'_>) -> Option<Overridden> {
        self.layers.load().decide(call, context, &self.clock, |winners| winners.apply(call))
    }

    fn own(&self) -> Option<Arc<Index>> {
        self.layers.load().own.clone()
    }

    /// Puts new layers in use. The caller holds the lock of `report`.
    fn store(&self, layers: Layers) {
        let is_active = layers.indexes().any(|index| !index.clauses().is_empty());
        self.layers.store(Arc::new(layers));
        self.is_active.store(is_active, Relaxed);
        if let Some(listener) = self.listener.get().and_then(Weak::upgrade) {
            listener.overrides_changed();
        }
    }

    fn schedule(self: &Arc<Self>) {
        self.scheduled.call_once(|| housekeeping::schedule(self));
    }

    fn replace(&self, overrides: Overrides) {
        let mut report = self.report.lock();
        let index = Index::new(overrides, Vec::new(), self.own().as_deref());
        let shared = self.layers.load().shared.clone();
        self.store(Layers { own: Some(Arc::new(index)), shared });
        report.due_at = Some(self.clock.now() + GRACE);
    }

    fn load(&self, watch: &WatchedFile, overrides: Overrides) {
        let (path, settings) = (watch.path().display(), overrides.clauses.len());
        self.replace(overrides);
        self.report.lock().problem = None;
        tracing::info!(%path, settings, "loaded the rate-limit overrides");
    }

    fn reload(&self) {
        let mut watch = self.watch.lock();
        let Some(watch) = &mut *watch else { return };
        match watch.look().map(|contents| interpret(watch.path(), &contents)) {
            None => {}
            Some(Ok(overrides)) => self.load(watch, overrides),
            Some(Err(problems)) => {
                let problem = summary(&problems);
                crate::log::error!("the last good rate-limit overrides stay in use: {problem}");
                self.report.lock().problem = Some(problem);
            }
        }
    }
}

impl Chore for Live {
    fn run(&self) {
        self.reload();
        let mut report = self.report.lock();
        let Some(index) = self.own() else { return };
        let is_due = report.due_at.take_if(|due_at| self.clock.now() >= *due_at).is_some();
        let is_stale = report.problem.is_some();
        drop(report);

        let unmatched = index.count_unmatched();
        let gauge = u32::try_from(unmatched).unwrap_or(u32::MAX);
        telemetry::set_gauge("ratelimit_overrides_unmatched", &[], gauge);
        telemetry::set_gauge("ratelimit_overrides_stale", &[], is_stale.into());
        if is_due && unmatched > 0 {
            // Only their places, since the clauses themselves name callers.
            let origins = index.unmatched_origins().into_iter().take(MAX_ORIGINS_LOGGED);
            let at = origins.map(|origin| origin.to_string()).collect::<Vec<_>>().join(", ");
            crate::log::warning!(
                unmatched,
                at,
                "some rate-limit overrides have matched no call in a minute: check their spelling"
            );
        }
    }
}
