//! The events' way to the user, and what happens while the user takes none.

use futures_util::FutureExt;
use ratelimit_core::{Limiter, Meter, MeterBatch, Policy, RateContext, policy};
use ratelimit_tests::{Fixture, Store, on_both_stores};

use super::{CHAT, assert_mistake, costs, org, queued, take_events, total, used};

on_both_stores!(
    without_a_meter_nothing_metered_runs,
    with_100_000_events_waiting_nothing_new_runs,
    a_batch_that_is_dropped_comes_again,
    a_batch_has_at_most_512_kb,
    flush_waits_for_the_acknowledgements,
);

/// With no `org` it is metered and not counted, so that events come quickly.
static CALLS: Policy = policy!(name = "calls", metered, per(org) = fixed(9, "1h", name = "calls"));

async fn make_events(fx: &Fixture, context: RateContext, count: u32) {
    let context = context.with("org", None::<u32>);
    for cost in 0..count {
        drop(fx.limiter.check(&CALLS.with_cost(cost), &context).await.unwrap());
    }
}

fn take_all(meter: &Meter) -> Vec<MeterBatch> {
    std::iter::from_fn(|| meter.try_next()).collect()
}

async fn without_a_meter_nothing_metered_runs(fx: Fixture) {
    let (remedy, context) = ("call `Limiter::meter` at start-up", &org(7));
    let shadow = policy!(name = "p", metered, global = fixed(9, "1h"), shadow);
    assert_mistake(fx.limiter.check(&CHAT, context).await, remedy);
    assert_mistake(fx.limiter.check(&shadow, context).await, remedy);
    assert_mistake(fx.limiter.charge(&CHAT, context, [("spend", 1)]).await, remedy);
    assert_mistake(fx.limiter.charge_once("key", &CHAT, context, [("spend", 1)]).await, remedy);
    assert_eq!(used(&fx, &CHAT, context).await, [0; 3]);

    drop(fx.limiter.meter());
    let ticket = queued(&fx, &CHAT, context).await;
    assert_mistake(Limiter::memory().resume(&ticket).await, remedy);
    assert_mistake(Limiter::memory().settle(&ticket, 0).await, remedy);
}

async fn with_100_000_events_waiting_nothing_new_runs(fx: Fixture) {
    let (meter, context) = (fx.limiter.meter(), &org(7));
    let (ticket, stream) = (queued(&fx, &CHAT, context).await, fx.limiter.check(&CHAT, context));
    let stream = stream.await.unwrap();
    make_events(&fx, RateContext::new(), 99_998).await;
    let lent = meter.next().await;
    assert_eq!(lent.events().len(), 500);

    let error = fx.limiter.check(&CALLS, context).await.unwrap_err();
    assert!(error.is_unavailable() && error.to_string().contains("calls `ack`"), "{error}");
    assert!(fx.limiter.charge(&CHAT, context, [("spend", 1)]).await.unwrap_err().is_unavailable());
    let once = fx.limiter.charge_once("key", &CHAT, context, [("spend", 1)]).await;
    assert!(once.unwrap_err().is_unavailable());
    assert_eq!(fx.admitted(&policy!(name = "plain", global = fixed(9, "1h")), context, 1).await, 1);

    stream.extend([("spend", 30)]).await.unwrap();
    stream.settle([("spend", 25)]).await;
    fx.limiter.resume(&ticket).await.unwrap().settle([("spend", 12)]).await;
    let health = fx.limiter.health().await;
    assert_eq!((health.waiting_events(), health.is_healthy()), (100_003, false));
    assert_eq!(used(&fx, &CHAT, context).await[1], 37);

    assert_eq!(total(lent.events(), "spend"), 20);
    lent.ack();
    assert_eq!(fx.admitted(&CALLS, context, 1).await, 1);
    let events = take_events(&fx.limiter).await;
    assert_eq!((events.len(), total(&events, "spend")), (99_504, 17));
}

async fn a_batch_that_is_dropped_comes_again(fx: Fixture) {
    let meter = fx.limiter.meter();
    let mut next = Box::pin(meter.next());
    assert!(meter.try_next().is_none() && (&mut next).now_or_never().is_none());
    make_events(&fx, RateContext::new(), 1_001).await;
    let (first, rest) = (next.await, take_all(&fx.limiter.clone().meter()));
    assert!(costs(first.events(), "calls").into_iter().eq(0..500));
    assert!(rest.iter().map(|batch| batch.events().len()).eq([500, 1]));

    let (json, mut next) = (serde_json::json!(first.events()), Box::pin(meter.next()));
    assert!((&mut next).now_or_never().is_none());
    for batch in rest {
        batch.ack();
    }
    drop(first);
    let again = next.await;
    assert_eq!(serde_json::json!(again.events()), json);
    again.ack();
    assert!(meter.try_next().is_none());
    assert_eq!(fx.limiter.health().await.waiting_events(), 0);
}

async fn a_batch_has_at_most_512_kb(fx: Fixture) {
    let meter = fx.limiter.meter();
    for text in ["x".repeat(1_000), "\u{1}".repeat(1_000)] {
        let context = RateContext::new().user(&text).with("prompt", &text);
        make_events(&fx, context, 500).await;
        let batches = take_all(&meter);
        assert_eq!(batches.iter().map(|batch| batch.events().len()).sum::<usize>(), 500);
        let size = |batch: &MeterBatch| serde_json::to_vec(batch.events()).unwrap().len();
        assert!(size(&batches[0]) > 256_000, "{}", size(&batches[0]));
        for batch in batches {
            assert!(size(&batch) <= 512_000, "{}", size(&batch));
            batch.ack();
        }
    }
}

async fn flush_waits_for_the_acknowledgements(fx: Fixture) {
    let meter = fx.limiter.meter();
    fx.admitted(&CHAT, &org(7), 1).await;
    let (batch, mut flush) = (meter.next().await, Box::pin(fx.limiter.flush()));
    let moment = std::time::Duration::from_millis(300);
    assert!(tokio::time::timeout(moment, &mut flush).await.is_err());
    batch.ack();
    flush.await.unwrap();
}

#[tokio::test]
async fn flush_gives_up_on_events_that_nobody_takes_and_keeps_them() {
    let fx = Fixture::new(Store::Memory);
    let meter = fx.limiter.meter();
    fx.admitted(&CHAT, &org(7), 2).await;
    let error = fx.limiter.flush().await.unwrap_err();
    assert!(error.to_string().contains("2 meter events are not acknowledged"), "{error}");
    assert_eq!(meter.next().await.events().len(), 2);
}
