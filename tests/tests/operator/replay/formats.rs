//! Logs as they are.

use serde_json::json;

use super::{Logs, gzip, line};

const ACCESS: &[u8] = br#"203.0.113.9 - - [01/Mar/2026:00:00:00 +0000] "GET /a?x=1 HTTP/1.1" 200 5 "-" "say \"hi\"" "10.0.0.1"
::ffff:203.0.113.9 - ada [x] l [01/Mar/2026:01:00:01 +0100] "POST /a HTTP/2.0" 201 -
2001:db8::1 - - [28/Feb/2026:19:00:02 -0500] "POST /b c HTTP/1.0" 404 7 "http://x/\\" "curl"

site.test:443 2001:DB8::2 - - [01/Mar/2026:00:00:03 +0000] "\x16\x03" 400 0 "-" "-"
"#;

#[test]
fn an_access_log_has_its_fields() {
    let logs = Logs::of("log", ACCESS);
    let callers = |flags: &str| logs.callers(&format!("log --limit {flags}"));
    assert_eq!(callers("ip:fixed:1m"), ["2001:db8::/64 x2", "203.0.113.9 x2"]);
    assert_eq!(callers("ip:fixed:1m --ipv6-prefix 128").len(), 3);
    assert_eq!(callers("user:fixed:1m"), ["ada [x] l x1"]);
    assert_eq!(
        callers("client_id:fixed:1m"),
        ["2001:db8::/64 x2", "203.0.113.9 x1", "ada [x] l x1"]
    );
    assert_eq!(callers("method+path:fixed:1m"), ["GET /a x1", "POST /a x1", "POST /b c x1"]);
    assert_eq!(callers("agent:fixed:1m"), ["curl x1", r#"say "hi" x1"#]);
    assert_eq!(callers("status:fixed:1m --where method=POST"), ["201 x1", "404 x1"]);
    assert_eq!(callers("status:fixed:1m --where path=/a --where status!=200"), ["201 x1"]);
    assert_eq!(callers("status:fixed:1m --where status=200 --where status=400").len(), 2);
    assert_eq!(callers("status:fixed:1m --where ip=2001:db8::7"), ["400 x1", "404 x1"]);

    let json = logs.json("log --limit global:sliding:4s --limit user:fixed:1m=0 --cost bytes");
    assert_eq!([&json["requests"], &json["skipped"]], [4, 0]);
    assert_eq!([&json["limits"][0]["peak"]["max"], &json["limits"][1]["requests"]], [12, 1]);
    let json = logs.json("log --limit ip:fixed:1m=1 --where method=PUT --html page");
    assert_eq!([&json["requests"], &json["filtered"], &json["limits"][0]["callers"]], [0, 4, 0]);
}

#[test]
fn gzip_standard_input_and_windows_text_read_the_same() {
    let text = str::from_utf8(ACCESS).unwrap().replace('\n', "\r\n");
    let wide: Vec<_> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let members = [gzip(&ACCESS[..50]), gzip(&ACCESS[50..])].concat();
    let logs = Logs::of("log", ACCESS).and("marked", format!("\u{feff}{text}")).and("wide", wide);
    let logs = logs.and("members", members).and("stdin", gzip(ACCESS));
    let flags = "--limit ip:sliding:1m=1 --limit agent:fixed:1h";
    for file in ["marked ", "wide ", "members ", "- ", ""] {
        assert_eq!(
            logs.json(&format!("{file}{flags}")),
            logs.json(&format!("log {flags}")),
            "{file}"
        );
    }
}

#[test]
fn bad_lines_are_counted_and_the_first_is_shown() {
    let good = line(0, "10.0.0.1", "/");
    let huge = line(0, "10.0.0.1", &"/".repeat(2 << 20));
    let lines = [&*good, "\n", &good.replace("Mar", "Mrz"), &huge, &good, &good[..good.len() - 4]];
    let logs = Logs::of("log", lines.concat());
    let json = logs.json("log --limit ip:fixed:1m");
    assert_eq!([&json["requests"], &json["skipped"], &json["first_skipped"]["line"]], [2, 3, 3]);
    let text = logs.run("log --limit ip:fixed:1m").stdout;
    assert!(
        text.contains("Skipped 3 lines. The first is line 3 of log: the time \"01/Mrz"),
        "{text}"
    );
}

#[test]
fn a_gzip_file_that_is_cut_short_gives_what_it_has() {
    let whole = gzip((0..3000).map(|second| line(second, "10.0.0.1", "/")).collect::<String>());
    let json = Logs::of("log", &whole[..whole.len() / 2]).json("log --limit ip:fixed:1m");
    assert!((1000..2000).contains(&json["requests"].as_u64().unwrap()), "{json}");
    assert_eq!(json["skipped"], 1);
    assert_eq!(json["first_skipped"]["cause"], "the gzip data is cut short here");
}

#[test]
fn bytes_that_are_not_utf8_are_callers_of_their_own() {
    for (format, header, template) in [
        ("access", "", &*line(0, "10.0.0.1", "@")),
        ("json", "", "{\"time\": 5, \"path\": \"@\"}\n"),
        ("csv", "time,path\n", "5,@\n"),
    ] {
        let with = |byte| template.bytes().map(move |b| if b == b'@' { byte } else { b });
        let log: Vec<_> =
            header.bytes().chain([0xff, 0xfe, 0xff].into_iter().flat_map(with)).collect();
        let callers =
            Logs::of("log", log).callers(&format!("log --format {format} --limit path:fixed:1m"));
        assert_eq!(callers, [r"\xfe x1", r"\xff x2"], "{format}");
    }
}

#[test]
fn every_spelling_of_a_time_is_the_same_instant() {
    for time in [
        r#""2026-03-01T00:00:00.25Z""#,
        r#""2026-03-01 01:00:00.250+01:00""#,
        r#""2026-03-01T09:00:00.25""#,
        "1772323200.25",
        r#""1772323200.250""#,
        "1.77232320025e9",
        "1772323200250",
        "1772323200250000",
        "1772323200250000999",
    ] {
        let logs = Logs::of("log", format!("{{\"time\": {time}}}"));
        let json = logs.json("log --format json --zone Asia/Tokyo --limit global:fixed:1s");
        assert_eq!(json["from"], "2026-03-01T00:00:00.25Z", "{time}");
    }
}

#[test]
fn json_gives_nested_fields_and_costs() {
    let logs = Logs::of(
        "log",
        r#"{"ts": 1, "account": {"plan": {"id": 1}, "id": 7}, "tokens": 6E+02}
{"tokens": "500", "account": {"id": "\u0037"}, "id": 9, "ts": 2}
{"ts": 3, "account.id": "acme", "tokens": 12.0}
{"ts": 4, "account": null, "tokens": 5000}
{"ts": 5, "account": {"id": 7}, "tokens": -1}
{"ts": 6, "account": {"id": 7}}
{"ts": 7, "account": {"id": [7]}, "tokens": 1}
{"ts": 8, "account": {"id": 7}, "tok"#,
    );
    let flags = "log --format json --time ts --field org=account.id --cost tokens --limit org:bucket:1h=1000";
    assert_eq!(logs.callers(flags), ["7 x2", "acme x1"]);
    let json = logs.json(flags);
    assert_eq!([&json["requests"], &json["skipped"], &json["denied"]], [4, 4, 1]);
    assert_eq!(json["limits"][0]["peak"], json!({"p50": 12, "p99": 1100, "max": 1100}));
}

#[test]
fn csv_may_have_a_title_quotes_and_any_common_delimiter() {
    for delimiter in [",", ";", "\t", "|"] {
        let log = "Usage\n\nTime ,user,note\n1,\"a \"\"b\"\"\",\"two\nlines\"\n,,\n2, c ,\n3,c\n4,c,\"open\n5,c,x\n";
        let logs = Logs::of("log", log.replace(',', delimiter));
        let flags = "log --format csv --limit user:fixed:1m";
        assert_eq!(logs.callers(flags), ["a \"b\" x1", "c x1"]);
        assert_eq!(logs.json(flags)["skipped"], 4);
    }
}

#[test]
fn a_stray_quote_in_csv_costs_a_hundred_lines_and_they_are_counted() {
    let logs = Logs::of("log", format!("time,user\n1,\"a\n{}", "2,b\n".repeat(500)));
    let json = logs.json("log --format csv --limit user:fixed:1m");
    assert_eq!(
        [&json["requests"], &json["skipped"], &json["first_skipped"]["line"]],
        [401, 100, 2]
    );
}
