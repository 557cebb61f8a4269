//! Redis as the command line sees it: each primary's keys and values, with no policy to go by.

mod audit;
mod name;
mod primary;
mod value;

use std::time::Duration;

use futures_util::future::select_ok;

pub(crate) use self::audit::Audit;
pub(crate) use self::name::{Name, StoredValue};
pub(crate) use self::primary::Primary;
pub(crate) use self::value::Standing;
use super::router::{ALL_SLOTS, Layout};
use super::{Settings, Topology, discovery};

/// A person can wait longer than a request can, but not for ever.
const LEAST_PATIENCE: Duration = Duration::from_secs(3);

/// The primaries of a deployment, which need not all be reachable.
#[derive(Debug)]
pub(crate) struct Deployment {
    settings: Settings,
    layout: Layout,
}

impl Deployment {
    /// Asks all the sentinels or cluster nodes that the URL lists, and takes the first answer.
    pub(crate) async fn locate(settings: Settings) -> Result<Self, String> {
        let seeds = &settings.servers.addresses;
        let layout = if settings.topology == Topology::Single {
            vec![(ALL_SLOTS, seeds[0].clone())]
        } else {
            let ask = async |seed| {
                let mut connection = discovery::open(seed, &settings).await?;
                discovery::read_layout(&mut connection, seed, &settings).await
            };
            let asking = select_ok(seeds.iter().map(|seed| Box::pin(ask(seed))));
            let answer = patiently(&settings, asking).await.map_err(|cause| {
                let seeds: Vec<_> = seeds.iter().map(ToString::to_string).collect();
                format!("Redis at {}: {cause}", seeds.join(", "))
            });
            answer?.0
        };
        Ok(Self { settings, layout })
    }

    /// The future of a connection to each primary.
    pub(crate) fn primaries(
        &self,
    ) -> impl Iterator<Item = impl Future<Output = Result<Primary<'_>, String>>> {
        let mut seen = std::collections::HashSet::new();
        let firsts =
            self.layout.iter().filter(move |(_, address)| seen.insert(address.to_string()));
        firsts.map(|(slots, address)| Primary::connect(address, slots, &self.settings))
    }

    /// What is wrong if some of a cluster's slots have no primary.
    pub(crate) fn gap(&self) -> Option<String> {
        let served: usize = self.layout.iter().map(|(slots, _)| slots.len()).sum();
        let missing = ALL_SLOTS.len().saturating_sub(served);
        (missing > 0).then(|| format!("no node of the Redis Cluster serves {missing} of its slots"))
    }
}

/// Awaits Redis for a bounded time, and words its failure.
async fn patiently<T>(
    settings: &Settings,
    work: impl Future<Output = redis::RedisResult<T>>,
) -> Result<T, String> {
    let patience = settings.timeout.max(LEAST_PATIENCE);
    match tokio::time::timeout(patience, work).await {
        Ok(result) => result.map_err(|error| describe(&error)),
        Err(_) => Err(format!("no answer within {patience:?}")),
    }
}

fn describe(error: &redis::RedisError) -> String {
    match error.code() {
        Some("MOVED" | "ASK") => "its keys are moving to another node: try again".into(),
        Some("NOAUTH") => "it needs a password: put one in REDIS_URL".into(),
        Some("WRONGPASS") => "it refused the user or password in REDIS_URL".into(),
        Some(code) => format!("{code} {}", error.detail().unwrap_or_default()),
        None => error.to_string(),
    }
}
