//! Envoy's Redis proxy.

use std::net::TcpStream;
use std::process::{Child, Stdio};

use serde_json::json;

use crate::patience::block_until;
use crate::{Port, Redis, program};

/// A real Envoy before some servers, on a free loopback port. It is killed when dropped.
#[derive(Debug)]
pub struct EnvoyProxy {
    process: Child,
    port: Port,
}

impl EnvoyProxy {
    /// Starts one that spreads keys over these servers by their hash tags.
    pub fn start(servers: &[Redis]) -> Self {
        let port = Port::reserve();
        let at = |port| json!({ "socket_address": { "address": "127.0.0.1", "port_value": port } });
        let endpoint = |server: &Redis| json!({ "endpoint": { "address": at(server.port()) } });
        let endpoints: Vec<_> = servers.iter().map(endpoint).collect();
        let filter = json!({ "name": "redis", "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy",
            "stat_prefix": "redis",
            "settings": { "op_timeout": "30s", "enable_hashtagging": true },
            "prefix_routes": { "catch_all_route": { "cluster": "servers" } },
        }});
        let configuration = json!({ "static_resources": {
            "listeners": [{ "address": at(port.number()), "filter_chains": [{ "filters": [filter] }] }],
            "clusters": [{
                "name": "servers",
                "lb_policy": "MAGLEV",
                "load_assignment": { "cluster_name": "servers", "endpoints": [{ "lb_endpoints": endpoints }] },
            }],
        }});
        let mut process = program("envoy")
            .args(["--disable-hot-restart", "--concurrency", "1", "--log-level", "error"])
            .args(["--config-yaml", &configuration.to_string()])
            .stdin(Stdio::null())
            .spawn()
            .unwrap_or_else(|error| {
                panic!("cannot run envoy: {error}: `scripts/install full` installs it")
            });
        block_until("Envoy has started", || {
            assert!(process.try_wait().unwrap().is_none(), "Envoy did not start");
            TcpStream::connect(("127.0.0.1", port.number())).is_ok()
        });
        Self { process, port }
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port.number())
    }
}

impl Drop for EnvoyProxy {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
