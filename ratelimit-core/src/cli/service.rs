//! The service that the variables describe.

use super::output::Abort;
use crate::env::Env;
use crate::limiter::{Inspector, Mode, OVERRIDES};
use crate::overrides::file;
use crate::store::redis::inspect::Deployment;
use crate::store::redis::lists::Snapshot;
use crate::{LimiterBuilder, Overrides};

pub(super) struct Service {
    builder: LimiterBuilder,
    pub(super) deployment: Deployment,
}

impl Service {
    pub(super) async fn locate() -> Result<Self, Abort> {
        Self::locate_with(crate::address::IPV6_PREFIX).await
    }

    /// No variable says how the service groups IPv6 addresses, so a command that names a caller must.
    pub(super) async fn locate_with(ipv6_prefix: u8) -> Result<Self, Abort> {
        let builder = LimiterBuilder::from_env().map_err(Abort::misused)?.ipv6_prefix(ipv6_prefix);
        let reason = match builder.mode() {
            Mode::Redis => {
                let settings = builder.redis_settings().map_err(Abort::misused)?;
                let deployment = Deployment::locate(settings).await.map_err(Abort::failed)?;
                return Ok(Self { builder, deployment });
            }
            Mode::Memory => "`memory`, so each process of the service keeps its counters to itself",
            Mode::Disabled => "`disabled`, so the service keeps no counters",
        };
        Err(Abort::misused(format!("there is nothing to read: RATE_LIMIT_MODE is {reason}")))
    }

    pub(super) async fn lists(&self) -> Result<Snapshot, String> {
        self.deployment.lists().await?.read().await
    }

    /// Returns a limiter with the service's file and these shared overrides.
    pub(super) fn inspector(
        &self,
        file: Option<Overrides>,
        lists: &Snapshot,
    ) -> Result<Inspector, Abort> {
        Inspector::new(self.builder.clone(), file.unwrap_or_default(), lists)
            .map_err(Abort::misused)
    }
}

/// Reads the overrides file, if the variable names one. A bad one is left out, and noted in `errors`.
pub(super) fn overrides_file(errors: &mut Vec<String>) -> Option<Overrides> {
    let read = |path: &str| file::load(path.as_ref()).map_err(|mut problems| problems.remove(0));
    Env::PROCESS.parse(OVERRIDES, read).unwrap_or_else(|error| {
        errors.push(format!("the overrides are left out: {error}"));
        None
    })
}
