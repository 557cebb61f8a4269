//! Envoy's protocol, asked with the types that are generated from Envoy's own definitions.

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor as Descriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::{
    Entry, RateLimitOverride,
};
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use envoy_types::pb::google::protobuf::UInt64Value;
use ratelimit_tests::{GENEROUS, Redis, Replica, eventually};
use serde_json::json;

use crate::{CHAT, EXPORT, TOKEN, mistakes, server, used};

fn descriptor(entries: &[(&str, &str)]) -> Descriptor {
    let entries =
        entries.iter().map(|(key, value)| Entry { key: (*key).into(), value: (*value).into() });
    Descriptor { entries: entries.collect(), ..Descriptor::default() }
}

fn costing(value: u64, entries: &[(&str, &str)]) -> Descriptor {
    Descriptor { hits_addend: Some(UInt64Value { value }), ..descriptor(entries) }
}

fn request(domain: &str, descriptors: impl Into<Vec<Descriptor>>) -> RateLimitRequest {
    RateLimitRequest { domain: domain.into(), descriptors: descriptors.into(), hits_addend: 0 }
}

/// The answer must never be an error, on which Envoy would admit.
async fn ask(
    replica: &Replica,
    request: impl tonic::IntoRequest<RateLimitRequest>,
) -> RateLimitResponse {
    let mut client = RateLimitServiceClient::connect(replica.site().url("")).await.unwrap();
    client.should_rate_limit(request).await.unwrap().into_inner()
}

async fn admits(replica: &Replica, request: impl tonic::IntoRequest<RateLimitRequest>) -> bool {
    let code = ask(replica, request).await.overall_code();
    assert_ne!(code, Code::Unknown, "Envoy admits on that");
    code == Code::Ok
}

const ADA: &[(&str, &str)] = &[("user", "ada"), ("project", "7")];

async fn ada_used(replica: &Replica) -> Vec<u64> {
    used(replica, "export", json!({ "user": "ada", "project": 7 })).await
}

#[tokio::test]
async fn the_descriptors_of_a_policy_are_one_call_that_costs_their_largest() {
    let replica = server(EXPORT).start();
    let call = || {
        request(
            "export",
            [
                costing(2, &[("project", "7")]),
                costing(3, &[("remote_address", "::ffff:192.0.2.1")]),
            ],
        )
    };
    assert!(admits(&replica, call()).await);
    let refusal = ask(&replica, call()).await;
    assert_eq!(used(&replica, "export", json!({ "ip": "192.0.2.1", "project": 7 })).await, [3, 3]);

    assert_eq!(refusal.overall_code(), Code::OverLimit);
    assert_eq!(
        refusal.statuses.iter().map(|status| status.code).collect::<Vec<_>>(),
        [refusal.overall_code; 2]
    );
    let wait =
        refusal.response_headers_to_add.iter().find(|header| header.key == "retry-after").unwrap();
    assert!((270..=300).contains(&wait.value.parse::<u32>().unwrap()));
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(&refusal.raw_body).unwrap()["status"],
        429
    );
}

#[tokio::test]
async fn a_requests_0_is_no_cost_given_and_a_descriptors_is_0() {
    let replica = server(EXPORT.replace("limits =", "cost = 2\nlimits =")).start();
    let named = || descriptor(&[ADA, &[("policy", "export")]].concat());
    for (request, total) in [
        (request("export", [costing(0, ADA)]), 0),
        (request("export", [costing(0, ADA), descriptor(ADA)]), 2),
        (request("other", [named()]), 4),
        (RateLimitRequest { hits_addend: 1, ..request("export", [descriptor(ADA)]) }, 5),
    ] {
        assert!(admits(&replica, request).await);
        assert_eq!(ada_used(&replica).await, [total; 2]);
    }
}

#[tokio::test]
async fn a_report_is_charged_even_past_the_limit_and_beside_a_refusal() {
    let replica = server(EXPORT).start();
    let report = |amount| costing(amount, &[ADA, &[("report", "project:sliding:5m")]].concat());
    assert!(admits(&replica, request("export", [report(8), report(4)])).await);
    assert!(!admits(&replica, request("export", [descriptor(ADA), report(1)])).await);
    assert_eq!(ada_used(&replica).await, [13, 0]);
}

#[tokio::test]
async fn every_mistake_is_over_limit_and_charges_nothing() {
    let replica = server([EXPORT, CHAT].concat()).args(&["--meter", "-"]).start();
    let with = |more: Descriptor| request("export", [descriptor(ADA), more]);
    let (long, longer) = ("x".repeat(20_000), "x".repeat(70_000));
    let names: Vec<_> = (0..65).map(|at| at.to_string()).collect();
    let many: Vec<_> = names.iter().map(|name| (&**name, "x")).collect();
    let requests = [
        request("exprot", [descriptor(ADA)]),
        request("chat", [descriptor(&[("org", "7")])]),
        request("export", []),
        request("export", [descriptor(&[("user", "ada")])]),
        request("export", vec![descriptor(ADA); 65]),
        request("export", [costing(u64::MAX, ADA)]),
        with(descriptor(&[("report", "tokns")])),
        with(descriptor(&[("policy", "exprot")])),
        with(descriptor(&[("policy", "export"), ("policy", "chat")])),
        with(descriptor(&[("user", "bob")])),
        with(descriptor(&[("path", &long)])),
        with(descriptor(&[("path", &longer)])),
        with(descriptor(&many)),
        with(Descriptor { is_negative_hits: true, ..descriptor(ADA) }),
        with(Descriptor {
            limit: Some(RateLimitOverride { requests_per_unit: 99, unit: 1 }),
            ..descriptor(ADA)
        }),
    ];
    for (at, request) in requests.into_iter().enumerate() {
        assert!(!admits(&replica, request).await, "{at}");
    }
    assert_eq!(ada_used(&replica).await, [0, 0]);
    for (cause, count) in [("policy", 2), ("field", 3), ("size", 4), ("invalid", 6)] {
        assert_eq!(mistakes(&replica, cause).await, count, "{cause}");
    }
}

#[tokio::test]
async fn a_wrong_token_is_over_limit_and_wait_is_ignored() {
    let replica =
        server(EXPORT.replace("limits =", "wait = \"1h\"\nlimits =")).tokens(TOKEN).start();
    for (token, is_admitted) in [("wrong", false), (TOKEN, true), (TOKEN, false)] {
        let mut request = tonic::Request::new(request("export", [costing(5, ADA)]));
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        assert_eq!(admits(&replica, request).await, is_admitted, "{token}");
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_call_that_redis_has_not_decided_by_the_deadline_is_shed_and_charged_only_if_it_ran() {
    let options =
        [("local", ""), ("allow", "on_store_failure = \"allow\""), ("shadow", "shadow = true")];
    let file = options
        .map(|(name, option)| EXPORT.replace("\"export\"", &format!("\"{name}\"\n{option}")))
        .concat();
    let redis = Redis::start();
    let replica = server(file).redis(&redis.url()).env("RATE_LIMIT_TIMEOUT", "10m").start();
    assert!(admits(&replica, request("local", [descriptor(ADA)])).await);

    redis.freeze();
    // tonic's client would give up at the deadline itself, which a busy machine can miss.
    for (name, is_admitted) in [("local", false), ("allow", true), ("shadow", true)] {
        let message = prost::Message::encode_to_vec(&request(name, [descriptor(ADA)]));
        let answer = tokio::time::timeout(GENEROUS, raw(&replica, "20m", &message)).await.unwrap();
        assert_eq!(answer.overall_code() == Code::Ok, is_admitted, "{name}");
    }
    assert!(replica.log().contains("raise the `timeout` of Envoy's rate limit filter"));

    redis.thaw();
    for name in ["local", "allow"] {
        eventually(name, async || {
            used(&replica, name, json!({ "user": "ada", "project": 7 })).await == [1, 1]
        })
        .await;
    }
}

#[tokio::test]
async fn a_value_need_not_be_utf_8_and_garbage_is_over_limit() {
    let replica = server(EXPORT).start();
    let mut message = prost::Message::encode_to_vec(&request(
        "export",
        [costing(5, &[("user", "Jos?"), ("project", "7")])],
    ));
    message.iter_mut().filter(|byte| **byte == b'?').for_each(|byte| *byte = 0xe9);
    for (message, code) in
        [(&*message, Code::Ok), (&message, Code::OverLimit), (&[0xff; 9], Code::OverLimit)]
    {
        assert_eq!(raw(&replica, "soon", message).await.overall_code(), code);
    }
}

/// Sends any bytes as a message.
async fn raw(replica: &Replica, timeout: &str, message: &[u8]) -> RateLimitResponse {
    let stream = tokio::net::TcpStream::connect(replica.address()).await.unwrap();
    let (mut client, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let url = replica.site().url("/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit");
    let head = axum::http::Request::post(url).header("grpc-timeout", timeout).body(()).unwrap();
    let (response, mut body) = client.send_request(head, false).unwrap();
    let length = u32::try_from(message.len()).unwrap().to_be_bytes();
    body.send_data([&[0], &length[..], message].concat().into(), true).unwrap();
    let data = response.await.unwrap().body_mut().data().await.unwrap().unwrap();
    prost::Message::decode(&data[5..]).unwrap()
}
