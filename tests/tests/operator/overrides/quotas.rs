//! Overrides of named limits, calendars and bans.

use ratelimit_core::{LimitStatus, Limiter, Override, Overrides, Policy, RateContext, policy};
use ratelimit_tests::{Fixture, Logs, on_both_stores};

on_both_stores!(names_and_calendars_take_numbers, an_unlimited_ban_is_off);

static PLAN: Policy = policy!(
    name = "plan",
    per_user = sliding(2, "1m", name = "requests"),
    per_user = bucket(10, "1h", name = "tokens"),
    per_user = calendar(30, "month"),
    per_user = concurrent(4, name = "streams"),
    per_user = ban("1h", name = "abuse"),
);

fn limits(text: &str) -> Overrides {
    format!("[[override]]\npolicy = 'plan'\n[override.limits]\n{text}").parse().unwrap()
}

fn ada() -> RateContext {
    RateContext::new().user("ada")
}

async fn capacities(limiter: &Limiter) -> Vec<u64> {
    limiter.peek(&PLAN, &ada()).await.unwrap().limits().iter().map(LimitStatus::capacity).collect()
}

async fn names_and_calendars_take_numbers(fx: Fixture) {
    let file = limits("requests = 3\ntokens = { burst = 50 }\n'user:calendar:Month' = 70");
    let code = Override::new("plan").number("requests", 3).burst("tokens", 50);
    let code = Overrides::new([code.number("user:calendar:month", 70)], []).unwrap();
    for overrides in [file, code] {
        fx.limiter.set_overrides(overrides);
        assert_eq!(capacities(&fx.limiter).await, [3, 50, 70, 4]);
    }
    assert_eq!(fx.admitted(&PLAN, &ada(), 5).await, 3);
}

async fn an_unlimited_ban_is_off(fx: Fixture) {
    let login = policy!(name = "plan", per_user = sliding(1, "1m"), per_user = ban("1h"));
    for (policy, id) in [(&PLAN, "abuse"), (&login, "'user:ban'")] {
        fx.limiter.set_overrides(Overrides::default());
        fx.admitted(policy, &ada(), 3).await;
        fx.advance(std::time::Duration::from_mins(2));
        assert_eq!(fx.admitted(policy, &ada(), 1).await, 0);

        fx.limiter.set_overrides(limits(&format!("{id} = 'unlimited'")));
        assert_eq!(fx.admitted(policy, &ada(), 1).await, 1);
    }
}

#[tokio::test]
async fn a_setting_that_does_not_suit_its_named_limit_is_reported_and_not_applied() {
    for (setting, reason) in [
        ("requests = { burst = 0 }", "`requests` is given a burst, which only a bucket can have"),
        ("streams = 1001", "the number of `streams` is out of range: use 0 to 1000"),
        ("abuse = 0", "`abuse` is a ban, which has no number"),
    ] {
        let (limiter, logs) = (Limiter::memory(), Logs::capture());
        // A setting that has matched before is judged again by its new value.
        limiter.set_overrides(limits("streams = 9\nabuse = 'unlimited'"));
        assert_eq!(capacities(&limiter).await, [2, 10, 30, 9]);

        limiter.set_overrides(limits(&format!("{setting}\ntokens = 11")));
        assert_eq!(capacities(&limiter).await, [2, 11, 30, 4]);
        limiter.check(&PLAN, &ada()).await.unwrap();
        let health = limiter.health().await;
        let [line] = health.unmatched_overrides() else { panic!("{health:?}") };
        assert!(line.starts_with("line 4: ") && line.contains(reason), "{line}");
        assert_eq!(logs.with(reason).len(), 1);
    }
}
