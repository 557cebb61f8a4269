//! Compiles and runs the examples of the README and the manual.
//!
//! `docs/attribute.md` is left out, since it runs as the documentation of `rate_limited`.

#[doc = include_str!("../../README.md")]
mod readme {}

#[doc = include_str!("../../docs/architecture.md")]
mod architecture {}

#[doc = include_str!("../../docs/billing.md")]
mod billing {}

#[doc = include_str!("../../docs/cli.md")]
mod cli {}

#[doc = include_str!("../../docs/comparison.md")]
mod comparison {}

#[doc = include_str!("../../docs/configuration.md")]
mod configuration {}

#[doc = include_str!("../../docs/context.md")]
mod context {}

#[doc = include_str!("../../docs/direct-checks.md")]
mod direct_checks {}

#[doc = include_str!("../../docs/entry-points.md")]
mod entry_points {}

#[doc = include_str!("../../docs/examples.md")]
mod examples {}

#[doc = include_str!("../../docs/fleet.md")]
mod fleet {}

#[doc = include_str!("../../docs/gateways.md")]
mod gateways {}

#[doc = include_str!("../../docs/grpc-and-graphql.md")]
mod grpc_and_graphql {}

#[doc = include_str!("../../docs/managed-redis.md")]
mod managed_redis {}

#[doc = include_str!("../../docs/observability.md")]
mod observability {}

#[doc = include_str!("../../docs/on-call.md")]
mod on_call {}

#[doc = include_str!("../../docs/operations.md")]
mod operations {}

#[doc = include_str!("../../docs/overrides.md")]
mod overrides {}

#[doc = include_str!("../../docs/performance.md")]
mod performance {}

#[doc = include_str!("../../docs/reasons.md")]
mod reasons {}

#[doc = include_str!("../../docs/policies-as-data.md")]
mod policies_as_data {}

#[doc = include_str!("../../docs/quotas.md")]
mod quotas {}

#[doc = include_str!("../../docs/recipes.md")]
mod recipes {}

#[doc = include_str!("../../docs/replay.md")]
mod replay {}

#[doc = include_str!("../../docs/responses.md")]
mod responses {}

#[doc = include_str!("../../docs/scaling.md")]
mod scaling {}

#[doc = include_str!("../../docs/server.md")]
mod server {}

#[doc = include_str!("../../docs/simulation.md")]
mod simulation {}

#[doc = include_str!("../../docs/stored-format.md")]
mod stored_format {}

#[doc = include_str!("../../docs/testing.md")]
mod testing {}
