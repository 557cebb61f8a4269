//! The JSON API.

use std::collections::BTreeSet;
use std::time::Duration;

use ratelimit_core::{Limit, Limiter, Policy, RateContext};
use ratelimit_tests::{Fetch, Replica, eventually};
use serde_json::{Value, json};

use crate::{CHAT, EXPORT, TOKEN, export, mistakes, org, server, used};

fn metered() -> Replica {
    server([EXPORT, CHAT].concat()).args(&["--meter", "-"]).start()
}

async fn hold(replica: &Replica) -> Value {
    replica.call("check", json!({ "policy": "chat", "context": org(), "hold": "10m" })).await
}

#[tokio::test]
async fn a_refusal_is_a_200_with_what_to_answer_the_client() {
    let replica = server(EXPORT).start();
    let first = replica.call("check", export("ada")).await;
    assert_eq!(first.as_object().unwrap().keys().collect::<BTreeSet<_>>().len(), 4, "{first}");
    assert_eq!((&first["allowed"], &first["degraded"]), (&json!(true), &json!(false)));
    assert_eq!(first["limits"][1]["remaining"], 4);
    assert!(
        first["headers"]["ratelimit"]
            .as_str()
            .unwrap()
            .starts_with("\"export/client_id:sliding:5m\";r=4")
    );

    let mut heavy = export("ada");
    heavy["cost"] = 4.into();
    assert_eq!(replica.call("check", heavy.clone()).await["allowed"], true);
    let refusal = replica.call("check", export("ada")).await;
    let brief = ["allowed", "reason", "status"].map(|key| &refusal[key]);
    assert_eq!(json!(brief), json!([false, "limited", 429]));
    let wait = refusal["retry_after_ms"].as_u64().unwrap();
    assert!((270_000..=300_000).contains(&wait), "{refusal}");
    assert_eq!(refusal["headers"]["retry-after"], wait.div_ceil(1000).to_string());
    assert_eq!(refusal["headers"].get("content-type"), None);
    assert_eq!(used(&replica, "export", json!({ "user": "ada", "project": "7" })).await, [5, 5]);

    heavy["cost"] = 6.into();
    assert_eq!(replica.call("check", heavy).await.get("retry_after_ms"), Some(&Value::Null));
    assert_eq!(replica.call("reset", export("ada")).await, json!({}));
    assert_eq!(replica.call("check", export("ada")).await["allowed"], true);
}

#[tokio::test]
async fn a_blocked_caller_is_told_apart_and_null_drops_a_limit() {
    let overrides = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &overrides,
        "[[override]]\npolicy = '*'\nwhen = { user = 'eve' }\nmode = 'block'",
    )
    .unwrap();
    let replica =
        server(EXPORT).env("RATE_LIMIT_OVERRIDES", overrides.path().to_str().unwrap()).start();
    let refusal = replica.call("check", export("eve")).await;
    assert_eq!((&refusal["reason"], &refusal["status"]), (&json!("blocked"), &json!(429)));
    assert_eq!(used(&replica, "export", json!({ "user": u64::MAX, "project": null })).await, [0]);
}

#[tokio::test]
async fn a_metered_call_is_checked_extended_and_settled_and_its_events_add_up() {
    let replica = metered();
    let verdict = hold(&replica).await;
    let ticket = &verdict["ticket"];
    assert_eq!(verdict["renew_within_ms"], 20_000);
    let extend =
        async |costs| replica.call("extend", json!({ "ticket": ticket, "costs": costs })).await;

    assert_eq!(extend(json!({ "tokens": 500 })).await["allowed"], true);
    let refusal = extend(json!({ "tokens": 500 })).await;
    assert!(refusal["reason"] == "limited" && refusal["ticket"].is_string(), "{refusal}");
    assert_eq!(
        replica.post("extend", json!({ "ticket": ticket, "costs": { "tokns": 1 } })).await.status,
        400
    );
    assert_eq!(used(&replica, "chat", org()).await, [900, 2, 1], "the slot is still held");
    assert_eq!(extend(json!({})).await["allowed"], true);

    for tokens in [830, 1] {
        let costs = json!({ "tokens": tokens, "spend": 12 });
        assert_eq!(
            replica.call("settle", json!({ "ticket": ticket, "costs": costs })).await,
            json!({})
        );
    }
    assert_eq!(replica.post("extend", json!({ "ticket": ticket })).await.status, 409);
    for (key, is_new) in [(json!("usage-1"), true), (json!("usage-1"), false), (Value::Null, true)]
    {
        let charge =
            json!({ "policy": "chat", "context": org(), "costs": { "spend": 250 }, "key": key });
        assert_eq!(replica.call("charge", charge).await, json!({ "new": is_new }));
    }
    assert_eq!(used(&replica, "chat", org()).await, [830, 512, 0]);

    eventually("the events add up", async || {
        let events =
            replica.output().lines().filter_map(|line| line.parse().ok()).collect::<Vec<Value>>();
        let by_id = events
            .iter()
            .map(|event| (event["id"].to_string(), &event["costs"]))
            .collect::<std::collections::BTreeMap<_, _>>();
        ["tokens", "spend"]
            .map(|id| by_id.values().filter_map(|costs| costs[id].as_i64()).sum::<i64>())
            == [830, 512]
    })
    .await;
    replica
        .call("restore", json!({ "policy": "chat", "context": org(), "used": { "spend": 900 } }))
        .await;
    assert_eq!(used(&replica, "chat", org()).await, [830, 900, 0]);
}

#[tokio::test]
async fn a_mistake_is_a_problem_document_that_names_it_and_charges_nothing() {
    let replica = metered();
    let chat =
        |hold: Value| json!({ "policy": "chat", "context": org(), "hold": hold }).to_string();
    let with = |context: &str| format!(r#"{{"policy": "export", "context": {context}}}"#);
    for (operation, body, status, detail) in [
        ("check", String::new(), 400, "not a JSON object"),
        ("check", r#"["export"]"#.into(), 400, "not a JSON object"),
        ("check", export("ada").to_string() + "}", 400, "trailing characters"),
        ("check", r#"{"policy": "exprot"}"#.into(), 404, "no policy \"exprot\""),
        ("check", r#"{"policy": "export", "contxt": {}}"#.into(), 400, "unknown field `contxt`"),
        ("check", r#"{"policy": "export", "cost": -1}"#.into(), 400, "cost: invalid value"),
        ("check", with(r#"{"user": "ada"}"#), 400, "needs the field `project`"),
        ("check", with(r#"{"project": 7}"#), 400, "or `user`, or for a caller with neither `ip`"),
        ("check", with(r#"{"user": 1.5}"#), 400, "context.user: a field's value must be"),
        ("check", chat(Value::Null), 400, "add \"hold\""),
        ("check", chat("8d".into()), 400, "`hold` is not valid"),
        ("check", chat("10m".into()).replace("400", "\"many\""), 400, "in the field `estimate`"),
        ("settle", r#"{"ticket": "rl1.AAAA"}"#.into(), 400, "cut or altered"),
        (
            "charge",
            json!({ "policy": "chat", "context": org(), "costs": { "streams": 1 } }).to_string(),
            400,
            "streams",
        ),
        ("chek", String::new(), 404, "nothing at the path"),
    ] {
        let reply =
            replica.site().post(&format!("/v1/{operation}")).body(body.clone()).fetch().await;
        assert_eq!(
            (reply.status, reply.header("content-type")),
            (status, Some("application/problem+json")),
            "{body}"
        );
        assert!(
            reply.json()["detail"].as_str().unwrap().contains(detail),
            "{body}: {}",
            reply.body
        );
    }
    assert_eq!(replica.site().get("/v1/check").fetch().await.status, 405);
    assert_eq!(used(&replica, "chat", org()).await, [0; 3]);
    assert_eq!((replica.output(), mistakes(&replica, "field").await), (String::new(), 2));
}

#[tokio::test]
async fn an_expired_ticket_is_gone() {
    let replica = server(EXPORT).start();
    let mut check = export("ada");
    check["hold"] = "1ms".into();
    let ticket = json!({ "ticket": replica.call("check", check).await["ticket"] });
    eventually("it expires", async || replica.post("extend", ticket.clone()).await.status == 410)
        .await;
    assert_eq!(replica.post("settle", ticket).await.status, 410);
}

#[tokio::test]
async fn a_caller_can_make_no_policy_and_no_series() {
    let replica = server(EXPORT).start();
    let try_names = async |name: &str| {
        let ticket = async |policy: &str| {
            let limit = Limit::sliding(1, Duration::from_mins(1)).name(name);
            let policy = Policy::builder(policy).global(limit).build().unwrap();
            let permit = Limiter::memory().check(&policy, &RateContext::new()).await.unwrap();
            json!({ "ticket": permit.hand_over(Duration::from_hours(1)).await.unwrap(), "costs": { name: 5 } })
        };
        let statuses = [
            replica.post("check", json!({ "policy": name })).await.status,
            replica.post("settle", ticket(name).await).await.status,
            replica.post("extend", ticket(name).await).await.status,
            replica.post("extend", ticket("export").await).await.status,
            replica.post("settle", ticket("export").await).await.status,
            replica.site().get(&format!("/v1/auth/{name}")).fetch().await.status,
        ];
        assert_eq!(statuses, [404, 404, 404, 404, 200, 500]);
    };
    try_names("invented").await;
    assert!(!replica.metrics().await.concat().contains("invented"));
}

#[tokio::test]
async fn only_a_token_may_call_and_only_an_admin_may_reset() {
    let replica = server(EXPORT)
        .tokens(&format!("{TOKEN}\nroot-secret admin\n"))
        .env("RUST_LOG", "trace")
        .start();
    let status = async |operation: &str, authorization: &str| {
        let request = replica.site().post(&format!("/v1/{operation}")).json(&export("ada"));
        request.header("authorization", authorization).fetch().await.status
    };
    let [plain, admin] = [TOKEN, "root-secret"].map(|token| format!("bearer  {token}"));
    for wrong in ["", "Bearer", "Bearer admin", "Bearer root-secre", "Bearer root-secret admin"] {
        assert_eq!(status("check", wrong).await, 401, "{wrong}");
    }
    for operation in ["check", "extend", "settle", "charge", "peek", "reset", "restore"] {
        let reply = replica.post(operation, json!({})).await;
        assert_eq!(
            (reply.status, reply.header("www-authenticate")),
            (401, Some("Bearer")),
            "{operation}"
        );
    }
    assert_eq!([status("check", &plain).await, status("check", &admin).await], [200, 200]);
    assert_eq!([status("reset", &plain).await, status("restore", &plain).await], [403, 403]);
    assert_eq!(status("reset", &admin).await, 200);
    for open in ["/healthz", "/metrics", "/openapi.json"] {
        assert_eq!(replica.site().get(open).fetch().await.status, 200);
    }
    for slip in [
        "?token=root-secre".into(),
        format!("&token=root-secret?token={TOKEN}"),
        "/token=root-secret".into(),
    ] {
        assert_ne!(replica.site().get(&format!("/v1/auth/export{slip}")).fetch().await.status, 200);
    }
    let log = replica.log();
    assert!(log.contains("token") && !log.contains(TOKEN) && !log.contains("root-secre"), "{log}");
}

#[tokio::test]
async fn without_tokens_a_web_page_may_not_call() {
    let replica = server(EXPORT).start();
    let request = replica.site().post("/v1/reset").header("origin", "https://page.example");
    assert_eq!(request.body(export("ada").to_string()).fetch().await.status, 403);
}

#[tokio::test]
async fn the_document_describes_every_key_that_the_core_writes() {
    let replica = metered();
    let schemas =
        &replica.site().get("/openapi.json").fetch().await.json()["components"]["schemas"];
    let keys =
        |object: &Value| object.as_object().unwrap().keys().cloned().collect::<BTreeSet<_>>();
    let mut usage = replica.call("peek", json!({ "policy": "chat", "context": org() })).await;
    usage["blocked"] = true.into();
    let spend = &usage["limits"][1];
    for (name, value) in [("Usage", &usage), ("Limit", spend), ("Period", &spend["period"])] {
        assert_eq!(keys(&schemas[name]["properties"]), keys(value), "{name}");
    }
}
