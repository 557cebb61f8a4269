//! Starts a client, with the discovery that its topology needs.

use std::sync::Arc;

use super::protocol::{ALL_HASH_SLOTS, Common, Protocol};
use super::router::Client;
use super::settings::{Settings, Topology};
use crate::store::error::{Cause, StoreError};
use crate::store::event::Report;

impl<P: Protocol> Client<P> {
    pub(crate) fn start(
        protocol: P,
        settings: &Arc<Settings>,
        report: Report,
    ) -> Result<Arc<Self>, StoreError> {
        let runtime = crate::background::runtime().map_err(|error| {
            StoreError::new(Cause::Connection, format!("cannot start the Redis thread: {error}"))
        })?;
        let common = Common {
            protocol,
            settings: Arc::clone(settings),
            report,
            reconnected: tokio::sync::Notify::new(),
        };
        let client = Arc::new(Self::new(common, runtime));
        match settings.topology {
            Topology::Single => {
                client.set_layout(&vec![(ALL_HASH_SLOTS, settings.servers.addresses[0].clone())]);
            }
            #[cfg(any(feature = "cluster", feature = "sentinel"))]
            _ => {
                let discovery = super::discovery::run(
                    Arc::downgrade(&client),
                    Arc::clone(settings),
                    Arc::clone(&client.common.report),
                );
                client.runtime.spawn(discovery);
            }
        }
        Ok(client)
    }
}
