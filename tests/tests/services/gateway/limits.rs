//! Each limit of `gateway`, on both stores and a manual clock.

use std::time::Duration;

use futures_util::future::join_all;
use ratelimit_tests::{Fetch, Fixture, Reply, eventually, on_both_stores};
use serde_json::json;

use super::{FREE, PRICE, SCALE, Stream, serve, set_time};

on_both_stores!(
    each_plan_has_its_own_requests_and_tokens,
    the_monthly_spend_turns_on_the_signup_date,
    a_stream_holds_its_slot_until_its_client_leaves,
    a_stream_stops_at_its_budget,
    the_vendors_retry_after_pauses_every_customer_free_of_charge,
    guessing_keys_bans_the_address_for_longer_each_time,
    usage_is_shared_by_an_organisations_keys_and_costs_nothing,
    a_malformed_request_is_explained_and_costs_nothing,
);

const MINUTE: Duration = Duration::from_mins(1);

/// Asserts that the reply is an error in `OpenAI`'s shape, and returns its message.
#[track_caller]
pub(super) fn refused(reply: &Reply, status: u16, code: &str, retry_after: Option<u64>) -> String {
    let (error, seconds) = (&reply.json()["error"], reply.header("retry-after"));
    assert_eq!((reply.status, error["code"].as_str()), (status, Some(code)), "{reply:?}");
    assert_eq!(seconds.map(|seconds| seconds.parse().unwrap()), retry_after, "{reply:?}");
    assert_eq!(reply.header("content-type"), Some("application/json"));
    error["message"].as_str().unwrap().into()
}

async fn each_plan_has_its_own_requests_and_tokens(fx: Fixture) {
    let api = serve(&fx).await;
    assert_eq!(api.spend(FREE, 1).statuses(3).await, [200; 3]);
    let message = refused(&api.spend(FREE, 1).fetch().await, 429, "rate_limit_exceeded", Some(3));
    assert!(message.contains("(requests)"), "{message}");
    assert_eq!(api.spend(SCALE, 600).statuses(10).await, [200; 10]);

    fx.advance(MINUTE);
    assert_eq!(api.spend(FREE, 550).fetch().await.status, 200);
    let reply = api.spend(FREE, 550).fetch().await;
    assert!(refused(&reply, 429, "rate_limit_exceeded", Some(60)).contains("(tokens)"));
    assert_eq!(api.used(FREE, "requests").await, 1);
    refused(&api.spend(FREE, 1_001).fetch().await, 429, "rate_limit_exceeded", None);
}

async fn the_monthly_spend_turns_on_the_signup_date(fx: Fixture) {
    let api = serve(&fx).await;
    // The account dates from 31 January at 09:00. These are 28 February and 31 March, at 09:00.
    for turn in [1_898_499_600, 1_901_178_000] {
        assert_eq!(api.spend(FREE, 900).fetch().await.status, 200);
        assert_eq!(api.used(FREE, "spend").await, 900 * PRICE);
        set_time(&fx, turn - 30);
        let reply = api.spend(FREE, 900).fetch().await;
        refused(&reply, 429, "insufficient_quota", Some(30));
        assert_eq!(reply.headers["x-should-retry"], "false");
        set_time(&fx, turn);
        assert_eq!(api.used(FREE, "spend").await, 0);
    }
}

async fn a_stream_holds_its_slot_until_its_client_leaves(fx: Fixture) {
    let api = serve(&fx).await;
    let request = api.chat(FREE, 490, json!({ "stream": true }));
    let mut stream = Stream::new(request.send().await.unwrap());
    let received = stream.read(20).await;
    let reply = api.spend(FREE, 1).fetch().await;
    assert!(refused(&reply, 429, "rate_limit_exceeded", Some(1)).contains("(streams)"));

    drop(stream);
    eventually("the slot is free", async || api.used(FREE, "streams").await == 0).await;
    let tokens = api.used(FREE, "tokens").await;
    assert!((490 + received..2 * 490).contains(&tokens), "{tokens}");
    assert_eq!(api.used(FREE, "spend").await, tokens * PRICE);
    assert_eq!(api.spend(FREE, 1).fetch().await.status, 200);
}

async fn a_stream_stops_at_its_budget(fx: Fixture) {
    let api = serve(&fx).await;
    api.spend(FREE, 950).fetch().await;
    fx.advance(2 * MINUTE);

    // The month has 250 tokens left: the prompt's 200, and three steps of 16.
    let request = api.chat(FREE, 200, json!({ "stream": true }));
    let mut stream = Stream::new(request.send().await.unwrap());
    assert_eq!(stream.read(u64::MAX).await, 48);
    assert!(stream.text.contains(r#""finish_reason":"length""#), "{}", stream.text);
    assert_eq!(api.used(FREE, "spend").await, (950 + 200 + 48) * PRICE);
    assert_eq!(api.used(FREE, "streams").await, 0);
}

async fn the_vendors_retry_after_pauses_every_customer_free_of_charge(fx: Fixture) {
    let api = serve(&fx).await;
    let busy = api.chat(SCALE, 5, json!({ "model": "busy" })).fetch().await;
    refused(&busy, 503, "unavailable", Some(10));
    fx.advance(Duration::from_secs(3));
    let paused = api.spend(FREE, 5).fetch().await;
    refused(&paused, 503, "unavailable", Some(7));
    for key in [FREE, SCALE] {
        for id in ["requests", "tokens", "spend", "streams"] {
            assert_eq!(api.used(key, id).await, 0, "{id} of {key}");
        }
    }

    fx.advance(Duration::from_secs(7));
    let served = api.spend(FREE, 5).fetch().await;
    assert_eq!(served.status, 200);
    assert!(served.header("ratelimit-policy").unwrap().contains("spend"), "{served:?}");
    for reply in [busy, paused, served] {
        let all = format!("{reply:?}");
        assert!(!all.contains("vendor") && !all.contains("global"), "{all}");
    }
}

async fn guessing_keys_bans_the_address_for_longer_each_time(fx: Fixture) {
    let api = serve(&fx).await;
    let from = |address, key| api.spend(key, 1).on_behalf_of(address);
    for ban in [300, 3_600, 86_400] {
        let rush = join_all((0..20).map(|_| from("192.0.2.1", SCALE).fetch())).await;
        assert!(rush.iter().all(|reply| reply.status == 200), "right keys are no guesses");
        for _ in 0..10 {
            refused(&from("192.0.2.1", "sk-guess").fetch().await, 401, "invalid_api_key", None);
        }
        for key in ["sk-guess", SCALE] {
            refused(&from("192.0.2.1", key).fetch().await, 429, "rate_limit_exceeded", Some(ban));
        }
        assert_eq!(from("192.0.2.2", SCALE).fetch().await.status, 200);
        fx.advance(Duration::from_secs(ban));
    }
}

async fn usage_is_shared_by_an_organisations_keys_and_costs_nothing(fx: Fixture) {
    let api = serve(&fx).await;
    let reply = api.chat("sk-acme-staging", 20, json!({})).fetch().await.json();
    assert_eq!(reply["usage"]["total_tokens"], 40);
    for (id, used, capacity) in [
        ("tokens", 40, 2_000_000),
        ("spend", 40 * PRICE, 500_000_000),
        ("streams", 0, 1_000),
        ("requests", 1, 2_000),
    ] {
        let limit = api.limit(SCALE, id).await;
        assert_eq!([&limit["used"], &limit["remaining"]], [used, capacity - used], "{limit}");
        assert_eq!(api.used(FREE, id).await, 0);
    }
    refused(&api.0.get("/v1/usage").fetch().await, 401, "invalid_api_key", None);
}

async fn a_malformed_request_is_explained_and_costs_nothing(fx: Fixture) {
    let api = serve(&fx).await;
    let reply = api.chat(FREE, 1, json!({ "max_tokens": -1 })).fetch().await;
    assert!(refused(&reply, 422, "invalid_body", None).contains("max_tokens"));
    assert_eq!(api.used(FREE, "requests").await, 0);
}
