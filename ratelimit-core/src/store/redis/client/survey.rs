//! Keeps a node's `placement` up to date, where the topology does not settle it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use super::connection::Connection;
use super::node::NodeState;
use super::placement::{Placement, TAGS_IGNORED, ignores_tags};
use super::protocol::Protocol;
use super::settings::Topology;
use crate::store::event::Event;

/// A proxy can gain a server without closing its connections, so a busy one is tried this often.
const INTERVAL: Duration = Duration::from_secs(10);

/// Forgets what the last connection led to, and surveys a new one. Batches need not wait for the result.
///
/// The connection must have passed a probe, since Redis hangs up on a long command before a login.
pub(super) fn restart<P: Protocol>(node: &Arc<NodeState<P>>, connection: &Arc<Connection>) {
    if node.common.settings.topology == Topology::Single {
        *node.placement.lock() = Placement::Unknown;
        start(node, connection);
    }
}

/// Starts another survey if one is due. An address that has shown several servers needs no more.
pub(super) fn repeat_if_due<P: Protocol>(node: &Arc<NodeState<P>>, connection: &Arc<Connection>) {
    let may_change = node.common.settings.topology == Topology::Single
        && matches!(*node.placement.lock(), Placement::Together | Placement::Unknown);
    if may_change && node.surveyed_at.lock().elapsed() >= INTERVAL {
        start(node, connection);
    }
}

fn start<P: Protocol>(node: &Arc<NodeState<P>>, connection: &Arc<Connection>) {
    *node.surveyed_at.lock() = Instant::now();
    let mut survey = Box::pin(timeout(INTERVAL, run(Arc::clone(node), Arc::clone(connection))));
    // The first poll sends its commands, which puts them ahead of the next batch.
    if survey.as_mut().now_or_never().is_none() {
        tokio::spawn(survey);
    }
}

async fn run<P: Protocol>(node: Arc<NodeState<P>>, connection: Arc<Connection>) {
    let protocol = &node.common.protocol;
    let was_together = *node.placement.lock() == Placement::Together;
    let found = if was_together {
        Placement::confirm(protocol, &connection).await
    } else {
        Placement::find(protocol, &connection).await
    };
    let Ok(placement) = found else { return };
    *node.placement.lock() = placement;
    if placement == Placement::ByFirstKey
        && !node.has_warned.load(Relaxed)
        && ignores_tags(protocol, &connection).await
    {
        node.has_warned.store(true, Relaxed);
        let address = node.address.to_string();
        (node.common.report)(Event::Advice { node: &address, advice: TAGS_IGNORED });
    }
}
