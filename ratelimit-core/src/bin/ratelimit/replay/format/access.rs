//! The common and combined formats of nginx and Apache:
//! `ip ident user [time] "method path protocol" status bytes "referer" "agent"`.

use memchr::{memchr, memchr_iter, memchr2, memrchr};
use ratelimit_core::admin::text;

use crate::replay::row::Row;

pub(in crate::replay) const COLUMNS: [&str; 8] =
    ["time", "ip", "user", "method", "path", "status", "bytes", "agent"];

const CUT: &str = "it is cut short";

/// Holds the place in [`COLUMNS`] of each wanted column.
pub(in crate::replay) struct Parser(Vec<Option<usize>>);

impl Parser {
    pub(super) fn new(columns: &[String]) -> Self {
        Self(columns.iter().map(|name| COLUMNS.iter().position(|known| known == name)).collect())
    }

    pub(super) fn read(&self, line: &[u8], row: &mut Row) -> Result<(), &'static str> {
        if line.starts_with(b"{") {
            return Err("it looks like JSON: add --format json");
        }
        let values = split(line)?;
        for (column, place) in self.0.iter().enumerate() {
            if let Some(place) = *place {
                row.set(column, if values[place] == b"-" { b"" } else { values[place] });
            }
        }
        Ok(())
    }
}

/// Returns the values in the order of [`COLUMNS`].
fn split(line: &[u8]) -> Result<[&[u8]; 8], &'static str> {
    const UNKNOWN: &str = "it has no [time] and \"request\", as an access log has: it is cut \
                           short, or needs --format json or --format csv";
    // A client chooses its user's name, which may hold brackets and spaces, but no bare quote.
    let quote = memchr_iter(b'"', line).find(|at| line[..*at].ends_with(b"] ")).ok_or(UNKNOWN)?;
    let bracket = memrchr(b'[', &line[..quote]).ok_or(UNKNOWN)?;
    let time = &line[bracket + 1..quote - 2];
    let (mut ip, rest) = word(line[..bracket].trim_ascii_end());
    let (ident, mut user) = word(rest);
    // Apache's `vhost_combined` puts the server's name before the address.
    if ident != b"-" && str::from_utf8(ident).ok().and_then(text::address).is_some() {
        (ip, user) = (ident, word(user).1);
    }
    if ip.is_empty() || user.is_empty() {
        return Err("it does not start with an address, an identity and a user");
    }
    let (request, rest) = quoted(&line[quote..])?;
    let (status, rest) = word(rest);
    let (bytes, rest) = word(rest);
    if bytes.is_empty() {
        return Err(CUT);
    } else if status.len() != 3 || !status.iter().all(u8::is_ascii_digit) {
        return Err("it has no status after its request");
    }
    let mut agent = &b""[..];
    if rest.starts_with(b"\"") {
        let (_referer, rest) = quoted(rest)?;
        if rest.starts_with(b"\"") {
            agent = quoted(rest)?.0;
        }
    }
    // What a port scanner sends has no method or path, and is a request all the same.
    let (method, target) =
        Some(word(request)).filter(|(_, rest)| !rest.is_empty()).unwrap_or_default();
    let target = match memrchr(b' ', target) {
        Some(space) if target[space..].starts_with(b" HTTP/") => &target[..space],
        _ => target,
    };
    let path = &target[..memchr(b'?', target).unwrap_or(target.len())];
    let user = if user == b"\"\"" { b"" } else { user };
    Ok([time, ip, user, method, path, status, if bytes == b"-" { b"0" } else { bytes }, agent])
}

/// Returns the text before the first space, and what follows the spaces there.
fn word(text: &[u8]) -> (&[u8], &[u8]) {
    let (word, rest) = text.split_at(text.iter().position(|b| *b == b' ').unwrap_or(text.len()));
    (word, rest.trim_ascii_start())
}

/// Returns what is inside the quotes that `text` starts with, and what follows them.
fn quoted(text: &[u8]) -> Result<(&[u8], &[u8]), &'static str> {
    let mut at = 1;
    loop {
        at += text.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)).ok_or(CUT)?;
        if text[at] == b'"' {
            return Ok((&text[1..at], text[at + 1..].trim_ascii_start()));
        }
        at += 2;
    }
}
