//! Walks the counters of every primary, and keeps the few that are most used.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::time::Duration;

use futures_util::future::join_all;
use indicatif::ProgressBar;
use ratelimit_core::admin::{CounterKey, Deployment, Error, Primary};
use tokio::sync::OnceCell;

use super::arguments::Scope;
use super::catalogue::Catalogue;
use super::output::Abort;
use super::row::Row;

/// What to do with the counters that a scan comes across.
pub(super) struct Survey<'a> {
    pub(super) scope: &'a Scope,
    /// Whether a counter is to be read.
    pub(super) wants: &'a dyn Fn(&CounterKey) -> bool,
    /// Whether a counter that was read is to be listed.
    pub(super) keeps: &'a dyn Fn(&Row) -> bool,
    /// Whether the counters that are read are then cleared.
    pub(super) clears: bool,
}

#[derive(Debug, Default)]
pub(super) struct Findings {
    /// The most used first, and no more than the scope's `rows`.
    pub(super) rows: Vec<Row>,
    /// These three count the rows that were left out as well.
    pub(super) total: u64,
    pub(super) exhausted: u64,
    pub(super) bans: u64,
    /// How many counters were seen, wanted or not.
    pub(super) scanned: u64,
    /// A line for each part of Redis that could not be walked to its end.
    pub(super) failures: Vec<String>,
}

impl Survey<'_> {
    pub(super) async fn run(&self, deployment: &Deployment) -> Result<Findings, Abort> {
        // It draws on stderr, and only if that is a terminal.
        let progress = ProgressBar::new_spinner().with_message("connecting to Redis");
        progress.enable_steady_tick(Duration::from_millis(100));
        let findings = self.walk_all(deployment, &progress).await;
        progress.finish_and_clear();
        findings.map_err(Abort::failed)
    }

    async fn walk_all(
        &self,
        deployment: &Deployment,
        progress: &ProgressBar,
    ) -> Result<Findings, String> {
        let (findings, catalogue) = (RefCell::default(), OnceCell::new());
        let walk = async |primary: Result<_, _>| {
            self.walk(primary?, (deployment, &catalogue), &findings, progress).await
        };
        let walks =
            join_all(deployment.primaries().map(|primary| async { walk(primary.await).await }))
                .await;

        let is_any_done = walks.iter().any(Result::is_ok);
        let failures = walks.into_iter().filter_map(Result::err).chain(deployment.gap());
        let findings =
            Findings { failures: failures.map(String::from).collect(), ..findings.into_inner() };
        if is_any_done || findings.total > 0 {
            Ok(findings)
        } else {
            Err(findings.failures.join("; "))
        }
    }

    async fn walk(
        &self,
        mut primary: Primary<'_>,
        (deployment, catalogue): (&Deployment, &OnceCell<Catalogue>),
        findings: &RefCell<Findings>,
        progress: &ProgressBar,
    ) -> Result<(), Error> {
        let Scope { policy, limit, rows: most } = self.scope;
        while let Some(mut names) = primary.scan(policy.as_deref()).await? {
            findings.borrow_mut().scanned += names.len() as u64;
            progress.set_message(format!(
                "scanning Redis: {} counters so far",
                findings.borrow().scanned
            ));
            names.retain(|name| {
                limit.as_ref().is_none_or(|id| *id == name.limit.id()) && (self.wants)(name)
            });
            if names.is_empty() {
                continue;
            }
            // Only the catalogue says which limits are soft. Without it, all are shown as hard.
            let read = || async {
                deployment.fleet().await.as_ref().map(Catalogue::new).unwrap_or_default()
            };
            let catalogue = catalogue.get_or_init(read).await;
            let counters = primary.read(&names).await?;
            if self.clears {
                primary.delete(&names).await?;
            }
            let rows = names.into_iter().zip(counters);
            let rows =
                rows.filter_map(|(name, counter)| Some(Row::stored(name, counter?, catalogue)));
            findings.borrow_mut().add(rows.filter(self.keeps), *most as usize);
        }
        Ok(())
    }
}

impl Findings {
    fn add(&mut self, rows: impl Iterator<Item = Row>, most: usize) {
        // A scan may give a key twice.
        let listed: std::collections::HashSet<_> =
            self.rows.iter().map(|row| &row.name.key).collect();
        let new: Vec<_> = rows.filter(|row| !listed.contains(&row.name.key)).collect();
        self.total += new.len() as u64;
        self.exhausted += new.iter().filter(|row| row.counter.is_exhausted()).count() as u64;
        self.bans += new.iter().filter(|row| row.is_ban()).count() as u64;
        self.rows.extend(new);
        self.keep_most_urgent(most);
    }

    pub(super) fn keep_most_urgent(&mut self, most: usize) {
        self.rows.sort_by(|a, b| {
            (Reverse(a.urgency()), &a.name.key).cmp(&(Reverse(b.urgency()), &b.name.key))
        });
        self.rows.truncate(most);
    }
}
