//! The file's format, and what is said of mistakes in it.

use ratelimit_core::{Exemption, Limiter, Override, Overrides, RateContext, policy};

fn refusal(text: &str) -> String {
    text.parse::<Overrides>().expect_err(text).to_string()
}

#[tokio::test]
async fn limits_are_found_however_their_ids_are_spelled() {
    let policy = policy!(
        name = "p",
        per(account, ip) = sliding(1, "1m"),
        global = fixed(1, "1d"),
        per_user = concurrent(1),
        per_user = distinct(project, 1, "90m"),
    );
    let text = "\u{feff}[override]\r\npolicy = ' p '\r\nmode = 'Enforce'\r\n[override.limits]\r\n\
                'ip + account : Sliding : 60s' = 2\r\n'GLOBAL:fixed:24h' = 3_000\r\n\
                'user:concurrent' = '4'\r\n'user:distinct( project ):1h 30m' = { number = 5 }\r\n";
    let limiter = Limiter::builder().overrides(text.parse().unwrap()).build().unwrap();
    let context = RateContext::new().user(1).project(1).ip("192.0.2.1").with("account", 1);
    let usage = limiter.peek(&policy, &context).await.unwrap();
    assert!(usage.limits().iter().map(ratelimit_core::LimitStatus::number).eq([2, 3000, 4, 5]));
}

#[test]
fn a_mistake_in_an_override_is_refused_with_its_line_and_remedy() {
    for (line, message) in [
        ("mode = 'dry'", r#""dry" is not one of `enforce`, `shadow`, `off`, `block`"#),
        ("mode = false", r#"expected "enforce", "shadow", "off" or "block", not this boolean"#),
        (
            "limits = 5",
            r#"expected a table, as in limits = { "project:sliding:5m" = 20 }, not this integer"#,
        ),
        (
            "limits.'per user' = 5",
            r#""per user" is not a limit's id: give the limit's name, or its fields, algorithm and window, as in "project:sliding:5m""#,
        ),
        (
            "limits.tokens = -1",
            "the number of `tokens` is out of range: use 0 to 1000000000000, or make it unlimited",
        ),
        (
            "limits.'ip:ban' = 0",
            "`ip:ban` is a ban, which has no number: make it unlimited to turn it off",
        ),
        (
            "limits.'org:calendar' = 5",
            r#""org:calendar" is not a limit's id: add the unit, as in "org:calendar:month""#,
        ),
        (
            "limits.'per_ip:fixed:1m' = 5",
            r#""per_ip:fixed:1m" is not a limit's id: the field is called `ip`, not `per_ip`"#,
        ),
        (
            "limits.'ip:fixed' = 5",
            r#""ip:fixed" is not a limit's id: add the window, as in "project:sliding:5m""#,
        ),
        (
            "limits.'ip:fixed:1m' = -1",
            "the number of `ip:fixed:1m` is out of range: use 0 to 1000000000000, or make it unlimited",
        ),
        (
            "limits.'ip:concurrent' = 1001",
            "the number of `ip:concurrent` is out of range: use 0 to 1000, or make it unlimited",
        ),
        (
            "limits.'ip:fixed:1m' = 1.5",
            r#"expected a whole number such as 1000, or "unlimited", not this float"#,
        ),
        (
            "limits.'ip:fixed:1m' = { burst = 2 }",
            "`ip:fixed:1m` is given a burst, which only a bucket can have",
        ),
        (
            "limits.'ip:bucket:1m' = { rate = 2 }",
            r#""rate" is not a key of a limit: use `number`, `burst`"#,
        ),
        (
            "limits = { 'ip:fixed:1m' = 1, 'ip:fixed:60s' = 2 }",
            "the number of `ip:fixed:1m` in policy `p` is also set at line 3: keep one",
        ),
        (
            "whn.org = 7\nmode = 'off'",
            r#""whn" is not a key of [[override]]: use `policy`, `when`, `mode`, `limits`, `until`"#,
        ),
        ("when = {}\nmode = 'off'", "`when` is empty: name a field, or remove it for all callers"),
        (
            "when.org = [1, 2]\nmode = 'off'",
            "expected one value, in quotes or as a whole number, not this array",
        ),
        (
            "when.ip = '10.0.0.0/33'\nmode = 'off'",
            r#""10.0.0.0/33" is not a network: write it like "10.0.0.0/8", or give one address"#,
        ),
        (
            "until = 2030-01-01T10:00:00\nmode = 'off'",
            r#""2030-01-01T10:00:00" is not a date and time with an offset, as in until = 2030-01-31T18:00:00Z"#,
        ),
        (
            "until = 1893456000\nmode = 'off'",
            "expected a date and time with an offset, as in until = 2030-01-31T18:00:00Z, not this integer",
        ),
    ] {
        let text = format!("[[override]]\npolicy = 'p'\n{line}");
        assert_eq!(refusal(&text), format!("overrides: line 3: {message}"));
    }
}

#[test]
fn a_mistake_elsewhere_is_refused_with_its_line_and_remedy() {
    for (text, message) in [
        (
            "\n[[overrides]]",
            r#"line 2: "overrides" is not a key of the file: use `override`, `exempt`"#,
        ),
        (
            "\n[[override]]\nmode = 'off'",
            r#"line 2: this override names no policy: add policy = "<name>""#,
        ),
        (
            "[[override]]\npolicy = 'p'",
            "line 1: this override changes nothing: add `mode` or `limits`",
        ),
        (
            "[[override]]\npolicy = '*'\nmode = 'block'",
            r#"line 1: "*" needs a `when`: say which callers it is for, or name a policy"#,
        ),
        ("[[exempt]]\npolicy = 'p'", "line 1: this exempts nobody: add `users` or `networks`"),
        (
            "[[exempt]]\nusers = 'a, b'",
            r#"line 2: expected a list, as in users = ["deploy-bot", 7], not this string"#,
        ),
        (
            "[[exempt]]\npolicy = '*'\nusers = [1]",
            r#"line 2: "*" is not a policy's name: give one whole name, of letters, digits and `_.:-`"#,
        ),
        (
            "[[exempt]]\nnetworks = [\n'10.0.0.0/8',\n'10/8',\n'x']",
            r#"line 4: "10/8" is not a network: write it like "10.0.0.0/8", or give one address (and 1 more)"#,
        ),
    ] {
        assert_eq!(refusal(text), format!("overrides: {message}"));
    }
}

#[test]
fn a_file_that_is_not_toml_is_not_quoted() {
    let message = refusal("# secrets\nREDIS_URL=redis://:hunter2@db\n");
    assert!(message.starts_with("overrides: line 2: this is not valid TOML: "), "{message}");
    assert!(!message.contains("hunter2"), "{message}");
}

#[test]
fn a_mistake_in_code_names_its_entry() {
    let refusal = |overrides: Vec<_>, exemptions: Vec<_>| {
        Overrides::new(overrides, exemptions).unwrap_err().to_string()
    };
    let sound = Override::new("p").number("ip:fixed:1m", 1);
    assert_eq!(
        refusal(vec![sound.clone(), Override::new("p")], vec![]),
        "overrides: override 2: it changes nothing: set a mode, a number or a burst"
    );
    assert_eq!(
        refusal(vec![sound.when("org", 1).when("org", 2)], vec![]),
        "overrides: override 1: `org` is given twice: make one override for each value"
    );
    assert_eq!(
        refusal(vec![], vec![Exemption::user(None::<u32>)]),
        "overrides: exemption 1: `user` is `None`: give it a value"
    );
}

#[test]
fn any_damage_to_a_file_is_accepted_or_refused_with_a_line() {
    let sound = examples().concat();
    let pieces = ["", "\"", "[", "]", "{", "=", ":", "/", "0", "-", "9999999999999", "é", "\n"];
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..1000 {
        let mut text = sound.clone();
        let at = rng.usize(..text.len() - 3);
        text.replace_range(at..at + rng.usize(..3), pieces[rng.usize(..pieces.len())]);
        if let Err(error) = text.parse::<Overrides>() {
            assert!(error.to_string().starts_with("overrides: line "), "{error}");
        }
    }
}

#[test]
fn the_manuals_examples_are_valid() {
    assert!(examples().len() >= 4);
    for example in examples() {
        example.parse::<Overrides>().expect(example);
    }
}

fn examples() -> Vec<&'static str> {
    let pages = [
        include_str!("../../../../docs/overrides.md"),
        include_str!("../../../../docs/observability.md"),
    ];
    let blocks = pages.into_iter().flat_map(|page| page.split("```toml\n").skip(1));
    blocks.map(|block| block.split_once("```").unwrap().0).collect()
}
