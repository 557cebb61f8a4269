//! The options in a URL, each of which is honoured or refused.

use ratelimit_core::Topology;
use ratelimit_tests::{Redis, eventually};

use crate::{THREE, admitted, problem, strict, user};

#[track_caller]
fn assert_refused(url: &str, topology: Topology, words: &str) {
    let message = strict(url).topology(topology).build().unwrap_err().to_string();
    assert!(message.contains(words) && !message.contains("hunter"), "{url}: {message}");
}

#[tokio::test]
async fn the_option_db_selects_the_database() {
    let redis = Redis::start();
    for (ending, database) in [("?db=3", "db3"), ("/4?db=4", "db4"), ("/?ssl=false&db=5", "db5")] {
        let limiter = strict(&format!("{}{ending}", redis.url())).build().unwrap();
        assert_eq!(admitted(&limiter, &THREE, &user("ada"), 5).await, 3);
        let has_both = async || redis.info(database).starts_with("keys=4,");
        eventually("it has the counter, and the three keys of the fleet", has_both).await;
    }
    assert_eq!(redis.keys().len(), 0);
}

#[tokio::test]
async fn a_user_with_no_password_is_not_taken_for_the_default_user() {
    let redis = Redis::start_with("requirepass admin\nuser open on nopass ~* +@all");
    let as_user = |name| strict(&redis.url().replace("//", &format!("//{name}@"))).build().unwrap();
    assert_eq!(admitted(&as_user("open"), &THREE, &user("ada"), 5).await, 3);
    assert!(problem(&as_user("nobody")).await.contains("WRONGPASS"));
}

#[test]
fn an_option_that_cannot_be_honoured_is_refused_with_the_right_spelling() {
    for (url, words) in [
        ("redis://:hunter2@127.0.0.1:1/0?ssl=true", "`ssl` cannot be honoured: for TLS, start"),
        ("redis://:hunter2@127.0.0.1:1?TLS", "`rediss://`"),
        ("redis://:hunter2@127.0.0.1:1?ssl_cert_reqs=required", "`rediss://`"),
        ("redis://:hunter2@localhost,ssl=true", "`rediss://`"),
        ("rediss://127.0.0.1:1?ssl=false", "always means TLS"),
        ("rediss://127.0.0.1:1?ssl_cert_reqs=none", "always verified"),
        ("rediss://127.0.0.1:1/#insecure", "always verified"),
        ("rediss://127.0.0.1:1?ssl_ca_certs=/ca.pem", "set RATE_LIMIT_REDIS_CA_FILE"),
        ("rediss://127.0.0.1:1?ssl_keyfile=/key.pem", "RATE_LIMIT_REDIS_KEY_FILE"),
        ("redis://127.0.0.1:1?password=hunter2", "before the host"),
        ("redis://127.0.0.1:1?database=2", "write `db`"),
        ("redis://127.0.0.1:1/1?db=2", "different databases"),
        ("redis://127.0.0.1:1?db=1&db=2", "only once"),
        ("redis://127.0.0.1:1?db=-1", "not a database's number"),
        ("redis://127.0.0.1:1/-1", "not a database's number"),
        ("redis://127.0.0.1:1?protocol=RESP3", "`protocol=resp3`"),
        ("redis://127.0.0.1:1?Protocol=3", "write `protocol`"),
        ("redis://127.0.0.1:1?socket_timeout=5", "RATE_LIMIT_TIMEOUT"),
        ("redis://127.0.0.1:1?sentinelMasterId=main", "RATE_LIMIT_REDIS_TOPOLOGY"),
        ("redis://127.0.0.1:1?pool_size=5", "`pool_size` cannot be honoured: leave it out"),
        ("unix:///socket?password=hunter2", "pass=password"),
        ("unix://:hunter2@localhost/socket", "pass=password"),
        ("redis://?hunter2&x@127.0.0.1:1", "option 1"),
        ("unix:///socket?pass=a&hunter2", "option 2"),
    ] {
        assert_refused(url, Topology::Single, words);
    }
}

#[test]
fn the_urls_of_a_list_must_agree() {
    for (urls, words) in [
        ("rediss://:hunter2@127.0.0.1:1,redis://127.0.0.1:2", "in the clear"),
        ("redis://:hunter2@127.0.0.1:1,rediss://127.0.0.1:2", "in the clear"),
        ("rediss://:hunter2@127.0.0.1:1,unix:///socket", "in the clear"),
        ("redis://127.0.0.1:1,redis://:hunter2@127.0.0.1:2", "1 and 2 differ in their password"),
        ("redis://a@127.0.0.1:1,redis://b@127.0.0.1:2", "their user"),
        ("redis://127.0.0.1:1,redis://127.0.0.1:2/3", "their database"),
        ("redis://user:1?hunter2,x@127.0.0.1:1", "option 1"),
    ] {
        assert_refused(urls, Topology::Cluster, words);
        assert_refused(urls, Topology::Sentinel("main".into()), words);
    }
    let repeated = "redis://a:b@127.0.0.1:1,redis://a:b@127.0.0.1:2,redis://127.0.0.1:3";
    assert!(strict(repeated).topology(Topology::Cluster).build().is_ok());
}
