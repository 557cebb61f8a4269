//! A check whose caller has gone on without its reply. Redis may yet charge it, or may have.
//!
//! Once the reply has come, or never will, the counters are made to hold the call once if it ran, and
//! not at all if it did not. A check that is never answered is presumed charged.

use std::sync::Arc;

use super::script::{Body, Operation, Reply};
use super::session::Session;
use crate::algorithm::Receipt;
use crate::store::request::{Decision, Item, Request};
use crate::store::settlement::{Change, Effect, Settlement};
use crate::time::Micros;

/// An operation on its way. Dropping it with its reply unread says that its call did not run.
pub(super) struct Awaited {
    pub(super) session: Arc<Session>,
    operation: Option<Arc<Operation>>,
}

impl Awaited {
    pub(super) fn new(session: Arc<Session>, operation: Arc<Operation>) -> Self {
        Self { session, operation: Some(operation) }
    }

    pub(super) fn read(&mut self) -> Option<Decision> {
        let Some(Reply::Decided(decision)) = self.operation.as_ref()?.take_reply() else {
            return None;
        };
        self.operation = None;
        Some(decision)
    }

    /// Goes on without the reply. `ran_at` is the call's date, if it ran all the same.
    pub(super) fn give_up(&mut self, ran_at: Option<Micros>) {
        let Some(operation) = self.operation.take() else { return };
        let Some(request) = check_of(&operation) else { return };
        // The slots cannot wait for the reply: they are held from now on, or released in case they were taken.
        let release = operation.may_have_run().then_some(Effect::Refund(Receipt::dated(0)));
        let effect = ran_at.map(Effect::Charge).or(release);
        settle(&self.session, &request, false, |_, item| {
            effect.filter(|_| item.charge.kind.has_slots())
        });
        if ran_at.is_some() && operation.may_have_run() {
            request.items.iter().for_each(|item| _ = self.session.leases.may_be_taken(item));
        }
        // The operation's address is its own until its last step is over.
        let (session, id) =
            (Arc::clone(&self.session), (ran_at.unwrap_or(0), Arc::as_ptr(&operation).addr()));
        session.unanswered.open(id, operation.hash_slot, request.items);
        operation.at_last(move |operation| {
            let is_known = resolve(&session, operation, ran_at);
            session.close(id, !is_known);
        });
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        self.give_up(None);
    }
}

fn check_of(operation: &Operation) -> Option<Request<'_>> {
    let Body::Decide(request) = &operation.body else { return None };
    Some(request.borrow()).filter(|request| request.check().is_some())
}

/// Puts the counters right, and returns true, if it is known what Redis made of the check.
fn resolve(session: &Session, operation: &Operation, ran_at: Option<Micros>) -> bool {
    let Some(request) = check_of(operation) else { return true };
    let admission = match operation.take_reply() {
        Some(Reply::Decided(decision)) => Some(decision).filter(|decision| decision.is_admitted),
        _ if operation.may_have_run() => return false,
        _ => None,
    };
    // Redis's charge stands for a call that ran, unless it is dated too late to count as that call's.
    let stands = |item: &Item| {
        let dates = ran_at.zip(admission.as_ref().map(|decision| decision.date));
        dates.is_some_and(|(ours, theirs)| {
            theirs <= ours || item.charge.join(ours, theirs).is_some()
        })
    };
    settle(session, &request, true, |_, item| {
        ran_at.filter(|_| !item.charge.kind.has_slots() && !stands(item)).map(Effect::Charge)
    });
    let Some(Decision { date, receipts, .. }) = &admission else { return true };
    settle(session, &request, ran_at.is_some(), |at, item| {
        let is_kept = if item.charge.kind.has_slots() {
            session.leases.may_be_taken(item)
        } else {
            stands(item)
        };
        let receipt = receipts.get(at).copied().flatten().unwrap_or(Receipt::dated(*date));
        (!is_kept).then_some(Effect::Refund(receipt))
    });
    true
}

/// Settles each item that has a cost by the effect that it is given, if any.
fn settle(
    session: &Session,
    request: &Request<'_>,
    is_late: bool,
    effect: impl Fn(usize, &Item) -> Option<Effect>,
) {
    let items = request.items.iter().enumerate().filter(|(_, item)| item.charge.cost > 0);
    let changes: Vec<_> = items
        .filter_map(|(at, item)| Some(Change { item: *item, effect: effect(at, item)? }))
        .collect();
    if !changes.is_empty() {
        let Request { policy, context, .. } = *request;
        drop(session.settle(&Settlement { policy, context, changes: &changes, is_late }));
    }
}
