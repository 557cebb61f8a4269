//! Every command on every way of reaching Redis.

use ratelimit_core::{RateContext, policy};
use ratelimit_tests::{Cluster, Redis, Sentinels, eventually};

use super::{Tool, charge};

async fn every_command_works(tool: &Tool) {
    let service = tool.service();
    let policy = policy!(name = "runs", window = "1h", per(org, user) = 1, partition_by = org);
    let caller = |user: &str, org: u32| RateContext::new().user(user).with("org", org);
    for org in 0..12 {
        charge(&service, &policy, &caller("ada", org), 1).await;
        charge(&service, &policy, &caller("bob", org), 1).await;
    }
    tool.run("check").assert(0, &["it ran the service's script", "0 problems"]);
    tool.run("top").assert(0, &["24 counters in use"]);
    tool.run("status --user ada").assert(1, &["Blocked for"]);
    tool.run("reset --user ada").assert(0, &["Cleared 12 counters"]);
    for org in 0..12 {
        assert!(service.check(&policy, &caller("ada", org)).await.is_ok());
        assert!(service.check(&policy, &caller("bob", org)).await.unwrap_err().is_limited());
    }

    tool.published("runs").await;
    let (id, bob) = (tool.set("--user bob --mode block --for 1h"), caller("bob", 0));
    let is_blocked = async || service.peek(&policy, &bob).await.unwrap().is_blocked();
    eventually("the service blocks the caller", is_blocked).await;
    tool.run(&format!("unset {id}")).assert(0, &["Unset"]);
    eventually("the block is gone", async || !is_blocked().await).await;
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn one_server_with_a_password_and_a_database() {
    let redis = Redis::start_with("requirepass p@ss");
    every_command_works(&Tool::on(&(redis.url().replace("//", "//:p%40ss@") + "/3"))).await;
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_unix_socket_on_the_clients_clock() {
    let redis = Redis::start_with("rename-command TIME \"\"");
    let tool = Tool::on(&format!("unix://{}", redis.socket().display()));
    tool.run("check").assert(1, &["it refuses TIME: set RATE_LIMIT_REDIS_CLOCK to `client`"]);
    every_command_works(&tool.with("RATE_LIMIT_REDIS_CLOCK", "client")).await;
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn tls_with_a_private_authority() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str, pem: String| {
        let path = directory.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.display().to_string()
    };
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (certificate, key) =
        (file("cert", issued.cert.pem()), file("key", issued.signing_key.serialize_pem()));
    let redis = Redis::start_with(&format!(
        "port 0\ntls-port $PORT\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-auth-clients no"
    ));
    let tool = Tool::on(&redis.url().replace("redis:", "rediss:"));
    tool.run("top").assert(3, &["certificate"]);
    every_command_works(&tool.with("RATE_LIMIT_REDIS_CA_FILE", &certificate)).await;
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn sentinels_of_which_one_is_frozen() {
    let deployment = Sentinels::start_with("");
    let named = |name| Tool::on(&deployment.url()).with("RATE_LIMIT_REDIS_TOPOLOGY", name);
    named("sentinel:mian").run("check").assert(1, &["the sentinels know no master of that name"]);
    Tool::on(&deployment.replica.url()).run("check").assert(1, &["READONLY"]);
    deployment.sentinels[0].freeze();
    every_command_works(&named("sentinel:main")).await;
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_cluster_whole_and_with_a_node_down() {
    let mut cluster = Cluster::start();
    let tool = Tool::on(&cluster.url()).with("RATE_LIMIT_REDIS_TOPOLOGY", "cluster");
    every_command_works(&tool).await;
    assert!(cluster.nodes.iter().all(|node| !node.keys().is_empty()));

    let misjudged = Tool::on(&cluster.nodes[0].url());
    misjudged.run("top").assert(3, &["set RATE_LIMIT_REDIS_TOPOLOGY to `cluster`"]);

    let lost = cluster.nodes[0].keys().len();
    cluster.nodes[0].kill();
    let failure = format!("Redis at 127.0.0.1:{}", cluster.nodes[0].port());
    tool.run("status --user ada").assert(3, &["the answer is partial", &failure]);
    let top = tool.json("top");
    assert!(top["complete"] == false && top["total"] == 24 - lost, "{top}");
    tool.run("check").assert(1, &[&failure, "it ran the service's script", "1 problem,"]);
}
