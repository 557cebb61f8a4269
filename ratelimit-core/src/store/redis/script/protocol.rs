//! Runs the script for the client.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use redis::{ErrorKind, RedisError, RedisResult, Value};

use super::batch::Batch;
use super::operation::{Body, Operation, Reply};
use super::reply::{self, Answers, Times};
use super::source::{AGREEMENT, SCRIPT};
use crate::store::error::{Cause, StoreError};
use crate::store::redis::client::{Commands, Protocol, Work};
use crate::store::redis::settings::RedisSettings;
use crate::store::settlement::Settled;
use crate::time::Micros;

/// The errors with which a server says that it has written nothing. A proxy's own may hide a script that ran.
const NOT_RUN: [&str; 16] = [
    "ASK",
    "BUSY",
    "CLUSTERDOWN",
    "CROSSSLOT",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "MOVED",
    "NOAUTH",
    "NOPERM",
    "NOREPLICAS",
    "OOM",
    "READONLY",
    "TRYAGAIN",
    "Connection refused",
    "refuses TIME",
];
const WRONG_REPLY: &str = "the reply is not the script's";
const WRONG_ARITHMETIC: &str = "its Lua does not keep whole numbers of 53 bits, so no limit would hold: \
    use Redis or Valkey, version 6.2 or later";

/// The protocol in which the client runs our script.
#[derive(Debug)]
pub(crate) struct Script {
    settings: Arc<RedisSettings>,
    /// How far Redis's clock is ahead of ours.
    pub(crate) lead: Arc<AtomicI64>,
}

impl Script {
    pub(crate) fn new(settings: Arc<RedisSettings>) -> Self {
        Self { settings, lead: Arc::default() }
    }

    /// Learns from Redis's time in the reply to a batch that was sent at `sent_at`, and returns it as ours.
    fn note_time(&self, theirs: Micros, sent_at: Micros) -> Micros {
        let (ours, now) =
            (theirs.saturating_add_signed(-self.lead.load(SeqCst)), self.settings.clock.wall());
        if self.settings.client_time
            || (sent_at.saturating_sub(AGREEMENT)..=now + AGREEMENT).contains(&ours)
        {
            return ours;
        }
        // A lead that a slow reply has overstated is put right by the next quick one.
        let ours = theirs.clamp(sent_at.min(now), now);
        self.lead.store(theirs.cast_signed() - ours.cast_signed(), SeqCst);
        ours
    }

    async fn exchange(
        &self,
        operations: &[Arc<Operation>],
        routing_key: Option<&str>,
        commands: &mut Commands,
    ) -> RedisResult<()> {
        let mut batch = Batch::new(&self.settings.keys, routing_key, operations.len());
        let places: Vec<_> = operations.iter().map(|operation| batch.add(operation)).collect();
        let keys: Vec<_> = batch.keys().collect();
        // If the calendars' turns miss Redis's time, the script does nothing but tell that time.
        for _ in 0..2 {
            let sent_at = self.settings.clock.wall();
            let arguments =
                batch.arguments(sent_at, self.lead.load(SeqCst), self.settings.client_time);
            let answers = match commands.eval(&SCRIPT, &keys, &arguments).await? {
                Value::BulkString(bytes) => Answers::new(bytes),
                Value::Int(time) => {
                    self.note_time(time.cast_unsigned(), sent_at);
                    continue;
                }
                _ => break,
            };
            let Some((time, parts)) = answers.split(&batch.groups) else { break };
            let times = Times { theirs: time, ours: self.note_time(time, sent_at) };
            for (operation, (group, rank)) in operations.iter().zip(places) {
                let reply = reply::read(&operation.body, parts[group], rank, times);
                let reply = reply.ok_or((ErrorKind::Client, WRONG_ARITHMETIC))?;
                operation.is_sent.store(!matches!(reply, Reply::Settled(Settled::Failed)), SeqCst);
                *operation.reply.lock() = Some(reply);
            }
            return Ok(());
        }
        Err((ErrorKind::Client, WRONG_REPLY).into())
    }
}

impl Protocol for Script {
    type Request = Operation;

    fn hash_slot(operation: &Operation) -> u16 {
        operation.hash_slot
    }

    fn tagged_prefix<'a>(&self, operation: &'a Operation) -> &'a str {
        operation.tag.get_or_init(|| {
            let Body::Decide(request, _) = &operation.body else { return Arc::default() };
            let request = request.borrow();
            self.settings.keys.tag(request.policy, request.context).text
        })
    }

    #[cfg(feature = "cluster")]
    fn keys(&self, operation: &Operation) -> Vec<String> {
        let mut batch = Batch::new(&self.settings.keys, None, 1);
        batch.add(operation);
        batch.keys().map(Into::into).collect()
    }

    fn trial_key(&self, tag: u64, name: u64) -> String {
        self.settings.keys.trial(tag, name)
    }

    fn work(operation: &Operation) -> Work {
        operation.work()
    }

    /// What keeps the counters right never waits behind the calls, which can be shed.
    fn is_urgent(operation: &Operation) -> bool {
        !matches!(operation.body, Body::Decide(..))
    }

    fn probe(&self, hash_slots: &RangeInclusive<u16>) -> Arc<Operation> {
        let tag = self.settings.keys.probe(hash_slots);
        Operation::tagged(Body::Probe(tag.key("probe")), &tag)
    }

    fn random_probe(&self) -> Arc<Operation> {
        let tag = self.settings.keys.plain_tag(&format!("{:x}", crate::random::random()));
        Operation::tagged(Body::Probe(tag.key("probe")), &tag)
    }

    async fn run(
        &self,
        operations: &[Arc<Operation>],
        routing_key: Option<&str>,
        commands: &mut Commands,
    ) -> RedisResult<()> {
        let mark = |is_sent| {
            for operation in operations {
                operation.is_sent.store(is_sent, SeqCst);
            }
        };
        mark(true);
        let result = self.exchange(operations, routing_key, commands).await;
        if result.as_ref().is_err_and(has_not_run) {
            mark(false);
        }
        result
    }
}

/// Before version 7, Redis wraps the error of a script's command in text of its own.
fn has_not_run(error: &RedisError) -> bool {
    let said = error.code().map(|code| [code, error.detail().unwrap_or_default()]);
    said.into_iter().flatten().any(|text| NOT_RUN.iter().any(|word| text.contains(word)))
}

/// Returns the error of an operation that was answered, and has no reply of its kind.
pub(crate) fn wrong_reply() -> StoreError {
    StoreError::new(Cause::Refused, WRONG_REPLY)
}
