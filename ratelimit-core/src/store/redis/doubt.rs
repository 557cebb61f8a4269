//! A check whose caller has gone on without its reply. Redis may yet charge it, or may have.
//!
//! Once the reply has come, or never will, the counters are made to hold the call once if it ran, and
//! not at all if it did not. A check that is never answered is recalled if it has a mark, and is otherwise
//! presumed charged. If its call is handed over first, the ticket takes the mark, and `guarded.rs` does the rest.

use std::sync::Arc;
use std::time::Duration;

use super::format::Tag;
use super::lane::RETRY_FOR;
use super::script::{Body, Mark, Operation, Reply, wrong_reply};
use super::session::Session;
use crate::algorithm::Receipt;
use crate::store::error::StoreError;
use crate::store::request::{Decision, Item, Request};
use crate::store::settlement::{Change, Effect, Settlement, Terms};
use crate::time::Micros;

const RECALL_EVERY: Duration = Duration::from_millis(100);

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
        let Body::Decide(_, mark) = &operation.body else { return };
        let sent = mark.clone().filter(|_| operation.may_have_run());
        session.unanswered.open(id, operation.hash_slot, mark.is_some(), sent, request.items);
        if mark.is_some() {
            self.session.client.runtime.spawn(async move {
                let fate = recall(&session, &operation).await;
                if session.unanswered.keep(id) {
                    session.close(id, !resolve(&session, &operation, fate, ran_at));
                }
            });
        } else {
            operation.at_last(move |operation| {
                session.close(id, !resolve(&session, operation, Fate::of(operation), ran_at));
            });
        }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        self.give_up(None);
    }
}

fn check_of(operation: &Operation) -> Option<Request<'_>> {
    let Body::Decide(request, _) = &operation.body else { return None };
    Some(request.borrow()).filter(|request| request.check().is_some())
}

/// What Redis made of a check.
enum Fate {
    Charged(Decision),
    NotCharged,
    Unknown,
}

impl Fate {
    /// It is final only if nobody can send the operation any more.
    fn of(operation: &Operation) -> Self {
        match operation.take_reply() {
            Some(Reply::Decided(decision)) if decision.is_admitted => Self::Charged(decision),
            None if operation.may_have_run() => Self::Unknown,
            _ => Self::NotCharged,
        }
    }
}

/// Asks Redis about a check with a mark, until it answers or the marker may be gone.
async fn recall(session: &Session, check: &Arc<Operation>) -> Fate {
    let Body::Decide(request, Some(mark)) = &check.body else { return Fate::Unknown };
    let (clock, Request { policy, context, .. }) = (&session.settings.clock, request.borrow());
    let (tag, ends_at) = (session.settings.keys.tag(policy, context), clock.now() + RETRY_FOR);
    while clock.now() < ends_at {
        match (Arc::strong_count(check) == 1).then(|| Fate::of(check)) {
            None | Some(Fate::Unknown) => {}
            Some(fate) => return fate,
        }
        if !session.client.is_failing(tag.hash_slot)
            && let Ok(date) = ask_about(session, &tag, mark).await
        {
            // The check's own reply has receipts.
            return match (Fate::of(check), date) {
                (fate @ Fate::Charged(_), Some(_)) => fate,
                (_, Some(date)) => Fate::Charged(Decision::admitted(date)),
                (_, None) => Fate::NotCharged,
            };
        }
        tokio::time::sleep(RECALL_EVERY).await;
    }
    Fate::of(check)
}

/// Returns the date of the check with this mark, if it was admitted. If not, it never will be.
pub(super) async fn ask_about(
    session: &Session,
    tag: &Tag,
    mark: &Arc<Mark>,
) -> Result<Option<Micros>, StoreError> {
    let recall = Operation::tagged(Body::Recall(Arc::clone(mark)), tag);
    match (session.client.send(Arc::clone(&recall))?.await, recall.take_reply()) {
        (_, Some(Reply::Recalled(date))) => Ok(date),
        (sent, _) => Err(sent.err().unwrap_or_else(wrong_reply)),
    }
}

/// Puts the counters right, and returns true, if it is known what Redis made of the check.
fn resolve(
    session: &Arc<Session>,
    operation: &Operation,
    fate: Fate,
    ran_at: Option<Micros>,
) -> bool {
    let Some(request) = check_of(operation) else { return true };
    let admission = match fate {
        Fate::Charged(decision) => Some(decision),
        Fate::NotCharged => None,
        Fate::Unknown => return false,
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
    session: &Arc<Session>,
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
        let terms = if is_late { Terms::Late } else { Terms::Prompt };
        drop(session.settle(&Settlement { policy, context, changes: &changes, terms }));
    }
}
