//! The tool when Redis, its keys, the settings or the terminal are not as they should be.

use std::process::Stdio;

use ratelimit_core::{RateContext, policy};
use ratelimit_tests::Redis;

use super::{Tool, charge};

const COMMANDS: [&str; 3] = ["status --user ada", "top", "reset --user ada"];

#[test]
fn without_redis_it_says_why_there_is_nothing_to_read() {
    for command in COMMANDS {
        Tool::in_mode("memory").run(command).assert(2, &["keeps its counters to itself"]);
        Tool::in_mode("disabled").run(command).assert(2, &["keeps no counters"]);
        Tool(Vec::new()).run(command).assert(2, &["RATE_LIMIT_MODE: it is not set"]);
    }
}

#[test]
fn wrong_flags_are_answered_with_the_remedy() {
    let tool = Tool::in_mode("memory");
    tool.run("status --field org").assert(2, &["as in org=7"]);
    tool.run("top --limit 10").assert(2, &["use --rows 10"]);
    tool.run("top --policy *").assert(2, &["give one whole name"]);
    tool.run("--help").assert(0, &["Usage: ratelimit", "Exit codes"]);
}

#[test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
fn a_stopped_or_frozen_redis_ends_every_command() {
    let (stopped, frozen) = (Redis::stopped_with(""), Redis::start());
    frozen.freeze();
    std::thread::scope(|scope| {
        for (redis, cause) in [(&stopped, "refused"), (&frozen, "no answer within 3s")] {
            for (command, code) in
                COMMANDS.map(|command| (command, 3)).into_iter().chain([("check", 1)])
            {
                scope.spawn(move || Tool::on(&redis.url()).run(command).assert(code, &[cause]));
            }
        }
    });
}

#[test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
fn no_failure_shows_the_password() {
    let guarded = Redis::start_with("requirepass right");
    let echoing = Redis::start_with("rename-command AUTH \"\"\nrename-command HELLO \"\"");
    let login = |redis: &Redis| redis.url().replace("//", "//app:hunter2@");
    for url in [
        login(&guarded),
        login(&echoing),
        login(&echoing) + "?protocol=resp3",
        login(&guarded).replace('@', "/x@"),
        login(&guarded).replace("redis://", ""),
    ] {
        for command in ["top", "check", "check --json"] {
            let answer = Tool::on(&url).run(command);
            assert!(answer.code != 0 && !format!("{answer:?}").contains("hunter2"), "{answer:?}");
        }
    }
    Tool::on(&login(&guarded)).run("top").assert(3, &["refused the user or password"]);
    Tool::on(&guarded.url()).run("check").assert(1, &["it needs a password", "1 problem,"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn garbage_keys_are_passed_over() {
    let redis = Redis::start();
    let tool = Tool::on(&redis.url());
    let policy = policy!(name = "p", window = "1h", per_user = 9);
    charge(&tool.service(), &policy, &RateContext::new().user("ada"), 1).await;
    let sound: Vec<u8> = redis.query(&["GET", "rl:1:{p}:s1h:user=ada"]);

    redis.run(&["LPUSH", "rl:1:{p}:s2h:user=ada", "x"]);
    redis.run(&["SET", "rl:1:{p}:s3h:user=ada", "x"]);
    for rest in [
        &b""[..],
        b"p}:",
        b"p}:s",
        b"p}:s0s",
        b"p}:d1h",
        b"p}:f1h:user=ada",
        b"p}:s1h:user",
        b"\xff}:s1h",
    ] {
        redis.run(&[&b"SET"[..], &[b"rl:1:{", rest].concat(), &sound]);
    }
    assert_eq!(tool.column("top", "key"), ["rl:1:{p}:s1h:user=ada"]);
    tool.run("reset --user ada").assert(0, &["Cleared 1 counter,"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_callers_value_cannot_reach_the_terminal() {
    let redis = Redis::start();
    let tool = Tool::on(&redis.url());
    let name = "\u{1b}[2J\u{9b}1m\u{202e}\u{7f}\t\r\n é\u{e0001}";
    let policy = policy!(name = "p", window = "1h", per_user = 1);
    charge(&tool.service(), &policy, &RateContext::new().user(name), 1).await;

    let is_harmless = |text: &str| text.chars().all(|c| c.is_ascii_graphic() || " \né".contains(c));
    let (table, json) = (tool.run("top"), tool.run("top --json"));
    assert!(is_harmless(&table.stdout) && is_harmless(&json.stdout), "{table:?} {json:?}");
    table.assert(0, &[&format!("user={name:?}")]);
    assert_eq!(tool.column("top", "fields")[0]["user"], name);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut check = Tool::in_mode("memory").command("check");
    let output = check.stdout(writer.try_clone().unwrap()).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");

    let refused = Tool::in_mode("memory").command("top").stderr(writer).status().unwrap();
    assert_eq!(refused.code(), Some(2));
}
