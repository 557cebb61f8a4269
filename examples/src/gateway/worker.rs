//! Runs queued jobs, and settles the calls that queued them. A job may be delivered more than once.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use ratelimit_core::Limiter;
use rusqlite::Connection;
use tokio::time::sleep;

use super::accounts::costs;
use super::batches::{Job, longest_reply};
use super::database::Database;
use super::vendor;

const PAUSE: Duration = Duration::from_millis(100);

/// A job's id, its JSON, and its tokens if an earlier delivery has run it.
type Delivery = (String, String, Option<u32>);

/// Takes jobs from the queue for as long as the process runs.
pub async fn work(limiter: Limiter, database: Database) {
    loop {
        let deliveries = database.write(receive).await.unwrap_or_else(|error| {
            tracing::warn!("cannot take jobs: {error}");
            Vec::new()
        });
        if deliveries.is_empty() {
            sleep(PAUSE).await;
        }
        join_all(deliveries.into_iter().map(|delivery| deliver(&limiter, &database, delivery)))
            .await;
    }
}

/// The jobs are due again in a minute, in case this process dies.
fn receive(db: &mut Connection) -> rusqlite::Result<Vec<Delivery>> {
    const SQL: &str = "UPDATE jobs SET due = unixepoch() + 60 WHERE id IN
        (SELECT id FROM jobs WHERE due <= unixepoch() ORDER BY due LIMIT 100) RETURNING id, job, tokens";
    db.prepare(SQL)?.query_map([], |row| row.try_into())?.collect()
}

async fn deliver(limiter: &Limiter, database: &Database, delivery: Delivery) {
    let id = delivery.0.clone();
    let sql = match run(limiter, database, delivery).await {
        Ok(()) => "UPDATE jobs SET due = NULL WHERE id = ?",
        Err(error) => {
            tracing::warn!(id, "a job must wait: {error}");
            "UPDATE jobs SET due = unixepoch() + 2 WHERE id = ?"
        }
    };
    write(database, sql, [id]).await;
}

async fn run(
    limiter: &Limiter,
    database: &Database,
    (id, job, tokens): Delivery,
) -> anyhow::Result<()> {
    let Job { ticket, chat, prepaid } = serde_json::from_str(&job)?;
    let permit = match limiter.resume(&ticket).await {
        Err(error) if error.is_settled() || error.is_expired() => return Ok(()),
        permit => permit?,
    };
    let tokens = if let Some(tokens) = tokens {
        tokens
    } else {
        let reply = vendor::complete(&chat.model, chat.prompt()).await?;
        let reply: Vec<_> = reply.take(longest_reply(&chat).try_into()?).collect().await;
        let tokens = u32::try_from(chat.prompt().len() + reply.len())?;
        // The reply is stored before it is charged for, so that no crash leaves a charge without one.
        let sql = "UPDATE jobs SET reply = ?, tokens = ? WHERE id = ?";
        write(database, sql, (reply.concat(), tokens, id)).await;
        tokens
    };
    // If another delivery has settled the call meanwhile, this changes nothing.
    permit.settle(costs(tokens.into(), prepaid)).await;
    Ok(())
}

/// Tries until the database takes it, since work that is not written down is done again.
async fn write<P>(database: &Database, sql: &'static str, values: P)
where
    P: rusqlite::Params + Clone + Send + 'static,
{
    loop {
        let values = values.clone();
        let Err(error) = database.write(move |db| db.execute(sql, values)).await else { return };
        tracing::warn!("a job waits for the database: {error}");
        sleep(PAUSE).await;
    }
}
