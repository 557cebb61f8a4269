//! What the services start with, and what they refuse.

use ratelimit_tests::{Fetch, Redis, Service, Site};

use crate::{DISPATCH, FORGE, GATEWAY};

const REDIS: (&str, &str) = ("RATE_LIMIT_MODE", "redis");
const MEMORY: (&str, &str) = ("RATE_LIMIT_MODE", "memory");

#[test]
fn a_bad_variable_is_named_in_one_line_with_its_bad_part() {
    for (name, program) in [("forge", FORGE), ("dispatch", DISPATCH), ("gateway", GATEWAY)] {
        for (variables, variable, part) in [
            (&[("RATE_LIMIT_MODE", "fast")][..], "RATE_LIMIT_MODE", "\"fast\""),
            (&[REDIS], "REDIS_URL", "not set"),
            (&[REDIS, ("REDIS_URL", "http://:hunter2@127.0.0.1:1")], "REDIS_URL", "http"),
            (&[REDIS, ("REDIS_URL", "redis://:hunter2@127.0.0.1:port")], "REDIS_URL", "port"),
            (
                &[MEMORY, ("RATE_LIMIT_TRUSTED_PROXY_CIDRS", "10.0.0.0/8 10.0.0/8")],
                "RATE_LIMIT_TRUSTED_PROXY_CIDRS",
                "\"10.0.0/8\"",
            ),
            (&[MEMORY, ("LISTEN", "3000")], "LISTEN", "\"3000\""),
        ] {
            let said = Service::refusal(program, variables);
            assert!(
                said.starts_with(&format!("{name}: {variable}: ")) && said.contains(part),
                "{said}"
            );
            assert!(said.lines().count() == 1 && !said.contains("hunter2"), "{said}");
        }
    }
}

#[test]
fn dispatch_refuses_to_start_without_a_mode() {
    assert_eq!(
        Service::refusal(DISPATCH, &[]),
        "dispatch: RATE_LIMIT_MODE: it is not set: set it to `redis`, `memory` or `disabled`\n"
    );
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn an_unreachable_redis_stops_neither_start_up_nor_limiting() {
    let redis = Redis::stopped_with("");
    let forge = Service::start(FORGE, &[REDIS, ("REDIS_URL", &redis.url())]);
    let export = Site::at(forge.address()).post("/api/projects/acme/site/export");
    assert_eq!(export.statuses(6).await, [200, 200, 200, 200, 200, 429]);
}
