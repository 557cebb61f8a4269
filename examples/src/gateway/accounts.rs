//! The customers: their keys, their plans, and the limits that follow from those.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use ratelimit_core::{Policy, RateContext, policy, rate_limited};
use rusqlite::OptionalExtension;

use super::database::{Database, amount};
use super::error::ApiError;
use crate::bearer_token;

/// The price of a token. All money is in millionths of a dollar.
const PRICE: u64 = 3;

pub(super) struct Plan {
    requests: u64,
    burst: u64,
    tokens: u64,
    /// What the month's fee includes.
    pub(super) spend: u64,
    /// Whether calls go on past that.
    overage: bool,
    pub(super) prepaid: bool,
    streams: u64,
}

const SCALE: Plan = Plan {
    requests: 6_000,
    burst: 2_000,
    tokens: 2_000_000,
    spend: 500_000_000,
    overage: false,
    prepaid: false,
    streams: 1_000,
};
const FREE: Plan =
    Plan { requests: 20, burst: 3, tokens: 1_000, spend: 3_600, streams: 1, ..SCALE };
const GROWTH: Plan = Plan { spend: 3_000, overage: true, ..SCALE };
const PREPAID: Plan = Plan { spend: 0, prepaid: true, ..GROWTH };

/// Returns what so many tokens cost each limit.
pub(super) fn costs(tokens: u64, prepaid: bool) -> [(&'static str, u64); 3] {
    let spend = tokens * PRICE;
    [("tokens", tokens), ("spend", spend), ("credits", if prepaid { spend } else { 0 })]
}

pub(super) struct Account {
    pub(super) org: String,
    pub(super) plan: Plan,
    pub(super) signed_up: SystemTime,
    credit_ever_bought: u64,
}

impl Account {
    pub(super) async fn load(database: &Database, org: String) -> Result<Option<Self>, ApiError> {
        const SQL: &str = "SELECT name, plan, signed_up,
            (SELECT ifnull(sum(amount), 0) FROM top_ups WHERE org = name) FROM orgs WHERE name = ?";
        let account = |row: &rusqlite::Row<'_>| {
            let plan = match row.get::<_, String>(1)?.as_str() {
                "scale" => SCALE,
                "growth" => GROWTH,
                "prepaid" => PREPAID,
                _ => FREE,
            };
            let signed_up = UNIX_EPOCH + Duration::from_secs(amount(row, 2)?);
            Ok(Self { org: row.get(0)?, plan, signed_up, credit_ever_bought: amount(row, 3)? })
        };
        Ok(database.read(move |db| db.query_row(SQL, [org], account).optional()).await?)
    }

    /// Returns the account's limits, for a call that starts by reserving this many tokens.
    pub(super) fn quota(&self, tokens: u64) -> Policy {
        let Self { plan, signed_up, .. } = self;
        let [_, (_, spend), (_, credits)] = costs(tokens, plan.prepaid);
        let bought = plan.prepaid.then_some(self.credit_ever_bought);
        policy!(
            name = "chat",
            metered,
            per(org) = bucket(plan.requests, "1m", name = "requests", burst = plan.burst),
            per(org) = sliding(plan.tokens, "1m", name = "tokens", cost = tokens),
            per(org) = calendar(
                plan.spend,
                "month",
                name = "spend",
                cost = spend,
                anchor = *signed_up,
                soft = plan.overage
            ),
            per(org) = fixed(bought, "forever", name = "credits", cost = credits),
            per(org) = concurrent(plan.streams, name = "streams"),
        )
    }
}

impl FromRequestParts<Database> for Account {
    type Rejection = ApiError;

    async fn from_request_parts(
        request: &mut Parts,
        database: &Database,
    ) -> Result<Self, ApiError> {
        // This stands in for a table of the keys' hashes.
        let org = match bearer_token(&request.headers) {
            Some("sk-acme" | "sk-acme-staging") => Some("acme"),
            Some("sk-initech") => Some("initech"),
            Some("sk-globex") => Some("globex"),
            Some("sk-umbrella") => Some("umbrella"),
            _ => None,
        };
        let org = admit(org).await?;
        RateContext::new().with("org", org).attach();
        Self::load(database, org.into()).await?.ok_or(ApiError::WrongKey)
    }
}

/// Only a wrong key has a cost. A ban refuses right keys too, so that guessing on reveals nothing.
#[rate_limited(
    name = "keys",
    per_ip = sliding(10, "1m", name = "guesses", cost = u8::from(owner.is_none())),
    per_ip = ban("5m", "1h", "1d"),
)]
pub(super) async fn admit(owner: Option<&'static str>) -> Result<&'static str, ApiError> {
    owner.ok_or(ApiError::WrongKey)
}
