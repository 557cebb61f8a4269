//! Reads the addresses in a forwarding header, nearest hop first.
//!
//! The left of such a header is whatever the client wrote. So it is read as bytes and from the
//! right, where nothing that the client wrote can change the meaning of what a proxy added.

use std::net::IpAddr;

/// The hops in one line of `X-Forwarded-For` or the like. One that names no address is `None`.
pub(super) fn in_list(line: &[u8]) -> impl Iterator<Item = Option<IpAddr>> {
    from_the_right(line, b',').map(node)
}

/// The hops in one line of `Forwarded`, as RFC 7239 defines it.
pub(super) fn in_forwarded(line: &[u8]) -> impl Iterator<Item = Option<IpAddr>> {
    from_the_right(line, b',').map(|element| {
        let mut clients = from_the_right(element, b';').filter_map(|pair| {
            let (name, value) = pair.trim_ascii().split_at_checked("for=".len())?;
            name.eq_ignore_ascii_case(b"for=").then_some(value)
        });
        // If there are two, the client has smuggled one in through another parameter.
        node(clients.next().filter(|_| clients.next().is_none())?)
    })
}

/// Splits at each `separator` outside quotes.
fn from_the_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let backslashes = |at| text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count();
        let mut is_quoted = false;
        for (at, &byte) in text.iter().enumerate().rev() {
            if byte == b'"' && backslashes(at) % 2 == 0 {
                is_quoted = !is_quoted;
            } else if byte == separator && !is_quoted {
                rest = Some(&text[..at]);
                return Some(&text[at + 1..]);
            }
        }
        Some(text)
    })
}

/// An address, perhaps with quotes, brackets, a zone or a port.
fn node(text: &[u8]) -> Option<IpAddr> {
    let text = unwrapped(str::from_utf8(text.trim_ascii()).ok()?, '"', '"');
    host(text).or_else(|| {
        let (rest, port) = text.rsplit_once(':')?;
        // RFC 7239 lets a proxy hide the port behind a name that starts with an underscore.
        host(rest).filter(|_| port.starts_with('_') || port.parse::<u16>().is_ok())
    })
}

fn host(text: &str) -> Option<IpAddr> {
    let text = unwrapped(text, '[', ']');
    let address = match text.split_once('%') {
        Some((address, _zone)) => IpAddr::V6(address.parse().ok()?),
        None => text.parse().ok()?,
    };
    Some(address.to_canonical())
}

fn unwrapped(text: &str, open: char, close: char) -> &str {
    text.strip_prefix(open).and_then(|text| text.strip_suffix(close)).unwrap_or(text)
}
