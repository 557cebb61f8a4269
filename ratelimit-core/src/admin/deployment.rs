//! Finds the primaries of a deployment.

use std::sync::Arc;

use super::error::Error;
use super::fleet::Fleet;
use super::primary::Primary;
use crate::LimiterBuilder;
use crate::store::redis::RedisSettings;
use crate::store::redis::client::{ALL_HASH_SLOTS, Layout, Settings};

/// The primaries that a service keeps its counters on, which need not all be reachable.
///
/// Each exchange with Redis may take the service's timeout, or three seconds if that is longer.
#[derive(Debug)]
pub struct Deployment {
    builder: LimiterBuilder,
    settings: Arc<RedisSettings>,
    layout: Layout,
}

impl Deployment {
    /// Finds the primaries of the limiter that `builder` would make.
    ///
    /// # Errors
    ///
    /// If it is not on Redis, a setting is invalid, or none of its sentinels or cluster nodes answers.
    pub async fn locate(builder: LimiterBuilder) -> Result<Self, Error> {
        if let Some(reason) = builder.why_not_redis() {
            let message = format!("there is nothing to read: RATE_LIMIT_MODE is {reason}");
            return Err(Error::invalid(message));
        }
        let settings = Arc::new(builder.redis_settings()?);
        Ok(Self { builder, layout: layout(&settings.client).await?, settings })
    }

    /// The future of a connection to each primary.
    pub fn primaries(
        &self,
    ) -> impl Iterator<Item = impl Future<Output = Result<Primary<'_>, Error>>> {
        let mut seen = std::collections::HashSet::new();
        let firsts =
            self.layout.iter().filter(move |(_, address)| seen.insert(address.to_string()));
        firsts.map(|(hash_slots, address)| Primary::connect(address, hash_slots, &self.settings))
    }

    /// Reads the published policies and the shared overrides.
    ///
    /// # Errors
    ///
    /// If the primary that has them fails.
    pub async fn fleet(&self) -> Result<Fleet, Error> {
        let hash_slot = self.settings.keys.lists().hash_slot;
        let found = self.layout.iter().find(|(hash_slots, _)| hash_slots.contains(&hash_slot));
        let (hash_slots, address) = found.ok_or_else(|| {
            Error::unavailable(format!("no node of the Redis Cluster serves hash slot {hash_slot}"))
        })?;
        let primary = Primary::connect(address, hash_slots, &self.settings).await?;
        Fleet::read(self.builder.clone(), primary).await
    }

    /// What is wrong if some of a cluster's hash slots have no primary.
    #[must_use]
    pub fn gap(&self) -> Option<Error> {
        let served: usize = self.layout.iter().map(|(hash_slots, _)| hash_slots.len()).sum();
        let missing = ALL_HASH_SLOTS.len().saturating_sub(served);
        let message = format!("no node of the Redis Cluster serves {missing} of its slots");
        (missing > 0).then(|| Error::unavailable(message))
    }
}

/// Asks all the sentinels or cluster nodes that the URL lists, and takes the first answer.
#[cfg_attr(not(any(feature = "cluster", feature = "sentinel")), expect(clippy::unused_async))]
async fn layout(client: &Settings) -> Result<Layout, Error> {
    let seeds = &client.servers.addresses;
    #[cfg(any(feature = "cluster", feature = "sentinel"))]
    if client.topology != crate::Topology::Single {
        use super::deadline::{at_node, with_deadline};
        use crate::store::redis::client::discovery;

        let ask = async |seed| {
            let mut connection = discovery::open(seed, client).await?;
            discovery::read_layout(&mut connection, seed, client).await
        };
        let asking = futures_util::future::select_ok(seeds.iter().map(|seed| Box::pin(ask(seed))));
        return with_deadline(client, asking).await.map(|(layout, _)| layout).map_err(|cause| {
            let seeds: Vec<_> = seeds.iter().map(ToString::to_string).collect();
            at_node(seeds.join(", "), cause)
        });
    }
    Ok(vec![(ALL_HASH_SLOTS, seeds[0].clone())])
}
