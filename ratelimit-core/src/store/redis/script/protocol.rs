//! Runs the script for the client.

#[cfg(feature = "cluster")]
use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use redis::{RedisResult, Value};

use super::batch::Batch;
use super::request::{Operation, Reply, Request};
use super::source::SCRIPT;
use crate::store::redis::client::{Commands, Protocol, Work};
use crate::store::redis::settings::RedisSettings;

/// The protocol in which the client runs our script.
#[derive(Debug)]
pub(crate) struct Script {
    settings: Arc<RedisSettings>,
    /// How far Redis's clock was found to be ahead of ours, if that ever mattered to a calendar.
    lead: AtomicI64,
}

impl Script {
    pub(crate) fn new(settings: Arc<RedisSettings>) -> Self {
        Self { settings, lead: 0.into() }
    }
}

impl Protocol for Script {
    type Request = Request;
    type Reply = Reply;

    fn hash_slot(request: &Request) -> u16 {
        request.keys.hash_slot
    }

    fn tagged_prefix(request: &Request) -> &str {
        request.keys.tagged_prefix()
    }

    #[cfg(feature = "cluster")]
    fn keys(request: &Request) -> Vec<Cow<'_, str>> {
        let mut batch = Batch::with_capacity(1);
        batch.add(request);
        batch.keys
    }

    fn trial_key(&self, tag: u64, name: u64) -> String {
        self.settings.keys.trial(tag, name)
    }

    fn work(request: &Request) -> Work {
        request.work()
    }

    /// What keeps the counters right never waits behind the calls, which can be shed.
    fn is_urgent(request: &Request) -> bool {
        !matches!(
            request.operation,
            Operation::Check | Operation::Peek | Operation::Reset | Operation::Impose
        )
    }

    fn probe(&self, hash_slots: &RangeInclusive<u16>) -> Request {
        Request::new(Operation::Probe, [], self.settings.keys.probe(hash_slots))
    }

    async fn run(
        &self,
        requests: &[Arc<Request>],
        routing_key: Option<&str>,
        commands: &mut Commands,
    ) -> RedisResult<Vec<Reply>> {
        let mut batch = Batch::with_capacity(requests.len());
        batch.keys.extend(routing_key.map(Into::into));
        for request in requests {
            request.is_sent.store(true, SeqCst);
        }
        let positions: Vec<_> = requests.iter().map(|request| batch.add(request)).collect();
        let keys: Vec<&str> = batch.keys.iter().map(AsRef::as_ref).collect();
        // If the calendars' turns miss Redis's time, the script does nothing but tell that time.
        for _ in 0..2 {
            let now = self.settings.clock.wall();
            let expected = now.saturating_add_signed(self.lead.load(SeqCst));
            let arguments = batch.arguments(self.settings.client_time.then_some(now), expected);
            match commands.eval(&SCRIPT, &keys, &arguments).await? {
                Value::BulkString(answers) if answers.len() == batch.reply_size => {
                    let replies = requests.iter().zip(positions);
                    return Ok(replies.map(|(request, at)| at.reply(request, &answers)).collect());
                }
                Value::Int(time) => self.lead.store(time.saturating_sub_unsigned(now), SeqCst),
                _ => break,
            }
        }
        Err((redis::ErrorKind::Client, "the reply is not the script's").into())
    }
}
