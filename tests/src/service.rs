//! An example service, as a process.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::NamedTempFile;

/// An example service on a free loopback port. It is killed when dropped.
///
/// Its program is `env!("CARGO_BIN_EXE_forge-under-test")`, or the same for another.
#[derive(Debug)]
pub struct Service {
    process: Child,
    address: Option<SocketAddr>,
    log: NamedTempFile,
}

impl Service {
    /// Starts `program` with no variables but these, and waits until it listens.
    pub fn start(program: &str, variables: &[(&str, &str)]) -> Self {
        let service = Self::launch(program, variables);
        assert!(service.address.is_some(), "the service did not start:\n{}", service.log());
        service
    }

    /// Runs `program` with variables that it must refuse to start with, and gives what it said.
    pub fn refusal(program: &str, variables: &[(&str, &str)]) -> String {
        let mut service = Self::launch(program, variables);
        assert!(service.address.is_none(), "the service started with {variables:?}");
        assert_eq!(service.process.wait().unwrap().code(), Some(1), "{}", service.log());
        service.log()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address.unwrap()
    }

    /// What it has written to standard error.
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// Sends it the signal of this name.
    pub fn signal(&self, name: &str) {
        crate::server::signal(&self.process, name);
    }

    /// Asks it to stop as a supervisor would, and waits until it has.
    pub fn stop(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.process.wait().unwrap()
    }

    fn launch(program: &str, variables: &[(&str, &str)]) -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut process = Command::new(program)
            .env_clear()
            .env("LISTEN", "127.0.0.1:0")
            .envs(variables.iter().copied())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log.reopen().unwrap())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let address = line.trim_end().strip_prefix("listening on http://");
        Self { process, address: address.and_then(|address| address.parse().ok()), log }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
