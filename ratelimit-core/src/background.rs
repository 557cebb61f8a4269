//! The thread that talks to Redis for every limiter in the process.
//!
//! A connection dies with the runtime that made it, and stalls when that runtime does. On a thread
//! of its own it serves any number of runtimes, and deadlines and leases keep their time.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};

static RUNTIME: LazyLock<std::io::Result<Handle>> = LazyLock::new(|| {
    start().inspect_err(|error| {
        crate::log::error!(
            error = tracing::field::display(&error),
            "cannot start the rate limiter's Redis thread"
        );
    })
});

/// Returns the thread's runtime, which starts on first use.
pub(crate) fn runtime() -> Result<&'static Handle, &'static std::io::Error> {
    RUNTIME.as_ref()
}

/// Like tokio's `timeout`, on the thread's clock, since the caller's may be paused or missing.
pub(crate) fn timeout<F: Future>(
    runtime: &Handle,
    longest: Duration,
    future: F,
) -> tokio::time::Timeout<F> {
    let _entered = runtime.enter();
    tokio::time::timeout(longest, future)
}

fn start() -> std::io::Result<Handle> {
    let (send, receive) = std::sync::mpsc::channel();
    // The runtime is built on its own thread, since dropping one inside the caller's would panic.
    std::thread::Builder::new().name("ratelimit-redis".into()).spawn(move || {
        match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                drop(send.send(Ok(runtime.handle().clone())));
                runtime.block_on(std::future::pending::<()>());
            }
            Err(error) => drop(send.send(Err(error))),
        }
    })?;
    receive.recv().map_err(std::io::Error::other)?
}
