//! Each limit of `dispatch`, on both stores and a manual clock.

use std::time::Duration;

use futures_util::future::join_all;
use ratelimit_core::ContextLayer;
use ratelimit_examples::dispatch;
use ratelimit_tests::{Fetch, Fixture, Reply, Service, Site, on_both_stores};
use reqwest::{Method, RequestBuilder};
use serde_json::json;

use crate::DISPATCH;

on_both_stores!(
    anonymous_routes_are_limited_by_address,
    every_login_attempt_counts_against_its_address,
    failed_logins_lock_one_address_out_and_a_success_wipes_none,
    failed_logins_from_many_addresses_are_limited_by_account,
    parallel_guesses_cannot_outrun_the_count,
    a_user_has_one_budget_for_all_session_routes,
    each_runner_group_route_has_its_own_budget_for_each_group,
    each_runner_route_has_its_own_budget_for_each_runner_or_run,
    machine_routes_are_limited_by_address_before_authentication,
    an_idle_organisation_starts_48_runs_and_then_one_every_half_hour,
    polls_that_race_for_one_run_pay_for_one,
    a_changed_rate_applies_at_once,
);

const MINUTE: Duration = Duration::from_mins(1);

struct Api(Site);

impl Api {
    async fn on(fx: &Fixture) -> Self {
        let layer = ContextLayer::new().limiter(fx.limiter.clone()).trusted_proxies("127.0.0.1");
        Self(Site::serve(dispatch::app(layer.unwrap())).await)
    }

    fn login(&self, account: &str, password: &str) -> RequestBuilder {
        self.0.post("/api/login").json(&json!({ "account": account, "password": password }))
    }

    fn post(&self, path: &str, token: &str) -> RequestBuilder {
        self.0.post(&format!("/api/{path}")).bearer_auth(token)
    }

    async fn session(&self, account: &str) -> String {
        text(&self.login(account, &format!("{account}-password")).fetch().await, "token")
    }

    async fn enqueue(&self, session: &str, runs: usize) {
        assert_eq!(self.post("runs", session).statuses(runs).await, vec![201; runs]);
    }

    async fn queued(&self, org: &str) -> u64 {
        self.0.get(&format!("/api/orgs/{org}/badge")).fetch().await.json()["queued"]
            .as_u64()
            .unwrap()
    }

    /// The token of a runner for the next run, or `None` for "no work".
    async fn poll(&self, group: &str) -> Option<String> {
        let reply = self.post("runner-group/poll", group).fetch().await;
        assert_eq!(reply.status, 200);
        (text(&reply, "status") != "no work").then(|| text(&reply, "runner_token"))
    }

    /// How many runs start before the answer is "no work".
    async fn drain(&self, group: &str) -> usize {
        let mut started = 0;
        while self.poll(group).await.is_some() {
            started += 1;
        }
        started
    }

    async fn set_rate(&self, session: &str, rate: u32) -> u16 {
        let request = self.0.request(Method::PUT, "/api/admin/orgs/acme/rate").bearer_auth(session);
        request.json(&json!({ "runs_per_hour": rate })).fetch().await.status
    }
}

#[track_caller]
fn text(reply: &Reply, key: &str) -> String {
    reply.json()[key].as_str().unwrap_or_else(|| panic!("no {key} in {reply:?}")).into()
}

/// Asserts that `request` answers `status` exactly `times` times, and is then denied by `limit`.
async fn assert_allows(request: RequestBuilder, times: usize, status: u16, limit: &str) {
    assert_eq!(request.try_clone().unwrap().statuses(times).await, vec![status; times], "{limit}");
    assert_eq!(request.fetch().await.json()["violated-policies"], json!([limit]));
}

async fn anonymous_routes_are_limited_by_address(fx: Fixture) {
    let api = Api::on(&fx).await;
    api.queued("acme").await;
    assert_allows(api.0.get("/api/version"), 59, 200, "anonymous/ip:sliding:1m").await;
    assert_eq!(api.0.get("/api/version").on_behalf_of("192.0.2.1").fetch().await.status, 200);
    fx.advance(MINUTE);
    assert_eq!(api.0.get("/api/version").fetch().await.status, 200);
}

async fn every_login_attempt_counts_against_its_address(fx: Fixture) {
    let api = Api::on(&fx).await;
    assert_eq!(api.login("nobody", "guess").fetch().await.status, 401);
    assert_allows(api.login("ada", "ada-password"), 19, 200, "login/ip:sliding:1m").await;
}

async fn failed_logins_lock_one_address_out_and_a_success_wipes_none(fx: Fixture) {
    let api = Api::on(&fx).await;
    assert_eq!(api.login("ada", "guess").statuses(4).await, [401; 4]);
    let success = api.login("ada", "ada-password").fetch().await;
    assert_eq!(success.header("ratelimit"), Some(r#""login/ip:sliding:1m";r=15;t=60"#));
    assert_allows(api.login(" ADA", "guess"), 1, 401, "login.failures/account+ip:sliding:15m")
        .await;

    assert_eq!(api.login("ada", "ada-password").fetch().await.status, 429);
    assert_eq!(
        api.login("ada", "ada-password").on_behalf_of("192.0.2.1").fetch().await.status,
        200
    );
    assert_eq!(api.login("grace", "grace-password").fetch().await.status, 200);
    fx.advance(15 * MINUTE);
    assert_eq!(api.login("ada", "ada-password").fetch().await.status, 200);
}

async fn failed_logins_from_many_addresses_are_limited_by_account(fx: Fixture) {
    let api = Api::on(&fx).await;
    let guess = |host| api.login("ada", "guess").on_behalf_of(&format!("192.0.2.{host}"));
    for host in 0..19 {
        assert_eq!(guess(host).fetch().await.status, 401);
    }
    assert_allows(guess(19), 1, 401, "login.failures/account:sliding:1h").await;
}

async fn parallel_guesses_cannot_outrun_the_count(fx: Fixture) {
    let api = Api::on(&fx).await;
    let replies = join_all((0..20).map(|_| api.login("ada", "guess").fetch())).await;
    let count = |status| replies.iter().filter(|reply| reply.status == status).count();
    assert_eq!((count(401), count(429)), (5, 15));
}

async fn a_user_has_one_budget_for_all_session_routes(fx: Fixture) {
    let api = Api::on(&fx).await;
    let (ada, grace) = (api.session("ada").await, api.session("grace").await);
    api.enqueue(&api.session("ada").await, 20).await;

    let me = |token| api.0.get("/api/me").bearer_auth(token);
    assert_allows(me(&ada).on_behalf_of("192.0.2.1"), 100, 200, "session/user:sliding:1m").await;
    assert_eq!(me(&grace).fetch().await.status, 200);
}

async fn each_runner_group_route_has_its_own_budget_for_each_group(fx: Fixture) {
    let api = Api::on(&fx).await;
    for (route, times) in [("poll", 120), ("heartbeat", 12)] {
        let request = |group| api.post(&format!("runner-group/{route}"), group);
        assert_allows(
            request("acme-linux"),
            times,
            200,
            &format!("{route}/runner_group:sliding:1m"),
        )
        .await;
        assert_eq!(request("acme-macos").fetch().await.status, 200);
    }
}

async fn each_runner_route_has_its_own_budget_for_each_runner_or_run(fx: Fixture) {
    let api = Api::on(&fx).await;
    api.enqueue(&api.session("ada").await, 2).await;
    let (first, second) =
        (api.poll("acme-linux").await.unwrap(), api.poll("acme-linux").await.unwrap());

    for (route, times, status, field) in [
        ("ready", 10, 200, "runner"),
        ("accept", 10, 200, "runner"),
        ("status", 60, 200, "run"),
        ("logs", 120, 200, "run"),
        ("done", 10, 200, "run"),
        ("cancel", 10, 409, "run"),
    ] {
        let request = |runner| api.post(&format!("runner/{route}"), runner);
        assert_allows(request(&first), times, status, &format!("{route}/{field}:sliding:1m")).await;
        assert_eq!(request(&second).fetch().await.status, status, "{route}");
    }
    let left = api.post("runner/deregister", &first).fetch().await;
    assert!(left.header("ratelimit").unwrap().starts_with(r#""deregister/runner:sliding:1m";r=4"#));
    assert_eq!(api.post("runner/ready", &first).fetch().await.status, 401);
}

async fn machine_routes_are_limited_by_address_before_authentication(fx: Fixture) {
    let api = Api::on(&fx).await;
    let groups = [("poll", 600), ("heartbeat", 120)].map(|route| ("runner-group", route));
    let runners = [
        ("logs", 1200),
        ("status", 600),
        ("ready", 120),
        ("accept", 120),
        ("done", 120),
        ("cancel", 120),
        ("deregister", 120),
    ];
    for (prefix, (route, times)) in groups.into_iter().chain(runners.map(|route| ("runner", route)))
    {
        let request = || api.post(&format!("{prefix}/{route}"), "wrong");
        assert_allows(request(), times, 401, &format!("{route}.address/ip:sliding:1m")).await;
        assert_eq!(request().on_behalf_of("192.0.2.1").fetch().await.status, 401);
    }
}

async fn an_idle_organisation_starts_48_runs_and_then_one_every_half_hour(fx: Fixture) {
    let api = Api::on(&fx).await;
    for _ in 0..50 {
        assert_eq!(api.poll("acme-linux").await, None);
    }
    api.enqueue(&api.session("ada").await, 60).await;
    api.enqueue(&api.session("grace").await, 1).await;

    assert_eq!((api.drain("acme-linux").await, api.drain("acme-macos").await), (48, 0));
    assert_eq!((api.queued("acme").await, api.drain("initech-linux").await), (12, 1));
    for (minutes, started) in [(29, 0), (1, 1), (60, 2)] {
        fx.advance(minutes * MINUTE);
        assert_eq!(api.drain("acme-linux").await, started);
    }
}

async fn polls_that_race_for_one_run_pay_for_one(fx: Fixture) {
    let api = Api::on(&fx).await;
    let ada = api.session("ada").await;
    api.enqueue(&ada, 1).await;
    assert_eq!(join_all((0..20).map(|_| api.poll("acme-linux"))).await.iter().flatten().count(), 1);
    api.enqueue(&ada, 60).await;
    assert_eq!(api.drain("acme-linux").await, 47);
}

async fn a_changed_rate_applies_at_once(fx: Fixture) {
    let api = Api::on(&fx).await;
    let ada = api.session("ada").await;
    api.enqueue(&ada, 100).await;
    assert_eq!(api.set_rate(&api.session("grace").await, 99).await, 403);
    assert_eq!(api.drain("acme-linux").await, 48);

    for (rate, started) in [(3, 24), (0, 0), (1, 0)] {
        assert_eq!(api.set_rate(&ada, rate).await, 200);
        assert_eq!(api.drain("acme-linux").await, started, "{rate}");
    }
    fx.advance(60 * MINUTE);
    assert_eq!(api.drain("acme-linux").await, 1);
}

#[tokio::test]
async fn the_process_limits_in_memory_mode_and_not_at_all_when_disabled() {
    for (mode, last_guess, last_visit, started) in
        [("memory", 429, 429, 48), ("disabled", 401, 200, 60)]
    {
        let service = Service::start(DISPATCH, &[("RATE_LIMIT_MODE", mode)]);
        let api = Api(Site::at(service.address()));
        api.enqueue(&api.session("ada").await, 60).await;
        assert_eq!(api.drain("acme-linux").await, started);
        assert_eq!(api.login("ada", "guess").statuses(30).await[29], last_guess);
        assert_eq!(api.0.get("/api/version").statuses(61).await[60], last_visit);
    }
}
