//! What overrides do to calls, on both stores.

use std::time::Duration;

use ratelimit_core::{
    Error, Exemption, Limiter, Override, OverrideMode, Overrides, Policy, RateContext, policy,
    rate_limited,
};
use ratelimit_tests::{Fixture, on_both_stores};

on_both_stores!(
    a_new_number_applies_at_once_to_what_was_used,
    zero_denies_all_and_unlimited_drops_the_limit,
    a_burst_is_set_apart_from_its_number,
    shadow_charges_without_denying_and_enforce_undoes_the_codes_shadow,
    off_needs_no_context_and_charges_nothing_and_reset_still_clears,
    a_tenant_is_selected_by_integer_text_or_long_values,
    more_fields_win_and_then_the_later_entry,
    an_exempt_user_spends_no_shared_budget,
    networks_match_the_whole_address_and_never_a_proxy,
    an_attribute_is_overridden_by_its_default_name,
    entries_built_in_code_do_what_the_file_does,
);

static EXPORT: Policy = policy!(name = "export", window = "5m", per_project = 10, per_user = 5);

fn set(fx: &Fixture, text: &str) {
    fx.limiter.set_overrides(text.parse().unwrap());
}

fn export(settings: &str) -> String {
    format!("[[override]]\npolicy = 'export'\n{settings}\n")
}

fn ada() -> RateContext {
    RateContext::new().user("ada").project("site")
}

async fn a_new_number_applies_at_once_to_what_was_used(fx: Fixture) {
    assert_eq!(fx.admitted(&EXPORT, &ada(), 9).await, 5);
    set(&fx, &export("limits = { 'user:sliding:5m' = 7 }"));
    assert_eq!(fx.remaining(&EXPORT, &ada()).await, [5, 2]);
    assert_eq!(fx.admitted(&EXPORT, &ada(), 9).await, 2);

    fx.limiter.set_overrides(Overrides::default());
    assert_eq!(fx.remaining(&EXPORT, &ada()).await, [3, 0]);
}

async fn zero_denies_all_and_unlimited_drops_the_limit(fx: Fixture) {
    set(&fx, &export("limits = { 'user:sliding:5m' = 0 }"));
    assert_eq!(fx.denied(&EXPORT, &ada()).await, None);
    set(&fx, &export("limits = { 'user:sliding:5m' = 'unlimited' }"));
    assert_eq!(fx.admitted(&EXPORT, &ada(), 20).await, 10);
}

async fn a_burst_is_set_apart_from_its_number(fx: Fixture) {
    let plan = |n: Option<u32>| {
        policy!(name = "export", per_user = bucket(n, "1m", burst = n.map(|n| n * 3)))
    };
    let numbers = async |policy: Policy, limit: &str| {
        set(&fx, &export(&format!("limits = {{ 'user:bucket:1m' = {limit} }}")));
        let usage = fx.limiter.peek(&policy, &ada()).await.unwrap();
        usage.limits().first().map(|limit| (limit.number(), limit.capacity()))
    };
    assert_eq!(numbers(plan(Some(2)), "4").await, Some((4, 6)));
    assert_eq!(numbers(plan(Some(2)), "{ burst = 9 }").await, Some((2, 9)));
    assert_eq!(numbers(plan(None), "4").await, Some((4, 4)));
    assert_eq!(numbers(plan(None), "{ burst = 9 }").await, None);
    assert_eq!(numbers(plan(Some(2)), "{ number = 6, burst = 1 }").await, Some((6, 1)));

    assert_eq!(fx.admitted(&plan(Some(2)), &ada(), 3).await, 1);
    assert_eq!(fx.denied(&plan(Some(2)), &ada()).await, Some(Duration::from_secs(10)));
}

async fn shadow_charges_without_denying_and_enforce_undoes_the_codes_shadow(fx: Fixture) {
    set(&fx, &export("mode = 'shadow'"));
    assert_eq!(fx.admitted(&EXPORT, &ada(), 8).await, 8);
    assert_eq!(fx.remaining(&EXPORT, &ada()).await, [5, 0]);

    let in_shadow = policy!(name = "export", window = "5m", per_user = 5, shadow);
    set(&fx, &export("limits = { 'user:sliding:5m' = 1 }"));
    assert_eq!(fx.admitted(&in_shadow, &ada(), 1).await, 1);
    set(&fx, &export("mode = 'enforce'"));
    assert_eq!(fx.admitted(&in_shadow, &ada(), 1).await, 0);
}

async fn off_needs_no_context_and_charges_nothing_and_reset_still_clears(fx: Fixture) {
    assert_eq!(fx.admitted(&EXPORT, &ada(), 2).await, 2);
    set(&fx, &export("mode = 'off'"));
    let scripts = || fx.redis.as_ref().map(ratelimit_tests::Redis::script_calls);
    let before = scripts();
    assert_eq!(fx.admitted(&EXPORT, &RateContext::new(), 20).await, 20);
    assert_eq!(fx.admitted(&EXPORT, &ada(), 20).await, 20);
    assert_eq!(fx.remaining(&EXPORT, &ada()).await, [0; 0]);
    assert_eq!(scripts(), before);

    let other = policy!(name = "other", window = "5m", per_user = 1);
    assert_eq!(fx.admitted(&other, &ada(), 2).await, 1);

    fx.limiter.reset(&EXPORT, &ada().user("bob")).await.unwrap();
    set(&fx, "");
    assert_eq!(fx.remaining(&EXPORT, &ada()).await, [10, 3]);
}

async fn a_tenant_is_selected_by_integer_text_or_long_values(fx: Fixture) {
    let long = "a".repeat(100);
    let tenants = (0..3000).map(|org| (org.to_string(), org + 100));
    let others = [("'-7'".into(), 1), (format!("'{long}'"), 2)];
    let entry = |(org, number): (String, u32)| {
        export(&format!("when = {{ org = {org} }}\nlimits = {{ 'user:sliding:5m' = {number} }}"))
    };
    set(&fx, &tenants.chain(others).map(entry).collect::<String>());

    for (context, number) in [
        (ada().with("org", 2999), 3099),
        (ada().with("org", "42"), 142),
        (ada().with("org", -7), 1),
        (ada().with("org", &long), 2),
        (ada().with("org", long.clone() + "a"), 5),
        (ada().with("org", "042"), 5),
        (ada().with("org", None::<u32>), 5),
        (ada().with("team", 42), 5),
    ] {
        assert_eq!(fx.remaining(&EXPORT, &context).await, [10, number], "{context:?}");
    }
}

async fn more_fields_win_and_then_the_later_entry(fx: Fixture) {
    let entries = [
        "when = { user = 'ada', project = 'site' }\nlimits = { 'user:sliding:5m' = 1 }",
        "when = { project = 'site' }\nlimits = { 'user:sliding:5m' = 2, 'project:sliding:5m' = 20 }",
        "when = { client_id = 'bob' }\nmode = 'enforce'\nlimits = { 'user:sliding:5m' = 3 }",
        "mode = 'shadow'\nlimits = { 'user:sliding:5m' = 4 }",
    ];
    set(&fx, &entries.map(export).concat());
    assert_eq!(fx.remaining(&EXPORT, &ada()).await, [20, 1]);
    assert_eq!(fx.remaining(&EXPORT, &ada().user("eve")).await, [20, 2]);
    assert_eq!(fx.remaining(&EXPORT, &ada().user("bob")).await, [20, 3]);
    assert_eq!(fx.remaining(&EXPORT, &ada().project("blog")).await, [10, 4]);

    assert_eq!(fx.admitted(&EXPORT, &ada(), 6).await, 6);
    assert_eq!(fx.admitted(&EXPORT, &ada().user("bob"), 6).await, 3);
}

async fn an_exempt_user_spends_no_shared_budget(fx: Fixture) {
    let blocked = export("when = { user = 'bot' }\nlimits = { 'user:sliding:5m' = 0 }");
    set(
        &fx,
        &(blocked + "[[exempt]]\nusers = ['bot']\n[[exempt]]\npolicy = 'export'\nusers = [7]"),
    );
    assert_eq!(fx.admitted(&EXPORT, &ada().user("bot"), 20).await, 20);
    assert_eq!(fx.admitted(&EXPORT, &ada().user(7), 20).await, 20);
    assert_eq!(fx.remaining(&EXPORT, &ada()).await, [10, 5]);
    assert_eq!(fx.admitted(&EXPORT, &ada().user("Bot").client_id("bot"), 20).await, 5);

    let other = policy!(name = "other", window = "5m", per_user = 1);
    assert_eq!(fx.admitted(&other, &ada().user("bot"), 3).await, 3);
    assert_eq!(fx.admitted(&other, &ada().user(7), 3).await, 1);
}

async fn networks_match_the_whole_address_and_never_a_proxy(fx: Fixture) {
    let networks = "['10.1.2.3/8', '192.0.2.7', '2001:db8::10/124', '::ffff:198.51.100.0/120']";
    let one = "[[override]]\npolicy = 'login'\nwhen = { ip = '172.16.0.1' }\nmode = 'off'";
    set(&fx, &format!("[[exempt]]\nnetworks = {networks}\n{one}"));
    let login = policy!(name = "login", window = "1m", per_ip = 1);
    for (address, admitted) in [
        ("10.200.0.1", 3),
        ("::ffff:10.0.0.1", 3),
        ("192.0.2.7", 3),
        ("198.51.100.9", 3),
        ("2001:db8::1f", 3),
        ("172.16.0.1", 3),
        ("11.0.0.1", 1),
        ("192.0.2.8", 1),
        ("2001:db8::20", 1),
        ("proxy:10.0.0.2", 1),
        ("proxy:172.16.0.1", 1),
    ] {
        let context = RateContext::new().ip(address);
        assert_eq!(fx.admitted(&login, &context, 3).await, admitted, "{address}");
    }
}

async fn an_attribute_is_overridden_by_its_default_name(fx: Fixture) {
    #[rate_limited(window = "1m", per(org) = 1, context(org = org))]
    async fn report(org: u32) -> Result<u32, Error> {
        Ok(org)
    }
    let name = "policy = 'operator::overrides::effects::report'";
    set(&fx, &format!("[[override]]\n{name}\nwhen.org = 7\nlimits.'org:sliding:1m' = 2"));
    let mut admitted = Vec::new();
    for org in [7, 7, 7, 8, 8] {
        admitted.extend(fx.limiter.scope(report(org)).await);
    }
    assert_eq!(admitted, [7, 7, 8]);
}

async fn entries_built_in_code_do_what_the_file_does(fx: Fixture) {
    let overrides = [
        Override::new("export")
            .number("user:sliding:300s", 2)
            .number("project:sliding:5m", None::<u8>),
        Override::new("export").when("org", 7).mode(OverrideMode::Off),
        Override::new("runs").burst("user:bucket:1h", 4),
    ];
    let exemptions = [Exemption::user("bot"), Exemption::network("10.0.0.0/8").policy("runs")];
    fx.limiter.set_overrides(Overrides::new(overrides, exemptions).unwrap());

    let runs = policy!(name = "runs", per_user = bucket(1, "1h"));
    assert_eq!(fx.remaining(&EXPORT, &ada().ip("10.0.0.1")).await, [2]);
    assert_eq!(fx.remaining(&runs, &ada()).await, [4]);
    assert_eq!(fx.admitted(&EXPORT, &ada().with("org", 7), 9).await, 9);
    assert_eq!(fx.admitted(&EXPORT, &ada().user("bot"), 9).await, 9);
    assert_eq!(fx.admitted(&runs, &ada().ip("10.0.0.1"), 9).await, 9);
}

#[tokio::test]
async fn what_has_matched_no_call_is_listed_with_the_reason_and_survives_a_reload() {
    let text = [
        export("limits = { 'user:sliding:5m' = 6, 'user:sliding:1m' = 6 }"),
        export("when = { project = 'stie' }\nmode = 'off'"),
        "[[override]]\npolicy = 'exprot'\nmode = 'off'\n".into(),
        "[[exempt]]\nusers = ['bot', 'bto']\nnetworks = ['10.0.0.0/8']\n".into(),
    ]
    .concat();
    let limiter = Limiter::builder().overrides(text.parse().unwrap()).build().unwrap();
    limiter.check(&EXPORT, &ada()).await.unwrap();
    limiter.check(&EXPORT, &ada().user("bot").ip("10.0.0.1")).await.unwrap();

    limiter.set_overrides(format!("\n{text}").parse().unwrap());
    limiter.check(&EXPORT, &ada()).await.unwrap();
    assert_eq!(
        limiter.health().await.unmatched_overrides(),
        [
            "line 4: the number of `user:sliding:1m` in policy `export` \
             (the policy has `project:sliding:5m`, `user:sliding:5m`)",
            "line 8: the mode in policy `export` when project = \"stie\"",
            "line 11: the mode in policy `exprot` (no policy of that name has been called)",
            "line 13: the exemption of user \"bto\"",
        ]
    );
}
