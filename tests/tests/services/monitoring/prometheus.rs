//! One `prometheus` process.

use std::fs::File;
use std::net::SocketAddr;
use std::process::{Child, Stdio};

use ratelimit_tests::{Fetch, Port, Site, eventually, program};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{FOLDER, list};

/// A real server on a free loopback port, with the shipped rules. It is killed when dropped.
pub(super) struct Prometheus {
    process: Child,
    site: Site,
    _port: Port,
    _directory: TempDir,
}

impl Prometheus {
    /// Starts a server that scrapes `target` as the job `forge`, and waits until it is ready.
    pub(super) async fn scraping(target: SocketAddr) -> Self {
        let (port, directory) = (Port::reserve(), tempfile::tempdir().unwrap());
        let address = SocketAddr::from(([127, 0, 0, 1], port.number()));
        // JSON is also YAML.
        let configuration = json!({
            "global": { "scrape_interval": "500ms", "evaluation_interval": "500ms" },
            "rule_files": [format!("{FOLDER}/alerts.yml")],
            "scrape_configs": [{ "job_name": "forge", "static_configs": [{ "targets": [target] }] }],
        });
        std::fs::write(directory.path().join("prometheus.yml"), configuration.to_string()).unwrap();
        let log = directory.path().join("log");
        let process = program("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={address}"))
            .current_dir(&directory)
            .stdin(Stdio::null())
            .stderr(File::create(&log).unwrap())
            .spawn()
            .expect("cannot run prometheus: `scripts/install full` installs it");
        let site = Site::at(address);
        let mut server = Self { process, site, _port: port, _directory: directory };
        eventually("Prometheus is ready", async || {
            let has_ended = server.process.try_wait().unwrap().is_some();
            assert!(!has_ended, "Prometheus ended:\n{}", std::fs::read_to_string(&log).unwrap());
            server.site.get("/-/ready").send().await.is_ok_and(|reply| reply.status() == 200)
        })
        .await;
        server
    }

    /// Returns the labels of each series that the query gives now, unless its value is not a number.
    pub(super) async fn query(&self, query: &str) -> Vec<Value> {
        let reply = self.site.post("/api/v1/query").form(&[("query", query)]).fetch().await;
        assert_eq!(reply.status, 200, "{query}: {}", reply.body);
        let reply = reply.json();
        let numbers = list(&reply["data"]["result"]).iter().filter(|row| row["value"][1] != "NaN");
        numbers.map(|row| row["metric"].clone()).collect()
    }

    /// Returns the rules that it has loaded, each with its query and its state.
    pub(super) async fn rules(&self) -> Vec<Value> {
        let reply = self.site.get("/api/v1/rules").fetch().await.json();
        let groups = list(&reply["data"]["groups"]);
        groups.iter().flat_map(|group| list(&group["rules"])).cloned().collect()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
