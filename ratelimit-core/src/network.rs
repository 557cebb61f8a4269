//! Networks as people type them.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

/// Reads a network or one address. IPv4-mapped ones are IPv4, as they are in a context.
pub(crate) fn parse(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let network: IpNet = parsed.map_err(|_| {
        format!("{text:?} is not a network: write it like \"10.0.0.0/8\", or give one address")
    })?;
    Ok(match network.network().to_canonical() {
        IpAddr::V4(address) if network.addr().is_ipv6() => {
            Ipv4Net::new_assert(address, network.prefix_len() - 96).into()
        }
        _ => network.trunc(),
    })
}

/// Reads networks with commas or spaces between them.
#[cfg(any(feature = "_web", feature = "cli"))]
pub(crate) fn parse_list(list: &str) -> Result<Vec<IpNet>, String> {
    let items = list.split(|c: char| c == ',' || c.is_whitespace());
    items.filter(|item| !item.is_empty()).map(parse).collect()
}
