//! Keeps the meter's events in the database, and makes invoices from them.

use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use ratelimit_core::{Meter, MeterEvent};
use rusqlite::{Connection, params};
use serde::Deserialize;
use serde_json::{Value, json};

use super::accounts::Account;
use super::database::{Database, amount};
use super::error::ApiError;

/// Writes each batch of events to the database. It must run until the limiter has been flushed.
pub async fn keep_books(meter: Meter, database: Database) {
    loop {
        let batch = meter.next().await;
        // A batch that is dropped without `ack` comes again.
        let write = move |db: &mut Connection| insert(db, batch.events()).map(|()| batch.ack());
        if let Err(error) = database.write(write).await {
            tracing::warn!("meter events wait for the database: {error}");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

/// The id is the table's key, so an event that comes twice is kept once.
fn insert(db: &mut Connection, events: &[MeterEvent]) -> rusqlite::Result<()> {
    let db = db.transaction()?;
    for event in events {
        let time = event.time().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let [tokens, spend, credits] = ["tokens", "spend", "credits"].map(|id| event.cost(id));
        db.execute(
            "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO NOTHING",
            params![
                event.id(),
                event.context().get("org"),
                time.cast_signed(),
                tokens,
                spend,
                credits
            ],
        )?;
    }
    db.commit()
}

/// Returns the tokens, spend and credits of an account's events in this span of time.
pub(super) async fn totals(
    database: &Database,
    account: &Account,
    span: Range<Timestamp>,
) -> rusqlite::Result<[u64; 3]> {
    const SQL: &str =
        "SELECT ifnull(sum(tokens), 0), ifnull(sum(spend), 0), ifnull(sum(credits), 0)
        FROM events WHERE org = ? AND time >= ? AND time < ?";
    let values = (account.org.clone(), span.start.as_second(), span.end.as_second());
    let sums = |row: &rusqlite::Row<'_>| Ok([amount(row, 0)?, amount(row, 1)?, amount(row, 2)?]);
    database.read(move |db| db.query_row(SQL, values, sums)).await
}

/// Returns the account's month that has this moment. It turns as the limit `spend` does.
pub(super) fn month(account: &Account, at: Timestamp) -> Result<Range<Timestamp>, jiff::Error> {
    let first = Timestamp::try_from(account.signed_up)?.to_zoned_datetime(TimeZone::UTC);
    let turn = |months: i32| first.checked_add(months.months()).map(|turn| turn.timestamp());
    let date = at.to_zoned_datetime(TimeZone::UTC);
    let months =
        i32::from(date.year() - first.year()) * 12 + i32::from(date.month() - first.month());
    let months = months - i32::from(turn(months)? > at);
    Ok(turn(months)?..turn(months + 1)?)
}

#[derive(Deserialize)]
pub(super) struct Which {
    at: Option<String>,
}

/// `GET /v1/invoice`. It asks nothing of the limiter, whose counters have only the current month.
pub(super) async fn invoice(
    account: Account,
    State(database): State<Database>,
    which: Result<Query<Which>, QueryRejection>,
) -> Result<Json<Value>, ApiError> {
    let Query(Which { at }) = which.map_err(|why| ApiError::Invalid(why.body_text()))?;
    let at = at.map_or_else(|| Ok(Timestamp::now()), |at| at.parse());
    let month = at.and_then(|at| month(&account, at)).map_err(|_| {
        ApiError::Invalid("`at` is not a time: write it as in 2030-01-31T09:00:00Z".into())
    })?;
    let [tokens, spend, credits] = totals(&database, &account, month.clone()).await?;
    Ok(Json(json!({
        "period": { "start": month.start.to_string(), "end": month.end.to_string() },
        "tokens": tokens,
        "spend": spend,
        "included": account.plan.spend,
        "prepaid": credits,
        "overage": spend.saturating_sub(account.plan.spend + credits),
    })))
}
