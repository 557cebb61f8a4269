//! The entry points, with real clients over loopback.

mod actix;
mod address;
mod billing;
mod browsers;
mod context;
mod conversions;
mod graphql;
mod grpc;
mod headers;
mod internal;
mod jobs;
mod refusals;
mod routes;
mod spellings;
mod support;
