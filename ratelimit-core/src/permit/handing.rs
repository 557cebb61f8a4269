//! Turns an open call into a ticket, and a ticket's job into an open call again.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::ledger::Line;
use super::open_call::{Authority, OpenCall, State};
use super::posting::new_id;
use super::ticket::{Books, Counter, Handed, Job, Ticket, Unanswered};
use crate::error::{Error, Reason};
use crate::store::{Cause, Settled, StoreError, Terms};
use crate::time::{DAY, Micros, micros};

const LONGEST_WAIT: Micros = 7 * DAY;

impl OpenCall {
    pub(crate) fn resumed(
        authority: Arc<dyn Authority>,
        job: Arc<Job>,
        degraded: Option<StoreError>,
    ) -> Arc<Self> {
        let Handed { id, ref call, ref context, is_shadow, is_waived, .. } = *job.handed;
        let mut state = State::new(job.ledger());
        (state.degraded, state.is_shadow, state.is_waived) = (degraded, is_shadow, is_waived);
        let (call, context) = (call.clone(), context.clone());
        Arc::new(Self {
            authority,
            call,
            context,
            id,
            job: Some(job),
            state: state.into(),
            decided: Notify::new(),
        })
    }

    pub(super) async fn hand_over(self: Arc<Self>, longest: Duration) -> Result<Ticket, Error> {
        if micros(longest) > LONGEST_WAIT {
            let problem = format!("a ticket cannot last {longest:?}: use at most 7 days");
            return Err(Error::new(&self.call.definition, Reason::Invalid(problem)));
        }
        self.all_decided().await;
        self.settle_overspend(None);
        let job = self.job.clone().unwrap_or_else(|| self.first_job(micros(longest)));
        let (leased, opened) = (job.lease_slots(), self.authority.jobs().run(&job));
        leased.await;
        if let Err(error) = opened.await
            && error.cause() == Cause::MemoryFull
        {
            return Err(Error::new(&self.call.definition, Reason::Unavailable(error)));
        }
        self.state.lock().ending = None;
        Ok(Ticket::new(Some(job.latest())))
    }

    /// Ends when the call has each decision that it went on without.
    async fn all_decided(&self) {
        loop {
            let decided = self.decided.notified();
            if self.state.lock().undecided == 0 {
                return;
            }
            decided.await;
        }
    }

    fn first_job(&self, longest: Micros) -> Arc<Job> {
        let state = &mut *self.state.lock();
        state.take_receipts();
        let counters = state.ledger.counters();
        // What is pending is charged under the books instead, by whichever process is first.
        let refunds = state.ledger.changes(state.ledger.charges().filter_map(Line::withdrawal));
        let unanswered = match self.posting().settle(&refunds, Terms::Withdrawing).ready() {
            Some(Settled::Unanswered(refunds)) => refunds.into_iter().map(Unanswered::of).collect(),
            _ => Vec::new(),
        };
        let handed = Handed {
            unanswered,
            id: if self.id == 0 { new_id() } else { self.id },
            deadline: self.authority.moment().date() + longest,
            call: self.call.clone(),
            context: self.context.clone(),
            is_shadow: state.is_shadow,
            is_waived: state.is_waived,
            counters: counters.iter().map(|counter| counter.map(Counter::of)).collect(),
            books: Books::new(state.ledger.charges().collect(), &counters),
        };
        Job::new(Arc::clone(&self.authority) as _, Arc::new(handed), counters)
    }

    /// Returns why a resumed call can have no more, as far as this process knows.
    pub(super) fn check_deadline(&self) -> Result<(), Error> {
        let is_expired =
            self.job.as_ref().is_some_and(|job| job.is_expired() && !job.handed.is_shadow);
        if is_expired { Err(Error::new(&self.call.definition, Reason::Expired)) } else { Ok(()) }
    }

    /// Waits for a resumed call's extension to be in its books. It is given back if the call is settled.
    pub(super) async fn check_open(&self) -> Result<(), Error> {
        let Some(job) = self.job.as_ref().filter(|_| !self.state.lock().is_shadow) else {
            return Ok(());
        };
        match self.authority.jobs().run(job).await {
            Ok(false) => Err(Error::new(&self.call.definition, Reason::Settled)),
            _ => Ok(()),
        }
    }
}
