//! Finds the client behind proxies, with the code that a service finds it with.

use std::net::IpAddr;

use memchr::memchr;
use ratelimit_core::admin::text;
use ratelimit_core::{ContextLayer, FieldValue, RateContext};

use super::row::Row;
use super::source::Source;
use super::words::{Warnings, quote};

/// Without `--trusted-proxies`, these are taken for the proxies in a log that has a list for its address.
const PRIVATE: &str =
    "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 127.0.0.0/8 fc00::/7 ::1";

const REMEDY: &str = "name your proxies with --trusted-proxies";

pub(super) struct Addresses {
    proxies: ContextLayer,
    is_told: bool,
    peer: Source,
    forwarded: Source,
}

impl Addresses {
    pub(super) fn new(
        trusted: Option<&str>,
        peer: Source,
        forwarded: Source,
    ) -> Result<Self, String> {
        let proxies = ContextLayer::new()
            .trusted_proxies(trusted.unwrap_or(PRIVATE))
            .map_err(|error| error.to_string())?;
        Ok(Self { proxies, is_told: trusted.is_some(), peer, forwarded })
    }

    /// Puts the client in the row, in place of its peer.
    pub(super) fn resolve(&self, row: &mut Row, warnings: &mut Warnings) {
        let Some((column, peer)) = self.peer.find(row) else { return };
        let (forwarded, is_list) = (self.forwarded.get(row), memchr(b',', peer).is_some());
        if !is_list && forwarded.is_none_or(|list| list == peer) {
            return;
        }
        if !self.is_told {
            ask_for_proxies(peer, is_list, warnings);
            if !is_list {
                return;
            }
        }
        let lines = || forwarded.filter(|_| self.is_told).into_iter().chain([peer]);
        let Some(client) = self.proxies.forwarded_client(lines()) else { return };
        // Finding its text again is quicker than writing it anew.
        let is_client = |hop: &&[u8]| address(hop).is_some_and(|it| it.to_value() == client);
        let hop = lines().flat_map(|line| line.split(|byte| *byte == b',')).find(is_client);
        if let Some(hop) = hop.map(|hop| hop.trim_ascii().to_vec()) {
            row.set(column, &hop);
        } else if let Some(proxy) = RateContext::new().ip(client).get("ip") {
            // A proxy that stands in for a client is another kind of value, so it equals no hop.
            row.set(column, proxy.trim_start_matches("proxy:").as_bytes());
        }
    }
}

fn ask_for_proxies(peer: &[u8], is_list: bool, warnings: &mut Warnings) {
    if is_list {
        warnings.add("list", || {
            let list = quote(peer);
            format!("The address {list} is a list, so its last public one is taken: {REMEDY}.")
        });
    } else if !warnings.has("forwarded") && address(peer).is_some_and(is_private) {
        warnings.add("forwarded", || {
            format!("{} forwards for others, and is taken for the caller: {REMEDY}.", quote(peer))
        });
    }
}

/// It passes over the length that an IPv6 caller is spelt with.
pub(super) fn address(text: &[u8]) -> Option<IpAddr> {
    text::address(str::from_utf8(&text[..memchr(b'/', text).unwrap_or(text.len())]).ok()?)
}

pub(super) fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            v4.is_private() || v4.is_loopback() || matches!(v4.octets(), [100, 64..128, ..])
        }
        IpAddr::V6(v6) => v6.is_unique_local() || v6.segments()[..4] == [0; 4],
    }
}
