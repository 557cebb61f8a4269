//! The command line.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;

/// Exact rate limits for any language, and for Envoy, nginx, Caddy and Traefik.
///
/// On loopback it counts in memory, unless you set `RATE_LIMIT_MODE=redis` and `REDIS_URL`.
#[derive(Parser)]
#[command(name = "ratelimit-server", version, verbatim_doc_comment)]
pub(crate) struct Arguments {
    /// The TOML file of policies, which reloads when it changes
    #[arg(value_name = "FILE")]
    pub(crate) policies: PathBuf,

    /// Where to listen. Any address but loopback needs --tokens or --no-auth
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = address)]
    pub(crate) listen: SocketAddr,

    /// A file with one token on each line, followed by `admin` if it may reset and restore
    #[arg(long, value_name = "FILE")]
    pub(crate) tokens: Option<PathBuf>,

    /// Serve anyone who can connect, on any address
    #[arg(long, conflicts_with = "tokens")]
    pub(crate) no_auth: bool,

    /// Where meter events go: a URL to post them to, or `-` for standard output
    #[arg(long, value_name = "URL")]
    // It is parsed later, since clap would quote a wrong one with its password.
    pub(crate) meter: Option<String>,

    /// Close any further connection at once
    #[arg(long, value_name = "COUNT", default_value = "10000")]
    pub(crate) max_connections: NonZeroUsize,

    /// Check the files, flags and variables, and exit
    #[arg(long)]
    pub(crate) check: bool,
}

impl Arguments {
    pub(crate) fn is_loopback(&self) -> bool {
        self.listen.ip().to_canonical().is_loopback()
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let first = text.trim().to_socket_addrs().ok().and_then(|mut found| found.next());
    first.ok_or("give an address and a port, as in 127.0.0.1:8080 or [::]:8080")
}
