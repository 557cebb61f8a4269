//! `ratelimit replay`, run as a process with no variables, on logs that the tests write.

mod costs;
mod decisions;
mod formats;
mod mistakes;
mod naive;
mod order;
mod report;
mod sources;

use std::io::Write;
use std::process::{Command, Stdio};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;
use tempfile::TempDir;

/// This is 2026-03-01T00:00:00Z, a Sunday.
const START: i64 = 1_772_323_200;

/// A folder of logs. The one called `stdin` is the program's standard input.
struct Logs(TempDir);

#[derive(Debug)]
struct Answer {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Logs {
    fn of(name: &str, content: impl AsRef<[u8]>) -> Self {
        Self(TempDir::new().unwrap()).and(name, content)
    }

    fn and(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Only a space divides the arguments.
    fn run(&self, arguments: &str) -> Answer {
        self.run_with(&arguments.split(' ').collect::<Vec<_>>())
    }

    fn run_with(&self, arguments: &[&str]) -> Answer {
        let stdin = std::fs::File::open(self.0.path().join("stdin"));
        let output = Command::new(env!("CARGO_BIN_EXE_ratelimit-under-test"))
            .env_clear()
            .current_dir(&self.0)
            .stdin(stdin.map_or_else(|_| Stdio::null(), Stdio::from))
            .arg("replay")
            .args(arguments)
            .output()
            .unwrap();
        Answer {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Standard error must have the report's warnings, and nothing else.
    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        let answer = self.run(&format!("{arguments} --json"));
        assert_eq!(answer.code, 0, "{arguments}: {}", answer.stderr);
        let json: Value = serde_json::from_str(&answer.stdout).unwrap();
        let warnings = json["warnings"].as_array().unwrap().iter();
        let lines = warnings.map(|warning| format!("ratelimit: {}", warning.as_str().unwrap()));
        assert!(lines.eq(answer.stderr.lines()), "{arguments}: {}", answer.stderr);
        json
    }

    #[track_caller]
    fn warnings(&self, arguments: &str) -> String {
        self.json(arguments);
        self.run(arguments).stderr
    }

    /// Returns the values of the first limit's callers, each with its requests, in order of value.
    #[track_caller]
    fn callers(&self, arguments: &str) -> Vec<String> {
        let json = self.json(arguments);
        let callers = json["limits"][0]["top"].as_array().unwrap().iter().map(|caller| {
            let values = caller["fields"].as_object().unwrap().values();
            let values: Vec<_> = values.map(|value| value.as_str().unwrap()).collect();
            format!("{} x{}", values.join(" "), caller["requests"])
        });
        let mut callers: Vec<_> = callers.collect();
        callers.sort();
        callers
    }
}

/// Returns a line of an access log, this many seconds after the start.
fn line(second: i64, ip: &str, path: &str) -> String {
    let time = jiff::Timestamp::from_second(START + second).unwrap();
    let time = time.strftime("%d/%b/%Y:%H:%M:%S +0000");
    format!("{ip} - - [{time}] \"GET {path} HTTP/1.1\" 200 512 \"-\" \"curl/8.5\"\n")
}

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}
