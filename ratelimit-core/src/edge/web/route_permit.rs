//! A route's permit, kept until its response is over.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::StatusCode;

use crate::Permit;
use crate::permit::Ending;
use crate::store::Confirmation;

/// Dropping it frees any slots, and settles by the outcome if that is known.
#[derive(Default)]
pub(in crate::edge) struct RoutePermit {
    /// `None` once it is closed, or if closing it would do nothing.
    permit: Option<Permit>,
    has_slots: bool,
    is_success: Option<bool>,
    confirmation: Confirmation,
}

impl RoutePermit {
    pub(in crate::edge) fn new(permit: Permit) -> Self {
        let has_slots = permit.has_slots();
        Self {
            permit: has_slots.and(Some(permit)),
            has_slots: has_slots == Some(true),
            is_success: None,
            confirmation: Confirmation::default(),
        }
    }

    pub(in crate::edge) fn record(&mut self, is_success: bool) {
        self.is_success = Some(is_success);
    }

    pub(in crate::edge) fn record_status(&mut self, status: StatusCode) {
        self.record(status < StatusCode::BAD_REQUEST);
    }

    /// Whether it must last until the body ends, for a slot or for an outcome that comes last.
    pub(in crate::edge) fn awaits_body(&self) -> bool {
        self.permit.is_some() && (self.has_slots || self.is_success.is_none())
    }

    /// Settles, and waits for the store, so that the client's next request finds it done.
    pub(in crate::edge) fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.close();
        Pin::new(&mut self.confirmation).poll(cx).map(drop)
    }

    fn close(&mut self) {
        let Some(permit) = self.permit.take() else { return };
        self.confirmation = permit.close(Ending::of(self.is_success));
    }
}

impl Drop for RoutePermit {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for RoutePermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RoutePermit").field("permit", &self.permit).finish_non_exhaustive()
    }
}
