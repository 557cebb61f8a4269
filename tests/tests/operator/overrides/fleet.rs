//! Blocks, networks, `*` and `until`, and their precedence.

use std::time::{Duration, SystemTime};

use ratelimit_core::{
    Limiter, ManualClock, Override, OverrideMode, Overrides, Policy, RateContext, policy,
};
use ratelimit_tests::{Fixture, on_both_stores};

on_both_stores!(a_block_touches_no_counter_and_starts_no_ban);

static EXPORT: Policy = policy!(name = "export", global = sliding(10, "1m", name = "all"));

/// Returns a limiter with one override for each inline table, whose clock is at the start of 2030.
fn limiter(entries: &[&str]) -> (Limiter, ManualClock) {
    let clock = ManualClock::new();
    let text = format!("override = [{{ {} }}]", entries.join(" },\n{ "));
    (Limiter::builder().clock(&clock).overrides(text.parse().unwrap()).build().unwrap(), clock)
}

fn ada() -> RateContext {
    RateContext::new().user("ada").ip("203.0.113.7").with("org", 7)
}

async fn number(limiter: &Limiter, context: &RateContext) -> u64 {
    limiter.peek(&EXPORT, context).await.unwrap().limits()[0].number()
}

async fn a_block_touches_no_counter_and_starts_no_ban(fx: Fixture) {
    let login = policy!(name = "login", per_user = sliding(2, "1m"), per_user = ban("1h"));
    assert_eq!(fx.admitted(&login, &ada(), 1).await, 1);
    let block = Override::new("*").when("ip", "203.0.113.0/24").mode(OverrideMode::Block);
    fx.limiter.set_overrides(Overrides::new([block], []).unwrap());
    assert_eq!(fx.admitted(&login, &ada(), 5).await, 0);

    let error = fx.limiter.check(&login, &ada()).await.unwrap_err();
    assert_eq!(error.to_string(), "rate limit `login`: the caller is blocked by an override");
    assert!(error.is_limited() && error.is_blocked() && error.retry_after().is_none());
    let usage = fx.limiter.peek(&login, &ada()).await.unwrap();
    assert_eq!((usage.is_blocked(), usage.remaining(), usage.wait()), (true, Some(0), None));
    fx.limiter.reset(&EXPORT, &ada()).await.unwrap();

    fx.limiter.set_overrides(Overrides::default());
    assert_eq!(fx.admitted(&login, &ada(), 2).await, 1);
}

#[tokio::test]
async fn a_block_yields_only_to_an_exemption() {
    let (limiter, _) = limiter(&[
        "policy = '*', when.org = 7, mode = 'block'",
        "policy = 'off', when = { org = 7, user = 'ada' }, mode = 'off'",
    ]);
    let policies = [
        policy!(name = "off", window = "1m", per_user = 1),
        policy!(name = "shadow", window = "1m", per_user = 1, shadow),
        policy!(name = "waits", window = "1m", per_user = 1, wait = "1h"),
        policy!(name = "unlimited", window = "1m", per_user = None::<u32>),
        policy!(name = "unset", window = "1m", per_project = 1),
        policy!(name = "absent", window = "1m", per_namespace = 1),
    ];
    for policy in &policies {
        let error = limiter.check(policy, &ada().namespace(None::<u32>)).await.unwrap_err();
        assert!(error.is_blocked(), "{error}");
    }
    let text = "[[override]]\npolicy = 'export'\nmode = 'block'\n[[exempt]]\nusers = ['ada']";
    limiter.set_overrides(text.parse().unwrap());
    limiter.check(&EXPORT, &ada()).await.unwrap();
    assert!(limiter.check(&EXPORT, &RateContext::new()).await.unwrap_err().is_blocked());
}

#[tokio::test]
async fn a_star_skips_internal_policies_and_their_names_do_not() {
    let (limiter, _) = limiter(&[
        "policy = '*', when.org = 7, mode = 'block'",
        "policy = 'vendor', when.org = 8, mode = 'block'",
    ]);
    let vendor = policy!(name = "vendor", window = "1m", global = 5, internal);
    limiter.check(&vendor, &ada()).await.unwrap();
    let error = limiter.check(&vendor, &ada().with("org", 8)).await.unwrap_err();
    assert!(error.is_blocked() && error.is_internal());
}

#[tokio::test]
async fn a_blocked_caller_is_told_when_its_last_block_ends() {
    let (limiter, clock) = limiter(&[
        "policy = '*', when.org = 7, mode = 'block', until = 2030-01-01T02:00:00Z",
        "policy = 'export', when.ip = '203.0.113.7', mode = 'block', until = 2030-01-01T01:00:00Z",
    ]);
    let error = limiter.check(&EXPORT, &ada()).await.unwrap_err();
    assert_eq!(error.retry_after(), Some(Duration::from_hours(2)));
    let status = tonic::Status::from(error.clone());
    assert_eq!(status.code(), tonic::Code::ResourceExhausted);
    assert_eq!(status.message(), "the caller is blocked: retry in 7200s");
    let response = axum::response::IntoResponse::into_response(error);
    assert_eq!(response.status(), 429);
    assert_eq!(response.headers()["retry-after"], "7200");

    clock.advance(Duration::from_hours(2));
    limiter.check(&EXPORT, &ada()).await.unwrap();
}

#[tokio::test]
async fn an_entry_ends_exactly_and_what_it_outranked_applies_again() {
    for end in [
        "2030-01-01T01:00:00Z",
        "2030-01-01 03:00:00+02:00",
        "'2029-12-31T20:00:00-05:00'",
        "' 2030-01-01 01:00z '",
    ] {
        let (limiter, clock) = limiter(&[
            "policy = 'export', limits.all = 20",
            &format!("policy = 'export', limits.all = 30, until = {end}"),
        ]);
        clock.advance(Duration::from_micros(3_599_999_999));
        assert_eq!(number(&limiter, &ada()).await, 30, "{end}");
        clock.advance(Duration::from_micros(1));
        assert_eq!(number(&limiter, &ada()).await, 20, "{end}");
    }
}

#[tokio::test]
async fn an_entry_that_had_ended_before_any_call_is_reported() {
    let limiter = Limiter::memory();
    let ended = Override::new("export").number("all", 1).until(SystemTime::UNIX_EPOCH);
    limiter.set_overrides(Overrides::new([ended], []).unwrap());
    assert_eq!(number(&limiter, &ada()).await, 10);
    let line = "override 1: the number of `all` in policy `export` until 1970-01-01T00:00:00Z (it has ended)";
    assert_eq!(limiter.health().await.unmatched_overrides(), [line]);
}

#[tokio::test]
async fn more_fields_win_then_the_longer_network_then_a_name() {
    let strongest_first = [
        "policy = '*', when = { ip = '0.0.0.0/0', org = 7 }, limits.all = 1",
        "policy = '*', when.ip = '203.0.113.7', limits.all = 2",
        "policy = 'export', when.ip = '203.0.113.99/24', limits.all = 3",
        "policy = '*', when.ip = '::ffff:203.0.113.0/120', limits.all = 4",
        "policy = 'export', when.ip = '203.0.0.0/8', limits.all = 5",
        "policy = 'export', limits.all = 6",
    ];
    for (skipped, expected) in (0..6).zip(1..) {
        assert_eq!(number(&limiter(&strongest_first[skipped..]).0, &ada()).await, expected);
    }
}

#[tokio::test]
async fn between_an_address_and_another_field_the_later_entry_wins() {
    let user = "policy = 'export', when.user = 'ada', limits.all = 1";
    for ip in ["203.0.113.7", "203.0.113.0/24"] {
        let address = format!("policy = 'export', when.ip = '{ip}', limits.all = 2");
        assert_eq!(number(&limiter(&[&address, user]).0, &ada()).await, 1);
        assert_eq!(number(&limiter(&[user, &address]).0, &ada()).await, 2);
    }
}

#[tokio::test]
async fn a_network_matches_whole_addresses_of_its_family_and_never_a_proxy() {
    let (limiter, _) = limiter(&[
        "policy = 'export', when.ip = '2001:db8::/120', limits.all = 1",
        "policy = 'export', when.ip = '::/0', limits.all = 2",
        "policy = 'export', when.ip = '10.0.0.0/8', limits.all = 3",
    ]);
    for (ip, expected) in [
        ("2001:db8::ff", 1),
        ("2001:db8::100", 2),
        ("::ffff:10.1.2.3", 3),
        ("11.0.0.0", 10),
        ("proxy:10.1.2.3", 10),
        ("unknown", 10),
    ] {
        assert_eq!(number(&limiter, &RateContext::new().ip(ip)).await, expected, "{ip}");
    }
}
