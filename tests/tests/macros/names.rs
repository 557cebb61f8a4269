//! Default names. A change here would reset every user's counters.

use async_trait::async_trait;
use ratelimit_core::{Error, Limiter, rate_limited};

#[rate_limited(window = "1m", per_user = 1)]
async fn r#move() -> Result<(), Error> {
    Ok(())
}

struct Repo<T>(T);
struct Wiki;

impl<T> Repo<T> {
    #[rate_limited(window = "1m", per_user = 1)]
    async fn open() -> Result<(), Error> {
        Ok(())
    }

    #[rate_limited(window = "1m", per_user = 1)]
    async fn export(&self) -> Result<(), Error> {
        Ok(())
    }
}

impl Wiki {
    #[tracing::instrument]
    #[rate_limited(window = "1m", per_user = 1)]
    async fn open() -> Result<(), Error> {
        Ok(())
    }
}

#[async_trait]
trait Archive: Sync {
    async fn create() -> Result<(), Error>;

    #[rate_limited(window = "1m", per_user = 1)]
    async fn archive(&self) -> Result<(), Error> {
        Ok(())
    }
}

#[async_trait]
impl Archive for Wiki {
    #[rate_limited(window = "1m", per_user = 1)]
    async fn create() -> Result<(), Error> {
        Ok(())
    }
}

#[async_trait]
impl<T: Sync> Archive for Repo<T> {
    #[rate_limited(name = "repo.create-v2", window = "1m", per_user = 1)]
    async fn create() -> Result<(), Error> {
        Ok(())
    }
}

/// Without a user the call fails, and its error names the policy.
async fn name(call: impl Future<Output = Result<(), Error>>) -> String {
    Limiter::memory().scope(call).await.unwrap_err().policy().unwrap().to_owned()
}

#[tokio::test]
async fn the_default_is_the_module_the_type_without_generics_and_the_function() {
    assert_eq!(name(r#move()).await, "macros::names::move");
    assert_eq!(name(Repo::<u8>::open()).await, "macros::names::Repo::open");
    assert_eq!(name(Repo(vec![""]).export()).await, "macros::names::Repo::export");
    assert_eq!(name(Repo(1).export()).await, "macros::names::Repo::export");
    assert_eq!(name(Wiki::open()).await, "macros::names::Wiki::open");
    assert_eq!(name(Wiki::create()).await, "macros::names::Wiki::create");
}

#[tokio::test]
async fn a_default_method_has_a_budget_for_each_type() {
    assert_eq!(name(Wiki.archive()).await, "macros::names::Wiki::archive");
    assert_eq!(name(Repo(1).archive()).await, "macros::names::Repo::archive");
}

#[tokio::test]
async fn a_given_name_replaces_it() {
    assert_eq!(name(Repo::<u8>::create()).await, "repo.create-v2");
}
