//! What the operator does: top up credit, and restore it after Redis has lost its data.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use jiff::Timestamp;
use ratelimit_core::RateContext;
use serde::Deserialize;
use serde_json::{Value, json};

use super::accounts::{Account, admit};
use super::books::{month, totals};
use super::database::Database;
use super::error::ApiError;
use super::limiter;
use crate::bearer_token;

pub(super) struct Operator;

impl<S: Sync> FromRequestParts<S> for Operator {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let is_right = bearer_token(&request.headers) == Some("sk-operator");
        admit(is_right.then_some("operator")).await.map(|_| Self)
    }
}

#[derive(Deserialize)]
pub(super) struct TopUp {
    payment: String,
    org: String,
    amount: u32,
}

/// A top-up raises the number of the limit `credits`, and touches no counter. A payment counts once.
pub(super) async fn top_up(
    _: Operator,
    State(database): State<Database>,
    top_up: Result<Json<TopUp>, JsonRejection>,
) -> Result<StatusCode, ApiError> {
    const SQL: &str = "INSERT INTO top_ups VALUES (?, ?, ?) ON CONFLICT (payment) DO NOTHING";
    let Json(TopUp { payment, org, amount }) = top_up?;
    let account = Account::load(&database, org).await?.filter(|account| account.plan.prepaid);
    let Account { org, .. } = account.ok_or(ApiError::NotFound("prepaid organisation"))?;
    let added = database.write(move |db| db.execute(SQL, (payment, org, amount))).await?;
    Ok(if added > 0 { StatusCode::CREATED } else { StatusCode::OK })
}

/// Raises each account's counters to what the books say. First block the policy, and wait for [`pending`].
pub(super) async fn restore(_: Operator, State(database): State<Database>) -> Result<(), ApiError> {
    let names = |db: &mut rusqlite::Connection| {
        db.prepare("SELECT name FROM orgs")?.query_map([], |row| row.get(0))?.collect()
    };
    let orgs: Vec<String> = database.read(names).await?;
    for org in orgs {
        let Some(account) = Account::load(&database, org).await? else { continue };
        let month =
            month(&account, Timestamp::now()).map_err(|why| ApiError::Invalid(why.to_string()))?;
        let [_, spend, _] = totals(&database, &account, month).await?;
        let [_, _, credits] = totals(&database, &account, Timestamp::MIN..Timestamp::MAX).await?;
        let (quota, org) = (account.quota(0), RateContext::new().with("org", &account.org));
        limiter()?.restore(&quota, &org, [("spend", spend), ("credits", credits)]).await?;
    }
    Ok(())
}

/// Says what this process has yet to give to Redis and to the books.
pub(super) async fn pending(_: Operator) -> Result<Json<Value>, ApiError> {
    let health = limiter()?.health().await;
    Ok(Json(json!({ "changes": health.pending_changes(), "events": health.waiting_events() })))
}
