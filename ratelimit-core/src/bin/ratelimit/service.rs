//! The service that the variables describe.

use ratelimit_core::admin::{self, Deployment};
use ratelimit_core::{LimiterBuilder, Overrides};

use super::output::Abort;

pub(super) const OVERRIDES: &str = "RATE_LIMIT_OVERRIDES";

pub(super) async fn locate() -> Result<Deployment, Abort> {
    locate_with(admin::IPV6_PREFIX).await
}

/// No variable says how the service groups IPv6 addresses, so a command that names a caller must.
pub(super) async fn locate_with(ipv6_prefix: u8) -> Result<Deployment, Abort> {
    let builder = LimiterBuilder::from_env().map_err(Abort::misused)?;
    Ok(Deployment::locate(builder.ipv6_prefix(ipv6_prefix)).await?)
}

/// Reads the overrides file, if the variable names one. A bad one is left out, and noted in `errors`.
pub(super) fn overrides_file(errors: &mut Vec<String>) -> Option<Overrides> {
    let read = |path: &str| admin::read_overrides(path).map_err(|mut problems| problems.remove(0));
    variable(OVERRIDES, read).unwrap_or_else(|error| {
        errors.push(format!("the overrides are left out: {error}"));
        None
    })
}

/// Parses a variable without its surrounding spaces. As in a service, a blank one counts as unset.
pub(super) fn variable<T>(
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, admin::Error>,
) -> Result<Option<T>, String> {
    match std::env::var_os(name).unwrap_or_default().to_str().map(str::trim) {
        None => Err(format!("{name}: the value is not valid UTF-8")),
        Some("") => Ok(None),
        Some(text) => parse(text).map(Some).map_err(|problem| format!("{name}: {problem}")),
    }
}
