//! What the Redis store runs once it has had a call: the client, and the work that it owes Redis.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use super::client::Client;
use super::format::Tag;
use super::leases::Leases;
use super::script::{Marks, NamedChange, Script};
use super::settings::RedisSettings;
use super::settlements::Settlements;
use super::unanswered::{Id, OpenCheck, Unanswered};
use crate::algorithm::Detail;
use crate::store::error::{Cause, StoreError};
use crate::store::event::{Event, Report};
use crate::store::settlement::{Change, Confirmation, Effect, MarkId, Settled, Settlement, Terms};

/// How often settlements that wait and leases that are due are looked for.
const UPKEEP: Duration = Duration::from_millis(100);
/// How long a flush waits for the replies to checks that were given up, which come as soon as Redis is back.
const LATE_REPLIES: Duration = Duration::from_millis(250);
/// How long a flush waits for the fate of checks that have marks.
const RECALLS: Duration = Duration::from_secs(2);
/// This leaves a busy machine time to return within the five seconds that are promised.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(4_500);
/// A check without a mark is presumed charged once its node has served others for this many rounds of upkeep, which is 30 s.
const PATIENCE: u32 = 300;

pub(super) struct Session {
    pub(super) settings: Arc<RedisSettings>,
    pub(super) report: Report,
    pub(super) client: Arc<Client<Script>>,
    pub(super) leases: Arc<Leases>,
    pub(super) settlements: Arc<Settlements>,
    pub(super) unanswered: Unanswered,
    pub(super) marks: Arc<Marks>,
    /// How far Redis's clock is ahead of ours.
    pub(super) lead: Arc<AtomicI64>,
}

impl Session {
    pub(super) fn start(
        settings: &Arc<RedisSettings>,
        report: &Report,
    ) -> Result<Arc<Self>, StoreError> {
        let script = Script::new(Arc::clone(settings));
        let lead = Arc::clone(&script.lead);
        let client = Client::start(script, &settings.client, Arc::clone(report))?;
        let clock = &settings.clock;
        let session = Arc::new(Self {
            leases: Leases::new(Arc::clone(&client), clock.clone(), Arc::clone(report)).into(),
            settlements: Settlements::new(Arc::clone(&client), clock.clone(), Arc::clone(report))
                .into(),
            settings: Arc::clone(settings),
            report: Arc::clone(report),
            unanswered: Unanswered::default(),
            marks: Marks::new(),
            lead,
            client,
        });
        session.client.runtime.spawn(Arc::clone(&session).keep_up());
        Ok(session)
    }

    /// A slot that is charged so becomes a lease, which the next renewal takes.
    pub(super) fn settle(self: &Arc<Self>, settlement: &Settlement<'_>) -> Confirmation {
        let (Settlement { policy, context, changes, terms }, keys) =
            (*settlement, &self.settings.keys);
        let (tag, mut named) = (keys.tag(policy, context), Vec::with_capacity(changes.len()));
        for change @ Change { item, effect } in changes {
            let key = || keys.counter(policy, item.limit, context).into();
            match effect {
                Effect::Charge(_) if matches!(item.charge.detail, Detail::Lease(_)) => {
                    self.leases.end(item);
                    named.push(NamedChange { key: key(), change: *change });
                }
                Effect::Charge(_) if item.charge.kind.has_slots() => {
                    self.leases.hold(item, None, || (tag.clone(), key()));
                }
                Effect::Refund(_) if item.charge.kind.has_slots() && !self.leases.end(item) => {}
                _ => named.push(NamedChange { key: key(), change: *change }),
            }
        }
        match terms {
            Terms::Guarded(guard) => {
                let name = |(mark, change): &(MarkId, Change)| {
                    let key = keys.counter(policy, change.item.limit, context).into();
                    (*mark, NamedChange { key, change: *change })
                };
                self.settle_if(tag, Arc::clone(guard), guard.undo.iter().map(name).collect(), named)
            }
            Terms::Withdrawing => {
                let unanswered = self.unanswered.give_away(&mut named);
                drop(self.submit(tag, named, true));
                Confirmation::now(Settled::Unanswered(unanswered))
            }
            _ => self.submit(tag, named, matches!(terms, Terms::Late)),
        }
    }

    fn submit(&self, tag: Tag, mut changes: Vec<NamedChange>, is_late: bool) -> Confirmation {
        changes.retain(|named| !self.unanswered.holds(&tag, named));
        if changes.is_empty() {
            Confirmation::default()
        } else {
            self.settlements.submit(tag, &changes, is_late)
        }
    }

    /// Ends a check that was given up, and sends the refunds that have waited for it.
    pub(super) fn close(&self, id: Id, is_presumed: bool) {
        let Some(mut check) = self.unanswered.close(id) else { return };
        if is_presumed {
            (self.report)(Event::Unanswered);
        }
        for (tag, refund) in std::mem::take(&mut check.refunds) {
            drop(self.submit(tag, vec![refund], true));
        }
    }

    /// Presumes the open checks charged that `is_overdue` picks. It is told whether their node is up.
    fn presume(&self, is_overdue: impl Fn(&mut OpenCheck, bool) -> bool) {
        let is_up = |hash_slot| !self.client.is_failing(hash_slot);
        for id in self
            .unanswered
            .select(|check| !check.is_marked && is_overdue(check, is_up(check.hash_slot)))
        {
            self.close(id, true);
        }
    }

    pub(super) async fn flush(&self) -> Result<(), StoreError> {
        let started = std::time::Instant::now();
        let replies = |longest| {
            crate::background::timeout(self.client.runtime, longest, self.unanswered.emptied())
        };
        drop(replies(LATE_REPLIES).await);
        self.presume(|check, is_up| is_up || !check.refunds.is_empty());
        if self.unanswered.marked() > 0 {
            drop(replies(RECALLS).await);
        }
        let unknown = self.unanswered.marked();
        self.settlements.flush(FLUSH_TIMEOUT.saturating_sub(started.elapsed())).await?;
        if unknown > 0 {
            let problem =
                format!("Redis has not said whether it charged {unknown} calls: flush again");
            return Err(StoreError::new(Cause::Timeout, problem));
        }
        Ok(())
    }

    /// Runs until the store is dropped and its last settlement has ended.
    async fn keep_up(self: Arc<Self>) {
        while Arc::strong_count(&self) > 1 || !self.settlements.is_idle() {
            if tokio::time::timeout(UPKEEP, self.client.reconnected()).await.is_ok() {
                self.leases.doubt();
            }
            self.presume(|check, is_up| {
                check.rounds += u32::from(is_up);
                check.rounds > PATIENCE
            });
            self.settlements.catch_up();
            self.leases.renew();
        }
    }
}
