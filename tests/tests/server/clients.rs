//! The manual's clients in Python and Node, and a checker of the `OpenAPI` document.

use std::process::Command;

use ratelimit_tests::{Fetch, Replica, program};
use serde_json::{Value, json};

use crate::{CHAT, EXPORT, TOKEN, manual, org, server};

const VENV: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/schemathesis/bin");

/// Each streams 250 tokens, leaves after 30, runs out after 700 more, and is refused.
const PYTHON: &str = r#"
print(len(list(limited(7, range(250)))))
stream = limited(7, range(250))
print(len([next(stream) for _ in range(30)]))
stream.close()
print(len(list(limited(7, range(5000)))))
try:
    next(limited(7, range(1)))
except Refused as refused:
    print(refused.args[0]["status"])
"#;

const NODE: &str = r"
async function read(length, most) {
  let count = 0;
  for await (const _ of limited(7, Array(length).keys())) if (++count === most) break;
  console.log(count);
}
await read(250);
await read(250, 30);
await read(5000);
await read(1).catch((error) => console.log(error.verdict.status));
";

/// Returns what a program prints, and whether it has succeeded. No proxy can lead it anywhere else.
fn run(command: &mut Command) -> (bool, String) {
    let output = command.env("no_proxy", "*").env("RATELIMIT_TOKEN", TOKEN).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
async fn the_manuals_streams_pay_for_what_they_sent() {
    for (interpreter, language, driver) in
        [(&*format!("{VENV}/python"), "python", PYTHON), ("node", "js", NODE)]
    {
        let replica = server(manual("docs/server.md", "The server", "toml")).tokens(TOKEN).start();
        let example = manual("docs/server.md", "Stream a reply", language);
        let script = replica.path(if language == "js" { "stream.mjs" } else { "stream.py" });
        std::fs::write(
            &script,
            example.replace("127.0.0.1:8080", &replica.address().to_string()) + driver,
        )
        .unwrap();
        assert_eq!(run(program(interpreter).arg(script)), (true, "250\n30\n700\n429\n".into()));

        let peek = replica
            .site()
            .post("/v1/peek")
            .bearer_auth(TOKEN)
            .json(&json!({ "policy": "chat", "context": { "org": 7 } }));
        assert_eq!(peek.fetch().await.json()["limits"][0]["used"], 980, "{language}");
    }
}

/// A schema cannot say which policies there are, so a valid request may be refused, and examples lead to the 200s.
async fn schemathesis(
    replica: &Replica,
    edit: impl Fn(&mut Value),
    phases: &str,
) -> (bool, String) {
    let site = replica.site();
    let mut document = site.get("/openapi.json").fetch().await.json();
    let check = json!({ "policy": "chat", "context": org(), "hold": "1h" });
    let ticket =
        site.post("/v1/check").bearer_auth(TOKEN).json(&check).fetch().await.json()["ticket"]
            .take();
    let (held, caller) = (
        json!({ "ticket": ticket, "costs": { "tokens": 1 } }),
        json!({ "policy": "chat", "context": org() }),
    );
    let charge = json!({ "policy": "chat", "context": org(), "costs": { "spend": 1 } });
    let restore = json!({ "policy": "chat", "context": org(), "used": { "spend": 1 } });
    let examples = [
        ("check", &check),
        ("extend", &held),
        ("settle", &held),
        ("peek", &caller),
        ("reset", &caller),
        ("charge", &charge),
        ("restore", &restore),
    ];
    for (operation, example) in examples {
        let body = &mut document["paths"][format!("/v1/{operation}")]["post"]["requestBody"];
        body["content"]["application/json"]["example"] = example.clone();
    }
    edit(&mut document);
    std::fs::write(replica.path("openapi.json"), document.to_string()).unwrap();
    run(program(&format!("{VENV}/schemathesis"))
        .current_dir(replica.path(""))
        .args([
            "run",
            "openapi.json",
            "--url",
            &site.url(""),
            "--header",
            &format!("Authorization: Bearer {TOKEN}"),
        ])
        .args([
            "--checks",
            "all",
            "--exclude-checks",
            "positive_data_acceptance",
            "--phases",
            phases,
        ])
        .args([
            "--seed",
            "1",
            "--max-examples",
            "30",
            "--suppress-health-check",
            "all",
            "--no-color",
        ]))
}

#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
async fn the_server_keeps_to_its_openapi_document() {
    let start = || {
        server([EXPORT, CHAT].concat())
            .args(&["--meter", "-"])
            .tokens(&format!("{TOKEN} admin"))
            .start()
    };
    let (is_kept, report) = schemathesis(&start(), |_| {}, "examples,coverage,fuzzing").await;
    assert!(is_kept && report.contains("Tested: 7"), "{report}");

    let falsify = |document: &mut Value| {
        document["components"]["schemas"]["Limit"]["properties"]["id"]["type"] = "integer".into();
    };
    let (is_kept, report) = schemathesis(&start(), falsify, "examples").await;
    assert!(!is_kept && report.contains("Response violates schema"), "{report}");
}
