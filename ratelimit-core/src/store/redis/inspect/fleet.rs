//! The fleet's lists, for the command line.

use std::sync::Arc;

use super::deadline::{at_node, with_deadline};
use super::primary::Primary;
use crate::store::redis::lists::{Line, Lists, Snapshot};

pub(crate) struct FleetLists {
    address: String,
    lists: Lists,
}

impl FleetLists {
    pub(super) fn on(primary: Primary<'_>) -> Self {
        let (connection, settings) = (primary.connection.into(), Arc::clone(primary.settings));
        Self { address: primary.address.to_string(), lists: Lists { connection, settings } }
    }

    pub(crate) async fn read(&self) -> Result<Snapshot, String> {
        self.ask(self.lists.read()).await
    }

    /// Adds an override and notes the change. Returns false if there are too many.
    pub(crate) async fn add(&self, entry: &Line, change: &Line) -> Result<bool, String> {
        self.ask(self.lists.change("", Some(entry), change)).await
    }

    /// Removes an override and notes the change. Returns false if it is not there.
    pub(crate) async fn remove(&self, id: &str, change: &Line) -> Result<bool, String> {
        self.ask(self.lists.change(id, None, change)).await
    }

    async fn ask<T>(&self, work: impl Future<Output = redis::RedisResult<T>>) -> Result<T, String> {
        let answer = with_deadline(&self.lists.settings.client, work).await;
        answer.map_err(|cause| at_node(&self.address, cause))
    }
}
