//! What the Redis store runs once it has had a call: the client, and the work that it owes Redis.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::client::Client;
use super::leases::Leases;
use super::script::{NamedChange, Script};
use super::settings::RedisSettings;
use super::settlements::Settlements;
use crate::store::error::StoreError;
use crate::store::event::Report;
use crate::store::settlement::{Change, Confirmation, Effect, Settlement};

/// How often settlements that wait and leases that are due are looked for.
const UPKEEP: Duration = Duration::from_millis(100);
/// How long a flush waits for the replies to checks that were given up, which come as soon as Redis is back.
const LATE_REPLIES: Duration = Duration::from_millis(250);

pub(super) struct Session {
    pub(super) settings: Arc<RedisSettings>,
    pub(super) report: Report,
    pub(super) client: Arc<Client<Script>>,
    pub(super) leases: Arc<Leases>,
    pub(super) settlements: Arc<Settlements>,
    /// Each check that was given up, and may yet be answered, holds a receiver.
    pub(super) doubts: watch::Sender<()>,
}

impl Session {
    pub(super) fn start(
        settings: &Arc<RedisSettings>,
        report: &Report,
    ) -> Result<Arc<Self>, StoreError> {
        let client =
            Client::start(Script::new(Arc::clone(settings)), &settings.client, Arc::clone(report))?;
        let clock = &settings.clock;
        let session = Arc::new(Self {
            leases: Leases::new(Arc::clone(&client), clock.clone(), Arc::clone(report)).into(),
            settlements: Settlements::new(Arc::clone(&client), clock.clone(), Arc::clone(report))
                .into(),
            settings: Arc::clone(settings),
            report: Arc::clone(report),
            doubts: watch::Sender::new(()),
            client,
        });
        session.client.runtime.spawn(Arc::clone(&session).keep_up());
        Ok(session)
    }

    /// A slot that is charged so becomes a lease, which the next renewal takes.
    pub(super) fn settle(&self, settlement: &Settlement<'_>) -> Confirmation {
        let (Settlement { policy, context, changes, is_late }, keys) =
            (*settlement, &self.settings.keys);
        let (tag, mut named) = (keys.tag(policy, context), Vec::with_capacity(changes.len()));
        for change @ Change { item, effect } in changes {
            let key = || keys.counter(policy, item.limit, context).into();
            match effect {
                Effect::Charge(_) if item.charge.kind.has_slots() => {
                    self.leases.hold(item, None, || (tag.clone(), key()))
                }
                Effect::Refund(_) if item.charge.kind.has_slots() && !self.leases.end(item) => {}
                _ => named.push(NamedChange { key: key(), change: *change }),
            }
        }
        if named.is_empty() {
            Confirmation::default()
        } else {
            self.settlements.submit(tag, named, is_late)
        }
    }

    pub(super) async fn flush(&self) -> Result<(), StoreError> {
        drop(
            crate::background::timeout(self.client.runtime, LATE_REPLIES, self.doubts.closed())
                .await,
        );
        self.settlements.flush().await
    }

    /// Runs until the store is dropped and its last settlement has ended.
    async fn keep_up(self: Arc<Self>) {
        while Arc::strong_count(&self) > 1 || !self.settlements.is_idle() {
            if tokio::time::timeout(UPKEEP, self.client.reconnected()).await.is_ok() {
                self.leases.doubt();
            }
            self.settlements.catch_up();
            self.leases.renew();
        }
    }
}
