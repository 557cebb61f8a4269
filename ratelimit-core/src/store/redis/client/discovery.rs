//! Keeps the client's layout up to date, by asking sentinels or the nodes of a cluster.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::select_ok;
use redis::{ConnectionAddr, RedisResult};

use super::breaker::Breaker;
use super::connection::{Connection, sibling};
use super::protocol::{ALL_HASH_SLOTS, Layout, Protocol};
use super::remedy::at_first_exchange;
use super::router::Client;
use super::settings::{Settings, Topology};
use crate::store::error::{Cause, StoreError};
use crate::store::event::Report;

/// How soon a failure or a redirection is looked into.
const TICK: Duration = Duration::from_millis(200);
/// How often a layout that seems right is checked. A primary that Sentinel has replaced goes on
/// taking writes for seconds, so only asking finds that out.
const REFRESH: Duration = Duration::from_millis(800);
/// How many servers are asked at once when the last source is gone, so that a frozen one delays nothing.
const FAN_OUT: usize = 5;

struct Discovery {
    settings: Arc<Settings>,
    /// The server that answered last.
    source: Option<(ConnectionAddr, Connection)>,
    layout: Layout,
    breaker: Breaker,
    attempts: usize,
}

pub(super) async fn run<P: Protocol>(
    client: Weak<Client<P>>,
    settings: Arc<Settings>,
    report: Report,
) {
    let breaker = Breaker::new(seeds(&settings), report);
    let mut discovery =
        Discovery { settings, source: None, layout: Layout::new(), breaker, attempts: 0 };
    let mut refresh_at = Instant::now();
    while let Some(client) = client.upgrade() {
        let is_failing = client.nodes().iter().any(|node| node.state.breaker.is_open());
        if is_failing {
            // It may be cut off with the failing node, and know nothing of a failover.
            discovery.source = None;
        }
        if client.is_stale.swap(false, Relaxed)
            || discovery.source.is_none()
            || Instant::now() >= refresh_at
        {
            discovery.refresh(&client).await;
            refresh_at = Instant::now() + REFRESH;
        }
        drop(client);
        tokio::time::sleep(TICK).await;
    }
}

fn seeds(settings: &Settings) -> String {
    settings.servers.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

impl Discovery {
    async fn refresh(&mut self, client: &Client<impl Protocol>) {
        let settings = Arc::clone(&self.settings);
        let timeout =
            if self.source.is_some() { settings.timeout } else { settings.connect_timeout() };
        let is_first = self.attempts == 0;
        let mut asking = std::pin::pin!(tokio::time::timeout(timeout, self.ask()));
        // Calls wait for the first answer only as long as they would for any other.
        let answer = tokio::select! {
            answer = &mut asking => answer,
            () = tokio::time::sleep(settings.timeout), if is_first => {
                let problem = format!("Redis: {}", settings.silence());
                client.set_unknown(StoreError::new(Cause::Timeout, problem));
                asking.await
            }
        };
        match answer
            .map_err(|_| settings.silence())
            .and_then(|answer| answer.map_err(|error| error.to_string()))
        {
            Ok((source, layout)) => {
                self.breaker.close();
                self.source = Some(source);
                if layout != self.layout {
                    let primaries: std::collections::BTreeSet<_> =
                        layout.iter().map(|(_, address)| address.to_string()).collect();
                    tracing::info!(?primaries, "found the Redis primaries for rate limits");
                    client.set_layout(&layout);
                    self.layout = layout;
                }
            }
            // With a layout, calls go on, and each node's own breaker says if they fail.
            Err(cause) if !self.layout.is_empty() => {
                tracing::debug!(cause, "cannot refresh the Redis layout");
            }
            Err(cause) => {
                let error = StoreError::at_node(Cause::Connection, seeds(&settings), cause);
                self.breaker.open(&error);
                client.set_unknown(error);
            }
        }
    }

    fn ask(
        &mut self,
    ) -> impl Future<Output = RedisResult<((ConnectionAddr, Connection), Layout)>> + use<> {
        let (settings, source, candidates) =
            (Arc::clone(&self.settings), self.source.take(), self.candidates());
        async move {
            let settings = &*settings;
            let read = async |address: ConnectionAddr, mut connection: Connection| {
                let layout = read_layout(&mut connection, &address, settings).await?;
                Ok(((address, connection), layout))
            };
            if let Some((address, connection)) = source {
                return read(address, connection).await;
            }
            let attempts = candidates.into_iter().map(|address| {
                Box::pin(async move {
                    let connection = open(&address, settings).await?;
                    read(address, connection).await
                })
            });
            select_ok(attempts).await.map(|(answer, _)| answer)
        }
    }

    /// Returns a few of the servers that may know the layout, and other ones each time.
    fn candidates(&mut self) -> Vec<ConnectionAddr> {
        let mut known = self.settings.servers.addresses.clone();
        for (_, address) in self.layout.iter().filter(|_| self.settings.topology.is_cluster()) {
            if !known.contains(address) {
                known.push(address.clone());
            }
        }
        let first = self.attempts % known.len();
        self.attempts += 1;
        known.rotate_left(first);
        known.truncate(FAN_OUT);
        known
    }
}

pub(crate) async fn open(address: &ConnectionAddr, settings: &Settings) -> RedisResult<Connection> {
    #[cfg(feature = "sentinel")]
    if let Topology::Sentinel(_) = settings.topology {
        // The URL's login and database are the primary's. Sentinels have a login of their own, or none.
        let opened = Connection::open(address, &settings.sentinel_login, settings).await;
        return opened.map_err(|error| {
            if !super::login::is_refusal(&error) {
                return error;
            }
            let problem = "the sentinels refuse the login: check RATE_LIMIT_SENTINEL_USER and \
                           RATE_LIMIT_SENTINEL_PASSWORD";
            (redis::ErrorKind::Client, problem).into()
        });
    }
    Connection::open(address, &settings.servers.login, settings).await
}

pub(crate) async fn read_layout(
    connection: &mut Connection,
    source: &ConnectionAddr,
    settings: &Settings,
) -> RedisResult<Layout> {
    let commands = &mut connection.redis;
    let unknown =
        |problem: &'static str| redis::RedisError::from((redis::ErrorKind::Client, problem));
    match &settings.topology {
        Topology::Single => Ok(vec![(ALL_HASH_SLOTS, source.clone())]),
        #[cfg(feature = "sentinel")]
        Topology::Sentinel(name) => {
            let primary = redis::cmd("SENTINEL")
                .arg("GET-MASTER-ADDR-BY-NAME")
                .arg(name)
                .query_async(commands)
                .await;
            let primary: Option<(String, u16)> = primary.map_err(|error| match error.code() {
                Some("NOAUTH") => {
                    unknown("the sentinels need a password: set RATE_LIMIT_SENTINEL_PASSWORD")
                }
                _ => at_first_exchange(error, source),
            })?;
            let (host, port) =
                primary.ok_or_else(|| unknown("the sentinels know no master of that name"))?;
            Ok(vec![(ALL_HASH_SLOTS, sibling(source, &host, port))])
        }
        #[cfg(feature = "cluster")]
        Topology::Cluster => {
            use redis::{Value, from_redis_value_ref as read};
            let ranges = redis::cmd("CLUSTER").arg("SLOTS").query_async(commands).await;
            let ranges: Vec<Vec<Value>> =
                ranges.map_err(|error| at_first_exchange(error, source))?;
            let mut layout = Layout::new();
            for range in &ranges {
                if let [first, last, Value::Array(primary), ..] = &range[..]
                    && let [host, port, ..] = &primary[..]
                {
                    let host: Option<String> = read(host)?;
                    layout.push((
                        read(first)?..=read(last)?,
                        sibling(source, &host.unwrap_or_default(), read(port)?),
                    ));
                }
            }
            layout.sort_by_key(|(hash_slots, _)| *hash_slots.start());
            if layout.is_empty() {
                Err(unknown("the cluster has no slots assigned"))
            } else {
                Ok(layout)
            }
        }
    }
}
