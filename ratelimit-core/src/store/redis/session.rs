//! What the Redis store runs once it has had a call: the client, and the work that it owes Redis.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::client::Client;
use super::leases::Leases;
use super::script::{Operation, Reply, Request, RequestItem, Script};
use super::settings::RedisSettings;
use super::settlements::Settlements;
use crate::store::error::StoreError;
use crate::store::event::Report;

/// How often settlements that failed and leases that are due are looked for.
const UPKEEP: Duration = Duration::from_millis(100);

pub(super) struct Session {
    pub(super) client: Arc<Client<Script>>,
    pub(super) leases: Arc<Leases>,
    pub(super) settlements: Arc<Settlements>,
}

impl Session {
    pub(super) fn start(
        settings: &Arc<RedisSettings>,
        report: &Report,
    ) -> Result<Arc<Self>, StoreError> {
        let undoer = Arc::<OnceLock<Weak<Settlements>>>::default();
        let shared = Arc::clone(&undoer);
        let on_unread = move |request: &Request, reply: Reply| {
            if let Some(settlements) = shared.get().and_then(Weak::upgrade) {
                undo(&settlements, request, &reply);
            }
        };
        let script = Script::new(Arc::clone(settings));
        let client = Client::start(script, &settings.client, Arc::clone(report), on_unread)?;
        let clock = &settings.clock;
        let session = Arc::new(Self {
            leases: Leases::new(Arc::clone(&client), clock.clone(), Arc::clone(report)).into(),
            settlements: Settlements::new(Arc::clone(&client), clock.clone(), Arc::clone(report))
                .into(),
            client,
        });
        undoer.get_or_init(|| Arc::downgrade(&session.settlements));
        session.client.runtime.spawn(Arc::clone(&session).keep_up());
        Ok(session)
    }

    /// Runs until the store is dropped and its last settlement has ended.
    async fn keep_up(self: Arc<Self>) {
        while Arc::strong_count(&self) > 1 || self.settlements.pending() > 0 {
            if tokio::time::timeout(UPKEEP, self.client.reconnected()).await.is_ok() {
                self.leases.doubt();
            }
            self.settlements.retry();
            self.leases.renew();
        }
    }
}

/// Refunds a check that Redis admitted after its caller had left or been answered otherwise.
fn undo(settlements: &Arc<Settlements>, request: &Request, reply: &Reply) {
    if request.operation == Operation::Check
        && reply.items.iter().all(|(balance, _)| balance.wait == 0)
    {
        settlements.submit(request.select(Operation::Adjust, |at, item| {
            let refund = RequestItem { receipt: Some(reply.items[at].1), ..*item };
            (item.charge.cost > 0).then_some(refund)
        }));
    }
}
