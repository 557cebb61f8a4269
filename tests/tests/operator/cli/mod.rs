//! The `ratelimit` program, run as a process against real servers.

mod billing;
mod check;
mod counters;
mod fleet;
mod idle;
mod managed;
mod quotas;
mod status;
mod terminal;
mod topologies;
mod trouble;

use std::process::Command;

use ratelimit_core::{Limiter, LimiterBuilder, OnStoreFailure, Policy, RateContext};
use ratelimit_tests::{GENEROUS, eventually};
use serde_json::Value;

/// The variables that a service and the tool share.
#[derive(Clone, Debug)]
struct Tool(Vec<(String, String)>);

#[derive(Debug)]
struct Answer {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Tool {
    fn in_mode(mode: &str) -> Self {
        Self(Vec::new()).with("RATE_LIMIT_MODE", mode)
    }

    fn on(url: &str) -> Self {
        Self::in_mode("redis").with("REDIS_URL", url)
    }

    fn with(mut self, name: &str, value: &str) -> Self {
        self.0.push((name.into(), value.into()));
        self
    }

    fn builder(&self) -> LimiterBuilder {
        let builder = LimiterBuilder::from_vars(self.0.clone()).unwrap();
        builder.timeout(GENEROUS).on_store_failure(OnStoreFailure::Deny)
    }

    fn service(&self) -> Limiter {
        self.builder().build().unwrap()
    }

    /// Only a space divides the arguments.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ratelimit-under-test"));
        command.env_clear().envs(self.0.clone()).args(arguments.split(' '));
        command
    }

    fn run(&self, arguments: &str) -> Answer {
        let output = self.command(arguments).output().unwrap();
        Answer {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    fn json(&self, arguments: &str) -> Value {
        let answer = self.run(&format!("{arguments} --json"));
        serde_json::from_str(&answer.stdout).unwrap_or_else(|_| panic!("{answer:?}"))
    }

    /// Waits until the catalogue has a policy with this name.
    async fn published(&self, name: &str) {
        let has_it = || {
            self.json("policies")["policies"]
                .as_array()
                .unwrap()
                .iter()
                .any(|policy| policy["name"] == name)
        };
        eventually("the policy is published", async || has_it()).await;
    }

    /// Runs `set`, and returns the id.
    fn set(&self, arguments: &str) -> String {
        self.json(&format!("set {arguments}"))["id"].as_str().unwrap().into()
    }

    /// One field of each counter that a command lists, in its order.
    fn column(&self, arguments: &str, field: &str) -> Vec<Value> {
        let json = self.json(arguments);
        json["counters"].as_array().unwrap().iter().map(|counter| counter[field].clone()).collect()
    }

    /// The limit of each counter that a command lists, in order of id.
    fn limits(&self, arguments: &str) -> Vec<String> {
        let limits = self.column(arguments, "limit");
        let mut limits: Vec<_> = limits.iter().map(|id| id.as_str().unwrap().to_owned()).collect();
        limits.sort();
        limits
    }
}

impl Answer {
    /// Asserts the exit code, and that each text is somewhere in the output.
    #[track_caller]
    fn assert(&self, code: i32, texts: &[&str]) {
        let Self { stdout, stderr, .. } = self;
        assert_eq!(self.code, code, "\n{stdout}{stderr}");
        for text in texts {
            assert!(
                stdout.contains(text) || stderr.contains(text),
                "no {text:?} in\n{stdout}{stderr}"
            );
        }
    }
}

async fn charge(limiter: &Limiter, policy: &Policy, context: &RateContext, calls: usize) {
    for _ in 0..calls {
        limiter.check(policy, context).await.unwrap();
    }
}
