//! Runs a batch on a connection, and says what each failure means for its requests and for the server.

use std::sync::Arc;
use std::time::Duration;

use ahash::RandomState;
use futures_util::future::join_all;
use hashbrown::HashMap;
use redis::RedisError;

use super::connection::Connection;
#[cfg(feature = "cluster")]
use super::migration;
use super::node::{Job, NodeError, NodeState, Route};
use super::placement::{Placement, TAGS_REFUSED, is_cross_slot};
use super::protocol::Protocol;
use super::survey;
use crate::store::error::{Cause, StoreError};

/// A silent connection is kept for the replies that it owes, which say what has run. One that is still
/// open after this long has been forgotten by something on the way.
const LATE_REPLIES: Duration = Duration::from_secs(3600);

/// The result of each request of a batch, in order.
pub(super) type Results = Vec<Result<(), NodeError>>;

/// Sends the jobs in as few commands as the node's placement allows. The future keeps the connection open.
pub(super) fn run<'a, P: Protocol, I: Iterator<Item = &'a Job<P>>>(
    node: &Arc<NodeState<P>>,
    connection: &Arc<Connection>,
    jobs: I,
) -> futures_util::future::BoxFuture<'static, Results> {
    let placement = *node.placement.lock();
    let mut commands: Vec<Command<P>> = Vec::new();
    let mut command_of = Vec::new();
    let mut shared = HashMap::with_hasher(RandomState::new());
    for Job { request, route, .. } in jobs {
        let mut new_command = || {
            commands.push(Command { route: *route, placement, requests: Vec::new() });
            commands.len() - 1
        };
        let index = match (*route, placement) {
            (Route::Batched, Placement::Together) => *shared.entry("").or_insert_with(new_command),
            (Route::Batched, _) => *shared
                .entry(node.common.protocol.tagged_prefix(request))
                .or_insert_with(new_command),
            _ => new_command(),
        };
        commands[index].requests.push(Arc::clone(request));
        command_of.push(index);
    }
    if !shared.is_empty() {
        survey::repeat_if_due(node, connection);
    }
    let (node, connection) = (Arc::clone(node), Arc::clone(connection));
    Box::pin(async move {
        let running = commands.iter().map(|command| command.run(&node, &connection));
        let results = join_all(running).await;
        command_of.into_iter().map(|index| results[index].clone()).collect()
    })
}

/// The requests that share one command.
struct Command<P: Protocol> {
    route: Route,
    placement: Placement,
    requests: Vec<Arc<P::Request>>,
}

impl<P: Protocol> Command<P> {
    async fn run(&self, node: &NodeState<P>, connection: &Connection) -> Result<(), NodeError> {
        let longest = node.common.settings.timeout + LATE_REPLIES;
        match tokio::time::timeout(longest, self.send(node, connection)).await {
            Ok(result) => result,
            Err(_) => {
                Err(explain(node, &std::io::Error::from(std::io::ErrorKind::TimedOut).into()))
            }
        }
    }

    async fn send(&self, node: &NodeState<P>, connection: &Connection) -> Result<(), NodeError> {
        let (protocol, first) = (&node.common.protocol, &*self.requests[0]);
        #[cfg(feature = "cluster")]
        if self.route == Route::Creating {
            let created = migration::create_missing(connection, &protocol.keys(first)).await;
            created.map_err(|error| explain(node, &error))?;
        }
        // With the same first key in every command, a hash tag's keys stay on one server of any proxy.
        let routing_key = matches!(self.placement, Placement::ByFirstKey | Placement::Unknown)
            .then(|| protocol.tagged_prefix(first));
        let commands =
            &mut connection.commands(!matches!(self.route, Route::Batched | Route::Alone));
        let Err(error) = protocol.run(&self.requests, routing_key, commands).await else {
            return Ok(());
        };
        // The server has become a cluster since it was surveyed.
        if self.placement == Placement::Together && is_cross_slot(&error) {
            *node.placement.lock() = Placement::ByHashSlot;
            return Err(NodeError::TryAgain);
        }
        match explain(node, &error) {
            // A request is alone once it has been told to try again, which a missing key can cause.
            #[cfg(feature = "cluster")]
            NodeError::Redirected(address, Route::Asking) if self.route == Route::Alone => {
                match migration::have_all_left(connection, &protocol.keys(first)).await {
                    Ok(true) => Err(NodeError::Redirected(address, Route::Creating)),
                    Ok(false) => Err(NodeError::TryAgain),
                    Err(error) => Err(explain(node, &error)),
                }
            }
            error => Err(error),
        }
    }
}

fn explain<P: Protocol>(node: &NodeState<P>, error: &RedisError) -> NodeError {
    let failed =
        |cause, detail: &str| NodeError::Failed(StoreError::at_node(cause, &node.address, detail));
    match error.code() {
        None if error.kind() == redis::ErrorKind::Client => {
            failed(Cause::Refused, &error.to_string())
        }
        None => failed(Cause::Connection, &error.to_string()),
        Some("MOVED" | "ASK") if !node.common.settings.topology.is_cluster() => failed(
            Cause::Refused,
            "this is a Redis Cluster: set the topology to `cluster`, in RATE_LIMIT_REDIS_TOPOLOGY",
        ),
        Some(_) if is_cross_slot(error) => failed(Cause::Refused, TAGS_REFUSED),
        Some("TRYAGAIN") => NodeError::TryAgain,
        #[cfg(feature = "cluster")]
        Some(code @ ("MOVED" | "ASK")) => {
            let target = error.redirect_node().and_then(|(target, _)| target.rsplit_once(':'));
            let Some((host, Ok(port))) = target.map(|(host, port)| (host, port.parse())) else {
                return failed(Cause::Refused, &error.to_string());
            };
            let route = if code == "ASK" { Route::Asking } else { Route::Batched };
            NodeError::Redirected(super::connection::sibling(&node.address, host, port), route)
        }
        Some(code) => {
            failed(Cause::Refused, &format!("{code} {}", error.detail().unwrap_or_default()))
        }
    }
}
