//! The entry points, with real clients over loopback.

mod actix;
mod address;
mod context;
mod graphql;
mod grpc;
mod headers;
mod jobs;
mod refusals;
mod routes;
mod support;
