//! Calls that another process finishes.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use ratelimit_core::{Error, Limiter, Policy, RateContext, Ticket, policy};
use ratelimit_tests::{Fixture, on_both_stores};

use super::{
    CHAT, assert_mistake, costs, metered, org, peer, queued, set_overrides, take_events, total,
    used,
};
use crate::{DAY, HOUR, SECOND, TICK, user};

on_both_stores!(
    a_worker_resumes_and_settles,
    the_first_of_many_settlements_wins,
    an_extension_that_was_sent_twice_is_given_back,
    a_settled_call_can_have_no_more,
    what_came_before_the_hand_over_is_settled_too,
    the_books_have_a_bounded_size,
    the_first_hand_over_fixes_the_deadline,
    after_the_deadline_the_charge_stands,
    slots_last_one_lease_from_each_hand_over,
    resume_keeps_the_slots_or_takes_them_again,
    resume_is_not_refused_by_slots_that_are_lifted,
    dropping_settles_only_with_a_record,
    a_mistaken_settlement_leaves_the_ticket_good,
    a_ticket_finds_its_counters_by_any_kind_of_field,
    a_settlement_reaches_a_caller_who_is_now_blocked_or_exempt,
);

const LEASE: Duration = Duration::from_secs(25);

static ONE_SLOT: Policy = policy!(
    name = "jobs",
    per(org) = concurrent(1),
    per(org) = fixed(1_000, "1d", name = "pages", cost = 100),
);

async fn a_worker_resumes_and_settles(fx: Fixture) {
    let fx = metered(fx);
    let (limiter, permit) = (peer(&fx), fx.limiter.check(&CHAT, &org(7)).await.unwrap());
    let job = async {
        let ticket: Ticket = permit.hand_over(Duration::from_hours(1)).await?;
        let ticket: Ticket = serde_json::from_value(serde_json::json!(ticket)).unwrap();
        let permit = limiter.resume(&ticket).await?;
        assert!(permit.extend([("spend", 91)]).await.unwrap_err().is_limited());
        permit.extend([("spend", 90)]).await?;
        limiter.settle(&ticket, [("tokens", 830)]).await?;
        Ok::<_, Error>(())
    };
    job.await.unwrap();
    assert_eq!(used(&fx, &CHAT, &org(7)).await, [830, 100, 10]);
    let events = [take_events(&fx.limiter).await, take_events(&limiter).await].concat();
    assert_eq!((costs(&events, "tokens"), total(&events, "spend")), (vec![400, 0, 430], 100));
    assert!(events.iter().all(|event| event.call() == events[0].call()));
    assert!(events.iter().all(|event| *event.context() == org(7)));
}

async fn the_first_of_many_settlements_wins(fx: Fixture) {
    let fx = metered(fx);
    let workers = [peer(&fx), peer(&fx), peer(&fx)];
    for id in 0..10 {
        let ticket = queued(&fx, &CHAT, &org(id)).await;
        let work = |(limiter, cost): (&Limiter, u64)| {
            let (limiter, ticket) = (limiter.clone(), ticket.clone());
            let costs = [("tokens", 100 * cost), ("spend", cost), ("credits", cost)];
            let work = async move {
                if cost % 2 == 0 {
                    limiter.settle(&ticket, costs).await.unwrap();
                } else if let Ok(permit) = limiter.resume(&ticket).await {
                    drop(permit.extend([("credits", 7)]).await);
                    permit.settle(costs).await;
                }
            };
            tokio::task::spawn_blocking(|| pollster::block_on(work))
        };
        for ended in join_all(workers.iter().cycle().zip(1..=12).map(work)).await {
            ended.unwrap();
        }
        let mut events = take_events(&fx.limiter).await;
        for worker in &workers {
            events.extend(take_events(worker).await);
        }
        let used = used(&fx, &CHAT, &org(id)).await;
        assert_eq!(used, [100 * used[1], used[1], used[1]]);
        assert!((1..=12).contains(&used[1]), "{used:?}");
        let billed = ["tokens", "spend", "credits"].map(|id| total(&events, id).cast_unsigned());
        assert_eq!(used, billed, "{events:?}");
    }
}

async fn an_extension_that_was_sent_twice_is_given_back(fx: Fixture) {
    let fx = metered(fx);
    let (ticket, other) = (queued(&fx, &CHAT, &org(7)).await, peer(&fx));
    let first = fx.limiter.resume(&ticket).await.unwrap();
    let second = other.resume(&ticket).await.unwrap();
    first.extend([("tokens", 200)]).await.unwrap();
    second.extend([("tokens", 200)]).await.unwrap();
    assert_eq!(used(&fx, &CHAT, &org(7)).await, [800, 10, 10]);
    first.settle([("tokens", 550)]).await;
    second.settle([("tokens", 1)]).await;
    assert_eq!(used(&fx, &CHAT, &org(7)).await, [550, 10, 10]);
    let events = [take_events(&fx.limiter).await, take_events(&other).await].concat();
    assert_eq!((events.len(), total(&events, "tokens")), (4, 550));
}

async fn a_settled_call_can_have_no_more(fx: Fixture) {
    let fx = metered(fx);
    let ticket = queued(&fx, &CHAT, &org(7)).await;
    let slow = fx.limiter.resume(&ticket).await.unwrap();
    fx.limiter.settle(&ticket, [("tokens", 5)]).await.unwrap();
    assert!(slow.extend([("tokens", 100)]).await.unwrap_err().is_settled());
    slow.record("tokens", 900);
    drop(slow);
    assert!(fx.limiter.resume(&ticket).await.unwrap_err().is_settled());
    assert_eq!(costs(&take_events(&fx.limiter).await, "tokens"), [400, -395]);
    assert_eq!(used(&fx, &CHAT, &org(7)).await, [5, 10, 10]);
}

async fn what_came_before_the_hand_over_is_settled_too(fx: Fixture) {
    let fx = metered(fx);
    let permit = fx.limiter.check(&CHAT, &org(7)).await.unwrap();
    permit.extend([("spend", 20)]).await.unwrap();
    permit.record("credits", 45);
    let ticket = permit.hand_over(HOUR).await.unwrap();
    assert_eq!(used(&fx, &CHAT, &org(7)).await, [400, 30, 45]);
    fx.limiter.settle(&ticket, 0).await.unwrap();
    assert_eq!(used(&fx, &CHAT, &org(7)).await, [0, 0, 0]);
    let events = take_events(&fx.limiter).await;
    assert_eq!(["tokens", "spend", "credits"].map(|id| total(&events, id)), [0; 3]);
}

async fn the_books_have_a_bounded_size(fx: Fixture) {
    let fx = metered(fx);
    let extend = async |permit: &ratelimit_core::Permit| {
        for _ in 0..200 {
            fx.advance(TICK);
            permit.extend([("credits", 1)]).await.unwrap();
        }
    };
    let permit = fx.limiter.check(&CHAT, &org(7)).await.unwrap();
    extend(&permit).await;
    let ticket = permit.hand_over(HOUR).await.unwrap();
    assert!(ticket.to_string().len() < 1_200, "{ticket}");
    extend(&fx.limiter.resume(&ticket).await.unwrap()).await;
    if let Some(redis) = &fx.redis {
        for key in redis.keys() {
            assert!(redis.query::<u64>(&["MEMORY", "USAGE", &key]) < 2_000, "{key}");
        }
    }
    assert_eq!(used(&fx, &CHAT, &org(7)).await[2], 410);
    fx.limiter.settle(&ticket, [("credits", 3)]).await.unwrap();
    assert_eq!(used(&fx, &CHAT, &org(7)).await[2], 3);
    assert_eq!(total(&take_events(&fx.limiter).await, "credits"), 3);
}

async fn the_first_hand_over_fixes_the_deadline(fx: Fixture) {
    let check = async |id| fx.limiter.check(&ONE_SLOT, &org(id)).await.unwrap();
    assert_mistake(check(1).await.hand_over(7 * DAY + TICK).await, "use at most 7 days");
    assert_mistake(check(1).await.hand_over(Duration::MAX).await, "use at most 7 days");
    let longest = check(2).await.hand_over(7 * DAY).await.unwrap();

    let ticket = queued(&fx, &ONE_SLOT, &org(7)).await;
    let again = fx.limiter.resume(&ticket).await.unwrap().hand_over(7 * DAY).await.unwrap();
    assert_eq!(again, ticket);
    fx.advance(HOUR + TICK);
    assert!(fx.limiter.resume(&again).await.unwrap_err().is_expired());
    fx.advance(166 * HOUR);
    fx.limiter.settle(&longest, 1).await.unwrap();
    assert!(fx.limiter.resume(&longest).await.unwrap_err().is_settled());
}

async fn after_the_deadline_the_charge_stands(fx: Fixture) {
    let fx = metered(fx);
    let ticket = queued(&fx, &CHAT, &org(7)).await;
    fx.advance(HOUR);
    let slow = fx.limiter.resume(&ticket).await.unwrap();
    fx.advance(TICK);
    assert!(fx.limiter.resume(&ticket).await.unwrap_err().is_expired());
    assert!(fx.limiter.settle(&ticket, 0).await.unwrap_err().is_expired());
    assert!(slow.extend([("spend", 1)]).await.unwrap_err().is_expired());
    slow.settle(0).await;
    assert_eq!(fx.limiter.health().await.invalid_settlements(), 3);
    assert_eq!(used(&fx, &CHAT, &org(7)).await, [0, 10, 10]);
    assert_eq!(costs(&take_events(&fx.limiter).await, "spend"), [10]);
}

async fn slots_last_one_lease_from_each_hand_over(fx: Fixture) {
    let slots = async || used(&fx, &ONE_SLOT, &org(7)).await[0];
    let mut permit = fx.limiter.check(&ONE_SLOT, &org(7)).await.unwrap();
    for _ in 0..2 {
        fx.advance(5 * SECOND);
        let ticket = permit.hand_over(HOUR).await.unwrap();
        fx.advance(LEASE.saturating_sub(SECOND));
        // A lease that was still being renewed would be by now.
        tokio::time::sleep(Duration::from_millis(300)).await;
        assert_eq!(slots().await, 1);
        fx.advance(SECOND);
        assert_eq!(slots().await, 0);
        permit = fx.limiter.resume(&ticket).await.unwrap();
        assert_eq!(slots().await, 1);
    }
}

async fn resume_keeps_the_slots_or_takes_them_again(fx: Fixture) {
    let (context, worker) = (&org(7), peer(&fx));
    let ticket = queued(&fx, &ONE_SLOT, context).await;
    let permit = worker.resume(&ticket).await.unwrap();
    assert_eq!(used(&fx, &ONE_SLOT, context).await, [1, 100]);
    if fx.redis.is_none() {
        fx.advance(2 * LEASE);
        assert_eq!(used(&fx, &ONE_SLOT, context).await, [1, 100], "a running job keeps its slot");
    }
    drop(permit);
    worker.flush().await.unwrap();
    assert_eq!(used(&fx, &ONE_SLOT, context).await, [0, 100]);

    let other = fx.limiter.check(&ONE_SLOT, context).await.unwrap();
    assert!(worker.resume(&ticket).await.unwrap_err().is_limited());
    assert_eq!(used(&fx, &ONE_SLOT, context).await, [1, 200]);
    let other = other.hand_over(HOUR).await.unwrap();
    worker.settle(&other, 30).await.unwrap();
    assert!(worker.resume(&other).await.unwrap_err().is_settled());
    assert_eq!(used(&fx, &ONE_SLOT, context).await, [0, 130]);
    worker.resume(&ticket).await.unwrap().settle(5).await;
    assert_eq!(used(&fx, &ONE_SLOT, context).await, [0, 35]);
}

async fn resume_is_not_refused_by_slots_that_are_lifted(fx: Fixture) {
    let ticket = queued(&fx, &ONE_SLOT, &org(7)).await;
    fx.advance(LEASE);
    let _other = fx.limiter.check(&ONE_SLOT, &org(7)).await.unwrap();
    assert!(fx.limiter.resume(&ticket).await.unwrap_err().is_limited());
    for mode in ["off", "shadow"] {
        set_overrides(&fx, &format!("override = [{{ policy = 'jobs', mode = '{mode}' }}]"));
        drop(fx.limiter.resume(&ticket).await.expect(mode));
    }
    set_overrides(&fx, "");
    assert_eq!(used(&fx, &ONE_SLOT, &org(7)).await, [1, 200]);
}

async fn dropping_settles_only_with_a_record(fx: Fixture) {
    let ticket = queued(&fx, &ONE_SLOT, &org(7)).await;
    fx.limiter.resume(&ticket).await.unwrap().extend([("pages", 50)]).await.unwrap();
    assert_eq!(used(&fx, &ONE_SLOT, &org(7)).await, [0, 150]);
    fx.limiter.resume(&ticket).await.unwrap().record("pages", 20);
    fx.limiter.flush().await.unwrap();
    assert_eq!(used(&fx, &ONE_SLOT, &org(7)).await, [0, 20]);
    assert!(fx.limiter.resume(&ticket).await.unwrap_err().is_settled());
}

async fn a_mistaken_settlement_leaves_the_ticket_good(fx: Fixture) {
    let fx = metered(fx);
    let ticket = queued(&fx, &CHAT, &org(7)).await;
    assert_mistake(fx.limiter.settle(&ticket, [("spned", 1)]).await, "spned");
    assert_mistake(fx.limiter.settle(&ticket, [("spend", -1)]).await, "from 0 to");
    assert_mistake(fx.limiter.settle(&ticket, 5).await, "different costs");
    fx.limiter.resume(&ticket).await.unwrap().settle([("spned", 1)]).await;
    fx.limiter.settle(&ticket, [("spend", 1)]).await.unwrap();
    assert_eq!(used(&fx, &CHAT, &org(7)).await, [400, 1, 10]);
}

async fn a_ticket_finds_its_counters_by_any_kind_of_field(fx: Fixture) {
    let policy = policy!(
        name = "p",
        per_ip = sliding(100, "1m"),
        per(client_id) = bucket(100, "1d"),
        per(user, team) = calendar(100, "day", zone = "Asia/Tokyo"),
        cost = 50,
    );
    let address = |text: &str| text.parse::<IpAddr>().unwrap();
    for context in [
        user("ada").ip(address("2001:db8::1")).with("team", "é\"\n".repeat(40)),
        RateContext::new().user(None::<&str>).ip(address("2001:db8:1::1")).with("team", 1),
        user("192.0.2.1").ip(address("192.0.2.1")).with("team", address("2001:db8::2")),
        user("bob").ip("2001:db8:2::1").with("team", "2001:db8::3"),
    ] {
        fx.limiter.settle(&queued(&fx, &policy, &context).await, 3).await.unwrap();
        let used = used(&fx, &policy, &context).await;
        assert!(used.len() >= 2 && used.iter().all(|used| *used == 3), "{used:?} of {context:?}");
    }
}

async fn a_settlement_reaches_a_caller_who_is_now_blocked_or_exempt(fx: Fixture) {
    let fx = metered(fx);
    for (id, mode) in [(1, "block"), (2, "off")] {
        let ticket = queued(&fx, &CHAT, &org(id)).await;
        set_overrides(&fx, &format!("override = [{{ policy = 'chat', mode = '{mode}' }}]"));
        fx.limiter.settle(&ticket, [("tokens", 1), ("credits", 70)]).await.unwrap();
        set_overrides(&fx, "");
        assert_eq!(used(&fx, &CHAT, &org(id)).await, [1, 10, 70]);
    }
}
