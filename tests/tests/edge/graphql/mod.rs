//! The extension for async-graphql.

mod schema;

use async_graphql::dataloader::DataLoader;
use async_graphql::{Data, Request};
use async_graphql_axum::{
    GraphQL, GraphQLProtocol, GraphQLRequest, GraphQLResponse, GraphQLWebSocket,
};
use axum::Router;
use axum::extract::WebSocketUpgrade;
use axum::routing::{get, post, post_service};
use futures_util::{SinkExt, StreamExt};
use ratelimit_core::{ContextLayer, Limiter, RateContext};
use ratelimit_tests::{Fetch, Site};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::ClientRequestBuilder;

use self::schema::{Batch, schema};
use crate::support::{layer, limiter, unavailable_limiter};

async fn serve(layer: ContextLayer) -> Site {
    let with_loader = async |request: GraphQLRequest| -> GraphQLResponse {
        let loader = DataLoader::new(Batch, ratelimit_core::spawn);
        schema().execute(request.into_inner().data(loader)).await.into()
    };
    let socket = async |protocol: GraphQLProtocol, upgrade: WebSocketUpgrade| {
        let (mut data, limiter) = (Data::default(), Limiter::current().unwrap());
        data.insert(RateContext::current());
        upgrade.protocols(["graphql-transport-ws"]).on_upgrade(move |socket| {
            limiter.scope(GraphQLWebSocket::new(socket, schema(), protocol).with_data(data).serve())
        })
    };
    let routes = Router::new()
        .route("/", post_service(GraphQL::new(schema())))
        .route("/loader", post(with_loader))
        .route("/socket", get(socket));
    Site::serve(routes.layer(layer)).await
}

async fn ask(site: &Site, path: &str, query: &str) -> Value {
    let reply = site.post(path).json(&json!({ "query": query })).fetch().await;
    assert_eq!(reply.status, 200);
    reply.json()
}

/// The responses of the multipart protocol, which are produced inside the body.
async fn ask_in_parts(site: &Site, query: &str) -> Vec<Value> {
    let accept = "multipart/mixed;boundary=graphql;subscriptionSpec=1.0";
    let reply =
        site.post("/").header("accept", accept).json(&json!({ "query": query })).fetch().await;
    reply
        .body
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .filter(|part| *part != json!({}))
        .collect()
}

/// The paths of a response's errors, each of which must be a denial.
#[track_caller]
fn denied(response: &Value) -> Vec<Value> {
    let mut errors = response["errors"].as_array().cloned().unwrap_or_default();
    for error in &errors {
        assert_eq!(error["message"], "rate limit exceeded: retry in 60s", "{response}");
        assert_eq!(error["extensions"], json!({ "code": "RATE_LIMITED", "retryAfter": 60 }));
    }
    errors.sort_by_key(|error| error["path"].to_string());
    errors.iter().map(|error| error["path"].clone()).collect()
}

#[tokio::test]
async fn of_two_aliases_one_has_data_and_one_an_error_whatever_wraps_it() {
    for (operation, field) in [
        ("query", "plain"),
        ("query", "anyhow"),
        ("query", "wrapped"),
        ("query", "nullable"),
        ("query", "attributed"),
        ("mutation", "export"),
    ] {
        let query = format!("{operation} {{ a: {field} b: {field} }}");
        let response = ask(&serve(layer()).await, "/", &query).await;
        assert_eq!(denied(&response), [json!(["b"])], "{field}");
        assert_eq!((&response["data"]["a"], &response["data"]["b"]), (&json!(true), &Value::Null));
    }
}

#[tokio::test]
async fn a_denial_is_reported_on_its_own_field_only() {
    let site = serve(layer()).await;
    let response = ask(&site, "/", "{ plain nested { wrapped broken } broken }").await;
    let errors = response["errors"].as_array().unwrap();
    let (denials, others): (Vec<_>, Vec<_>) =
        errors.iter().partition(|error| error["extensions"].is_object());
    assert_eq!(denied(&json!({ "errors": denials })), [json!(["nested", "wrapped"])]);
    assert!(others.iter().map(|error| &error["message"]).eq(["it failed"; 2]), "{response}");
}

#[tokio::test]
async fn a_denial_in_an_item_of_a_list_is_reported() {
    let response = ask(&serve(layer()).await, "/", "{ items }").await;
    assert_eq!(denied(&response), [json!(["items", 1])]);
}

#[tokio::test]
async fn a_handled_denial_is_not_taken_for_a_later_error() {
    let response = ask(&serve(layer()).await, "/", "{ plain handled }").await;
    assert_eq!(response["errors"][0]["message"], "it failed");
}

#[tokio::test]
async fn each_operation_of_a_batch_is_charged_and_headers_report_it() {
    let site = serve(layer()).await;
    let batch = json!([{ "query": "{ anyhow }" }, { "query": "mutation { export }" }]);
    let reply = site.post("/").json(&batch).fetch().await;
    assert_eq!(reply.json()[0], json!({ "data": { "anyhow": true } }));
    assert_eq!(denied(&reply.json()[1]), [json!(["export"])]);
    assert_eq!(reply.header("ratelimit"), Some(r#""client_id:sliding:1m";r=0;t=60"#));
}

#[tokio::test]
async fn a_loader_is_charged_once_for_a_batch_and_every_field_hears_of_a_denial() {
    let (site, query) = (serve(layer()).await, "{ a: loaded(key: 1) b: loaded(key: 2) }");
    assert_eq!(ask(&site, "/loader", query).await, json!({ "data": { "a": 1, "b": 2 } }));
    assert_eq!(denied(&ask(&site, "/loader", query).await), [json!(["a"]), json!(["b"])]);
}

#[tokio::test]
async fn a_mutation_sent_in_multipart_is_limited() {
    let site = serve(layer()).await;
    let parts = ask_in_parts(&site, "mutation { a: export b: export }").await;
    assert_eq!((parts.len(), denied(&parts[0])), (1, vec![json!(["b"])]));
}

#[tokio::test]
async fn a_subscription_can_be_denied_at_its_start_in_its_stream_or_in_a_field() {
    let site = serve(layer()).await;
    assert_eq!(
        ask_in_parts(&site, "subscription { guarded }").await,
        [json!({ "data": { "guarded": true } })]
    );
    assert_eq!(
        denied(&ask_in_parts(&site, "subscription { guarded }").await[0]),
        [json!(["guarded"])]
    );

    for (selection, path) in
        [("metered", json!(["metered"])), ("events { wrapped }", json!(["events", "wrapped"]))]
    {
        let parts =
            ask_in_parts(&serve(layer()).await, &format!("subscription {{ {selection} }}")).await;
        assert_eq!(parts.iter().map(denied).collect::<Vec<_>>(), [vec![], vec![path]]);
    }
}

#[tokio::test]
async fn a_web_socket_shares_the_budget_through_its_connection_data() {
    let site = serve(layer()).await;
    let request =
        ClientRequestBuilder::new(format!("ws://{}/socket", site.address()).parse().unwrap())
            .with_sub_protocol("graphql-transport-ws");
    let (mut socket, _) = tokio_tungstenite::connect_async(request).await.unwrap();
    let mut exchange = async |message: Value| -> Value {
        socket.send(message.to_string().into()).await.unwrap();
        serde_json::from_slice(&socket.next().await.unwrap().unwrap().into_data()).unwrap()
    };
    assert_eq!(exchange(json!({ "type": "connection_init" })).await["type"], "connection_ack");

    assert_eq!(ask(&site, "/", "{ plain }").await["data"]["plain"], true);
    let subscribe = json!({ "type": "subscribe", "id": "1", "payload": { "query": "subscription { guarded }" } });
    assert_eq!(denied(&exchange(subscribe).await["payload"]), [json!(["guarded"])]);
}

#[tokio::test]
async fn a_context_in_the_request_data_is_laid_over_the_one_in_scope() {
    let (schema, limiter, outer) =
        (schema(), limiter(), RateContext::new().ip("192.0.2.1").user("outer"));
    let request = |query| Request::new(query).data(RateContext::new().user("ada"));
    let seen = limiter.scope(outer.clone().scope(async {
        let response = schema.execute(request("{ caller }")).await;
        assert_eq!(RateContext::current(), outer);
        response
    }));
    assert_eq!(seen.await.data.to_string(), r#"{caller: "ada at 192.0.2.1"}"#);

    let mut stream = schema.execute_stream(request("subscription { caller }"));
    let seen = outer.scope(stream.next()).await.unwrap();
    assert_eq!(seen.data.to_string(), r#"{caller: "ada at 192.0.2.1"}"#);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn other_refusals_have_codes_of_their_own_and_give_nothing_away() {
    let (unavailable, _redis) = unavailable_limiter();
    let error =
        &ask(&serve(layer().limiter(unavailable)).await, "/", "{ plain }").await["errors"][0];
    assert_eq!(error["message"], "the service is unavailable: retry later");
    assert_eq!(error["extensions"], json!({ "code": "SERVICE_UNAVAILABLE" }));

    let without_context = limiter().scope(schema().execute("{ anyhow }")).await;
    let error = json!(without_context.errors[0]);
    assert_eq!(error["message"], "internal server error");
    assert_eq!(error["extensions"], json!({ "code": "INTERNAL_SERVER_ERROR" }));
}
