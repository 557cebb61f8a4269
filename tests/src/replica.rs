//! `ratelimit-server`, as a process.

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::patience::block_until;
use crate::{Fetch, Reply, Site};

/// What a replica is to be started with.
#[derive(Debug)]
#[must_use]
pub struct ReplicaBuilder {
    command: Command,
    home: TempDir,
    listen: &'static str,
}

/// A replica on a free loopback port, with a directory of its own. It is killed when dropped.
#[derive(Debug)]
pub struct Replica {
    process: Child,
    home: TempDir,
    address: Option<SocketAddr>,
}

impl ReplicaBuilder {
    /// `program` is `env!("CARGO_BIN_EXE_server-under-test")`. It gets no variables but those that are added.
    pub fn new(program: &str, policies: impl AsRef<[u8]>) -> Self {
        let (mut command, home) = (Command::new(program), TempDir::new().unwrap());
        std::fs::write(home.path().join("limits.toml"), policies).unwrap();
        command.env_clear().current_dir(&home).arg("limits.toml");
        Self { command, home, listen: "127.0.0.1:0" }
    }

    /// Adds flags.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Gives it another address, which a test should only [check](Self::run).
    pub fn listen(self, listen: &'static str) -> Self {
        Self { listen, ..self }
    }

    /// Gives it a file of tokens, called `tokens.txt`.
    pub fn tokens(self, text: &str) -> Self {
        std::fs::write(self.home.path().join("tokens.txt"), text).unwrap();
        self.args(&["--tokens", "tokens.txt"])
    }

    /// Puts it on this Redis, with a timeout that a busy machine keeps.
    pub fn redis(self, url: &str) -> Self {
        self.env("RATE_LIMIT_MODE", "redis").env("REDIS_URL", url).env("RATE_LIMIT_TIMEOUT", "10s")
    }

    /// Starts it, and waits until it listens.
    pub fn start(self) -> Replica {
        let replica = self.launch();
        assert!(replica.address.is_some(), "the server did not start:\n{}", replica.log());
        replica
    }

    /// Runs it to its end, which must come before it listens. Gives its exit code, its output and its log.
    pub fn run(self) -> (i32, String, String) {
        let mut replica = self.launch();
        assert!(replica.address.is_none(), "the server started");
        (replica.wait().code().unwrap(), replica.output(), replica.log())
    }

    fn launch(mut self) -> Replica {
        let file = |name| File::create(self.home.path().join(name)).unwrap();
        self.command.args(["--listen", self.listen]);
        let process = self
            .command
            .stdin(Stdio::null())
            .stdout(file("output"))
            .stderr(file("log"))
            .spawn()
            .unwrap();
        let mut replica = Replica { process, home: self.home, address: None };
        block_until("the server has started or ended", || {
            let log = replica.log();
            let line =
                log.split_once("listening on http://").and_then(|(_, rest)| rest.split_once('\n'));
            replica.address = line.map(|(address, _)| address.parse().unwrap());
            replica.address.is_some() || replica.process.try_wait().unwrap().is_some()
        });
        replica
    }
}

impl Replica {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address.unwrap()
    }

    /// A client of it.
    pub fn site(&self) -> Site {
        Site::at(self.address())
    }

    /// Posts to an operation of the JSON API, with no token.
    pub async fn post(&self, operation: &str, body: Value) -> Reply {
        self.site().post(&format!("/v1/{operation}")).json(&body).fetch().await
    }

    /// The same, for an answer that must be a 200.
    pub async fn call(&self, operation: &str, body: Value) -> Value {
        let reply = self.post(operation, body).await;
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply.json()
    }

    /// The lines of its metrics that have a value.
    pub async fn metrics(&self) -> Vec<String> {
        let text = self.site().get("/metrics").fetch().await.body;
        text.lines().filter(|line| line.starts_with("ratelimit")).map(Into::into).collect()
    }

    /// The path of one of its files.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// What it has written to standard error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path("log")).unwrap()).into()
    }

    /// What it has written to standard output.
    pub fn output(&self) -> String {
        std::fs::read_to_string(self.path("output")).unwrap()
    }

    /// The id of its process.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Sends it the signal of this name.
    pub fn signal(&self, name: &str) {
        crate::server::signal(&self.process, name);
    }

    /// Waits until it has ended.
    pub fn wait(&mut self) -> ExitStatus {
        block_until("the server has ended", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
