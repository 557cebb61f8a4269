//! Two `gateway` processes on one Redis, which stalls while clients come and go.

use futures_util::stream::{self, StreamExt};
use ratelimit_tests::{Fetch, Redis, Service, Site};
use serde_json::json;

use super::{Api, HEAVY, PRICE, SCALE, Stream, admitted, bills};
use crate::GATEWAY;

const STREAMS: usize = 1_000;
const AT_ONCE: usize = 200;

/// Streams a reply to a prompt of `tokens`, and returns how many it had when it left or ended.
async fn receive(api: &Api, tokens: u64, leave_after: u64) -> u64 {
    let response = admitted(api.chat(SCALE, tokens, json!({ "stream": true }))).await;
    Stream::new(response).read(leave_after).await
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn the_spend_recorded_is_the_spend_served() {
    let _alone = HEAVY.lock().await;
    let redis = Redis::start();
    let url = redis.url();
    let start = |timeout| {
        let variables =
            [("RATE_LIMIT_MODE", "redis"), ("REDIS_URL", &url), ("RATE_LIMIT_TIMEOUT", timeout)];
        Service::start(GATEWAY, &variables)
    };
    let mut gateways = [start("250ms"), start("250ms")];
    let apis = gateways.each_ref().map(|gateway| Api(Site::at(gateway.address())));

    let mut random = fastrand::Rng::with_seed(1);
    let calls = (0..STREAMS).map(|turn| {
        let (api, tokens) = (&apis[turn % 2], random.u64(20..80));
        let leave_after = if turn % 3 == 0 { random.u64(..tokens / 2) } else { u64::MAX };
        async move {
            let received = receive(api, tokens, leave_after).await;
            // The vendor read the prompt, and wrote at most as much again.
            let most = tokens + if turn % 3 == 0 { tokens } else { received };
            (tokens + received, most)
        }
    });
    let mut calls = stream::iter(calls).buffer_unordered(AT_ONCE).enumerate();
    let (mut least, mut most) = (0, 0);
    while let Some((ended, bounds)) = calls.next().await {
        (least, most) = (least + bounds.0, most + bounds.1);
        // More end than run at once, so some streams both start and end during the stall.
        match ended {
            300 => redis.freeze(),
            600 => redis.thaw(),
            _ => {}
        }
    }

    for gateway in &mut gateways {
        assert!(gateway.stop().success(), "{}", gateway.log());
        assert!(gateway.log().contains("degraded"), "the stall was felt:\n{}", gateway.log());
    }
    let bills: Vec<_> = gateways.iter().flat_map(|gateway| bills(gateway, "echo")).collect();
    let served: u64 = bills.iter().sum();
    assert_eq!(bills.len(), STREAMS);
    assert!((least..most).contains(&served), "{served} is not in {least}..{most}");

    // A new process knows only what Redis does.
    let reader = start("30s");
    let api = Api(Site::at(reader.address()));
    assert_eq!(api.used(SCALE, "spend").await, served * PRICE);
    assert_eq!(api.used(SCALE, "streams").await, 0);
    println!("{served} tokens were served, and clients saw {least}");
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_pause_for_the_vendor_reaches_the_other_process() {
    let redis = Redis::start();
    let variables =
        [("RATE_LIMIT_MODE", "redis"), ("REDIS_URL", &redis.url()), ("RATE_LIMIT_TIMEOUT", "30s")];
    let gateways = [(); 2].map(|()| Service::start(GATEWAY, &variables));
    let [first, second] = gateways.each_ref().map(|gateway| Api(Site::at(gateway.address())));

    assert_eq!(first.chat(SCALE, 1, json!({ "model": "busy" })).fetch().await.status, 503);
    assert_eq!(second.spend(SCALE, 1).fetch().await.status, 503);
    assert!(bills(&gateways[1], "echo").is_empty());
}
