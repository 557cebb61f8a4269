//! A waiter holds up others only on the counter that it waits for, and our own queue bans nobody.

use std::time::Duration;

use ratelimit_core::{Limiter, RateContext, policy};
use ratelimit_tests::{Fixture, Store, on_both_stores};

use super::line::{Line, NOBODY};
use crate::{SECOND, user};

on_both_stores!(
    a_spent_budget_does_not_idle_a_shared_limit,
    a_users_full_slots_do_not_idle_shared_slots,
    a_large_call_holds_no_shared_limit_while_its_own_keeps_it_longer,
    a_large_call_gets_its_turn_when_its_reason_changes,
    a_call_that_takes_no_room_does_not_queue,
    a_stream_extends_past_a_call_that_waits_for_its_slot,
    a_full_waiting_room_bans_nobody,
    giving_up_on_a_shared_slot_bans_nobody,
    time_in_another_queue_does_not_count_toward_a_ban,
    a_limit_counts_toward_a_ban_only_until_it_has_room,
    a_limit_that_outlasts_the_wait_starts_its_ban,
    futures_that_are_no_longer_polled_lose_their_places,
    a_future_that_is_not_polled_leaves_a_freed_slot_to_the_next,
    a_future_that_is_long_overdue_delays_no_new_call,
);

const MOMENT: Duration = Duration::from_millis(50);

async fn a_spent_budget_does_not_idle_a_shared_limit(fx: Fixture) {
    let policy =
        policy!(name = "p", per_user = sliding(1, "5s"), global = sliding(3, "500ms"), wait = "6s");
    let mut line = Line::new(&fx).await;
    for name in ["ada", "bob", "cy"] {
        assert_eq!(line.join(name, policy.clone(), user(name)).await, [name]);
    }
    assert_eq!(line.join("ada", policy.clone(), user("ada")).await, NOBODY);
    assert_eq!(line.after(16 * MOMENT).await, NOBODY);
    for name in ["di", "ed", "flo"] {
        assert_eq!(line.join(name, policy.clone(), user(name)).await, [name]);
    }
    assert_eq!(line.after(84 * MOMENT).await, ["ada"]);
}

async fn a_users_full_slots_do_not_idle_shared_slots(fx: Fixture) {
    let policy = policy!(name = "p", per_user = concurrent(1), global = concurrent(2), wait = "6s");
    let mut line = Line::new(&fx).await;
    for name in ["ada", "bob", "ada"] {
        line.join(name, policy.clone(), user(name)).await;
    }
    drop(line.permits.pop());
    assert_eq!(line.join("cy", policy, user("cy")).await, ["cy"]);
    drop(line.permits.remove(0));
    assert_eq!(line.run().await, ["ada"]);
}

async fn a_large_call_holds_no_shared_limit_while_its_own_keeps_it_longer(fx: Fixture) {
    let costing = |cost: u64| {
        policy!(
            name = "p",
            per_user = sliding(8, "30s"),
            global = sliding(10, "5s"),
            wait = "1m",
            cost = cost
        )
    };
    let mut line = Line::new(&fx).await;
    for _ in 0..2 {
        line.join("ada", costing(8), user("ada")).await;
    }
    assert_eq!(line.join("bob", costing(2), user("bob")).await, ["bob"]);
}

async fn a_large_call_gets_its_turn_when_its_reason_changes(fx: Fixture) {
    let costing = |cost: u64| {
        policy!(
            name = "p",
            per_user = sliding(8, "3s"),
            global = sliding(10, "2s"),
            wait = "1m",
            cost = cost
        )
    };
    let mut line = Line::new(&fx).await;
    line.join("first", costing(1), user("ada")).await;
    assert_eq!(line.join("large", costing(8), user("ada")).await, NOBODY);
    assert_eq!(line.join("small", costing(1), user("ada")).await, NOBODY);
    line.after(2 * SECOND).await;
    assert_eq!(line.join("bob", costing(5), user("bob")).await, ["bob"]);
    assert_eq!(line.after(SECOND).await, NOBODY);
    assert_eq!(line.join("cy", costing(3), user("cy")).await, NOBODY);
    assert_eq!(line.after(SECOND).await, ["large"]);
}

async fn a_call_that_takes_no_room_does_not_queue(fx: Fixture) {
    let policy = policy!(name = "p", per_user = distinct(project, 1, "5s"), wait = "1m");
    let (mut line, on) = (Line::new(&fx).await, |project: &str| user("ada").project(project));
    line.join("site", policy.clone(), on("site")).await;
    assert_eq!(line.join("shop", policy.clone(), on("shop")).await, NOBODY);
    assert_eq!(line.join("site", policy.clone(), on("site")).await, ["site"]);
    assert_eq!(line.join("free", policy.with_cost(0), on("blog")).await, ["free"]);
}

async fn a_stream_extends_past_a_call_that_waits_for_its_slot(fx: Fixture) {
    let chat = policy!(
        name = "p",
        per_user = concurrent(1),
        per_user = sliding(100, "5s", name = "tokens", cost = 60),
        wait = "1m",
    );
    let mut line = Line::new(&fx).await;
    line.join("stream", chat.clone(), user("ada")).await;
    assert_eq!(line.join("second", chat.clone(), user("ada")).await, NOBODY);
    line.permits[0].extend([("tokens", 30)]).await.unwrap();
    assert_eq!(fx.remaining(&chat, &user("ada")).await, [0, 10]);
}

async fn a_full_waiting_room_bans_nobody(store: Store) {
    let fx = Fixture::with(store, Limiter::builder().max_waiters(2));
    let policy =
        policy!(name = "p", per_user = sliding(1, "1s"), per_user = ban("1h"), wait = "2s");
    let (mut line, mut ended) = (Line::new(&fx).await, Vec::new());
    // The queue of the first is the longest, so one that is asleep is denied, and then a new one.
    for name in ["ada", "ada", "ada", "bob", "bob", "cy", "cy"] {
        ended.extend(line.join(name, policy.clone(), user(name)).await);
    }
    let denied = |name| format!("{name}: rate limit `p` exceeded (user:sliding:1s): retry in 1s");
    assert_eq!(ended, ["ada", "bob", &denied("ada"), "cy", &denied("cy")]);
    assert_eq!(line.after(SECOND).await, ["ada", "bob"]);
    assert_eq!(line.join("cy", policy, user("cy")).await, ["cy"]);
}

async fn giving_up_on_a_shared_slot_bans_nobody(fx: Fixture) {
    let policy = policy!(
        name = "p",
        per_user = sliding(1, "1s"),
        global = concurrent(1),
        per_user = ban("1h"),
        wait = "2s",
    );
    let mut line = Line::new(&fx).await;
    line.join("ada", policy.clone(), user("ada")).await;
    line.permits.clear();
    assert_eq!(line.join("ada", policy.clone(), user("ada")).await, NOBODY);
    assert_eq!(line.join("bob", policy.clone(), user("bob")).await, ["bob"]);
    assert_eq!(line.after(SECOND).await, NOBODY);
    let denial = "ada: rate limit `p` exceeded (global:concurrent): retry in 1s";
    assert_eq!(line.after(SECOND).await, [denial]);
    assert_eq!(fx.remaining(&policy, &user("ada")).await, [1, 0], "no ban is listed");
}

async fn time_in_another_queue_does_not_count_toward_a_ban(fx: Fixture) {
    let policy = policy!(
        name = "p",
        per_user = sliding(1, "1s"),
        global = concurrent(1),
        per_user = ban("1h"),
        wait = "2s",
    );
    let mut line = Line::new(&fx).await;
    for name in ["bob", "ada", "ada"] {
        line.join(name, policy.clone(), user(name)).await;
    }
    line.after(30 * MOMENT).await;
    line.permits.clear();
    assert_eq!(line.run().await.len(), 2, "one is admitted, and the other is out of time");
    assert_eq!(fx.remaining(&policy, &user("ada")).await, [0, 0], "no ban is listed");
}

async fn a_limit_counts_toward_a_ban_only_until_it_has_room(fx: Fixture) {
    let policy = policy!(
        name = "p",
        per_user = fixed(1, "2s"),
        global = concurrent(1),
        per_user = ban("1h"),
        wait = "2s",
    );
    let mut line = Line::new(&fx).await;
    fx.advance(38 * MOMENT);
    for _ in 0..3 {
        line.join("ada", policy.clone(), user("ada")).await;
    }
    // Her limit keeps the last call for 100 ms, the slot for 800 ms, and her limit would for 1.2 s more.
    line.after(18 * MOMENT).await;
    line.permits.clear();
    assert_eq!(line.run().await.len(), 2);
    assert_eq!(fx.remaining(&policy, &user("ada")).await, [0, 0], "no ban is listed");
}

async fn a_limit_that_outlasts_the_wait_starts_its_ban(fx: Fixture) {
    let policy =
        policy!(name = "p", per_user = sliding(1, "1s"), per_user = ban("1h"), wait = "2s");
    let mut line = Line::new(&fx).await;
    for name in ["a", "b", "c", "d"] {
        line.join(name, policy.clone(), user("ada")).await;
    }
    assert_eq!(line.after(SECOND).await, ["b"]);
    assert_eq!(line.after(SECOND).await.len(), 2);
    assert_eq!(fx.denied(&policy, &user("ada")).await, Some(crate::HOUR));
}

async fn futures_that_are_no_longer_polled_lose_their_places(fx: Fixture) {
    let (policy, mut line) =
        (policy!(name = "p", global = sliding(1, "1s"), wait = "1m"), Line::new(&fx).await);
    for name in ["first", "kept", "kept", "kept", "next", "last"] {
        line.join(name, policy.clone(), RateContext::new()).await;
    }
    let mut kept: Vec<_> = line.calls.drain(..3).collect();
    assert_eq!(line.after(SECOND).await, NOBODY);
    assert_eq!(line.after(MOMENT).await, NOBODY);
    assert_eq!(line.after(MOMENT).await, ["next"]);

    line.calls.push(kept.remove(0));
    assert_eq!(line.run().await, NOBODY);
    assert_eq!(line.after(SECOND).await, ["kept"], "it has its place back");
}

async fn a_future_that_is_not_polled_leaves_a_freed_slot_to_the_next(fx: Fixture) {
    let (policy, mut line) =
        (policy!(name = "p", global = concurrent(1), wait = "1m"), Line::new(&fx).await);
    for name in ["first", "kept", "next"] {
        line.join(name, policy.clone(), RateContext::new()).await;
    }
    let _kept = line.calls.remove(0);
    line.permits.clear();
    line.run().await;
    assert_eq!([line.after(MOMENT).await, line.after(MOMENT).await].concat(), ["next"]);
}

async fn a_future_that_is_long_overdue_delays_no_new_call(fx: Fixture) {
    let (policy, mut line) =
        (policy!(name = "p", global = sliding(1, "1s"), wait = "1m"), Line::new(&fx).await);
    for name in ["first", "kept"] {
        line.join(name, policy.clone(), RateContext::new()).await;
    }
    let _kept = line.calls.remove(0);
    fx.advance(2 * SECOND);
    assert_eq!(line.join("next", policy, RateContext::new()).await, ["next"]);
}
