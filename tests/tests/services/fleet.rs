//! Two `forge` processes on one Redis, under concurrent requests.

use futures_util::future::join_all;
use ratelimit_tests::Redis;

use crate::forge::{Forge, WAYS, Way};

struct Fleet {
    forges: [Forge; 2],
    _redis: Redis,
}

/// A way in, a header that names the caller, and a project.
type Export = (Way, (&'static str, String), String);

impl Fleet {
    fn start() -> Self {
        let redis = Redis::start();
        let variables = [
            ("RATE_LIMIT_MODE", "redis"),
            ("REDIS_URL", &redis.url()),
            ("RATE_LIMIT_TIMEOUT", "30s"),
            ("RATE_LIMIT_ON_STORE_FAILURE", "deny"),
            ("RATE_LIMIT_TRUSTED_PROXY_CIDRS", "127.0.0.1"),
        ];
        Self { forges: [Forge::start(&variables), Forge::start(&variables)], _redis: redis }
    }

    /// Sends `count` exports at once, to each process in turn, and gives how many ran.
    async fn exported(&self, count: usize, export: impl Fn(usize) -> Export) -> u64 {
        let before = self.completed().await;
        let send = async |turn: usize| {
            let (way, (header, value), path) = export(turn);
            self.forges[turn % 2].export(way, (header, &value), &path).await
        };
        let allowed = join_all((0..count).map(send)).await.into_iter().map(u64::from).sum();
        assert_eq!(self.completed().await - before, allowed, "a body ran for each export allowed");
        allowed
    }

    async fn completed(&self) -> u64 {
        self.forges[0].completed().await + self.forges[1].completed().await
    }
}

fn user(name: impl std::fmt::Display) -> (&'static str, String) {
    ("authorization", format!("Bearer {name}"))
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn one_user_exporting_sixty_projects_gets_five() {
    let export = |turn| (Way::Rest, user("ada"), format!("acme/{turn}"));
    assert_eq!(Fleet::start().exported(60, export).await, 5);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn two_hundred_addresses_exporting_one_project_get_ten() {
    let export =
        |turn| (Way::Rest, ("x-forwarded-for", format!("192.0.2.{turn}")), "acme/site".into());
    assert_eq!(Fleet::start().exported(200, export).await, 10);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_mix_of_ways_in_gets_five_in_all() {
    let export = |turn| (WAYS[turn / 2 % WAYS.len()], user("ada"), format!("acme/{turn}"));
    assert_eq!(Fleet::start().exported(40, export).await, 5);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn denied_calls_use_none_of_the_namespace() {
    let fleet = Fleet::start();
    assert_eq!(fleet.exported(60, |turn| (Way::Web, user("ada"), format!("acme/{turn}"))).await, 5);
    assert_eq!(fleet.exported(60, |turn| (Way::Web, user(turn), format!("acme/{turn}"))).await, 45);
}
