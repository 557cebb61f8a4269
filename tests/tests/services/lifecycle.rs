//! A service that is paused, and one that is asked to stop.

use std::time::Duration;

use ratelimit_tests::{Fetch, Proxy, Redis, Service, Site, eventually};

use crate::{DISPATCH, FORGE};

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_pause_of_our_own_degrades_no_call() {
    let redis = Redis::start();
    let proxy = Proxy::to(&redis).await;
    let variables =
        [("RATE_LIMIT_MODE", "redis"), ("REDIS_URL", &proxy.url()), ("RATE_LIMIT_TIMEOUT", "1s")];
    let forge = Service::start(FORGE, &variables);
    let site = Site::at(forge.address());
    let export = || site.post("/api/projects/acme/site/export").fetch();
    export().await;

    // The reply is still on its way when the process wakes, so it must go on waiting.
    let before = redis.script_calls();
    proxy.hold_next_reply(Duration::from_millis(2_700));
    let pause = async {
        eventually("the call is in flight", async || redis.script_calls() > before).await;
        forge.signal("STOP");
        tokio::time::sleep(Duration::from_millis(2_600)).await;
        forge.signal("CONT");
    };
    assert_eq!(tokio::join!(export(), pause).0.status / 100, 2);
    assert!(!forge.log().contains("degraded"), "{}", forge.log());
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_stopping_service_waits_until_redis_has_its_refunds() {
    let redis = Redis::start();
    let proxy = Proxy::to(&redis).await;
    let variables =
        [("RATE_LIMIT_MODE", "redis"), ("REDIS_URL", &proxy.url()), ("RATE_LIMIT_TIMEOUT", "1s")];
    let mut dispatch = Service::start(DISPATCH, &variables);
    let site = Site::at(dispatch.address());
    site.get("/api/version").fetch().await;

    // A login is charged as a failure until it succeeds. The distance leaves time to lose its refund.
    let failures = || redis.keys().iter().filter(|key| key.contains("account=ada")).count();
    proxy.delay(Duration::from_millis(400));
    let login = serde_json::json!({ "account": "ada", "password": "ada-password" });
    let lose_the_refund = async {
        eventually("the login is charged", async || failures() > 0).await;
        proxy.cut_next_request();
    };
    assert_eq!(
        tokio::join!(site.post("/api/login").json(&login).fetch(), lose_the_refund).0.status,
        200
    );

    assert!(dispatch.stop().success(), "{}", dispatch.log());
    assert_eq!(failures(), 0);
}
