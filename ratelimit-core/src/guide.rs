//! The manual, with one module for each page.
//!
//! | To | Read |
//! |---|---|
//! | Write limits | [the attribute](macro@crate::rate_limited), [`quotas`], [`billing`], [`policies_as_data`], [`direct_checks`], [`context`], [`recipes`], [`testing`] |
//! | Set a service up | [`entry_points`], [`responses`], [`grpc_and_graphql`], [`configuration`], [`managed_redis`], [`examples`] |
//! | Serve other languages | [`server`], [`gateways`] |
//! | Run it | [`operations`], [`scaling`], [`observability`], [`on_call`], [`cli`] |
//! | Choose and change numbers | [`replay`], [`overrides`], [`fleet`] |
//! | Judge it | [`comparison`], [`stored_format`] |
//!
//! # In the repository
//!
//! Some links lead to files that are only in the repository:
//!
//! | File | Holds |
//! |---|---|
//! | `docs/performance.md` | the measured speeds and sizes |
//! | `docs/simulation.md` | the simulation of faults |
//! | `docs/architecture.md` | how the code is laid out |
//! | `docs/reasons.md` | why it is as it is |
//! | `docs/monitoring/` | alert rules, their tests and a dashboard |
//! | `docs/replay.png` | a picture of a replay's report |
//! | `examples/` | the example services |
//! | `CHANGELOG.md` | the steps of each upgrade |

// The first definition of a link wins, so `links.md` replaces each page's links to other files.
// The pages' examples use other crates, so `tests/src/manual.rs` runs them and this crate does not.
macro_rules! pages {
    ($($module:ident => $file:literal,)+) => {$(
        #[doc = include_str!("../guide/links.md")]
        #[doc = include_str!(concat!("../guide/", $file))]
        pub mod $module {}
    )+};
}

pages! {
    billing => "billing.md",
    cli => "cli.md",
    comparison => "comparison.md",
    configuration => "configuration.md",
    context => "context.md",
    direct_checks => "direct-checks.md",
    entry_points => "entry-points.md",
    examples => "examples.md",
    fleet => "fleet.md",
    gateways => "gateways.md",
    grpc_and_graphql => "grpc-and-graphql.md",
    managed_redis => "managed-redis.md",
    observability => "observability.md",
    on_call => "on-call.md",
    operations => "operations.md",
    overrides => "overrides.md",
    policies_as_data => "policies-as-data.md",
    quotas => "quotas.md",
    recipes => "recipes.md",
    replay => "replay.md",
    responses => "responses.md",
    scaling => "scaling.md",
    server => "server.md",
    stored_format => "stored-format.md",
    testing => "testing.md",
}
