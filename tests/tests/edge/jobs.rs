//! Background jobs, whose context travels in their payload.

use axum::routing::post;
use axum::{Json, Router};
use ratelimit_core::{Error, RateContext, rate_limited};
use ratelimit_tests::{Fetch, Fixture, Site, on_both_stores};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::support::layer;

on_both_stores!(a_job_spends_the_budget_of_the_request_that_queued_it);

#[derive(Serialize, Deserialize)]
struct Job {
    context: RateContext,
}

#[rate_limited(window = "1m", per_client_id = 2, per(org) = 9)]
async fn export() -> Result<(), Error> {
    Ok(())
}

async fn a_job_spends_the_budget_of_the_request_that_queued_it(fx: Fixture) {
    let caller = || RateContext::current().user(None::<&str>).with("org", 7);
    let routes = Router::new()
        .route("/now", post(move || caller().scope(export())))
        .route("/later", post(async move || Json(Job { context: caller() })));
    let site = Site::serve(routes.layer(layer().limiter(fx.limiter.clone()))).await;

    for (client, ip) in [("2001:db8::1", "2001:db8::1"), ("unknown", "proxy:127.0.0.1")] {
        let payload = site.post("/later").on_behalf_of(client).fetch().await;
        assert_eq!(payload.json(), json!({ "context": { "ip": ip, "org": "7", "user": null } }));
        let work = || {
            let job: Job = serde_json::from_str(&payload.body).unwrap();
            tokio::spawn(fx.limiter.scope(job.context.scope(export())))
        };

        work().await.unwrap().unwrap();
        assert_eq!(site.post("/now").on_behalf_of(client).statuses(2).await, [200, 429]);
        assert!(work().await.unwrap().unwrap_err().is_limited());
    }
}
