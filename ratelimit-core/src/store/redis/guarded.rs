//! Settlements that have a guard. Each is tried once and needs no lane, since its guard makes it safe to send again.

use std::sync::Arc;

use super::doubt::ask_about;
use super::format::Tag;
use super::lane::RETRY_FOR;
use super::script::{Body, Mark, NamedChange, Operation, Reply, wrong_reply};
use super::session::Session;
use crate::algorithm::Receipt;
use crate::store::error::StoreError;
use crate::store::event::Event;
use crate::store::settlement::{Confirmation, Effect, Guard, MarkId, NoteName, Settled};

impl Session {
    /// `undo` is the guard's, with the names of its keys.
    pub(super) fn settle_if(
        self: &Arc<Self>,
        tag: Tag,
        guard: Arc<Guard>,
        undo: Vec<(MarkId, NamedChange)>,
        changes: Vec<NamedChange>,
    ) -> Confirmation {
        let session = Arc::clone(self);
        let task = if undo.is_empty() {
            self.client.runtime.spawn(self.send_if(&tag, guard, changes))
        } else {
            self.client.runtime.spawn(async move {
                let (refunds, presumed) = session.recall_all(&tag, &undo).await?;
                let settled = session.send_if(&tag, guard, [refunds, changes].concat()).await?;
                if let Settled::Applied(_) = settled {
                    (0..presumed).for_each(|_| (session.report)(Event::Unanswered));
                }
                Ok(settled)
            })
        };
        Confirmation::later(async {
            task.await.unwrap_or_else(|_| Err(wrong_reply())).unwrap_or_else(Settled::Refused)
        })
    }

    fn send_if(
        &self,
        tag: &Tag,
        guard: Arc<Guard>,
        changes: Vec<NamedChange>,
    ) -> impl Future<Output = Result<Settled, StoreError>> + use<> {
        if self.settlements.is_behind() {
            let keys: Vec<_> = changes.iter().map(|named| named.change.item.key).collect();
            drop(self.settlements.send_ahead(tag, &keys, false));
        }
        let key = match guard.name {
            NoteName::Ticket(id) => tag.key(format_args!("t:{id:032x}")),
            NoteName::Once(digest) => tag.key(format_args!("o:{digest:032x}")),
        };
        let operation = Operation::tagged(Body::SettleIf { key, guard, changes }, tag);
        let sending = self.client.send(Arc::clone(&operation));
        async move {
            match (sending?.await, operation.take_reply()) {
                (_, Some(Reply::Settled(settled))) => Ok(settled),
                (sent, _) => Err(sent.err().unwrap_or_else(wrong_reply)),
            }
        }
    }

    /// Returns the refunds of the checks that Redis has charged, and how many of those are only presumed to be.
    async fn recall_all(
        &self,
        tag: &Tag,
        undo: &[(MarkId, NamedChange)],
    ) -> Result<(Vec<NamedChange>, usize), StoreError> {
        let (mut refunds, mut presumed) = (Vec::new(), 0);
        for check in undo.chunk_by(|one, other| one.0 == other.0) {
            let (mark, NamedChange { change, .. }) = &check[0];
            let Effect::Refund(Receipt { at: sent_at, .. }) = change.effect else { continue };
            let mut date = ask_about(self, tag, &Mark::borrowed(*mark, tag)).await?;
            // By now the marker may have expired.
            if date.is_none() && self.settings.clock.wall() > sent_at + RETRY_FOR {
                (date, presumed) = (Some(sent_at), presumed + 1);
            }
            let Some(date) = date else { continue };
            for (_, mut refund) in check.iter().cloned() {
                refund.change.effect = Effect::Refund(Receipt::dated(date));
                refunds.push(refund);
            }
        }
        Ok((refunds, presumed))
    }
}
