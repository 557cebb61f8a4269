//! What the program does for a person: it asks, refreshes and completes.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use ratelimit_core::{RateContext, policy};
use ratelimit_tests::Redis;
use serde_json::Value;

use super::{Tool, charge};

/// Runs the program on a terminal at which `typed` has been typed. Returns its exit code and stderr.
fn at_terminal(tool: &Tool, arguments: &str, typed: &str) -> (i32, String) {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut keyboard = File::from(terminal.master);
    keyboard.write_all(typed.as_bytes()).unwrap();
    let output = tool.command(arguments).stdin(terminal.slave).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn on_a_terminal_reset_asks_before_it_clears_a_long_window() {
    let redis = Redis::start();
    let tool = Tool::on(&redis.url());
    let (service, policy) = (
        tool.service(),
        policy!(name = "p", per_user = sliding(99, "1d"), per_user = sliding(99, "23h")),
    );
    for (flags, typed, code, is_asked, left) in [
        ("", "\n", 2, true, 2),
        ("", "no\n", 2, true, 2),
        ("", " Yes\n", 0, true, 0),
        (" --yes", "", 0, false, 0),
        (" --dry-run", "", 0, false, 2),
        (" --limit user:sliding:23h", "", 0, false, 1),
    ] {
        charge(&service, &policy, &RateContext::new().user("ada"), 1).await;
        let (exit, stderr) = at_terminal(&tool, &format!("reset --user ada{flags}"), typed);
        assert_eq!(
            (exit, stderr.contains("1 counter with a window of a day"), redis.keys().len()),
            (code, is_asked, left),
            "{flags} {stderr}"
        );
    }
    tool.run("reset --user ada").assert(0, &["Cleared 1 counter"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn top_refreshes_until_its_reader_goes() {
    let redis = Redis::start();
    let tool = Tool::on(&redis.url());
    let mut top = tool.command("top --watch 1 --json").stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(top.stdout.take().unwrap()).lines();
    let mut totals =
        lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["total"].clone());
    assert_eq!(totals.next().unwrap(), 0);
    charge(
        &tool.service(),
        &policy!(name = "p", global = sliding(9, "1h")),
        &RateContext::new(),
        1,
    )
    .await;
    assert!(totals.take(30).any(|total| total == 1));
    assert!(top.wait().unwrap().success());
}

#[test]
fn completions_need_no_variables_and_bash_accepts_its_own() {
    for shell in ["bash", "zsh", "fish"] {
        Tool(Vec::new()).run(&format!("completions {shell}")).assert(0, &["policies", "dry-run"]);
    }
    let script = Tool(Vec::new()).run("completions bash").stdout;
    let complete = "COMP_WORDS=(ratelimit set --mode bl); COMP_CWORD=3; _ratelimit ratelimit bl --mode; echo $COMPREPLY";
    let bash = std::process::Command::new("bash")
        .args(["-c", &format!("{script}\n{complete}")])
        .output()
        .unwrap();
    assert_eq!(bash.stdout, b"block\n");
}
