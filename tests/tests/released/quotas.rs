//! Named limits, calendars and bans, shared by the two builds.

use std::time::{Duration, SystemTime};

use ratelimit_core::{LimitStatus, Limiter, OnStoreFailure, RateContext, policy};
use ratelimit_tests::GENEROUS;

use crate::call::{Call, KINDS, Limit};
use crate::deployment::{Build, Deployment, Order};

const HOUR: Duration = Duration::from_hours(1);

in_both_orders!(named_limits_and_calendars_are_one_budget, a_ban_holds_in_the_other_build);

fn named_limits_and_calendars_are_one_budget(order: Order) {
    let deployment = Deployment::with_manual_clocks();
    let [mut first, mut second] = deployment.peers(order);
    let named = KINDS.into_iter().chain(["calendar"]).map(|kind| (kind, Some("spend")));
    for (kind, name) in named.chain([("calendar", None)]) {
        let call = Call::new([Limit { name, ..Limit::new(kind, 2) }]);
        first.admit(&call.with("project", "a"));
        second.admit(&call.with("project", "b"));
        first.deny(&call);
        second.deny(&call);
    }
}

fn a_ban_holds_in_the_other_build(order: Order) {
    let deployment = Deployment::with_manual_clocks();
    let [mut first, mut second] = deployment.peers(order);
    let call = Call::new([
        Limit { seconds: 60, ..Limit::new("sliding", 1) },
        Limit { seconds: 600, ..Limit::new("ban", 0) },
    ]);

    first.admit(&call);
    assert_eq!(first.deny(&call), Some(600.0));
    second.advance(100);
    assert_eq!(second.deny(&call), Some(500.0));
    second.advance(500);
    second.admit(&call);
}

#[tokio::test]
async fn they_work_under_the_released_acl_and_the_released_program_resets_them() {
    let deployment = Deployment::start();
    let builder = Limiter::builder().redis(deployment.url("ratelimit")).timeout(GENEROUS);
    let limiter = builder.on_store_failure(OnStoreFailure::Deny).build().unwrap();
    // No period turns during the test.
    let since = SystemTime::now() - HOUR;
    let policy = policy!(
        name = "chat",
        per_user = sliding(100, "1h"),
        per_user = sliding(2, "1h", name = "requests"),
        per_user = bucket(1, "365d", burst = 100, name = "tokens"),
        per_user = concurrent(5, name = "streams"),
        per_user = distinct(project, 5, "1h", name = "projects"),
        per_user = calendar(100, "month", anchor = since),
        per_user = calendar(100, "day", name = "spend", anchor = since),
        per_user = ban("1d"),
        global = ban(name = "pause"),
    );
    let ada = RateContext::new().user("ada").project("site");
    let used = async || {
        let usage = limiter.peek(&policy, &ada).await.unwrap();
        usage.limits().iter().map(LimitStatus::used).collect::<Vec<_>>()
    };

    let _running = limiter.check(&policy, &ada).await.unwrap();
    let permit = limiter.check(&policy, &ada).await.unwrap();
    permit.record("spend", 30);
    permit.extend([("tokens", 20), ("spend", 5)]).await.unwrap();
    permit.record("tokens", 9);
    drop(permit);
    limiter.flush().await.unwrap();
    assert_eq!(limiter.check(&policy, &ada).await.unwrap_err().retry_after(), Some(24 * HOUR));
    limiter.ban(&policy, "pause", &ada, HOUR).await.unwrap();
    assert_eq!(used().await, [2, 2, 10, 1, 1, 2, 36, 1, 1]);

    // It sees all of them, and resets all but the global ban.
    assert_eq!(deployment.command_line(Build::Released, &["top"])["total"], 9);
    deployment.command_line(Build::Released, &["reset", "--user", "ada"]);
    assert_eq!(used().await, [0, 0, 0, 0, 0, 0, 0, 1]);

    limiter.reset(&policy, &ada).await.unwrap();
    assert_eq!(used().await, [0; 7]);
}
