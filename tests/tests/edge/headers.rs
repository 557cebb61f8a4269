//! The headers that say where a caller stands.

use std::time::{Duration, SystemTime};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use ratelimit_core::{
    Error, HeaderStyle, Limiter, ManualClock, Policy, RateLimitLayer, policy, rate_limited,
};
use ratelimit_tests::{Fetch, Reply, Site, eventually};

use crate::support::{CatchAll, layer, serve, spend};

static API: Policy = policy!(name = "api", global = sliding(100, "1h"), per_ip = sliding(2, "1m"));

async fn site(style: HeaderStyle, policy: &Policy, status: StatusCode) -> Site {
    let routes = Router::new().route("/", get(async move || status));
    Site::serve(routes.layer(RateLimitLayer::new(policy)).layer(layer().header_style(style))).await
}

fn limit_headers(reply: &Reply) -> Vec<&str> {
    reply
        .headers
        .keys()
        .map(AsRef::as_ref)
        .filter(|name: &&str| name.contains("ratelimit"))
        .collect()
}

fn seconds_from_now(seconds: u64) -> u64 {
    (SystemTime::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(seconds)).as_secs()
}

#[tokio::test]
async fn success_lists_every_limit_tightest_first_and_a_denial_the_exceeded() {
    let site = site(HeaderStyle::default(), &API, StatusCode::OK).await;
    let reply = site.get("/").fetch().await;
    assert_eq!(
        reply.header("ratelimit-policy"),
        Some(r#""api/ip:sliding:1m";q=2;w=60, "api/global:sliding:1h";q=100;w=3600"#)
    );
    assert_eq!(
        reply.header("ratelimit"),
        Some(r#""api/ip:sliding:1m";r=1;t=60, "api/global:sliding:1h";r=99;t=3600"#)
    );

    site.get("/").fetch().await;
    let reply = site.get("/").fetch().await;
    assert_eq!(reply.header("ratelimit-policy"), Some(r#""api/ip:sliding:1m";q=2;w=60"#));
    assert_eq!(reply.header("ratelimit"), Some(r#""api/ip:sliding:1m";r=0;t=60"#));
}

#[tokio::test]
async fn a_denial_leaves_out_the_policies_that_it_passed() {
    let route = get(async || spend(&API.with_cost(2)).await.map_err(CatchAll::from));
    let outer = RateLimitLayer::new(policy!(name = "outer", window = "1m", per_ip = 9));
    let site = serve(Router::new().route("/", route).layer(outer)).await;
    assert_eq!(site.get("/").fetch().await.header("ratelimit").unwrap().split(", ").count(), 3);
    assert_eq!(
        site.get("/").fetch().await.header("ratelimit"),
        Some(r#""api/ip:sliding:1m";r=0;t=60"#)
    );
}

#[tokio::test]
async fn every_algorithm_has_a_valid_policy_item() {
    let policy = policy!(
        name = "all",
        global = concurrent(2),
        global = bucket(1, "1500ms", burst = 4),
        global = distinct(ip, 5, "1d"),
    );
    let reply = site(HeaderStyle::Ietf, &policy, StatusCode::OK).await.get("/").fetch().await;
    let items = [
        r#""all/global:concurrent";q=2;qu="concurrent-requests""#,
        r#""all/global:bucket:1s500ms";q=1;w=2"#,
        r#""all/global:distinct(ip):1d";q=5;w=86400"#,
    ];
    assert!(reply.header("ratelimit-policy").unwrap().split(", ").eq(items), "{reply:?}");
}

#[rate_limited(window = "1m", per_user = 1, context(user = "private-name"))]
async fn unnamed() -> Result<(), Error> {
    unnamed_too().await
}

#[rate_limited(window = "1m", per_user = 5)]
async fn unnamed_too() -> Result<(), Error> {
    Ok(())
}

#[tokio::test]
async fn neither_a_module_path_nor_a_value_is_shown() {
    for style in [HeaderStyle::Ietf, HeaderStyle::GitHub, HeaderStyle::GitLab] {
        let routes =
            Router::new().route("/", get(async || unnamed().await.map_err(CatchAll::from)));
        let site = Site::serve(routes.layer(layer().header_style(style))).await;
        for status in [200, 429] {
            let reply = site.get("/").fetch().await;
            let text = format!("{reply:?}");
            assert_eq!(reply.status, status);
            assert!(text.contains("user:sliding:1m"), "{text}");
            assert!(!text.contains("unnamed") && !text.contains("private-name"), "{text}");
            if style == HeaderStyle::Ietf {
                assert_eq!(reply.header("ratelimit"), Some(r#""user:sliding:1m";r=0;t=60"#));
            }
        }
    }
}

#[tokio::test]
async fn what_remains_of_a_count_of_errors_is_never_shown() {
    let guesses = policy!(name = "guesses", window = "1m", per_ip = 2, count = "errors");
    for style in [HeaderStyle::Ietf, HeaderStyle::GitHub, HeaderStyle::GitLab] {
        let site = site(style, &guesses, StatusCode::UNAUTHORIZED).await;
        for (status, retry_after) in [(401, None), (401, None), (429, Some("60"))] {
            let reply = site.get("/").fetch().await;
            assert_eq!((reply.status, reply.header("retry-after")), (status, retry_after));
            assert_eq!(limit_headers(&reply), [""; 0]);
        }
    }
}

#[tokio::test]
async fn a_refund_shows_in_the_same_response() {
    let policy = policy!(name = "sent", window = "1m", per_ip = 2, count = "successes");
    let reply =
        site(HeaderStyle::Ietf, &policy, StatusCode::NOT_FOUND).await.get("/").fetch().await;
    assert!(reply.header("ratelimit").unwrap().contains(";r=2"), "{reply:?}");
}

#[tokio::test]
async fn the_github_and_gitlab_styles_give_the_tightest_limit() {
    for (style, prefix, used, name) in [
        (HeaderStyle::GitHub, "x-ratelimit", "used", "resource"),
        (HeaderStyle::GitLab, "ratelimit", "observed", "name"),
    ] {
        let site = site(style, &API, StatusCode::OK).await;
        for (status, numbers) in
            [(200, ["2", "1", "1"]), (200, ["2", "0", "2"]), (429, ["2", "0", "2"])]
        {
            let earliest = seconds_from_now(60);
            let reply = site.get("/").fetch().await;
            let header = |suffix| reply.header(&format!("{prefix}-{suffix}")).unwrap();

            assert_eq!((reply.status, ["limit", "remaining", used].map(header)), (status, numbers));
            assert_eq!(header(name), "api/ip:sliding:1m");
            assert!((earliest..=seconds_from_now(61)).contains(&header("reset").parse().unwrap()));
            let date = reply.header("ratelimit-resettime").filter(|date| date.ends_with(" GMT"));
            assert_eq!(date.is_some(), style == HeaderStyle::GitLab && status == 429);
            assert_eq!(limit_headers(&reply).len(), 5 + usize::from(date.is_some()));
        }
    }
}

#[tokio::test]
async fn the_reset_time_is_that_of_the_decision_however_slow_the_handler() {
    static SETTLED: Policy = policy!(name = "slow", window = "1m", per_ip = 9, count = "successes");
    let slow = async || {
        let latest = seconds_from_now(61);
        tokio::time::sleep(Duration::from_secs(2)).await;
        (StatusCode::NOT_FOUND, latest.to_string())
    };
    let cases =
        [(HeaderStyle::GitHub, "x-ratelimit-reset"), (HeaderStyle::GitLab, "ratelimit-reset")];
    let checks = cases.into_iter().zip([&API, &SETTLED]).map(async |((style, name), policy)| {
        let routes = Router::new().route("/", get(slow)).layer(RateLimitLayer::new(policy));
        let site = Site::serve(routes.layer(layer().header_style(style))).await;
        let earliest = seconds_from_now(60);
        let reply = site.get("/").fetch().await;
        let reset: u64 = reply.header(name).unwrap().parse().unwrap();
        assert!((earliest..=reply.body.parse().unwrap()).contains(&reset), "{reply:?}");
    });
    futures_util::future::join_all(checks).await;
}

#[tokio::test]
async fn a_fixed_window_resets_at_its_end_whatever_the_latency() {
    const WINDOW: u64 = 366 * 86_400;
    let policy = policy!(name = "yearly", per_ip = fixed(9, "366d"));
    let clock = ManualClock::new();
    let limiter = Limiter::builder().clock(&clock).build().unwrap();
    let routes = Router::new().route("/", get(async || ())).layer(RateLimitLayer::new(policy));
    let site =
        Site::serve(routes.layer(layer().limiter(limiter).header_style(HeaderStyle::GitHub))).await;
    let end = ((seconds_from_now(0) / WINDOW + 1) * WINDOW).to_string();
    // The store's clock is first a little behind ours, and then a little ahead of it.
    for ahead in [Duration::ZERO, Duration::from_millis(300)] {
        eventually("the reset is the window's end", async || {
            clock.set(SystemTime::now() + ahead);
            site.get("/").fetch().await.header("x-ratelimit-reset") == Some(&end)
        })
        .await;
    }
}

#[tokio::test]
async fn a_name_is_the_id_and_a_ban_shows_only_in_force_and_with_no_unit() {
    let policy = policy!(
        name = "p",
        per_ip = sliding(1, "1m", name = "tries"),
        per_ip = calendar(5, "week"),
        per_ip = ban("1h"),
    );
    let ietf = site(HeaderStyle::Ietf, &policy, StatusCode::OK).await;
    assert_eq!(
        ietf.get("/").fetch().await.header("ratelimit-policy"),
        Some(r#""p/tries";q=1;w=60, "p/ip:calendar:week";q=5;w=604800"#)
    );
    let reply = ietf.get("/").fetch().await;
    assert_eq!(reply.header("ratelimit-policy"), Some(r#""p/ip:ban";q=1, "p/tries";q=1;w=60"#));
    assert_eq!(reply.header("ratelimit"), Some(r#""p/ip:ban";r=0;t=3600, "p/tries";r=0;t=60"#));
    assert_eq!(reply.header("retry-after"), Some("3600"));

    for (style, prefix, used, name) in [
        (HeaderStyle::GitHub, "x-ratelimit", "used", "resource"),
        (HeaderStyle::GitLab, "ratelimit", "observed", "name"),
    ] {
        let site = site(style, &policy, StatusCode::OK).await;
        for (label, seconds) in [("p/tries", 60), ("p/ip:ban", 3_600)] {
            let earliest = seconds_from_now(seconds);
            let reply = site.get("/").fetch().await;
            let header = |suffix| reply.header(&format!("{prefix}-{suffix}")).unwrap();
            assert_eq!(["limit", "remaining", used, name].map(header), ["1", "0", "1", label]);
            let reset = header("reset").parse().unwrap();
            assert!((earliest..=seconds_from_now(seconds + 1)).contains(&reset));
        }
    }
}

#[tokio::test]
async fn a_calendar_resets_at_its_turn_whatever_the_latency() {
    let turn = seconds_from_now(3 * 86_400);
    for (millis, reset) in [(0, turn), (200, turn + 1), (900, turn + 1)] {
        let anchor = SystemTime::UNIX_EPOCH + Duration::from_millis(turn * 1_000 + millis);
        let policy = policy!(name = "monthly", per_ip = calendar(9_999, "month", anchor = anchor));
        let clock = ManualClock::new();
        let limiter = Limiter::builder().clock(&clock).build().unwrap();
        let routes = Router::new().route("/", get(async || ())).layer(RateLimitLayer::new(policy));
        let layer = layer().limiter(limiter).header_style(HeaderStyle::GitHub);
        let (site, lead) = (Site::serve(routes.layer(layer)).await, Duration::from_millis(300));
        // The store's clock is first behind ours, and then ahead of it.
        for ahead in [Duration::ZERO, 2 * lead] {
            eventually("the reset is the period's end", async || {
                clock.set(SystemTime::now() + ahead - lead);
                site.get("/").fetch().await.header("x-ratelimit-reset") == Some(&reset.to_string())
            })
            .await;
        }
    }
}

#[tokio::test]
async fn with_no_style_only_retry_after_is_sent() {
    let site = site(HeaderStyle::None, &API, StatusCode::OK).await;
    for retry_after in [None, None, Some("60")] {
        let reply = site.get("/").fetch().await;
        assert_eq!((limit_headers(&reply), reply.header("retry-after")), (vec![], retry_after));
    }
}
