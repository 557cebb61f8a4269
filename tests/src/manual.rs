//! Compiles and runs the examples of the README and the manual.

#[doc = include_str!("../../README.md")]
mod readme {}

#[doc = include_str!("../../docs/entry-points.md")]
mod entry_points {}

#[doc = include_str!("../../docs/examples.md")]
mod examples {}

#[doc = include_str!("../../docs/recipes.md")]
mod recipes {}

#[doc = include_str!("../../docs/cli.md")]
mod cli {}

#[doc = include_str!("../../docs/observability.md")]
mod observability {}

#[doc = include_str!("../../docs/overrides.md")]
mod overrides {}
