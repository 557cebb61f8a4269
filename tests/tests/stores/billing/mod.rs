//! What a bill is made from: soft and lasting limits, charges, tickets and meter events.

mod charges;
mod data;
mod data_errors;
mod events;
mod forever;
mod lifted;
mod outbox;
mod periods;
mod soft;
mod ticket_text;
mod tickets;

use std::fmt::Debug;
use std::pin::pin;
use std::time::SystemTime;

use ratelimit_core::{
    Error, LimitStatus, Limiter, MeterEvent, OnStoreFailure, Policy, RateContext, Ticket, policy,
};
use ratelimit_tests::{Fixture, GENEROUS};

use crate::HOUR;

/// A call reserves 400 tokens, 10 cents and 10 credits.
static CHAT: Policy = policy!(
    name = "chat",
    metered,
    per(org) = sliding(1_000, "1m", name = "tokens", cost = 400),
    per(org) = calendar(100, "month", name = "spend", cost = 10),
    per(org) = fixed(500, "forever", name = "credits", cost = 10),
);

fn org(id: u32) -> RateContext {
    RateContext::new().with("org", id)
}

fn time(text: &str) -> SystemTime {
    text.parse::<jiff::Timestamp>().unwrap().try_into().unwrap()
}

/// Returns the fixture once its limiter has a meter.
fn metered(fx: Fixture) -> Fixture {
    drop(fx.limiter.meter());
    fx
}

/// Returns another process's limiter on the same Redis. Memory has only the one process.
fn peer(fx: &Fixture) -> Limiter {
    let Some(redis) = &fx.redis else { return fx.limiter.clone() };
    let builder = Limiter::builder().clock(&fx.clock).redis(redis.url()).client_time(true);
    let limiter = builder.timeout(GENEROUS).on_store_failure(OnStoreFailure::Deny).build().unwrap();
    drop(limiter.meter());
    limiter
}

fn set_overrides(fx: &Fixture, text: &str) {
    fx.limiter.set_overrides(text.parse().unwrap());
}

async fn used(fx: &Fixture, policy: &Policy, context: &RateContext) -> Vec<u64> {
    let usage = fx.limiter.peek(policy, context).await.unwrap();
    usage.limits().iter().map(LimitStatus::used).collect()
}

/// Admits a call and hands it over for an hour. The ticket goes through its text, as in a queue.
async fn queued(fx: &Fixture, policy: &Policy, context: &RateContext) -> Ticket {
    let permit = fx.limiter.check(policy, context).await.unwrap();
    permit.hand_over(HOUR).await.unwrap().to_string().parse().unwrap()
}

/// Acknowledges events until the limiter owes nothing, and returns them.
pub(crate) async fn take_events(limiter: &Limiter) -> Vec<MeterEvent> {
    let (meter, mut events, mut flush) = (limiter.meter(), Vec::new(), pin!(limiter.flush()));
    loop {
        tokio::select! {
            biased;
            batch = meter.next() => {
                events.extend_from_slice(batch.events());
                batch.ack();
            }
            flushed = &mut flush => {
                flushed.unwrap();
                return events;
            }
        }
    }
}

fn costs(events: &[MeterEvent], id: &str) -> Vec<i64> {
    events.iter().map(|event| event.cost(id)).collect()
}

fn total(events: &[MeterEvent], id: &str) -> i64 {
    costs(events, id).into_iter().sum()
}

/// Asserts that the program is at fault, and not the caller or the store, and that the error says so.
#[track_caller]
fn assert_mistake(result: Result<impl Debug, Error>, words: &str) {
    let error = result.unwrap_err();
    assert!(!error.is_limited() && !error.is_unavailable(), "{error}");
    assert!(error.to_string().contains(words), "{error}");
}
