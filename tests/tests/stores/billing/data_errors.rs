//! Each mistake in a policy's file gives its line, its key and the remedy.

use ratelimit_core::Policy;

/// Returns the line and the message.
fn toml_error(text: &str) -> (usize, String) {
    let error = toml::from_str::<Policy>(text).expect_err(text);
    (text[..error.span().unwrap().start].split('\n').count(), error.message().into())
}

/// Each has the keys of a limit, the key at fault, and words of the remedy.
const LIMITS: [(&str, &str, &str); 27] = [
    ("window = '1m', number = 1", "`per`", "add it"),
    ("per = 'org', number = 1", "`window`", "add it"),
    ("per = 'org', window = '1m'", "`number`", "add it"),
    ("per = [], window = '1m', number = 1", "`per`", "write \"global\""),
    ("per = 'org, user', window = '1m', number = 1", "`per`", "use ASCII letters"),
    ("per = 'org', window = '1m', numbr = 1", "`numbr`", "use one of `per`"),
    ("per = 'org', window = 60, number = 1", "`window`", "as in \"5m\""),
    ("per = 'org', window = 'forever', number = 1", "`window`", "kind = \"fixed\""),
    ("per = 'org', window = 'month', number = 1", "`window`", "calendar"),
    ("per = 'org', window = '1m', number = -1", "`number`", "use a whole number"),
    ("per = 'org', window = '1m', number = 1.5", "`number`", "use a whole number"),
    ("per = 'org', window = '1m', number = [1]", "`number`", "remove the brackets"),
    ("per = 'org', window = '1m', number = '$'", "`number`", "use ASCII letters"),
    ("per = 'org', window = '1m', number = '${cents}'", "`number`", "use ASCII letters"),
    ("per = 'org', window = '1m', number = 1, cost = 'unlimited'", "`cost`", "use a whole number"),
    ("per = 'org', window = '1m', number = 1, soft = 'yes'", "`soft`", "use true or false"),
    ("per = 'org', window = '1m', number = 1, burst = 2", "`burst`", "bucket"),
    ("per = 'org', window = '1m', number = 1, zone = 'UTC'", "`zone`", "calendar"),
    ("per = 'org', window = '1m', number = 1, kind = 'leaky'", "`kind`", "`bucket`"),
    ("per = 'org', window = '1m', number = 1, kind = 'bucket', soft = true", "`soft`", "remove"),
    ("per = 'org', window = '1m', number = 1, kind = 'concurrent'", "`window`", "remove it"),
    ("per = 'org', window = '1m', number = 1, kind = 'distinct'", "`of`", "name a field"),
    ("per = 'org', kind = 'concurrent', number = 1_000_000_000", "`number`", "use 0 to"),
    ("per = 'org', kind = 'ban', steps = ['soon']", "`steps`", "as in \"5m\""),
    ("per = 'ip', kind = 'fixed', window = 'forever', number = 1", "`per`", "count it by `user`"),
    ("per = 'org', kind = 'calendar', window = 'day', number = 1, zone = 'CEST'", "`zone`", "IANA"),
    ("per = 'user', window = '60s', number = 2", "`name`", "remove one"),
];

#[test]
fn a_mistake_in_a_limit_has_the_line_of_that_limit() {
    let mut wrong = Vec::new();
    for (keys, key, remedy) in LIMITS {
        let good = "{ per = 'user', window = '1m', number = 1 }";
        let text = format!("name = 'p'\nlimits = [\n{good},\n{{ {keys} }},\n]");
        let (line, message) = toml_error(&text);
        let json = toml::from_str::<serde_json::Value>(&text).unwrap()["limits"].clone();
        let json = format!("{{\"name\": \"p\",\n\"limits\": [\n{},\n{}]}}", json[0], json[1]);
        let error = serde_json::from_str::<Policy>(&json).unwrap_err();
        for (line, message) in [(line, message), (error.line(), error.to_string())] {
            if line != 4 || !message.contains(key) || !message.contains(remedy) {
                wrong.push(format!("{keys} gives line {line}: {message}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_mistake_in_an_option_has_its_line() {
    let limit = "{ per = 'org', kind = 'fixed', window = 'forever', number = 1 }";
    for (option, key, remedy) in [
        ("metred = true", "`metred`", "use one of `name`"),
        ("metered = 'on'", "`metered`", "use true or false"),
        ("wait = 5", "`wait`", "as in \"5m\""),
        ("cost = -1", "`cost`", "use a whole number"),
        ("count = 'failures'", "`count`", "`errors`, `successes`"),
        ("on_store_failure = 'open'", "`on_store_failure`", "`local`, `allow`, `deny`"),
        ("prefetch = true", "`prefetch`", "remove `prefetch`"),
        ("partition_by = 'user'", "`partition_by`", "must name that field"),
    ] {
        let (line, message) = toml_error(&format!("name = 'p'\nlimits = [{limit}]\n{option}"));
        assert!(
            line == 3 && message.contains(key) && message.contains(remedy),
            "{line}: {message}"
        );
    }
}

#[test]
fn a_policy_needs_a_name_and_a_limit() {
    let limits = "limits = [{ per = 'org', window = '1m', number = 1 }]";
    assert_eq!(toml_error(limits).1, "`name`: a policy lacks it: add it");
    assert_eq!(toml_error("name = 'p'").1, "`limits`: a policy lacks it: add it");
    let empty = toml_error("name = 'p'\nlimits = []");
    assert_eq!(empty, (2, "`limits`: the list is empty: add a limit".into()));
    let (line, message) = toml_error("name = 'p'\n[limits]\nper = 'org'");
    assert!(line == 2 && message.contains("a list for `limits`"), "{line}: {message}");
}

#[test]
fn in_a_table_of_its_own_a_wrong_value_has_its_own_line() {
    let text = "name = 'p'\n\n[[limits]]\nper = 'org'\nwindow = '1m'\nnumber = 'lots'\n";
    let remedy = "use a whole number from 0 to 1000000000000, or \"unlimited\"";
    assert_eq!(toml_error(text), (6, format!("`number`: \"lots\" is not valid: {remedy}")));
}

#[test]
fn json_may_not_repeat_a_key_or_leave_it_null() {
    for (keys, words) in [
        (r#""name": "q""#, "`name` is given twice: remove one at line 2"),
        (r#""cost": null"#, "a value for `cost`: give it one, or leave it out at line 2"),
    ] {
        let error = serde_json::from_str::<Policy>(&format!("{{\"name\": \"p\",\n{keys}}}"));
        let error = error.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
