//! Tries whether a node can serve requests.

use std::sync::Arc;

use futures_util::future::{FutureExt, select_ok};

use super::batch;
use super::connection::Connection;
use super::node::{Job, NodeError, NodeState, Route};
use super::placement::Placement;
use super::protocol::Protocol;
use crate::store::error::{Cause, StoreError};

/// With one of two equal servers dead, this many random keys all belong on it once in 65,536 tries.
const OTHER_KEYS: usize = 16;

/// Succeeds if the node can serve any request. A redirection shows that it can.
///
/// A proxy refuses the keys of a server that is dead, and serves the rest. So where the node may be
/// one, a refusal counts only if other keys are refused too.
pub(super) fn probe<P: Protocol>(
    node: &Arc<NodeState<P>>,
    connection: &Arc<Connection>,
) -> impl Future<Output = Result<(), StoreError>> + use<P> {
    let spare = node.spare_probe.lock().clone();
    let first = run(node, connection, spare.unwrap_or_else(|| Arc::clone(&node.probe.lock())));
    let (node, connection) = (Arc::clone(node), Arc::clone(connection));
    async move {
        let Err(error) = first.await else { return Ok(()) };
        let may_be_proxy =
            matches!(*node.placement.lock(), Placement::ByFirstKey | Placement::Unknown);
        if error.cause() != Cause::Refused || !may_be_proxy {
            return Err(error);
        }
        let others = (0..OTHER_KEYS).map(|_| {
            let other = node.common.protocol.random_probe();
            run(&node, &connection, Arc::clone(&other)).map(|result| result.map(|()| other)).boxed()
        });
        let (served, _) = select_ok(others).await.map_err(|_| error)?;
        *node.spare_probe.lock() = Some(served);
        Ok(())
    }
}

fn run<P: Protocol>(
    node: &Arc<NodeState<P>>,
    connection: &Arc<Connection>,
    request: Arc<P::Request>,
) -> impl Future<Output = Result<(), StoreError>> + use<P> {
    let (job, _) = Job::new(request, Route::Alone);
    batch::run(node, connection, [job].iter()).map(|mut results| match results.pop() {
        Some(Err(NodeError::Failed(error))) => Err(error),
        _ => Ok(()),
    })
}
