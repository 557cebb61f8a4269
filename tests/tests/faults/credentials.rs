//! Passwords and tokens that change while calls run.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use ratelimit_core::{Credentials, Limiter, LimiterBuilder, OnStoreFailure, Topology};
use ratelimit_tests::{Cluster, Logs, Redis, eventually};
use tempfile::NamedTempFile;

use crate::drill::LOAD;
use crate::{THREE, admitted, problem, remaining, strict, user};

/// A server whose default user cannot stand in for the limiter's.
fn guarded() -> Redis {
    let redis = Redis::start_with("requirepass admin");
    set_password(&redis, "limiter", "first");
    redis
}

fn set_password(redis: &Redis, name: &str, password: &str) {
    redis.run(&["ACL", "SETUSER", name, "on", "resetpass", &format!(">{password}"), "~*", "+@all"]);
}

fn url(redis: &Redis) -> String {
    redis.url().replace("//", "//limiter@")
}

fn file_of(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn connections_of(redis: &Redis, name: &str) -> usize {
    redis.query::<String>(&["CLIENT", "LIST"]).matches(&format!(" user={name} ")).count()
}

/// Closes the limiter's connection, and waits until it has logged in on a new one.
async fn reconnect(redis: &Redis) {
    assert_eq!(redis.query::<u32>(&["CLIENT", "KILL", "USER", "limiter"]), 1);
    eventually("it has reconnected", async || connections_of(redis, "limiter") == 1).await;
}

/// Keeps calls in flight during `change`. Redis must decide each, and charge it once.
async fn under_load(limiter: &Limiter, change: impl Future<Output = ()>) {
    let (is_over, context) = (AtomicBool::new(false), user("load").project("load"));
    let callers = join_all((0..4).map(|_| async {
        let mut calls = 0;
        while !is_over.load(SeqCst) {
            calls += admitted(limiter, &LOAD, &context, 1).await as u64;
        }
        calls
    }));
    let (calls, ()) = tokio::join!(callers, async {
        change.await;
        is_over.store(true, SeqCst);
    });
    let left = 1_000_000 - calls.iter().sum::<u64>();
    assert_eq!(remaining(limiter, &LOAD, &context).await, [left, left]);
}

#[tokio::test]
async fn a_password_file_may_change_before_the_server_does() {
    let (redis, file, logs) = (guarded(), file_of("first\n"), Logs::capture());
    let builder = LimiterBuilder::from_vars([
        ("RATE_LIMIT_MODE", "redis"),
        ("REDIS_URL", &url(&redis)),
        ("RATE_LIMIT_TIMEOUT", "30s"),
        ("RATE_LIMIT_REDIS_PASSWORD_FILE", file.path().to_str().unwrap()),
    ]);
    let limiter = builder.unwrap().on_store_failure(OnStoreFailure::Deny).build().unwrap();
    assert_eq!(admitted(&limiter, &THREE, &user("ada"), 1).await, 1);
    let is_logged = |words| logs.with(&redis.port().to_string()).concat().contains(words);

    std::fs::write(&file, "hunter2\r\n").unwrap();
    eventually("it is refused", async || is_logged("refuses the new credentials")).await;
    assert_eq!(admitted(&limiter, &THREE, &user("ada"), 1).await, 1);
    reconnect(&redis).await;
    under_load(&limiter, async {
        let refusals = || logs.with(&redis.port().to_string()).concat().matches("refuses").count();
        eventually("it is refused again", async || refusals() == 2).await;
        set_password(&redis, "limiter", "hunter2");
        eventually("it is accepted", async || is_logged("accepted the new credentials")).await;
    })
    .await;
    reconnect(&redis).await;
    assert_eq!(admitted(&limiter, &THREE, &user("ada"), 5).await, 1);
    assert_eq!(logs.with("hunter2"), [""; 0]);
}

#[tokio::test]
async fn a_refused_login_asks_the_provider_at_once() {
    for ending in ["", "?protocol=resp3"] {
        let (redis, token, logs) = (guarded(), Arc::new(Mutex::new("first")), Logs::capture());
        let newest = Arc::clone(&token);
        let limiter = strict(&(url(&redis) + ending)).credentials(move || {
            std::future::ready(Ok::<_, String>(Credentials::new(*newest.lock().unwrap())))
        });
        let limiter = limiter.build().unwrap();
        assert_eq!(admitted(&limiter, &THREE, &user("ada"), 1).await, 1);

        set_password(&redis, "limiter", "second");
        *token.lock().unwrap() = "second";
        reconnect(&redis).await;
        assert_eq!(admitted(&limiter, &THREE, &user("ada"), 5).await, 2);
        assert_eq!(logs.with(&format!("127.0.0.1:{}", redis.port())), [""; 0]);
    }
}

/// Deleting a user closes its connections, as a hosted service does when their token expires.
#[tokio::test]
async fn every_connection_to_a_cluster_logs_in_again_before_its_token_expires() {
    let (cluster, generation) = (Cluster::start(), Arc::new(AtomicUsize::new(0)));
    let name = |generation| format!("token{generation}");
    for (node, generation) in cluster.nodes.iter().flat_map(|node| (0..3).map(move |n| (node, n))) {
        set_password(node, &name(generation), "signed");
    }
    let newest = Arc::clone(&generation);
    let limiter = strict(&cluster.url()).topology(Topology::Cluster).credentials(move || {
        let credentials = Credentials::new("signed").user(name(newest.load(SeqCst)));
        async move {
            tokio::time::sleep(Duration::from_millis(20)).await;
            Ok::<_, String>(credentials.expires_in(Duration::from_secs(2)))
        }
    });
    let limiter = limiter.build().unwrap();
    assert!(limiter.health().await.is_healthy());
    under_load(&limiter, async {
        for old in 0..2 {
            generation.store(old + 1, SeqCst);
            for node in &cluster.nodes {
                eventually("the old token is unused", async || {
                    connections_of(node, &name(old)) == 0
                })
                .await;
                assert!(connections_of(node, &name(old + 1)) > 0);
                node.run(&["ACL", "DELUSER", &name(old)]);
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_provider_that_fails_or_panics_leaves_the_last_token_in_use() {
    let (redis, asked, logs) = (guarded(), Arc::new(AtomicUsize::new(0)), Logs::capture());
    let count = Arc::clone(&asked);
    let limiter = strict(&url(&redis)).credentials(move || {
        std::future::ready(match count.fetch_add(1, SeqCst) {
            0 => Ok(Credentials::new("first").expires_in(Duration::ZERO)),
            2 => panic!("a bug in the provider"),
            _ => Err("the vault is sealed"),
        })
    });
    let limiter = limiter.build().unwrap();
    under_load(&limiter, async {
        eventually("it is asked after its panic", async || asked.load(SeqCst) > 3).await;
    })
    .await;
    reconnect(&redis).await;
    assert_eq!(admitted(&limiter, &THREE, &user("ada"), 5).await, 3);
    assert_eq!(logs.with("the vault is sealed").len(), 1);

    drop(limiter);
    eventually("the provider is dropped", async || Arc::strong_count(&asked) == 1).await;
}

#[tokio::test]
async fn a_provider_that_has_never_answered_is_named_as_the_cause() {
    let redis = guarded();
    let failing = strict(&url(&redis)).credentials(|| async { Err("no role is attached") });
    let message = problem(&failing.build().unwrap()).await;
    assert!(message.contains("the credentials provider failed: no role is attached"), "{message}");

    let silent = Limiter::builder().redis(url(&redis));
    let silent = silent.credentials(std::future::pending::<Result<_, String>>).build().unwrap();
    eventually("it is named", async || problem(&silent).await.contains("provider")).await;
}

#[test]
fn a_bad_password_file_or_a_second_password_refuses_start_up() {
    let refusal = |url, path: &std::path::Path| {
        let message = strict(url).password_file(path).build().unwrap_err().to_string();
        assert!(!message.contains("hunter2"), "{message}");
        message
    };
    let url = "redis://127.0.0.1:1";
    assert!(refusal(url, "hunter2".as_ref()).starts_with("password_file: cannot read it"));
    for text in ["", "\n", "user\nhunter2\n", &"x".repeat(70_000)] {
        assert!(refusal(url, file_of(text).path()).contains("only the password, on one line"));
    }
    assert_eq!(
        refusal("redis://:hunter2@127.0.0.1:1", file_of("hunter2").path()),
        "the Redis URL: it has a password, and so does the password file: keep one"
    );
}

#[tokio::test]
async fn a_password_file_may_be_written_on_windows() {
    let (redis, file) = (guarded(), file_of("\u{feff}first\r\n"));
    let limiter = strict(&url(&redis)).password_file(file.path()).build().unwrap();
    assert_eq!(admitted(&limiter, &THREE, &user("ada"), 5).await, 3);
}

/// Newer servers drop the reply to a refused `AUTH` that follows other commands.
#[tokio::test]
async fn a_refused_password_is_never_sent_among_the_calls() {
    let (redis, file, logs) = (guarded(), file_of("first"), Logs::capture());
    let limiter = strict(&url(&redis)).password_file(file.path()).build().unwrap();
    assert_eq!(admitted(&limiter, &THREE, &user("ada"), 1).await, 1);
    std::fs::write(&file, "wrong").unwrap();
    eventually("the refusal is logged", async || {
        logs.with(&redis.port().to_string()).concat().contains("refuses the new credentials")
    })
    .await;
    let clients = redis.query::<String>(&["CLIENT", "LIST"]);
    let ours = clients.lines().find(|line| line.contains(" user=limiter ")).unwrap();
    assert!(!ours.contains(" cmd=auth "), "{ours}");
}
