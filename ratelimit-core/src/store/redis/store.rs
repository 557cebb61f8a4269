//! The Redis store: it turns plans into requests to the script, and replies into balances.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::lists::Lists;
use super::script::{Operation, Request, RequestItem};
use super::session::Session;
use super::settings::RedisSettings;
use crate::Health;
use crate::algorithm::Receipt;
use crate::store::adjustment::{Adjustment, Change};
use crate::store::error::StoreError;
use crate::store::event::Report;
use crate::store::interface::{Answer, BoxFuture, Confirmation, Outcome, Store};
use crate::store::plan::Plan;
use crate::time::Micros;

/// The most adjustments in one request. A permit that was extended often may need several.
const MAX_ADJUSTMENTS: usize = 64;

/// Clones are one store.
#[derive(Clone)]
pub(crate) struct RedisStore {
    settings: Arc<RedisSettings>,
    report: Report,
    /// This starts with the first call, so that making a limiter connects to nothing.
    session: Arc<OnceLock<Result<Arc<Session>, StoreError>>>,
}

impl Store for RedisStore {
    fn check(&self, plan: &mut Plan<'_>) -> Answer {
        let check = self.request(Operation::Check, plan);
        self.send(if plan.starts_bans { check.with_bans(plan, None) } else { check }, plan)
    }

    fn peek(&self, plan: &mut Plan<'_>) -> Answer {
        self.send(self.request(Operation::Peek, plan), plan)
    }

    fn adjust(&self, plan: &Plan<'_>, adjustments: &[Adjustment]) -> Confirmation {
        let Ok(session) = self.session() else { return Confirmation::default() };
        let items = adjustments.iter().map(|adjustment| &plan.items[adjustment.at]);
        session.leases.end(items.filter(|item| item.is_slot()));
        let is_ours = |adjustment: &&Adjustment| match &adjustment.change {
            Change::Refund(receipts) => receipts.redis.is_some(),
            Change::Overspend(_) | Change::Backfill => true,
            Change::LocalOverspend | Change::LateRefund(_) => false,
        };
        for adjustment in adjustments {
            if let Change::LateRefund(late) = &adjustment.change {
                session.settlements.refund_later(self.adjusting(plan, &[adjustment]), late);
            }
        }
        let ours: SmallVec<[_; 4]> = adjustments.iter().filter(is_ours).collect();
        let parts = ours.chunks(MAX_ADJUSTMENTS).map(|part| self.settle(session, plan, part));
        let first_and_last = |first: Confirmation, last| {
            Confirmation::after(async {
                first.await;
                last.await;
            })
        };
        parts.reduce(first_and_last).unwrap_or_default()
    }

    fn ban(&self, plan: &mut Plan<'_>, length: Option<Micros>) -> Answer {
        self.send(self.request(Operation::Impose, plan).with_bans(plan, length), plan)
    }

    fn reset(&self, plan: &mut Plan<'_>) -> Answer {
        if let Ok(session) = self.session() {
            session.leases.end_all(plan.slots());
        }
        self.send(self.request(Operation::Reset, plan), plan)
    }

    fn flush(&self) -> BoxFuture<'_, Outcome> {
        Box::pin(async {
            match self.session.get() {
                Some(Ok(session)) => session.settlements.flush().await,
                _ => Ok(()),
            }
        })
    }

    fn report_health<'a>(&'a self, health: &'a mut Health) -> BoxFuture<'a, ()> {
        Box::pin(async {
            let errors = match self.session() {
                Ok(session) => session.client.probe_primaries().await,
                Err(error) => vec![error],
            };
            health.problems.extend(errors.iter().map(ToString::to_string));
        })
    }
}

impl RedisStore {
    pub(crate) fn new(settings: RedisSettings, report: Report) -> Self {
        Self { settings: Arc::new(settings), report, session: Arc::default() }
    }

    #[cfg(feature = "overrides")]
    pub(crate) fn clock(&self) -> &crate::clock::Clock {
        &self.settings.clock
    }

    /// Returns the way to the fleet's lists, unless their node is failing.
    pub(crate) async fn lists(&self) -> Option<Lists> {
        let hash_slot = self.settings.keys.lists().hash_slot;
        let connection = self.session().ok()?.client.connection(hash_slot).await?;
        Some(Lists { connection, settings: Arc::clone(&self.settings) })
    }

    /// Queues a request for all the plan's items. Its answer fills in their balances.
    fn send(&self, request: Request, plan: &mut Plan<'_>) -> Answer {
        let is_check = request.operation == Operation::Check;
        let takes_slots = is_check && plan.slots().next().is_some();
        let request = Arc::new(request);
        let queued = self
            .session()
            .and_then(|session| Ok((session, session.client.send(Arc::clone(&request))?)));
        let (session, sending) = match queued {
            Ok(queued) => queued,
            Err(error) => return Answer::Now(Err(error)),
        };
        let slots =
            takes_slots.then(|| AskedSlots { session: Arc::clone(session), check: Some(request) });
        let mut plan = plan.take();
        Answer::Later(Box::pin(async move {
            let outcome = sending.await.map(|reply| {
                for (item, (balance, _)) in plan.items.iter_mut().zip(&reply.items) {
                    item.balance = *balance;
                }
                if is_check && plan.fits() {
                    for (own, (_, receipt)) in
                        plan.items_and_receipts().1.iter_mut().zip(&reply.items)
                    {
                        own.redis = Some(*receipt);
                    }
                }
                if let Some(slots) = slots {
                    slots.answered(&plan);
                }
            });
            (plan, outcome)
        }))
    }

    fn settle(
        &self,
        session: &Session,
        plan: &Plan<'_>,
        adjustments: &[&Adjustment],
    ) -> Confirmation {
        let wanted = adjustments.iter().enumerate().filter_map(|(position, adjustment)| {
            let Change::Overspend(Some(late)) = &adjustment.change else { return None };
            Some((position, Arc::clone(late)))
        });
        session.settlements.submit_for(self.adjusting(plan, adjustments), wanted.collect())
    }

    fn adjusting(&self, plan: &Plan<'_>, adjustments: &[&Adjustment]) -> Request {
        let items = adjustments.iter().map(|adjustment| {
            let receipt = match &adjustment.change {
                Change::Refund(receipts) => receipts.redis,
                _ => None,
            };
            RequestItem {
                key: plan.items[adjustment.at].key,
                charge: adjustment.charge(plan),
                receipt,
            }
        });
        let limits = adjustments.iter().map(|adjustment| plan.items[adjustment.at].limit);
        let keys = self.settings.keys.counters(&plan.definition, limits, &plan.context);
        Request::new(Operation::Adjust, items, keys)
    }

    fn request(&self, operation: Operation, plan: &Plan<'_>) -> Request {
        let limits = plan.items.iter().map(|item| item.limit);
        let keys = self.settings.keys.counters(&plan.definition, limits, &plan.context);
        Request::new(operation, plan.items.iter().map(Into::into), keys)
    }

    fn session(&self) -> Result<&Arc<Session>, StoreError> {
        let session = self.session.get_or_init(|| Session::start(&self.settings, &self.report));
        session.as_ref().map_err(StoreError::clone)
    }
}

/// Slots that Redis has been asked for. They are released unless the caller learns the answer, since
/// the reply may be lost for good.
struct AskedSlots {
    session: Arc<Session>,
    check: Option<Arc<Request>>,
}

impl AskedSlots {
    fn answered(mut self, plan: &Plan<'_>) {
        if let Some(check) = self.check.take().filter(|_| plan.fits()) {
            self.session.leases.granted(&check, &plan.items);
        }
    }
}

impl Drop for AskedSlots {
    fn drop(&mut self) {
        if let Some(check) = self.check.take().filter(|check| check.is_sent.load(SeqCst)) {
            self.session.settlements.submit(check.select(Operation::Adjust, |_, item| {
                item.is_slot().then_some(RequestItem { receipt: Some(Receipt::default()), ..*item })
            }));
        }
    }
}
