//! Data that any release stored still opens, and gives the answers that the release itself gave.
//!
//! The latest release is recorded on each run, into `target/tmp/recording.jsonl`. Before it stops being
//! the latest, copy that file into `recordings/` under its commit. Each line is either a key with its
//! value in base 64, or a later request to a `peer` with the reply.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::call::{Call, HOUR, KINDS, Limit};
use crate::deployment::{Build, Deployment};

fn calls() -> Vec<Call> {
    let mut calls = Vec::new();
    for kind in KINDS.into_iter().chain(["calendar"]) {
        // Above 64, a sliding counter merges its entries.
        let call = Call::new([Limit { seconds: HOUR, ..Limit::new(kind, 100) }]).costing(30);
        calls.push(call.with("user", &"Zoë ".repeat(20)));
        calls.push(Call { partition_by: Some("user"), ..call.clone() });
        calls.push(Call { limits: vec![Limit { name: Some("spend"), ..call.limits[0] }], ..call });
    }
    let banning = [Limit::new("sliding", 1), Limit { seconds: HOUR, ..Limit::new("ban", 0) }];
    calls.push(Call::new(banning));
    calls
}

fn record_the_latest_release() -> String {
    let (deployment, mut lines) = (Deployment::with_manual_clocks(), Vec::new());
    let mut writer = deployment.peer(Build::Released);
    for project in ["a", "b", "site"] {
        writer.advance(5);
        for call in calls() {
            // Only the call with a ban is denied, which starts that ban.
            let answer = writer.check(&call.with("project", project));
            assert_eq!(answer.is_ok(), project == "a" || call.limits.len() == 1);
        }
    }
    drop(writer);
    for key in deployment.redis.keys() {
        let value: Vec<u8> = deployment.redis.query(&["GET", &key]);
        lines.push(json!({ "key": key, "value": BASE64_STANDARD.encode(value) }));
    }

    let mut reader = deployment.peer(Build::Released);
    for seconds in [15, 600, 2992] {
        let mut requests = vec![json!({ "do": "advance", "millis": 1000 * seconds })];
        for call in calls() {
            requests.push(call.request("peek"));
            // A running call's slot would be renewed at a time that the test does not choose.
            if call.limits[0].kind != "concurrent" {
                requests.push(call.request("check"));
            }
        }
        for request in requests {
            lines.push(json!({ "reply": reader.send(&request), "request": request }));
        }
    }
    lines.iter().map(|line| line.to_string() + "\n").collect()
}

/// Loads a recording's keys, and counts the requests to which today's build gives another reply.
fn differences<'a>(recording: impl Iterator<Item = &'a str>) -> usize {
    let deployment = Deployment::with_manual_clocks();
    let (mut peer, mut differences) = (deployment.peer(Build::Today), 0);
    for text in recording {
        let line: Value = serde_json::from_str(text).unwrap();
        if let Some(key) = line["key"].as_str() {
            let value = BASE64_STANDARD.decode(line["value"].as_str().unwrap()).unwrap();
            deployment.redis.run(&[b"SET", key.as_bytes(), &value]);
        } else {
            let reply = peer.send(&line["request"]);
            if reply != line["reply"] {
                println!("today's reply is {reply}, in {text}");
                differences += 1;
            }
        }
    }
    differences
}

fn assert_opens(recording: &str) {
    assert_eq!(differences(recording.lines()), 0);
    let without_keys = recording.lines().filter(|line| !line.contains("\"key\":"));
    assert!(differences(without_keys) > 20, "the replies do not depend on the stored data");
}

#[test]
fn what_the_latest_release_stores_opens() {
    let recording = record_the_latest_release();
    std::fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/recording.jsonl"), &recording).unwrap();
    assert_opens(&recording);
}

#[test]
fn what_earlier_releases_stored_opens() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/recordings");
    let files: Vec<_> = folder.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        println!("{}", file.display());
        assert_opens(&std::fs::read_to_string(file).unwrap());
    }
}
