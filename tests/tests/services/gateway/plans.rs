//! Overage, prepaid credit, jobs and invoices in `gateway`, on both stores and a manual clock.

use std::time::Duration;

use ratelimit_examples::gateway::{self, Database};
use ratelimit_tests::{Fetch, Fixture, Service, eventually, on_both_stores};
use serde_json::{Value, json};

use super::limits::refused;
use super::{Api, FREE, GROWTH, PREPAID, PRICE, SCALE, serve, serve_with, set_time};
use crate::GATEWAY;

on_both_stores!(
    overage_is_allowed_and_invoiced,
    an_invoice_has_the_counters_month_and_outlasts_it,
    credit_ends_in_a_402_until_it_is_topped_up,
    a_job_is_reserved_for_and_then_settled_in_its_own_month,
    only_the_operator_tops_up_and_restores,
);

const FEBRUARY: &str = "2030-02-10T00:00:00Z";

async fn invoice(fx: &Fixture, api: &Api, key: &str, at: &str) -> Value {
    fx.limiter.flush().await.unwrap();
    api.invoice(key, at).await
}

async fn overage_is_allowed_and_invoiced(fx: Fixture) {
    let api = serve(&fx).await;
    assert_eq!(api.spend(GROWTH, 600).statuses(3).await, [200; 3]);
    assert_eq!(api.used(GROWTH, "spend").await, 5_400);
    let expected = json!({
        "period": { "start": "2030-02-01T00:00:00Z", "end": "2030-03-01T00:00:00Z" },
        "tokens": 1_800, "spend": 5_400, "included": 3_000, "prepaid": 0, "overage": 2_400,
    });
    assert_eq!(invoice(&fx, &api, GROWTH, FEBRUARY).await, expected);
    assert_eq!(invoice(&fx, &api, SCALE, FEBRUARY).await["spend"], 0);
}

async fn an_invoice_has_the_counters_month_and_outlasts_it(fx: Fixture) {
    let api = serve(&fx).await;
    let time = |text: &Value| text.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    // The account dates from 31 January at 09:00, so its month turns on 28 February.
    let months = [(1_898_499_599, 100), (1_898_499_600, 200), (1_901_178_000, 300)];
    let mut periods = Vec::new();
    for (seconds, tokens) in months {
        set_time(&fx, seconds);
        assert_eq!(api.spend(FREE, tokens).fetch().await.status, 200);
        periods.push(api.limit(FREE, "spend").await["period"].take());
    }
    for ((seconds, tokens), period) in months.into_iter().zip(periods) {
        let at = jiff::Timestamp::from_second(seconds.cast_signed()).unwrap().to_string();
        let invoice = invoice(&fx, &api, FREE, &at).await;
        assert_eq!(invoice["spend"], tokens * PRICE, "{invoice}");
        for edge in ["start", "end"] {
            assert_eq!(time(&invoice["period"][edge]), time(&period[edge]));
        }
    }
    for at in ["yesterday", "9999-12-30T00:00:00Z"] {
        let reply = api.0.get(&format!("/v1/invoice?at={at}")).bearer_auth(FREE).fetch().await;
        assert!(refused(&reply, 400, "invalid_value", None).contains("`at`"));
    }
}

async fn credit_ends_in_a_402_until_it_is_topped_up(fx: Fixture) {
    let api = serve(&fx).await;
    refused(&api.spend(PREPAID, 1).fetch().await, 402, "insufficient_quota", None);
    assert_eq!(api.top_up("first", 3_000).statuses(2).await, [201, 200]);
    assert_eq!(api.spend(PREPAID, 900).statuses(2).await, [200, 402]);

    fx.advance(Duration::from_hours(24 * 400));
    assert_eq!(api.spend(PREPAID, 900).fetch().await.status, 402);
    assert_eq!(api.top_up("second", 3_000).fetch().await.status, 201);
    assert_eq!(api.spend(PREPAID, 900).statuses(2).await, [200, 402]);
    assert_eq!(api.limit(PREPAID, "credits").await["remaining"], 600);
    let invoice = invoice(&fx, &api, PREPAID, FEBRUARY).await;
    assert_eq!([&invoice["prepaid"], &invoice["overage"]], [2_700, 0]);
}

async fn a_job_is_reserved_for_and_then_settled_in_its_own_month(fx: Fixture) {
    let database = Database::open(None).unwrap();
    let api = serve_with(&fx, database.clone()).await;
    set_time(&fx, 1_898_553_590); // Ten seconds before March.
    let queued = api.batch(GROWTH, 3, json!({})).fetch().await;
    assert_eq!(queued.status, 202, "{queued:?}");
    let path = format!("/v1/batches/{}", queued.json()["id"].as_str().unwrap());
    let batch = async || api.0.get(&path).bearer_auth(GROWTH).fetch().await.json();
    assert_eq!(batch().await["status"], "queued");
    assert_eq!(invoice(&fx, &api, GROWTH, FEBRUARY).await["tokens"], 3 + 256);
    refused(&api.0.get(&path).bearer_auth(SCALE).fetch().await, 404, "not_found", None);

    fx.advance(Duration::from_hours(1));
    tokio::spawn(fx.limiter.scope(gateway::work(fx.limiter.clone(), database)));
    eventually("the job has run", async || batch().await["status"] == "completed").await;
    assert_eq!(batch().await["reply"], "word word word ");
    assert_eq!(invoice(&fx, &api, GROWTH, FEBRUARY).await["tokens"], 6);
    assert_eq!(invoice(&fx, &api, GROWTH, "2030-03-01T00:00:00Z").await["tokens"], 0);
    for id in ["spend", "streams"] {
        assert_eq!(api.used(GROWTH, id).await, 0, "{id}");
    }
}

async fn only_the_operator_tops_up_and_restores(fx: Fixture) {
    let api = serve(&fx).await;
    for path in ["/admin/top-ups", "/admin/restore"] {
        refused(&api.0.post(path).bearer_auth(PREPAID).fetch().await, 401, "invalid_api_key", None);
    }
    let top_up = json!({ "payment": "first", "org": "acme", "amount": 1 });
    let reply = api.top_up("first", 1).json(&top_up).fetch().await;
    refused(&reply, 404, "not_found", None);
}

#[test]
fn a_bad_role_or_database_is_named() {
    let directory = tempfile::tempdir().unwrap();
    for (variable, start) in [
        (("ROLE", "workers"), "gateway: ROLE: \"workers\""),
        (("ROLE", "worker"), "gateway: DATABASE: it is not set"),
        (("DATABASE", directory.path().to_str().unwrap()), "gateway: DATABASE: cannot open"),
    ] {
        let said = Service::refusal(GATEWAY, &[("RATE_LIMIT_MODE", "memory"), variable]);
        assert!(said.starts_with(start) && said.lines().count() == 1, "{said}");
    }
}
