//! Reads what people type, with the code that reads a service's own settings.
//!
//! ```
//! use ratelimit_core::admin::text;
//!
//! assert_eq!(text::spell_duration(text::duration("90m")?), "1h30m");
//! assert_eq!(text::limit_id("user+ip:sliding:60s")?, "ip+user:sliding:1m");
//! # Ok::<(), ratelimit_core::admin::Error>(())
//! ```

#![expect(clippy::missing_errors_doc, reason = "each fails if the text is not what it reads")]

use std::net::IpAddr;
use std::time::Duration;

use super::error::Error;
use crate::{grammar, network, overrides, time};

/// Reads a duration from `1ms` to `366d`, such as `1h30m`.
pub fn duration(text: &str) -> Result<Duration, Error> {
    grammar::parse_millis(text).map(Duration::from_millis).map_err(Error::invalid)
}

/// Writes the whole milliseconds of a duration in their largest units, as a limit's id does.
#[must_use]
pub fn spell_duration(duration: Duration) -> String {
    time::spell(time::micros(duration))
}

/// Reads a policy's name.
pub fn policy_name(text: &str) -> Result<String, Error> {
    overrides::policy_name(text).map(|name| name.to_string()).map_err(Error::invalid)
}

/// Reads a limit's name or id, and returns it as the limit itself spells it.
pub fn limit_id(text: &str) -> Result<String, Error> {
    overrides::limit_id::parse(text).map(|id| id.text.into()).map_err(Error::invalid)
}

/// Reads a field's name.
pub fn field(text: &str) -> Result<&str, Error> {
    overrides::limit_id::field(text).map_err(Error::invalid)
}

/// Reads an address, which may have quotes, brackets, a zone or a port. One that stands for IPv4 is IPv4.
#[must_use]
pub fn address(text: &str) -> Option<IpAddr> {
    crate::address::parse(text)
}

/// Reads networks with commas or spaces between them, each as its first address and its length.
pub fn networks(text: &str) -> Result<Vec<(IpAddr, u8)>, Error> {
    let networks = network::parse_list(text).map_err(Error::invalid)?;
    Ok(networks.iter().map(|network| (network.addr(), network.prefix_len())).collect())
}
