//! Clusters and proxies behind the topology `single`, and servers that refuse `TIME`.

use std::time::Duration;

use futures_util::future::join_all;
use ratelimit_core::{Limiter, ManualClock, Policy, RateContext, Topology, policy};
use ratelimit_tests::{Cluster, Logs, Redis, Twemproxy, eventually, one_shard_cluster};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::{THREE, admitted, problem, remaining, strict, user};

static BY_ORG: Policy =
    policy!(name = "api", window = "1h", per(org) = 5, per(org, user) = 2, partition_by = org);
/// Its first key is the user's, and so differs between calls that share the other counter.
static SHARED: Policy = policy!(name = "shared", window = "1h", per_user = 9, per(zone) = 60);
static JOBS: Policy = policy!(
    name = "jobs",
    per(org, user) = sliding(100, "1h"),
    per(org) = concurrent(2),
    partition_by = org
);

fn member(org: u32, name: u32) -> RateContext {
    RateContext::new().with("org", org).with("zone", 1).user(name)
}

/// Makes calls of many hash tags at once. A limiter that is new sends them as its first batch.
async fn limits_are_exact(limiters: &[Limiter]) {
    let calls = (0..200).map(async |call: u32| {
        let (limiter, context) =
            (&limiters[call as usize % limiters.len()], member(call % 20, call));
        tokio::join!(
            admitted(limiter, &BY_ORG, &context, 1),
            admitted(limiter, &SHARED, &context, 1)
        )
    });
    let (by_org, shared): (Vec<_>, Vec<_>) = join_all(calls).await.into_iter().unzip();
    assert_eq!((by_org.iter().sum::<usize>(), shared.iter().sum::<usize>()), (100, 60));
}

async fn everything_is_exact(url: &str, servers: &[Redis]) {
    let clock = ManualClock::new();
    let limiters = [(); 2].map(|()| strict(url).clock(&clock).client_time(true).build().unwrap());
    limits_are_exact(&limiters).await;
    let [here, there] = &limiters;
    let callers: Vec<_> = (0..40).map(|name| member(name / 2, name)).collect();
    let held = join_all(callers.iter().map(|caller| here.check(&JOBS, caller))).await;

    // A renewal names only the slots' key, and together the two steps outlast a lease.
    let leases = || {
        let of = |server: &Redis| {
            let keys = server.keys().into_iter().filter(|key| key.contains("}:c:"));
            keys.map(|key| server.query::<Vec<u8>>(&["GET", &key])).collect::<Vec<_>>()
        };
        servers.iter().flat_map(of).collect::<Vec<_>>()
    };
    for _ in 0..2 {
        let old = leases();
        assert_eq!(old.len(), 20);
        clock.advance(Duration::from_secs(20));
        eventually("all are renewed", async || leases().iter().all(|new| !old.contains(new))).await;
    }
    for caller in &callers {
        assert_eq!(admitted(there, &JOBS, caller, 1).await, 0);
    }

    join_all(held.into_iter().map(|permit| permit.unwrap().settle(7))).await;
    here.flush().await.unwrap();
    for caller in &callers {
        let mut left = remaining(there, &JOBS, caller).await;
        left.sort_unstable();
        assert_eq!(left, [2, 93]);
    }
    for server in servers {
        let keys = server.keys();
        let tags = |part: &str| {
            let tags = keys.iter().filter_map(|key| Some(key.split_once(part)?.0));
            tags.filter(|tag| tag.contains("jobs")).collect::<std::collections::BTreeSet<_>>()
        };
        assert!(!tags("}:m:").is_empty());
        assert_eq!(tags("}:m:"), tags("}:s1h:"), "markers are beside their counters");
    }
    assert!(here.health().await.is_healthy());
}

#[tokio::test]
async fn a_cluster_of_one_shard_is_exact() {
    let node = one_shard_cluster();
    everything_is_exact(&node.url(), std::slice::from_ref(&node)).await;
}

#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
async fn twemproxy_is_exact_and_the_log_asks_for_a_missing_hash_tag() {
    let logs = Logs::capture();
    for has_hash_tag in [true, false] {
        let proxy = Twemproxy::start(has_hash_tag);
        everything_is_exact(&proxy.url(), &proxy.shards).await;
        let lines = logs.with(&format!("127.0.0.1:{}", proxy.port()));
        let advised = lines.iter().filter(|line| line.contains("set `hash_tag: \"{}\"`")).count();
        assert_eq!(advised, if has_hash_tag { 0 } else { 2 }, "{lines:?}");
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
async fn a_dead_server_behind_twemproxy_costs_only_its_own_policies() {
    // In one of the rounds, the dead server has the probe's key.
    for dead in 0..2 {
        let mut proxy = Twemproxy::start(true);
        let old = strict(&proxy.url()).build().unwrap();
        for org in 0..40 {
            admitted(&old, &BY_ORG, &member(org, 0), 1).await;
        }
        let kept = proxy.shards[1 - dead].keys().len() / 2;
        assert!((1..40).contains(&kept));
        proxy.shards[dead].kill();

        let new = strict(&proxy.url()).build().unwrap();
        for (name, limiter) in [(1, &old), (2, &new), (3, &old), (4, &new)] {
            let mut served = 0;
            for org in 0..40 {
                match limiter.check(&BY_ORG, &member(org, name)).await {
                    Ok(_) => served += 1,
                    Err(error) => assert!(error.is_unavailable(), "{error}"),
                }
            }
            assert_eq!(served, kept, "server {dead}, round {name}");
        }
        proxy.shards[1 - dead].kill();
        assert!(!new.health().await.is_healthy());
    }
}

#[tokio::test]
async fn a_plain_server_takes_many_hash_tags_in_one_script_call() {
    let redis = Redis::start();
    let limiter = strict(&redis.url()).build().unwrap();
    let calls = (0..2000).map(async |org| admitted(&limiter, &BY_ORG, &member(org, 1), 1).await);
    assert_eq!(join_all(calls).await.iter().sum::<usize>(), 2000);
    assert!(redis.script_calls() < 1000, "{}", redis.script_calls());
}

/// Returns a URL whose one connection leads to whichever port was last sent, and never closes.
async fn switchable(port: u16) -> (String, watch::Sender<u16>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let (switch, mut target) = watch::channel(port);
    tokio::spawn(async move {
        let (mut client, _) = listener.accept().await.unwrap();
        loop {
            let port = *target.borrow_and_update();
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            let (mut request, mut reply) = (vec![0; 1 << 20], vec![0; 1 << 20]);
            loop {
                // Once it is told to switch, it takes no request, and passes on the replies that are due.
                let is_leaving = *target.borrow() != port;
                tokio::select! {
                    biased;
                    Ok(()) = target.changed() => {}
                    Ok(size @ 1..) = server.read(&mut reply) => drop(client.write_all(&reply[..size]).await),
                    Ok(size @ 1..) = client.read(&mut request), if !is_leaving => {
                        _ = server.write_all(&request[..size]).await;
                    }
                    () = tokio::time::sleep(std::time::Duration::from_millis(500)), if is_leaving => break,
                    else => return,
                }
            }
        }
    });
    (url, switch)
}

#[tokio::test]
async fn a_server_that_becomes_a_cluster_degrades_no_call() {
    let (plain, node) = (Redis::start(), one_shard_cluster());
    let (url, switch) = switchable(plain.port()).await;
    let limiter = strict(&url).build().unwrap();
    admitted(&limiter, &THREE, &user("ada"), 1).await;
    switch.send(node.port()).unwrap();
    limits_are_exact(&[limiter]).await;
    assert_ne!(node.info("errorstat_CROSSSLOT"), "");
}

#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
async fn a_proxy_that_gains_a_server_is_noticed() {
    let (logs, plain, proxy) = (Logs::capture(), Redis::start(), Twemproxy::start(false));
    let (url, switch) = switchable(plain.port()).await;
    let limiter = strict(&url).build().unwrap();
    admitted(&limiter, &THREE, &user("ada"), 1).await;
    switch.send(proxy.port()).unwrap();
    eventually("the proxy is noticed", async || {
        remaining(&limiter, &THREE, &user("ada")).await;
        logs.with(url.trim_start_matches("redis://")).concat().contains("hash_tag")
    })
    .await;
    limits_are_exact(&[limiter]).await;
}

#[tokio::test]
async fn the_log_names_the_topology_for_a_cluster_of_several_shards() {
    let cluster = Cluster::start();
    let policy = policy!(name = "misjudged", per(org) = sliding(5, "1h"), partition_by = org);
    for node in &cluster.nodes {
        let logs = Logs::capture();
        let limiter =
            Limiter::builder().redis(node.url()).timeout(crate::GENEROUS).build().unwrap();
        join_all((0..20).map(async |org| limiter.check(&policy, &member(org, 1)).await)).await;
        assert!(logs.with("misjudged").concat().contains("RATE_LIMIT_REDIS_TOPOLOGY"));
    }
}

#[tokio::test]
async fn a_refusal_of_time_gets_its_remedy_in_the_log_and_the_health() {
    const REMEDY: &str =
        "it refuses TIME: set RATE_LIMIT_REDIS_CLOCK to `client`, or grant `+time`";
    let logs = Logs::capture();
    for configuration in [
        "user default on nopass ~* +@all -time",
        "rename-command TIME \"\"",
        "rename-command TIME CLOCK",
    ] {
        let redis = Redis::start_with(configuration);
        let problem = problem(&strict(&redis.url()).build().unwrap()).await;
        assert!(problem.contains(REMEDY), "{problem}");
        assert!(logs.with(&format!("127.0.0.1:{}", redis.port())).concat().contains(REMEDY));
        let limiter = strict(&redis.url()).client_time(true).build().unwrap();
        assert_eq!(admitted(&limiter, &THREE, &user("ada"), 5).await, 3);
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
async fn a_connection_that_is_turned_away_names_the_setting() {
    let (proxy, node, plain) = (Twemproxy::start(true), one_shard_cluster(), Redis::start());
    let guarded = Redis::start_with("requirepass secret");
    for (url, topology, words) in [
        (proxy.url() + "/1", Topology::Single, "leave the database out"),
        (proxy.url() + "?protocol=resp3", Topology::Single, "leave `protocol` out"),
        (proxy.url().replace("//", "//default:secret@"), Topology::Single, "leave the user out"),
        (plain.url() + "/99", Topology::Single, "RATE_LIMIT_PREFIX"),
        (node.url() + "/99", Topology::Cluster, "RATE_LIMIT_PREFIX"),
        (guarded.url() + "/1", Topology::Single, "put a password in REDIS_URL"),
        (plain.url(), Topology::Cluster, "RATE_LIMIT_REDIS_TOPOLOGY to `single`"),
        (plain.url(), Topology::Sentinel("main".into()), "list the sentinels"),
    ] {
        let message = problem(&strict(&url).topology(topology).build().unwrap()).await;
        assert!(message.contains(words), "{url}: {message}");
    }
}
