//! Starting, and the files as people write them.

use ratelimit_tests::{Fetch, eventually, program};
use serde_json::json;

use crate::{CHAT, EXPORT, TOKEN, export, manual, server};

#[test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
fn the_readme_gives_a_denial_with_curl() {
    let block = |language| manual("README.md", "From another language", language);
    let replica = server(block("toml")).start();
    let script = block("sh").replace("127.0.0.1:8080", &replica.address().to_string());
    let output = program("sh").env("no_proxy", "*").args(["-c", &script]).output().unwrap().stdout;
    let allowed =
        str::from_utf8(&output).unwrap().lines().map(|line| !line.contains("\"allowed\":false"));
    assert_eq!(allowed.collect::<Vec<_>>(), [true, true, true, true, true, false]);
    assert!(replica.log().contains("counting in memory"));
}

#[test]
fn it_refuses_to_start_unsafely() {
    let public = || server(EXPORT).listen("0.0.0.0:0").args(&["--check"]);
    let memory = || public().env("RATE_LIMIT_MODE", "memory");
    for (builder, problem) in [
        (memory(), "add --tokens FILE, or else --no-auth"),
        (public().tokens(TOKEN), "RATE_LIMIT_MODE: it is not set"),
        (server(EXPORT).env("REDIS_URL", "redis://127.0.0.1:1"), "RATE_LIMIT_MODE: it is not set"),
        (
            server(EXPORT).env("RATE_LIMIT_TRUSTED_PROXY_CIDRS", "ten"),
            "RATE_LIMIT_TRUSTED_PROXY_CIDRS",
        ),
        (server(EXPORT).args(&["--tokens", "lost.txt"]), "lost.txt: cannot read it"),
        (server(EXPORT).args(&["--meter", "ada:hunter2@billing.example"]), "--meter is not valid"),
        (
            server(CHAT),
            "limits.toml, line 2: the policy `chat` is metered: start the server with --meter",
        ),
    ] {
        let (code, _, log) = builder.run();
        assert!(code == 1 && log.contains(problem) && !log.contains("hunter2"), "{problem}: {log}");
    }
    for builder in
        [memory().tokens(TOKEN), memory().args(&["--no-auth"]), server(EXPORT).args(&["--check"])]
    {
        let (code, output, log) = builder.run();
        assert_eq!((code, &*output), (0, "limits.toml is valid\n"), "{log}");
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let before = |line: &str| format!("# limits\n{line}{EXPORT}");
    let utf_16 = EXPORT.encode_utf16().flat_map(u16::to_le_bytes);
    let texts = [
        (EXPORT.replace("\"5m\"", "\"5 mins\""), "line 4: `window`"),
        (EXPORT.replace("number = 5", "numbr = 5"), "line 4: unknown key `numbr`"),
        (EXPORT.replace("[[policy]]", "[[policies]]"), "line 2: unknown field `policies`"),
        (EXPORT.replace("\"export\"", "“export”"), "line 3"),
        (EXPORT.repeat(2), "line 6: two policies have the name `export`"),
        (
            format!("{EXPORT}optional = [\"user\"]"),
            "line 5: `optional` is inside a policy: move it",
        ),
        (EXPORT.replace("[[policy]]", "[policy]"), "start each policy with `[[policy]]`"),
        (before("optional = [\"a b\"]"), "line 2"),
        (before("headers = { user = \"X User\" }"), "line 2: \"X User\" is not a header's name"),
        (
            before("headers = { user = \"Authorization\" }"),
            "line 2: the header `authorization` holds a secret",
        ),
        (
            before("headers = { key = \"A\" }\nsecret_headers = { key = \"B\" }"),
            "line 3: the field `key` has two headers",
        ),
        (String::new(), "it has no policy"),
    ];
    let files = texts.map(|(text, problem)| (text.into_bytes(), problem));
    for (file, problem) in files
        .into_iter()
        .chain([([0xff, 0xfe].into_iter().chain(utf_16).collect(), "save it as UTF-8")])
    {
        let (code, _, log) = server(file).args(&["--check"]).run();
        assert!(
            code == 1 && log.contains("limits.toml") && log.contains(problem),
            "{problem}: {log}"
        );
    }
}

#[test]
fn a_bad_file_of_tokens_is_refused_and_never_quoted() {
    for (text, problem) in [
        ("# nobody\n", "it has no token"),
        ("good\nhunter2 admn", "line 2: it has more than a token"),
        ("Bearer hunter2", "line 1: it has more than a token"),
        ("\"hunter2\"", "line 1: a token is ASCII"),
        ("hunter2,admin", "line 1: a token is ASCII"),
        ("hunter2\nadmin", "line 2: `admin` stands where the token should"),
    ] {
        let (code, _, log) = server(EXPORT).tokens(text).run();
        assert!(code == 1 && log.contains(problem) && !log.contains("hunter2"), "{problem}: {log}");
    }
}

#[tokio::test]
async fn files_as_windows_saves_them_are_as_good_as_clean_ones() {
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let replica =
        server(windows(EXPORT)).tokens(&windows("first\tAdmin # ops\n\n  second \n")).start();
    let post = |path, token| {
        replica.site().post(path).bearer_auth(token).body(windows(&export("ada").to_string()))
    };
    assert_eq!(post("/v1/reset", "first").fetch().await.status, 200);
    assert_eq!(post("/v1/check", "second").fetch().await.json()["allowed"], true);
}

#[tokio::test]
async fn a_good_change_is_taken_and_after_a_bad_one_the_old_file_stays() {
    let replica = server(EXPORT).tokens("old").start();
    let post = async |operation: &str, token: &str, body| {
        replica
            .site()
            .post(&format!("/v1/{operation}"))
            .bearer_auth(token)
            .json(&body)
            .fetch()
            .await
    };
    let health = async || replica.site().get("/healthz").fetch().await.json();
    let mut held = export("ada");
    held["hold"] = "1h".into();
    let ticket = post("check", "old", held).await.json()["ticket"].take();

    std::fs::write(replica.path("limits.toml"), EXPORT.replace("= 5", "= fifty")).unwrap();
    eventually("it is stale", async || health().await["stale"] == true).await;
    eventually("it says so", async || replica.log().contains("stay in use: limits.toml, line 4"))
        .await;
    assert!(
        replica
            .metrics()
            .await
            .contains(&"ratelimit_server_file_stale{file=\"policies\"} 1".into())
    );
    assert_eq!(post("check", "old", export("ada")).await.json()["limits"][1]["remaining"], 3);

    std::fs::write(replica.path("limits.toml"), EXPORT.replace("= 5", "= 50")).unwrap();
    std::fs::write(replica.path("tokens.txt"), "new").unwrap();
    eventually("the old token has gone", async || {
        post("peek", "old", export("ada")).await.status == 401
    })
    .await;
    eventually("it is fresh", async || {
        health().await == json!({ "degraded": false, "stale": false })
    })
    .await;
    assert_eq!(post("check", "new", export("ada")).await.json()["limits"][1]["remaining"], 47);

    std::fs::write(replica.path("limits.toml"), EXPORT.replace("export", "import")).unwrap();
    eventually("the policy has gone", async || {
        post("peek", "new", export("ada")).await.status == 404
    })
    .await;
    assert_eq!(post("settle", "new", json!({ "ticket": ticket })).await.status, 200);

    replica.signal("HUP");
    std::fs::write(replica.path("tokens.txt"), "# new").unwrap();
    eventually("the last token is revoked", async || {
        post("peek", "new", export("ada")).await.status == 401
    })
    .await;
}

#[test]
fn an_optional_field_that_has_no_header_is_pointed_out() {
    let file = format!("optional = ['user', 'ip']\nheaders = {{ usr = 'X-User' }}{EXPORT}");
    let (code, _, log) = server(file).args(&["--check"]).run();
    assert!(
        code == 0 && log.contains("field `user` has no header") && !log.contains("`ip`"),
        "{log}"
    );
}
