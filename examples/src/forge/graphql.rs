//! The GraphQL API.

use std::sync::Arc;

use async_graphql::{EmptySubscription, Object, Result, Schema};
use async_graphql_axum::GraphQL;
use axum::Router;
use axum::routing::post_service;
use ratelimit_core::RateLimitExtension;

use super::exports::{Export, Exports};

pub(super) fn routes(exports: Arc<Exports>) -> Router<Arc<Exports>> {
    let schema = Schema::build(Query(Arc::clone(&exports)), Mutation(exports), EmptySubscription)
        .extension(RateLimitExtension)
        .finish();
    Router::new().route("/graphql", post_service(GraphQL::new(schema)))
}

struct Query(Arc<Exports>);

#[Object]
impl Query {
    /// How many exports this process has run.
    async fn completed_exports(&self) -> u64 {
        self.0.completed()
    }
}

struct Mutation(Arc<Exports>);

#[Object]
impl Mutation {
    /// Exports the project at a path such as `acme/site`.
    async fn export_project(&self, path: String) -> Result<Export> {
        Ok(self.0.export_project(&path.parse()?).await?)
    }
}
