//! What the processes on one Redis share beside their counters.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use super::deadline::{at_node, with_deadline};
use super::entry::Entry;
use super::error::Error;
use super::inspector::Inspector;
use super::primary::Primary;
use super::published::PublishedPolicy;
use crate::store::redis::lists::{Lists, Snapshot};
use crate::time::{DAY, Micros, system_time};
use crate::{LimiterBuilder, Overrides};

/// A change is listed for this long, unless a hundred follow it.
const KEPT_FOR: Micros = 366 * DAY;

/// The published policies and the shared overrides as they were at one moment, and the way to change those.
pub struct Fleet {
    builder: LimiterBuilder,
    address: String,
    lists: Lists,
    snapshot: Snapshot,
}

impl Fleet {
    pub(super) async fn read(builder: LimiterBuilder, primary: Primary<'_>) -> Result<Self, Error> {
        let (connection, settings) = (primary.connection.into(), Arc::clone(primary.settings));
        let (address, lists) = (primary.address.to_string(), Lists { connection, settings });
        let snapshot = with_deadline(&lists.settings.client, lists.read()).await;
        let snapshot = snapshot.map_err(|cause| at_node(&address, cause))?;
        Ok(Self { builder, address, lists, snapshot })
    }

    /// When it was read, by the store's clock.
    #[must_use]
    pub fn now(&self) -> SystemTime {
        system_time(self.snapshot.now)
    }

    /// The policies that any process has used in the last 30 days.
    pub fn policies(&self) -> impl Iterator<Item = PublishedPolicy> {
        self.snapshot.policies.lines.iter().filter_map(PublishedPolicy::read)
    }

    /// The shared overrides in force, oldest first.
    pub fn overrides(&self) -> impl Iterator<Item = Entry> {
        self.snapshot.overrides.lines.iter().cloned().map(Entry)
    }

    /// The last hundred changes to the shared overrides, newest first.
    pub fn changes(&self) -> impl Iterator<Item = Entry> {
        self.snapshot.changes.lines.iter().rev().cloned().map(Entry)
    }

    /// Puts an override in force, and lists the change with `notes`.
    ///
    /// # Errors
    ///
    /// If there are 20,000 already. Also if Redis fails, in which case it may have been added.
    pub async fn add(&self, entry: &Entry, notes: &[(&str, String)]) -> Result<(), Error> {
        let full =
            "there are 20,000 shared overrides already: unset some, or move them to the file";
        self.change(entry, true, notes).await?.then_some(()).ok_or_else(|| Error::invalid(full))
    }

    /// Ends an override, and lists the change with `notes`. Returns false if it is no longer there.
    ///
    /// # Errors
    ///
    /// If Redis fails, in which case it may have been removed.
    pub async fn remove(&self, entry: &Entry, notes: &[(&str, String)]) -> Result<bool, Error> {
        self.change(entry, false, notes).await
    }

    /// Makes a stand-in for a service that has the shared overrides, and `own` from its file.
    ///
    /// # Errors
    ///
    /// If a setting of the deployment has become invalid, such as a file that it names.
    pub fn inspector(&self, own: Overrides) -> Result<Inspector, Error> {
        Inspector::new(self.builder.clone(), own, &self.snapshot)
    }

    async fn change(
        &self,
        entry: &Entry,
        adds: bool,
        notes: &[(&str, String)],
    ) -> Result<bool, Error> {
        let (removed, added) = if adds { ("", Some(&entry.0)) } else { (entry.id(), None) };
        let change = entry.change(self.snapshot.now + KEPT_FOR, notes);
        let changing = self.lists.change(removed, added, &change, self.snapshot.now);
        let is_made = with_deadline(&self.lists.settings.client, changing).await;
        is_made.map_err(|cause| at_node(&self.address, cause))
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet").field("address", &self.address).finish_non_exhaustive()
    }
}
