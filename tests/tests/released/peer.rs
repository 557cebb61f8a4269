//! A running `peer` program, of either build.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::call::Call;

/// It is killed when dropped. It exits, and so fails the test, if Redis does not decide a call.
pub(crate) struct Peer {
    process: Child,
    replies: BufReader<ChildStdout>,
}

/// A permit that a peer holds until it is told to settle it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Permit(u64);

impl Peer {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { replies: BufReader::new(process.stdout.take().unwrap()), process }
    }

    /// Gives a permit, or else the seconds to wait if the call can ever fit.
    pub(crate) fn check(&mut self, call: &Call) -> Result<Permit, Option<f64>> {
        let reply = self.ask("check", json!(call));
        reply["permit"].as_u64().map(Permit).ok_or(reply["retry_after"].as_f64())
    }

    #[track_caller]
    pub(crate) fn admit(&mut self, call: &Call) -> Permit {
        let Ok(permit) = self.check(call) else { panic!("the call was denied: {call:?}") };
        permit
    }

    /// Makes a call that must be denied, and gives the seconds to wait.
    #[track_caller]
    pub(crate) fn deny(&mut self, call: &Call) -> Option<f64> {
        let Err(wait) = self.check(call) else { panic!("the call was admitted: {call:?}") };
        wait
    }

    /// Calls the peer's rate-limited function with the call's context, and says whether it ran.
    pub(crate) fn export(&mut self, call: &Call) -> bool {
        self.ask("export", json!(call))["allowed"] == true
    }

    /// Gives what is left of each limit.
    pub(crate) fn remaining(&mut self, call: &Call) -> Vec<u64> {
        serde_json::from_value(self.ask("peek", json!(call))).unwrap()
    }

    pub(crate) fn settle(&mut self, permit: Permit, cost: u64) {
        self.ask("settle", json!({ "permit": permit.0, "cost": cost }));
    }

    pub(crate) fn reset(&mut self, call: &Call) {
        self.ask("reset", json!(call));
    }

    /// Moves this peer's manual clock.
    pub(crate) fn advance(&mut self, seconds: u64) {
        self.advance_millis(1000 * seconds);
    }

    pub(crate) fn advance_millis(&mut self, millis: u64) {
        self.ask("advance", json!({ "millis": millis }));
    }

    fn ask(&mut self, action: &str, mut request: Value) -> Value {
        request["do"] = action.into();
        self.send(&request)
    }

    pub(crate) fn send(&mut self, request: &Value) -> Value {
        self.process.stdin.as_mut().unwrap().write_all(format!("{request}\n").as_bytes()).unwrap();
        let mut reply = String::new();
        self.replies.read_line(&mut reply).unwrap();
        assert!(!reply.is_empty(), "the peer exited on {request}");
        serde_json::from_str(&reply).unwrap()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
