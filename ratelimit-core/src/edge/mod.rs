//! The entry points: they set a request's context, and answer a refusal in their protocol.

#[cfg(feature = "actix")]
mod actix;
#[cfg(feature = "axum")]
mod axum;
#[cfg(feature = "graphql")]
pub(crate) mod graphql;
mod notice;
#[cfg(feature = "tonic")]
mod tonic;
#[cfg(feature = "tower")]
pub(crate) mod tower;
#[cfg(feature = "_web")]
pub(crate) mod web;
