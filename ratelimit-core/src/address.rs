//! Turns any spelling of an address into one caller. Headers, contexts, overrides and the command
//! line all read addresses here.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// How many leading bits of an IPv6 address make one caller, unless the application says otherwise.
pub(crate) const IPV6_PREFIX: u8 = 64;

/// Reads an address, which may have spaces or quotes around it, brackets, a zone or a port.
pub(crate) fn parse(text: &str) -> Option<IpAddr> {
    let plain = text.parse().ok().map(canonical);
    plain.or_else(|| host(bare(text))).or_else(|| host_before_port(bare(text)))
}

/// Reads an address that is known to end in a port, which IPv6 without brackets does not show.
#[cfg(feature = "_web")]
pub(crate) fn parse_with_port(text: &str) -> Option<IpAddr> {
    host_before_port(bare(text)).or_else(|| parse(text))
}

/// Returns the IPv4 address that an IPv6 address stands for, and any other address as it is.
#[inline]
pub(crate) fn canonical(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) => embedded(v6).map_or(address, IpAddr::V4),
        IpAddr::V4(_) => address,
    }
}

#[inline]
fn embedded(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        // In order, these are IPv4-mapped (RFC 4291), NAT64 (RFC 6052), IPv4-translated (RFC 2765),
        // and IPv4-compatible (RFC 4291), whose range here leaves out `::` and `::1`.
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0, 0, 0, 0, 0, 0, high @ 0x100..=0xffff, low] => {
            Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)))
        }
        _ => None,
    }
}

fn host_before_port(text: &str) -> Option<IpAddr> {
    let (rest, port) = text.rsplit_once(':')?;
    // RFC 7239 lets a proxy hide the port behind a name that starts with an underscore.
    host(rest).filter(|_| port.starts_with('_') || port.parse::<u16>().is_ok())
}

fn host(text: &str) -> Option<IpAddr> {
    let text = unwrapped(text, '[', ']');
    let address = match text.split_once('%') {
        // A zone must not swallow a network's length, or the rest of a list.
        Some((_, zone)) if zone.contains(['/', ',']) => return None,
        Some((address, _zone)) => IpAddr::V6(address.parse().ok()?),
        None => text.parse().ok()?,
    };
    Some(canonical(address))
}

fn bare(text: &str) -> &str {
    unwrapped(text.trim_ascii(), '"', '"')
}

fn unwrapped(text: &str, open: char, close: char) -> &str {
    text.strip_prefix(open).and_then(|text| text.strip_suffix(close)).unwrap_or(text)
}
