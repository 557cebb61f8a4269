//! `/v1/batches`: reserves the most that a chat can cost, and queues it with the call's ticket.

use std::time::Duration;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use ratelimit_core::{Limiter, Permit, Ticket, rate_limited};
use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::accounts::{Account, costs};
use super::chat::Chat;
use super::database::Database;
use super::error::ApiError;
use super::limiter;

const LONGEST_REPLY: u64 = 256;
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3_600);

#[derive(Deserialize, Serialize)]
pub(super) struct Job {
    pub(super) ticket: Ticket,
    pub(super) chat: Chat,
    pub(super) prepaid: bool,
}

pub(super) fn longest_reply(chat: &Chat) -> u64 {
    chat.max_tokens().min(LONGEST_REPLY)
}

pub(super) async fn create(
    account: Account,
    State(database): State<Database>,
    chat: Result<Json<Chat>, JsonRejection>,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    let Json(chat) = chat?;
    let (limiter, permit) = (limiter()?, reserve(&account, &chat).await?);
    // As a task, it ends even if the client leaves, so no reservation is left without its job.
    let queued = tokio::spawn(queue(limiter, database, account, chat, permit));
    let id = queued.await.expect("queueing does not panic")?;
    Ok((StatusCode::ACCEPTED, Json(json!({ "id": id, "status": "queued" }))))
}

#[rate_limited(policy = account.quota(chat.prompt().len() as u64 + longest_reply(chat)), permit = permit)]
async fn reserve(account: &Account, chat: &Chat) -> Result<Permit, ApiError> {
    Ok(permit)
}

async fn queue(
    limiter: Limiter,
    database: Database,
    account: Account,
    chat: Chat,
    permit: Permit,
) -> Result<String, ApiError> {
    const SQL: &str = "INSERT INTO jobs (id, org, job, due) VALUES (?, ?, ?, unixepoch())";
    let job =
        Job { ticket: permit.hand_over(LONGEST_WAIT).await?, chat, prepaid: account.plan.prepaid };
    let id = format!("batch_{}", Uuid::new_v4().simple());
    let row = (id.clone(), account.org, json!(job).to_string());
    if let Err(error) = database.write(move |db| db.execute(SQL, row)).await {
        limiter.settle(&job.ticket, costs(0, job.prepaid)).await?;
        return Err(error.into());
    }
    Ok(id)
}

pub(super) async fn show(
    account: Account,
    State(database): State<Database>,
    Path(id): Path<String>,
) -> Result<Json<Value>, ApiError> {
    const SQL: &str = "SELECT id, reply, CASE WHEN due NOTNULL THEN 'queued'
        WHEN reply NOTNULL THEN 'completed' ELSE 'expired' END FROM jobs WHERE id = ? AND org = ?";
    let batch = |row: &rusqlite::Row<'_>| {
        let (id, reply, status): (String, Option<String>, String) = row.try_into()?;
        Ok(Json(json!({ "id": id, "status": status, "reply": reply })))
    };
    let batch = database.read(move |db| db.query_row(SQL, [id, account.org], batch).optional());
    batch.await?.ok_or(ApiError::NotFound("batch"))
}
