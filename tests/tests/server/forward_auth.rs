//! Forward auth, asked as a gateway would.

use ratelimit_tests::{Fetch, Replica};
use reqwest::header::HeaderValue;
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{CHAT, TOKEN, mistakes, server, used};

const FILE: &str = r#"
optional = ["user"]
headers = { user = "X-User", project = "X-Project" }
secret_headers = { key = "X-Api-Key" }

[[policy]]
name = "login"
limits = [{ per = "client_id", window = "1m", number = 2 }]

[[policy]]
name = "export"
limits = [{ per = "project", window = "1m", number = 1 }]

[[policy]]
name = "api"
limits = [{ per = "key", window = "1m", number = 5 }]

[[policy]]
name = "errors"
count = "errors"
limits = [{ per = "ip", window = "1m", number = 5 }]

[[policy]]
name = "slots"
limits = [{ per = "ip", kind = "concurrent", number = 5 }]

[[policy]]
name = "credit"
limits = [{ per = "user", kind = "fixed", window = "forever", number = 5 }]
"#;

fn ask(replica: &Replica, path: &str) -> RequestBuilder {
    replica.site().get(path).on_behalf_of("203.0.113.9")
}

#[tokio::test]
async fn any_method_gets_a_200_and_then_the_refusal() {
    let replica = server(FILE).start();
    for (method, status) in [(Method::PUT, 200), (Method::HEAD, 200), (Method::POST, 429)] {
        let reply = replica
            .site()
            .request(method, "/v1/auth/login")
            .on_behalf_of("203.0.113.9")
            .fetch()
            .await;
        assert_eq!((reply.status, reply.header("retry-after").is_some()), (status, status == 429));
        assert!(reply.header("ratelimit").is_some());
    }
    let page = ask(&replica, "/v1/auth/login").header("accept", "text/html").fetch().await;
    assert!(page.status == 429 && page.body.contains("<title>"), "{page:?}");
    // A gRPC refusal has the status 200, which a gateway takes for leave to pass.
    assert_eq!(
        ask(&replica, "/v1/auth/login")
            .header("content-type", "application/grpc")
            .fetch()
            .await
            .status,
        429
    );

    let nginx = ask(&replica, "/v1/nginx/login").fetch().await;
    assert_eq!((nginx.status, nginx.header("x-ratelimit-status")), (403, Some("429")));
    assert!(nginx.header("retry-after").is_some());
    assert_eq!(ask(&replica, "/v1/nginx/login").header("x-user", "ada").fetch().await.status, 200);
}

#[tokio::test]
async fn several_policies_apply_in_turn() {
    let replica = server(FILE).start();
    assert_eq!(
        ask(&replica, "/v1/auth/login,export,login").header("x-project", "7").statuses(2).await,
        [200, 429]
    );
    assert_eq!(used(&replica, "login", json!({ "ip": "203.0.113.9" })).await, [2]);
}

#[tokio::test]
async fn the_address_is_the_last_outside_the_trusted_networks() {
    let replica = server(FILE).env("RATE_LIMIT_TRUSTED_PROXY_CIDRS", "10.0.0.0/8").start();
    for list in ["192.0.2.1, 198.51.100.7", "junk, ::ffff:198.51.100.7, 10.0.0.2"] {
        replica.site().get("/v1/auth/login").on_behalf_of(list).fetch().await;
    }
    assert_eq!(used(&replica, "login", json!({ "ip": "198.51.100.7" })).await, [2]);
    assert_eq!(
        replica.site().get("/v1/auth/login").fetch().await.status,
        500,
        "the gateway's own is not used"
    );
    assert_eq!(
        replica.site().get("/v1/auth/login").on_behalf_of("192.0.2.1, junk").fetch().await.status,
        500
    );
}

#[tokio::test]
async fn a_secret_is_its_digest_however_it_is_spelt_and_any_bytes_are_a_value() {
    let replica = server(FILE).start();
    for key in ["sk-1", "Bearer sk-1", "bearer   sk-1"] {
        ask(&replica, "/v1/auth/api").header("x-api-key", key).fetch().await;
    }
    assert_eq!(
        used(&replica, "api", json!({ "key": hex::encode(Sha256::digest("sk-1")) })).await,
        [3]
    );
    for latin_1 in [b"Jos\xe9", b"Jos\xe8"] {
        let user = HeaderValue::from_bytes(latin_1).unwrap();
        let login = ask(&replica, "/v1/auth/login").header("x-user", user);
        assert_eq!(login.statuses(3).await, [200, 200, 429]);
    }
}

#[tokio::test]
async fn a_mistake_refuses_charges_nothing_and_is_told_only_to_the_log() {
    let replica = server([FILE, CHAT].concat()).args(&["--meter", "-"]).start();
    for prefix in ["auth", "nginx"] {
        let ask =
            |names: &str| ask(&replica, &format!("/v1/{prefix}/{names}")).header("x-user", "ada");
        let requests =
            ["login,exprot", "login,", "export", "errors", "slots", "credit", "chat", "%1b[2J%0a"]
                .map(ask);
        let more = [
            ask("login").header("x-user", "bob"),
            ask("export").header("x-project", ""),
            ask("api").header("x-api-key", "Bearer"),
            ask(&["login"; 17].join(",")),
        ];
        for request in requests.into_iter().chain(more) {
            let reply = request.fetch().await;
            let expected = if prefix == "auth" { (500, None) } else { (403, Some("500")) };
            assert_eq!((reply.status, reply.header("x-ratelimit-status")), expected, "{reply:?}");
            assert!(reply.body.contains("its log says why"));
        }
    }
    assert_eq!(used(&replica, "login", json!({ "user": "ada" })).await, [0]);
    assert_eq!(
        [
            mistakes(&replica, "policy").await,
            mistakes(&replica, "field").await,
            mistakes(&replica, "invalid").await
        ],
        [6, 8, 8]
    );
    let log = replica.log();
    for line in
        ["no policy \"exprot\"", "needs the field `project`", "`errors`, which uses `count`"]
    {
        assert!(log.contains(line) && !log.contains('\x1b'), "{line}: {log}");
    }
    for path in ["/", "/v1/auth", "/v1/auth/", "/v1/auth/login/more", "/v1/Auth/login"] {
        assert_eq!(ask(&replica, path).fetch().await.status, 404, "{path}");
    }
}

#[tokio::test]
async fn the_token_is_in_its_own_header_or_the_query_and_never_the_clients() {
    let replica = server(FILE.replace("number = 2", "number = 9")).tokens(TOKEN).start();
    let login = |query: &str| ask(&replica, &format!("/v1/auth/login{query}"));
    for (request, status) in [
        (login(""), 401),
        (login("").bearer_auth(TOKEN), 401),
        (login("?token=").header("x-ratelimit-token", ""), 401),
        (login("?token=wrong").header("x-ratelimit-token", TOKEN), 200),
        (login(&format!("?a=b&token={TOKEN}")).header("x-ratelimit-token", "the client's"), 200),
        (login("?token=7f3a%2Bc%2F9%3De1"), 200),
    ] {
        assert_eq!(request.fetch().await.status, status);
    }
    assert_eq!(ask(&replica, "/v1/nginx/login").fetch().await.status, 403);
}
