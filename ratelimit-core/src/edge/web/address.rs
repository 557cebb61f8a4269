//! Works out the client's address. No other code reads a forwarding header.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::HeaderName;
use http::header::FORWARDED;
use ipnet::IpNet;

use super::{Headers, hops};
use crate::{FieldValue, Value, address};

/// No real chain of proxies is longer. It bounds the work that one request can cause.
const MAX_HOPS: usize = 32;

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
/// It always ends in a port, and puts no brackets around IPv6.
const CLOUDFRONT_VIEWER_ADDRESS: &str = "cloudfront-viewer-address";

#[derive(Clone, Debug)]
pub(super) struct Resolver {
    pub(super) trusted: Vec<IpNet>,
    pub(super) header: HeaderName,
    has_warned: Arc<AtomicBool>,
}

impl Default for Resolver {
    fn default() -> Self {
        Self { trusted: Vec::new(), header: X_FORWARDED_FOR, has_warned: Arc::default() }
    }
}

impl Resolver {
    /// The value of `ip` for a request that came from `peer`.
    pub(super) fn resolve(&self, peer: IpAddr, headers: &impl Headers) -> Value {
        let peer = address::canonical(peer);
        if !self.trusts(peer) {
            self.warn_if_proxy(peer, headers);
            return peer.to_value();
        }
        self.named_in(headers.lines(&self.header)).unwrap_or_else(|| Value::proxy(peer))
    }

    /// Returns whom a trusted peer names in these lines of the forwarding header, if anyone.
    pub(super) fn named_in<'a>(
        &self,
        lines: impl DoubleEndedIterator<Item = &'a [u8]>,
    ) -> Option<Value> {
        let lines = lines.rev();
        if self.header == FORWARDED {
            self.follow(lines.flat_map(hops::in_forwarded))
        } else if self.header == CLOUDFRONT_VIEWER_ADDRESS {
            self.follow(lines.flat_map(hops::in_list_with_ports))
        } else {
            self.follow(lines.flat_map(hops::in_list))
        }
    }

    /// Walks away from a trusted peer, for as long as each hop is trusted to name the next.
    fn follow(&self, hops: impl Iterator<Item = Option<IpAddr>>) -> Option<Value> {
        let mut named = None;
        for (passed, hop) in hops.enumerate() {
            match hop.filter(|_| passed < MAX_HOPS) {
                Some(proxy) if self.trusts(proxy) => named = Some(proxy),
                Some(client) => return Some(client.to_value()),
                None => return named.map(Value::proxy),
            }
        }
        // If every hop is trusted, the first of them is a client inside the trusted networks.
        named.map(|client| client.to_value())
    }

    fn trusts(&self, address: IpAddr) -> bool {
        self.trusted.iter().any(|network| network.contains(&address))
    }

    fn warn_if_proxy(&self, peer: IpAddr, headers: &impl Headers) {
        if self.has_warned.load(Relaxed) || !is_private(peer) {
            return;
        }
        let mut names =
            [&self.header].into_iter().cloned().chain([X_FORWARDED_FOR, FORWARDED, X_REAL_IP]);
        if let Some(header) = names.find(|name| headers.has(name))
            && !self.has_warned.swap(true, Relaxed)
        {
            crate::log::warning!(
                peer = tracing::field::display(&peer),
                header = tracing::field::display(&header),
                "a forwarding header from an untrusted private address is ignored, so everyone \
                 behind that address shares one budget: if it is your proxy, add it to \
                 RATE_LIMIT_TRUSTED_PROXY_CIDRS"
            );
        }
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            // Some clouds put their load balancers in the shared address space of RFC 6598.
            let is_shared = matches!(v4.octets(), [100, 64..128, ..]);
            v4.is_private() || v4.is_loopback() || v4.is_link_local() || is_shared
        }
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_loopback() || v6.is_unicast_link_local(),
    }
}
