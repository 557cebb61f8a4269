//! `ratelimit-server`, as its users run it.

mod clients;
mod envoy;
mod files;
mod fleet;
mod forward_auth;
mod gateways;
mod json;
mod lifecycle;
mod limits;

use ratelimit_tests::{Replica, ReplicaBuilder};
use serde_json::{Value, json};

const TOKEN: &str = "7f3a+c/9=e1";

const EXPORT: &str = r#"
[[policy]]
name = "export"
limits = [{ per = "project", window = "5m", number = 10 }, { per = "client_id", window = "5m", number = 5 }]
"#;

const CHAT: &str = r#"
[[policy]]
name = "chat"
metered = true
limits = [
  { per = "org", window = "1h", number = 1_000, name = "tokens", cost = "$estimate" },
  { per = "org", kind = "calendar", window = "month", number = "$cents", soft = "$overage", name = "spend", cost = 2 },
  { per = "org", kind = "concurrent", number = 1, name = "streams" },
]
"#;

fn server(policies: impl AsRef<[u8]>) -> ReplicaBuilder {
    ReplicaBuilder::new(env!("CARGO_BIN_EXE_server-under-test"), policies)
}

fn export(user: &str) -> Value {
    json!({ "policy": "export", "context": { "user": user, "project": 7 } })
}

fn org() -> Value {
    json!({ "org": 7, "estimate": 400, "cents": 10, "overage": true })
}

/// Returns what each limit of a policy has used, from a replica that needs no token.
async fn used(replica: &Replica, policy: &str, context: Value) -> Vec<u64> {
    let usage = replica.call("peek", json!({ "policy": policy, "context": context })).await;
    usage["limits"]
        .as_array()
        .unwrap()
        .iter()
        .map(|limit| limit["used"].as_u64().unwrap())
        .collect()
}

/// Returns the sum of `tokens` in the events that a replica has printed.
fn billed_tokens(replica: &Replica) -> i64 {
    let tokens = |line: &str| line.parse::<Value>().unwrap()["costs"]["tokens"].as_i64();
    replica.output().lines().filter_map(tokens).sum()
}

/// Returns how many mistakes of this cause a replica has counted.
async fn mistakes(replica: &Replica, cause: &str) -> u64 {
    let (lines, label) = (replica.metrics().await, format!("cause=\"{cause}\""));
    let lines = lines
        .iter()
        .filter(|line| line.starts_with("ratelimit_server_mistakes") && line.contains(&label));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

/// Returns the first block in this language after a heading of the manual.
fn manual(page: &str, heading: &str, language: &str) -> String {
    let page =
        std::fs::read_to_string(format!("{}/../{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let (_, section) = page.split_once(&format!("# {heading}\n")).unwrap();
    let (_, block) = section.split_once(&format!("```{language}\n")).unwrap();
    block.split_once("```").unwrap().0.into()
}
