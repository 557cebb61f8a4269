//! Costs that are learnt afterwards: `charge`, `charge_once` and `restore`.

use futures_util::future::join_all;
use ratelimit_core::{Error, Limiter, Policy, RateContext, policy};
use ratelimit_tests::{Fixture, Store, on_both_stores};

use super::{CHAT, assert_mistake, costs, metered, org, peer, set_overrides, take_events, used};
use crate::{DAY, HOUR, MINUTE, user};

on_both_stores!(
    each_charges_only_the_limits_that_it_names,
    none_denies_or_obeys_a_block_or_a_ban,
    only_the_fields_of_the_named_limits_are_needed,
    a_mistake_changes_nothing,
    a_bucket_goes_into_debt,
    a_repeat_charges_nothing_and_gives_the_first_event_again,
    a_key_belongs_to_the_counters_that_it_charges,
    one_of_many_tries_at_once_is_new,
    a_key_lasts_seven_days,
    restore_only_raises_and_has_no_event,
);

static MIXED: Policy = policy!(
    name = "mixed",
    per(org) = calendar(100, "month", name = "spend"),
    per_user = fixed(100, "1h", name = "hourly"),
    per_user = bucket(60, "1m", name = "burst"),
    per_user = concurrent(2, name = "slots"),
    per_user = distinct(project, 2, "1h", name = "projects"),
    per_user = ban("1m"),
);

async fn each_charges_only_the_limits_that_it_names(fx: Fixture) {
    let fx = metered(fx);
    let (limiter, policy, context, used_by_the_books) = (&fx.limiter, CHAT.clone(), org(7), 300);
    let charges = async {
        limiter.charge(&policy, &context, [("tokens", 40)]).await?;
        let is_new: bool = limiter
            .charge_once("usage-8841", &policy, &context, [("spend", 250), ("credits", 250)])
            .await?;
        assert_eq!(used(&fx, &policy, &context).await, [40, 250, 250]);
        limiter.restore(&policy, &context, [("credits", used_by_the_books)]).await?;
        Ok::<_, Error>(is_new)
    };
    assert!(charges.await.unwrap());
    assert_eq!(used(&fx, &policy, &context).await, [40, 250, 300]);
    let events = take_events(limiter).await;
    assert_eq!((costs(&events, "tokens"), costs(&events, "credits")), (vec![40, 0], vec![0, 250]));
    assert_ne!(events[0].call(), events[1].call());
}

async fn none_denies_or_obeys_a_block_or_a_ban(fx: Fixture) {
    let ada = &org(7).user("ada").project("x");
    fx.limiter.ban(&MIXED, "user:ban", ada, HOUR).await.unwrap();
    for (settings, spent) in [("mode = 'block'", 1_000), ("limits.spend = 0", 2_000)] {
        set_overrides(&fx, &format!("override = [{{ policy = 'mixed', {settings} }}]"));
        fx.limiter.restore(&MIXED, ada, [("spend", spent - 700)]).await.unwrap();
        fx.limiter.charge(&MIXED, ada, [("spend", 500)]).await.unwrap();
        assert!(fx.limiter.charge_once(settings, &MIXED, ada, [("spend", 200)]).await.unwrap());
        set_overrides(&fx, "");
        assert_eq!(used(&fx, &MIXED, ada).await[0], spent);
    }
}

async fn only_the_fields_of_the_named_limits_are_needed(fx: Fixture) {
    let context = &org(7);
    fx.limiter.restore(&MIXED, context, [("spend", 1)]).await.unwrap();
    fx.limiter.charge(&MIXED, context, [("spend", 2)]).await.unwrap();
    fx.limiter.charge_once("a", &MIXED, context, [("spend", 4)]).await.unwrap();
    let both = [("spend", 50), ("hourly", 50)];
    assert!(fx.limiter.charge(&MIXED, context, both).await.unwrap_err().is_missing_context());
    assert_mistake(fx.limiter.charge_once("b", &MIXED, context, both).await, "`user`");
    assert_mistake(fx.limiter.restore(&MIXED, context, both).await, "`user`");
    assert_eq!(used(&fx, &MIXED, &org(7).user("ada")).await[..2], [7, 0]);
}

async fn a_mistake_changes_nothing(fx: Fixture) {
    let ada = &org(7).user("ada").project("x");
    for (wrong, words) in [
        (("slots", 1), "`slots` does not count cost"),
        (("projects", 1), "`projects` does not count cost"),
        (("user:ban", 1), "`user:ban` does not count cost"),
        (("spned", 1), "spned"),
        (("hourly", -1), "from 0 to 1000000000000"),
        (("hourly", 1_000_000_000_001_i64), "from 0 to 1000000000000"),
    ] {
        let amounts = [("spend", 5), wrong];
        assert_mistake(fx.limiter.charge(&MIXED, ada, amounts).await, words);
        assert_mistake(fx.limiter.charge_once("key", &MIXED, ada, amounts).await, words);
        assert_mistake(fx.limiter.restore(&MIXED, ada, amounts).await, words);
    }
    let restored = fx.limiter.restore(&MIXED, ada, [("spend", 5), ("burst", 5)]).await;
    assert_mistake(restored, "`burst` cannot be restored");
    assert_mistake(fx.limiter.charge_once(" ", &MIXED, ada, [("spend", 5)]).await, "is empty");
    assert_eq!(used(&fx, &MIXED, ada).await, [0; 5]);
    assert!(fx.limiter.charge_once("key", &MIXED, ada, [("spend", 5)]).await.unwrap());
}

async fn a_bucket_goes_into_debt(fx: Fixture) {
    let policy = policy!(name = "p", per_user = bucket(60, "1m", name = "tokens"));
    fx.limiter.charge(&policy, &user("ada"), [("tokens", 119)]).await.unwrap();
    assert_eq!(fx.denied(&policy, &user("ada")).await, Some(MINUTE));
}

async fn a_repeat_charges_nothing_and_gives_the_first_event_again(fx: Fixture) {
    let (fx, context) = (metered(fx), &org(7));
    let amounts = [("spend", 25), ("credits", 30)];
    assert!(fx.limiter.charge_once("key", &CHAT, context, amounts).await.unwrap());
    let first = take_events(&fx.limiter).await;
    fx.advance(6 * DAY);

    let (other, reordered) = (peer(&fx), [amounts[1], amounts[0]]);
    assert!(!other.charge_once("key", &CHAT, context, reordered).await.unwrap());
    for changed in [vec![("spend", 25), ("credits", 31)], vec![("spend", 25)]] {
        assert_mistake(other.charge_once("key", &CHAT, context, changed).await, "other amounts");
    }
    let again = take_events(&other).await;
    assert_eq!(first.len(), 1);
    assert_eq!(serde_json::json!(again), serde_json::json!(first));
    assert_eq!(used(&fx, &CHAT, context).await, [0, 25, 30]);
}

async fn a_key_belongs_to_the_counters_that_it_charges(fx: Fixture) {
    let fx = metered(fx);
    let is_new = async |policy: &Policy, context: RateContext| {
        fx.limiter.charge_once("key", policy, &context, [("spend", 5)]).await.unwrap()
    };
    assert!(is_new(&CHAT, org(7)).await);
    assert!(is_new(&CHAT, org(8)).await);
    assert!(is_new(&MIXED, org(7)).await);
    let events = take_events(&fx.limiter).await;
    assert_ne!(events[0].id(), events[1].id());
    assert!(!is_new(&CHAT, org(7).with("attempt", 2)).await);
}

async fn one_of_many_tries_at_once_is_new(fx: Fixture) {
    let (limiters, context) = ([peer(&fx), peer(&fx), peer(&fx)], &org(7).user("ada"));
    let tries = limiters.iter().cycle().take(60).enumerate().map(|(at, limiter)| {
        limiter.charge_once(format!("key-{}", at % 4), &MIXED, context, [("spend", 5)])
    });
    let outcomes = join_all(tries).await;
    assert_eq!(outcomes.into_iter().map(Result::unwrap).filter(|is_new| *is_new).count(), 4);
    assert_eq!(used(&fx, &MIXED, context).await[0], 20);
}

async fn a_key_lasts_seven_days(fx: Fixture) {
    let (fx, context) = (metered(fx), &org(7));
    let is_new =
        async || fx.limiter.charge_once("key", &CHAT, context, [("credits", 5)]).await.unwrap();
    assert!(is_new().await);
    fx.advance(167 * HOUR);
    assert!(!is_new().await);
    fx.advance(HOUR);
    // Redis lets a key expire by its own clock.
    if let Some(redis) = &fx.redis {
        let seconds = |key: &String| redis.query::<i64>(&["TTL", key]);
        let keys = redis.keys();
        let is_note = |key: &&String| (604_700..=604_900).contains(&seconds(key));
        redis.run(&["DEL", keys.iter().find(is_note).expect("a key lasts seven days")]);
    }
    assert!(is_new().await);
    let events = take_events(&fx.limiter).await;
    assert_eq!(events[0].id(), events[1].id());
    assert_ne!(events[0].id(), events[2].id());
}

async fn restore_only_raises_and_has_no_event(fx: Fixture) {
    let (fx, context) = (metered(fx), &org(7));
    let restore = async |spend: u64, credits: u64| {
        fx.limiter.restore(&CHAT, context, [("spend", spend), ("credits", credits)]).await.unwrap();
        used(&fx, &CHAT, context).await
    };
    assert_eq!(restore(30, 0).await, [0, 30, 0]);
    assert_eq!(restore(30, 600).await, [0, 30, 600]);
    assert_eq!(restore(30, 600).await, [0, 30, 600]);
    assert_eq!(restore(31, 20).await, [0, 31, 600]);
    assert_eq!(fx.denied(&CHAT, context).await, None);
    assert_mistake(fx.limiter.restore(&CHAT, context, [("tokens", 1)]).await, "cannot be restored");
    fx.advance(31 * DAY);
    assert_eq!(used(&fx, &CHAT, context).await, [0, 0, 600]);
    assert!(take_events(&fx.limiter).await.is_empty());
}

#[tokio::test]
async fn memory_evicts_no_key_and_is_unavailable_when_full() {
    let fx = Fixture::with(Store::Memory, Limiter::builder().max_counters(1_000));
    let context = &org(7).user("ada");
    let charge = async |key: u32| {
        fx.limiter.charge_once(key.to_string(), &MIXED, context, [("spend", 1)]).await
    };
    for key in 0..1_000 {
        assert!(charge(key).await.unwrap());
    }
    assert!(charge(1_000).await.unwrap_err().is_unavailable());
    assert!(!charge(0).await.unwrap());
    assert_eq!(used(&fx, &MIXED, context).await[0], 1_000);
    fx.advance(7 * DAY);
    assert!(charge(1_000).await.unwrap());
}
