//! A schema with every way in which a resolver can pass a denial on.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context as _;
use async_graphql::dataloader::{DataLoader, Loader};
use async_graphql::{Context, Object, Result, Schema, Subscription};
use futures_util::stream::{self, Stream, StreamExt};
use ratelimit_core::{Error, RateLimitExtension, rate_limited};

use crate::support::field;

pub(super) fn schema() -> Schema<Query, Mutation, Events> {
    Schema::build(Query, Mutation, Events).extension(RateLimitExtension).finish()
}

/// It yields, so that sibling fields take turns.
#[rate_limited(window = "1m", per_client_id = 1)]
async fn work() -> Result<bool, Error> {
    tokio::task::yield_now().await;
    Ok(true)
}

/// Its text shows nothing of what it wraps.
#[derive(Clone, Debug, thiserror::Error)]
enum Opaque {
    #[error("it failed")]
    Refused(#[from] Error),
    #[error("it failed")]
    Broken,
}

async fn wrapped_work() -> Result<bool, Opaque> {
    let outcome = work().await;
    tokio::task::yield_now().await;
    Ok(outcome?)
}

fn caller() -> String {
    format!("{} at {}", field("user"), field("ip"))
}

pub(super) struct Batch;

impl Loader<u8> for Batch {
    type Value = u8;
    type Error = Arc<anyhow::Error>;

    async fn load(&self, keys: &[u8]) -> Result<HashMap<u8, u8>, Self::Error> {
        work().await.map_err(anyhow::Error::from)?;
        Ok(keys.iter().map(|key| (*key, *key)).collect())
    }
}

pub(super) struct Query;

#[Object]
impl Query {
    async fn plain(&self) -> Result<bool> {
        Ok(work().await?)
    }

    async fn anyhow(&self) -> anyhow::Result<bool> {
        work().await.context("it failed")
    }

    async fn wrapped(&self) -> Result<bool, Opaque> {
        wrapped_work().await
    }

    async fn nullable(&self) -> Option<Result<bool, Opaque>> {
        Some(wrapped_work().await)
    }

    async fn items(&self) -> Vec<Result<bool, Opaque>> {
        vec![wrapped_work().await, wrapped_work().await]
    }

    #[rate_limited(window = "1m", per_client_id = 1)]
    async fn attributed(&self) -> Result<bool> {
        Ok(true)
    }

    async fn handled(&self) -> Result<bool, Opaque> {
        work().await.unwrap_err().handled();
        Err(Opaque::Broken)
    }

    async fn broken(&self) -> Result<bool, Opaque> {
        tokio::task::yield_now().await;
        Err(Opaque::Broken)
    }

    async fn nested(&self) -> Self {
        Self
    }

    async fn loaded(&self, ctx: &Context<'_>, key: u8) -> Result<Option<u8>> {
        Ok(ctx.data::<DataLoader<Batch>>()?.load_one(key).await?)
    }

    async fn caller(&self) -> String {
        caller()
    }
}

pub(super) struct Mutation;

#[Object]
impl Mutation {
    async fn export(&self) -> Result<bool, Opaque> {
        wrapped_work().await
    }
}

pub(super) struct Events;

#[Subscription]
impl Events {
    async fn guarded(&self) -> Result<impl Stream<Item = bool>, Opaque> {
        Ok(stream::iter([wrapped_work().await?]))
    }

    async fn metered(&self) -> impl Stream<Item = Result<bool, Opaque>> {
        stream::iter(0..2).then(|_| wrapped_work())
    }

    async fn events(&self) -> impl Stream<Item = Query> {
        stream::iter([Query, Query])
    }

    async fn caller(&self) -> impl Stream<Item = String> {
        stream::iter([caller()])
    }
}
