//! Networks as people type them.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use crate::address;

/// Reads a network or one address. Those that stand for IPv4 are IPv4, as they are in a context.
pub(crate) fn parse(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    let parsed = text.parse().ok().or_else(|| address::parse(text).map(IpNet::from));
    let network: IpNet = parsed.ok_or_else(|| {
        format!("{text:?} is not a network: write it like \"10.0.0.0/8\", or give one address")
    })?;
    Ok(match address::canonical(network.network()) {
        IpAddr::V4(address) if network.prefix_len() >= 96 => {
            Ipv4Net::new_assert(address, network.prefix_len() - 96).into()
        }
        _ => network.trunc(),
    })
}

/// Reads networks with commas or spaces between them.
#[cfg(any(feature = "_web", feature = "redis"))]
pub(crate) fn parse_list(list: &str) -> Result<Vec<IpNet>, String> {
    let items = list.split(|c: char| c == ',' || c.is_whitespace());
    items.filter(|item| !item.is_empty()).map(parse).collect()
}
