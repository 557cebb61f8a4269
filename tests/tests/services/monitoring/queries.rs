//! Every shipped query, on a Prometheus that scrapes `forge` through a bad day.

use futures_util::future::join_all;
use ratelimit_tests::{Redis, eventually};

use super::prometheus::Prometheus;
use super::{dashboard, list, rule_values, text};
use crate::forge::{Forge, Way};

const OVERRIDES: &str =
    "[[override]]\npolicy = 'export'\nwhen = { user = 'grace' }\nmode = 'shadow'";

/// What Grafana would put in place of each variable.
const VARIABLES: [(&str, &str); 4] =
    [("$job", "forge"), ("$policy", "export"), ("$__rate_interval", "5m"), ("$__range", "3h")];

#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
async fn every_query_finds_data_and_real_trouble_raises_its_alerts() {
    let (mut redis, directory) = (Redis::start(), tempfile::tempdir().unwrap());
    let overrides = directory.path().join("limits.toml");
    std::fs::write(&overrides, OVERRIDES).unwrap();
    let forge = Forge::start(&[
        ("RATE_LIMIT_MODE", "redis"),
        ("REDIS_URL", &redis.url()),
        ("RATE_LIMIT_TIMEOUT", "30s"),
        ("RATE_LIMIT_OVERRIDES", overrides.to_str().unwrap()),
    ]);
    let export = async |user: &str| {
        forge.export(Way::Rest, ("authorization", &format!("Bearer {user}")), "acme/site").await
    };
    let prometheus = Prometheus::scraping(forge.address()).await;

    // A rate needs a sample from before the calls.
    assert!(export("ada").await);
    let series = "ratelimit_decisions_total and on (job) ratelimit_store_latency_seconds_count";
    eventually("forge is scraped", async || !prometheus.query(series).await.is_empty()).await;
    assert_eq!(active_alerts(&prometheus).await, [""; 0]);

    // 400 denials in five minutes are more than one a second.
    for _ in 0..20 {
        join_all((0..20).map(|_| export("ada"))).await;
        assert!(export("grace").await, "her calls are in shadow mode");
    }
    std::fs::write(&overrides, "[[override").unwrap();
    redis.kill();
    let expected = [
        "RateLimitRedisFailing",
        "RateLimitCallsDegraded",
        "RateLimitDenialsHigh",
        "RateLimitOverridesStale",
    ];
    eventually(&format!("the active alerts are {expected:?}"), async || {
        export("alan").await;
        active_alerts(&prometheus).await == expected
    })
    .await;

    check_rules(&prometheus).await;
    check_dashboard(&prometheus).await;
}

/// Returns the alerts whose condition holds, whether or not it has held for long enough to fire.
async fn active_alerts(prometheus: &Prometheus) -> Vec<String> {
    let rules = prometheus.rules().await;
    let active = rules.iter().filter(|rule| rule["state"] != "inactive");
    // A busy machine can make Redis slow.
    let names = active.map(|rule| text(&rule["name"])).filter(|&name| name != "RateLimitRedisSlow");
    names.map(Into::into).collect()
}

/// `forge` cannot meet every kind of trouble, so each rule must find data without its threshold.
async fn check_rules(prometheus: &Prometheus) {
    let rules = prometheus.rules().await;
    assert_eq!(rules.len(), rule_values("- alert: ").len());
    for rule in &rules {
        assert_eq!(rule["health"], "ok", "{rule}");
        let (measure, threshold) = text(&rule["query"]).rsplit_once(" > ").unwrap();
        assert!(threshold.parse::<f64>().is_ok(), "{} must end in its threshold", rule["name"]);
        assert_finds(prometheus, measure, text(&rule["annotations"]["summary"])).await;
    }
}

async fn check_dashboard(prometheus: &Prometheus) {
    let dashboard = dashboard();
    let expand = |query: &str| {
        VARIABLES.iter().fold(query.to_owned(), |query, (name, value)| query.replace(name, value))
    };
    for variable in list(&dashboard["templating"]["list"]) {
        if variable["type"] == "query" {
            let call = text(&variable["query"]).strip_prefix("label_values(").unwrap();
            let (series, label) = call.strip_suffix(')').unwrap().rsplit_once(", ").unwrap();
            assert_finds(prometheus, &expand(series), &format!("{{{{{label}}}}}")).await;
        }
    }
    for panel in list(&dashboard["panels"]) {
        let targets = list(&panel["targets"]);
        assert!(!targets.is_empty(), "{} has no query", panel["title"]);
        for target in targets {
            let legend = target["legendFormat"].as_str().unwrap_or_default();
            assert_finds(prometheus, &expand(text(&target["expr"])), legend).await;
        }
    }
}

/// Asserts that the query gives a number, with each label that `template` names in `{{ }}`.
async fn assert_finds(prometheus: &Prometheus, query: &str, template: &str) {
    let found = prometheus.query(query).await;
    assert!(!found.is_empty(), "this query finds nothing: {query}");
    for placeholder in template.split("{{").skip(1) {
        let label = placeholder.split_once("}}").unwrap().0.trim().trim_start_matches("$labels.");
        assert!(found.iter().all(|labels| labels[label].is_string()), "{query} lacks `{label}`");
    }
}
