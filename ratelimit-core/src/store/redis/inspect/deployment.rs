//! Finds the primaries of a deployment.

use std::sync::Arc;

use futures_util::future::select_ok;

use super::deadline::{at_node, with_deadline};
use super::fleet::FleetLists;
use super::primary::Primary;
use crate::store::redis::client::{ALL_HASH_SLOTS, Layout, Topology, discovery};
use crate::store::redis::settings::RedisSettings;

/// The primaries of a deployment, which need not all be reachable.
#[derive(Debug)]
pub(crate) struct Deployment {
    pub(crate) settings: Arc<RedisSettings>,
    layout: Layout,
}

impl Deployment {
    /// Asks all the sentinels or cluster nodes that the URL lists, and takes the first answer.
    pub(crate) async fn locate(settings: RedisSettings) -> Result<Self, String> {
        let (client, seeds) = (&*settings.client, &settings.client.servers.addresses);
        let layout = if client.topology == Topology::Single {
            vec![(ALL_HASH_SLOTS, seeds[0].clone())]
        } else {
            let ask = async |seed| {
                let mut connection = discovery::open(seed, client).await?;
                discovery::read_layout(&mut connection, seed, client).await
            };
            let asking = select_ok(seeds.iter().map(|seed| Box::pin(ask(seed))));
            let answer = with_deadline(client, asking).await.map_err(|cause| {
                let seeds: Vec<_> = seeds.iter().map(ToString::to_string).collect();
                at_node(seeds.join(", "), cause)
            });
            answer?.0
        };
        Ok(Self { settings: Arc::new(settings), layout })
    }

    /// The future of a connection to each primary.
    pub(crate) fn primaries(
        &self,
    ) -> impl Iterator<Item = impl Future<Output = Result<Primary<'_>, String>>> {
        let mut seen = std::collections::HashSet::new();
        let firsts =
            self.layout.iter().filter(move |(_, address)| seen.insert(address.to_string()));
        firsts.map(|(hash_slots, address)| Primary::connect(address, hash_slots, &self.settings))
    }

    /// Connects to the primary that has the fleet's lists.
    pub(crate) async fn lists(&self) -> Result<FleetLists, String> {
        let hash_slot = self.settings.keys.lists().hash_slot;
        let found = self.layout.iter().find(|(hash_slots, _)| hash_slots.contains(&hash_slot));
        let (hash_slots, address) = found
            .ok_or_else(|| format!("no node of the Redis Cluster serves hash slot {hash_slot}"))?;
        Primary::connect(address, hash_slots, &self.settings).await.map(FleetLists::on)
    }

    /// What is wrong if some of a cluster's hash slots have no primary.
    pub(crate) fn gap(&self) -> Option<String> {
        let served: usize = self.layout.iter().map(|(hash_slots, _)| hash_slots.len()).sum();
        let missing = ALL_HASH_SLOTS.len().saturating_sub(served);
        (missing > 0).then(|| format!("no node of the Redis Cluster serves {missing} of its slots"))
    }
}
