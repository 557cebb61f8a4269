//! The customers: their keys, their plans, and the limits that follow from those.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use ratelimit_core::{Policy, RateContext, policy, rate_limited};

use super::error::ApiError;
use crate::bearer_token;

/// The price of a token. All money is in millionths of a dollar.
pub(super) const PRICE: u64 = 3;

struct Plan {
    requests: u64,
    burst: u64,
    tokens: u64,
    spend: u64,
    streams: u64,
}

const FREE: Plan = Plan { requests: 20, burst: 3, tokens: 1_000, spend: 3_600, streams: 1 };
const SCALE: Plan =
    Plan { requests: 6_000, burst: 2_000, tokens: 2_000_000, spend: 500_000_000, streams: 1_000 };

pub(super) struct Account {
    org: &'static str,
    plan: Plan,
    signed_up: SystemTime,
}

impl Account {
    /// Stands in for a database, which would hold only the keys' hashes.
    fn find(key: &str) -> Option<Self> {
        let (org, plan, signed_up) = match key {
            "sk-initech" => ("initech", FREE, 1_738_314_000), // 2025-01-31 09:00 UTC
            "sk-acme" | "sk-acme-staging" => ("acme", SCALE, 1_718_409_600), // 2024-06-15 00:00 UTC
            _ => return None,
        };
        Some(Self { org, plan, signed_up: UNIX_EPOCH + Duration::from_secs(signed_up) })
    }

    /// Returns the account's limits, for a call that starts by reserving this many tokens.
    pub(super) fn quota(&self, tokens: u64) -> Policy {
        let Self { plan, signed_up, .. } = self;
        policy!(
            name = "chat",
            per(org) = bucket(plan.requests, "1m", name = "requests", burst = plan.burst),
            per(org) = sliding(plan.tokens, "1m", name = "tokens", cost = tokens),
            per(org) = calendar(
                plan.spend,
                "month",
                name = "spend",
                cost = tokens * PRICE,
                anchor = *signed_up
            ),
            per(org) = concurrent(plan.streams, name = "streams"),
        )
    }
}

impl<S: Sync> FromRequestParts<S> for Account {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let account = admit(bearer_token(&request.headers).and_then(Self::find)).await?;
        RateContext::new().with("org", account.org).attach();
        Ok(account)
    }
}

/// Only a wrong key has a cost. A ban refuses right keys too, so that guessing on reveals nothing.
#[rate_limited(
    name = "keys",
    per_ip = sliding(10, "1m", name = "guesses", cost = u8::from(account.is_none())),
    per_ip = ban("5m", "1h", "1d"),
)]
async fn admit(account: Option<Account>) -> Result<Account, ApiError> {
    account.ok_or(ApiError::WrongKey)
}
