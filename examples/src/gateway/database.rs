//! The `SQLite` database that all our processes share. `schema.sql` has its tables.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, Result};

/// The accounts, the books and the queue of jobs.
#[derive(Clone, Debug)]
pub struct Database {
    /// It is a connection of its own, so that calls go on while a write waits for the lock.
    reader: Arc<Mutex<Connection>>,
    writer: Arc<Mutex<Connection>>,
}

impl Database {
    /// Opens or makes the file. With none, the database is in this process's memory.
    ///
    /// # Errors
    ///
    /// If the file cannot be written, or is no database.
    pub fn open(file: Option<&Path>) -> Result<Self> {
        let writer = file.map_or_else(Connection::open_in_memory, Connection::open)?;
        writer.execute_batch(include_str!("schema.sql"))?;
        writer.busy_timeout(Duration::from_secs(1))?;
        let writer = Arc::new(Mutex::new(writer));
        let reader = match file {
            Some(file) => Arc::new(Mutex::new(Connection::open(file)?)),
            None => Arc::clone(&writer),
        };
        Ok(Self { reader, writer })
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        run(Arc::clone(&self.reader), query).await
    }

    pub(super) async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        run(Arc::clone(&self.writer), change).await
    }
}

async fn run<T: Send + 'static>(
    connection: Arc<Mutex<Connection>>,
    work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
) -> Result<T> {
    let work = move || work(&mut connection.lock().unwrap_or_else(PoisonError::into_inner));
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The process is ending.
        Err(_) => std::future::pending().await,
    }
}

/// Reads a column that is never negative.
pub(super) fn amount(row: &rusqlite::Row<'_>, column: usize) -> Result<u64> {
    Ok(row.get::<_, i64>(column)?.try_into().unwrap_or(0))
}
