//! The user's end of the outbox.

use std::fmt;
use std::sync::Arc;

use super::event::{MeterEvent, Record};
use super::outbox::Outbox;

/// The events of a limiter's metered policies, from [`Limiter::meter`](crate::Limiter::meter).
///
/// Write each batch to your database, and then acknowledge it. Clones share one outbox, and no two
/// get the same batch at once.
///
/// ```
/// # use ratelimit_core::{Limiter, RateContext, policy};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), ratelimit_core::Error> {
/// let chat = policy!(name = "chat", metered, per_user = sliding(1_000, "1m", name = "tokens", cost = 400));
/// let limiter = Limiter::memory();
/// let meter = limiter.meter();
///
/// limiter.check(&chat, &RateContext::new().user("ada")).await?.settle(150).await;
///
/// let batch = meter.next().await;
/// assert!(batch.events().iter().map(|event| event.cost("tokens")).eq([400, -250]));
/// batch.ack();
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Meter(Arc<Outbox>);

impl Meter {
    pub(crate) fn new(outbox: &Arc<Outbox>) -> Self {
        outbox.open();
        Self(Arc::clone(outbox))
    }

    /// Waits for events, and gives the oldest: up to 500, and up to 512 kB of JSON.
    ///
    /// Dropping the future loses none.
    pub async fn next(&self) -> MeterBatch {
        loop {
            let arrived = self.0.arrived.notified();
            if let Some(batch) = self.try_next() {
                return batch;
            }
            arrived.await;
        }
    }

    /// The same without waiting.
    #[must_use]
    pub fn try_next(&self) -> Option<MeterBatch> {
        let (first, records) = self.0.lend()?;
        let events = records.iter().map(Record::event).collect();
        Some(MeterBatch { outbox: Arc::clone(&self.0), first, records: Some(records), events })
    }
}

impl fmt::Debug for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Meter").field("waiting", &self.0.len()).finish()
    }
}

/// Some events from a [`Meter`]. If it is dropped without [`ack`](Self::ack), they come again.
#[must_use = "its events come again until `ack` is called"]
pub struct MeterBatch {
    outbox: Arc<Outbox>,
    first: u64,
    /// This is `None` once it is acknowledged.
    records: Option<Vec<Record>>,
    events: Vec<MeterEvent>,
}

impl MeterBatch {
    /// The events, oldest first. There is at least one.
    #[must_use]
    pub fn events(&self) -> &[MeterEvent] {
        &self.events
    }

    /// Says that the events are stored for good.
    pub fn ack(mut self) {
        self.records = None;
    }
}

impl Drop for MeterBatch {
    fn drop(&mut self) {
        match self.records.take() {
            Some(records) => self.outbox.take_back(self.first, records),
            None => self.outbox.acknowledge(self.first, self.events.len()),
        }
    }
}

impl fmt::Debug for MeterBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.events).finish()
    }
}
