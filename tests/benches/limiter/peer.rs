//! The peers that run in a process of their own.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use crate::report::Report;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches");

/// For each line that it is sent, it runs a round and answers with the nanoseconds per call.
pub(crate) struct Peer {
    name: &'static str,
    /// `None` if it could not be installed.
    pipes: Option<(ChildStdin, Lines<BufReader<ChildStdout>>)>,
}

impl Peer {
    pub(crate) fn flexible(arguments: &[&dyn ToString]) -> Self {
        let home = concat!(env!("CARGO_TARGET_TMPDIR"), "/flexible");
        let packages = ["rate-limiter-flexible@11.7.1", "ioredis@6.2.0"];
        let mut run = Command::new("node");
        run.arg(format!("{SOURCES}/limiter/flexible.cjs"))
            .env("NODE_PATH", format!("{home}/node_modules"));
        let is_installed = succeeds(
            Command::new("npm").args(["install", "--silent", "--prefix", home]).args(packages),
        );
        Self::start("rate-limiter-flexible", is_installed.then_some(run), arguments)
    }

    pub(crate) fn limitador(arguments: &[&dyn ToString]) -> Self {
        Self::start("Limitador", limitador_program().map(Command::new), arguments)
    }

    /// `run` is `None` if it could not be installed.
    fn start(name: &'static str, run: Option<Command>, arguments: &[&dyn ToString]) -> Self {
        let Some(mut run) = run else { return Self { name, pipes: None } };
        run.args(arguments.iter().map(|argument| argument.to_string()));
        #[expect(clippy::zombie_processes, reason = "it ends when its input is closed")]
        let child = run.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { name, pipes: child.stdin.zip(child.stdout.map(|out| BufReader::new(out).lines())) }
    }

    pub(crate) fn round(&mut self) -> f64 {
        let Some((input, output)) = &mut self.pipes else { return f64::NAN };
        writeln!(input).unwrap();
        output.next().unwrap().unwrap().parse().unwrap()
    }

    pub(crate) fn contest(&self, report: &mut Report, work: &str, ours: f64, theirs: f64) {
        if self.pipes.is_some() {
            report.contest(work, ours, self.name, theirs);
        } else {
            Report::row(work, "", self.name, "not measured: it could not be installed");
        }
    }
}

/// Builds Limitador's peer, and returns its path if that has worked.
pub(crate) fn limitador_program() -> Option<String> {
    let home = concat!(env!("CARGO_TARGET_TMPDIR"), "/limitador");
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--quiet", "--release", "--locked", "--target-dir", home]);
    succeeds(build.current_dir(format!("{SOURCES}/limitador")))
        .then(|| format!("{home}/release/limitador-peer"))
}

fn succeeds(command: &mut Command) -> bool {
    command.status().is_ok_and(|status| status.success())
}
