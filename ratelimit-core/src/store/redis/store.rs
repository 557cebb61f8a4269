//! The Redis store: it sends requests to the script, after what this process owes on their counters.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::doubt::Awaited;
use super::lists::Lists;
use super::script::{Body, Operation, wrong_reply};
use super::session::Session;
use super::settings::RedisSettings;
use crate::Health;
use crate::store::error::StoreError;
use crate::store::event::Report;
use crate::store::interface::{Answer, BoxFuture, Doubt, Failure, Outcome, Store};
use crate::store::request::{Action, OwnedRequest, Request};
use crate::store::settlement::{Confirmation, Settled, Settlement};
use crate::time::Micros;

/// Clones are one store.
#[derive(Clone)]
pub(crate) struct RedisStore {
    settings: Arc<RedisSettings>,
    report: Report,
    /// This starts with the first call, so that making a limiter connects to nothing.
    session: Arc<OnceLock<Result<Arc<Session>, StoreError>>>,
}

impl Store for RedisStore {
    fn decide(&self, request: &Request<'_>) -> Answer {
        self.send(request).unwrap_or_else(|error| Answer::Now(Err(error.into())))
    }

    fn settle(&self, settlement: &Settlement<'_>) -> Confirmation {
        match self.session() {
            Ok(session) => session.settle(settlement),
            Err(error) => Confirmation::now(Settled::Refused(error)),
        }
    }

    fn lead(&self) -> i64 {
        self.session
            .get()
            .and_then(|session| session.as_ref().ok())
            .map_or(0, |session| session.lead.load(SeqCst))
    }

    fn flush(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(async {
            match self.session.get() {
                Some(Ok(session)) => session.flush().await,
                _ => Ok(()),
            }
        })
    }

    fn report_health<'a>(&'a self, health: &'a mut Health) -> BoxFuture<'a, ()> {
        Box::pin(async {
            let errors = match self.session() {
                Ok(session) => {
                    health.pending_changes =
                        session.settlements.pending() + session.unanswered.marked();
                    session.client.probe_primaries().await
                }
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

    /// Returns the way to the fleet's lists, unless their node is failing.
    pub(crate) async fn lists(&self) -> Option<Lists> {
        let hash_slot = self.settings.keys.lists().hash_slot;
        let connection = self.session().ok()?.client.connection(hash_slot).await?;
        Some(Lists { connection, settings: Arc::clone(&self.settings) })
    }

    fn send(&self, request: &Request<'_>) -> Result<Answer, StoreError> {
        let (session, Request { policy, context, items, .. }) = (self.session()?, *request);
        let hash_slot = self.settings.keys.hash_slot_of(policy, context);
        if request.action == Action::Reset {
            for item in items {
                session.leases.end_all(&item.key);
            }
        }
        if session.settlements.is_behind() {
            session.client.refusal(hash_slot, false).map_or(Ok(()), Err)?;
            let keys: SmallVec<[_; 4]> = items.iter().map(|item| item.key).collect();
            drop(session.settlements.send_ahead(
                &self.settings.keys.tag(policy, context),
                &keys,
                false,
            ));
        }
        if policy.has_slots {
            for item in items {
                session.leases.take_first(&item.key);
            }
        }
        let is_marked = policy.is_billed() && request.check().is_some();
        let mark = is_marked.then(|| session.marks.take(&self.settings.keys.tag(policy, context)));
        let (request, date) = (OwnedRequest::new(request), self.settings.clock.wall());
        let operation = Operation::new(Body::Decide(Arc::clone(&request), mark), hash_slot);
        let sending = session.client.send(Arc::clone(&operation))?;
        let awaited = Awaited::new(Arc::clone(session), operation);
        Ok(Answer::Later(Box::pin(async move {
            let error = sending.await.err();
            let outcome = outcome(&request.borrow(), awaited, error, date);
            (request, outcome)
        })))
    }

    fn session(&self) -> Result<&Arc<Session>, StoreError> {
        let session = self.session.get_or_init(|| Session::start(&self.settings, &self.report));
        session.as_ref().map_err(StoreError::clone)
    }
}

/// A reply counts even if it came just after its call was told of an error.
fn outcome(
    request: &Request<'_>,
    mut awaited: Awaited,
    error: Option<StoreError>,
    date: Micros,
) -> Outcome {
    let Some(decision) = awaited.read() else {
        let error = error.unwrap_or_else(wrong_reply);
        let ran = Box::new(move || awaited.give_up(Some(date)));
        return Err(Failure { error, doubt: Some(Doubt { date, ran }) });
    };
    if request.policy.has_slots && decision.is_admitted && request.check().is_some() {
        let (Request { policy, context, items, .. }, keys) =
            (*request, &awaited.session.settings.keys);
        for (item, balance) in
            items.iter().zip(&decision.balances).filter(|(item, _)| item.charge.kind.has_slots())
        {
            let names =
                || (keys.tag(policy, context), keys.counter(policy, item.limit, context).into());
            awaited.session.leases.hold(item, Some(balance.used), names);
        }
    }
    Ok(decision)
}
