//! One piece of traffic, as each proxy, container and spreadsheet writes it.

use super::{Logs, gzip};

/// The second after 09:30 UTC, the caller, and the path of each request.
const TRAFFIC: [(u8, &str, &str); 4] = [
    (1, "192.0.2.1", "/a"),
    (2, "2001:db8::5", "/b"),
    (3, "192.0.2.1", "/a"),
    (4, "198.51.100.9", "/a"),
];
const CALLERS: [&str; 3] = ["192.0.2.1 /a x2", "198.51.100.9 /a x1", "2001:db8::/64 /b x1"];

const ACCESS: &str =
    r#"IP - - [01/Mar/2026:09:30:0S +0000] "GET PATH?q=1 HTTP/1.1" 200 5 "-" "curl""#;
const CADDY: &str = r#"{"level":"info","ts":177235740S.75,"request":{"remote_ip":"IP","method":"GET","uri":"PATH?q","headers":{"User-Agent":["curl"]}},"user_id":"","duration":0.75,"status":200}"#;
const ENVOY: &str =
    r#"[2026-03-01T09:30:0S.000Z] "GET PATH HTTP/2" 0 DC 0 0 7 - "IP" "curl" "9f" "shop" "-""#;

/// Each has its flags, the top of its file, and its lines.
const FORMATS: &[(&str, &str, &str)] = &[
    ("--format access", "", ACCESS),
    (
        "--format access",
        "",
        r#"10.1.1.1:443 IP  -  - [01/Mar/2026:10:30:0S +0100]  "GET https://shop:443PATH HTTP/1.1"  200 -"#,
    ),
    (
        "--format alb",
        "",
        r#"h2 2026-03-01T09:30:0S.500000Z app/x/1 IP:50112 10.0.0.1:80 0.000 0.500 0.000 200 200 34 366 "GET https://shop:443PATH?q HTTP/2.0" "curl" - - arn "Root=1""#,
    ),
    (
        "--format alb",
        "",
        r#"http 2026-03-01T09:30:0S.000000Z app/x/1 IP:2817 - -1 -1 -1 503 - 34 366 "GET http://shop:80PATH HTTP/1.1" "-" - -"#,
    ),
    ("--format envoy", "", ENVOY),
    (
        "--format haproxy --zone Europe/Paris",
        "",
        r#"IP:3331 [01/Mar/2026:10:30:0S.000] in~ web/<NOSRV> 9/-1/-1/-1/9 -1 0 - - CR-- 1/1/1/1/0 0/0 {shop|a b} {} "GET PATH HTTP/1.1""#,
    ),
    (
        "--format w3c",
        "#Software: IIS\n#Fields: date time cs-uri-stem c-ip\n",
        "2026-03-01 09:30:0S PATH IP",
    ),
    (
        "--format w3c",
        "#Version: 1.0\n#Fields: date time x-edge-location c-ip cs-uri-stem x-forwarded-for\n",
        "2026-03-01\t09:30:0S\tFRA1\tIP\tPATH\t-",
    ),
    ("--format caddy", "", CADDY),
    (
        "--format json",
        "",
        r#"{"time": "2026-03-01 09:30:0S.000000 UTC", "ip": "IP", "path": "PATH"}"#,
    ),
    ("--format csv", "time,ip,path\n", "2026-03-01 04:30:0S -05:00,IP,PATH"),
    ("--format csv", "sep=;\ntime;ip;path\n", "2026-03-01 09:30:0S +0000;IP;PATH"),
    (
        r"--log-format $remote_addr:$remote_port\t$time_local\t$uri$is_args$args\t${request_time}s",
        "",
        "IP:80\t01/Mar/2026:09:30:0S +0000\tPATH?q\t0.004s",
    ),
    (
        "--log-format $remote_addr:$remote_port|$time_iso8601|$uri",
        "",
        "IP:80|2026-03-01T09:30:0S+00:00|PATH",
    ),
    (
        r#"--log-format {"t":$msec,"took":$request_time,"from":"$remote_addr","r":"$request"}"#,
        "",
        r#"{"t":177235740S.250,"took":0.250,"from":"IP","r":"GET PATH HTTP/1.1"}"#,
    ),
];

fn log(top: &str, line: &str) -> String {
    let line = |(second, ip, path): (u8, _, _)| {
        line.replace("0S", &format!("0{second}")).replace("IP", ip).replace("PATH", path) + "\n"
    };
    top.to_owned() + &TRAFFIC.map(line).concat()
}

/// Returns standard error.
#[track_caller]
fn assert_read(file: impl AsRef<[u8]>, flags: &str) -> String {
    let (logs, flags) = (Logs::of("log", &file), format!("log {flags} --limit ip+path:sliding:1m"));
    let (json, case) = (logs.json(&flags), String::from_utf8_lossy(file.as_ref()));
    assert_eq!(
        [&json["from"], &json["to"]],
        ["2026-03-01T09:30:01Z", "2026-03-01T09:30:04Z"],
        "{case}"
    );
    assert_eq!(logs.callers(&flags), CALLERS, "{case}");
    logs.run(&flags).stderr
}

#[test]
fn every_format_reads_alike_however_it_is_saved() {
    for (flags, top, line) in FORMATS {
        let text = log(top, line);
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let wide: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let padded = [gzip(&text), vec![0; 700]].concat();
        let files =
            [text.clone().into(), windows.into(), wide, text.replace('\n', "\r").into(), padded];
        for file in files {
            assert_eq!(assert_read(file, flags), "", "{line}");
        }
    }
}

#[test]
fn what_is_put_around_a_line_needs_no_flag() {
    let prefixes = [
        "Mar  1 09:30:09 web1 nginx: ",
        "Mar  1 09:30:09 10.0.0.9 nginx[81]: ",
        "2026-03-01T09:30:09.000001+00:00 web1 nginx[81]: ",
        "<190>1 2026-03-01T09:30:09Z web1 nginx 81 - - ",
        "web-1  | ",
        "web-1  | 2026-03-01T09:30:09.000000001Z ",
        "2026-03-01T09:30:09.000000001Z stdout F ",
        "[pod/web-7d/nginx] ",
        "logs/access.log.2:",
        "access.log:12:",
        "\0\0\0",
    ];
    for (flags, line) in
        [("--format access", ACCESS), ("--format envoy", ENVOY), ("--format caddy", CADDY)]
    {
        let docker = format!(
            r#"{{"log":{},"stream":"stdout","time":"2026-03-01T09:30:09Z"}}"#,
            serde_json::json!(format!("{line}\n"))
        );
        for line in prefixes.map(|prefix| [prefix, line].concat()).into_iter().chain([docker]) {
            assert_eq!(assert_read(log("", &line), flags), "", "{line}");
        }
    }
    assert_eq!(assert_read("\0".repeat(3 << 20) + &log("", ACCESS), "--format access"), "");
}

#[test]
fn the_number_of_a_line_is_no_part_of_an_address() {
    for (file, first) in [("", 1), ("", 1999), ("", 2500), ("access.log:", 2500), ("", 9999)] {
        let lines = log("", ACCESS);
        let lines = lines.lines().zip(first..).map(|(line, n)| format!("{file}{n}:{line}\n"));
        assert_eq!(assert_read(lines.collect::<Vec<_>>().concat(), "--format access"), "");
    }
    let lines = ["64:ff9b:1::1", "2001:2030::1"].map(|ip| super::line(0, ip, "/")).concat();
    let callers = Logs::of("log", lines).callers("log --limit ip:fixed:1m");
    assert_eq!(callers, ["2001:2030::/64 x1", "64:ff9b:1::/64 x1"]);
}

#[test]
fn behind_a_proxy_the_caller_is_found_or_the_flag_is_named() {
    let last = ACCESS.replace("IP", "10.0.0.5") + r#" "203.0.113.66, IP, 10.0.1.1""#;
    let caddy = CADDY
        .replace("\"IP\"", "\"10.0.0.5\"")
        .replace("\"User-Agent\":[\"curl\"]", "\"X-Forwarded-For\":[\"forged\",\"IP\"]");
    let iis = (
        "#Fields: date time cs-uri-stem c-ip X-Forwarded-For\n",
        "2026-03-01 09:30:0S PATH 10.0.0.5 IP,+10.0.1.1",
    );
    let csv = ("time,ip,path,forwarded\n", "177235740S,10.0.0.5,PATH,IP");
    for (format, (top, line)) in
        [("access", ("", &*last)), ("caddy", ("", &caddy)), ("w3c", iis), ("csv", csv)]
    {
        assert_eq!(
            assert_read(log(top, line), &format!("--format {format} --trusted-proxies 10.0.0.0/8")),
            ""
        );
        let warnings = Logs::of("log", log(top, line))
            .warnings(&format!("log --format {format} --limit ip:fixed:1m"));
        assert!(
            warnings.contains("10.0.0.5 is behind 100%") && warnings.contains("--trusted-proxies"),
            "{warnings}"
        );
    }
    let first = log("", &ACCESS.replace("IP", "IP, 10.0.1.1"));
    assert_eq!(assert_read(&first, "--trusted-proxies 10.0.0.0/8"), "");
    assert!(assert_read(&first, "--format access").contains("is a list"));
    // A peer that is not trusted is the caller, whatever it says.
    assert_eq!(
        assert_read(log("", &format!("{ACCESS} \"203.0.113.66\"")), "--trusted-proxies 10.0.0.0/8"),
        ""
    );
}

#[test]
fn a_chain_that_names_no_client_is_counted_for_its_last_trusted_hop() {
    for (peer, forwarded, flags) in [
        ("10.0.0.5", "unknown, 10.0.1.1", "--trusted-proxies 10.0.0.0/8"),
        ("unknown, 10.0.1.1", "-", "--trusted-proxies 10.0.0.0/8"),
        // Without the flag, the forwarding header is not believed.
        ("10.0.1.1, 10.0.0.5", "203.0.113.66", ""),
    ] {
        let file = format!("time,ip,forwarded\n1772357401,\"{peer}\",\"{forwarded}\"\n");
        let flags = format!("log --format csv --limit ip:fixed:1m {flags}");
        assert_eq!(Logs::of("log", file).callers(flags.trim_end()), ["10.0.1.1 x1"], "{peer}");
    }
}

#[test]
fn a_directive_can_be_pasted_and_any_of_its_variables_is_a_field() {
    let directive = "log_format main '$remote_addr $time_local \"$request\" '\n  '$request_time $http_x_org $http_user_agent';";
    let logs = Logs::of(
        "log",
        "192.0.2.1 01/Mar/2026:09:30:31 +0000 \"GET / HTTP/1.1\" 30.2 acme my agent\n",
    );
    let json = logs
        .run_with(&[
            "log",
            "--log-format",
            directive,
            "--field",
            "org=http_x_org",
            "--limit",
            "agent+org:fixed:1m",
            "--json",
        ])
        .stdout;
    let json: serde_json::Value = json.parse().unwrap();
    assert_eq!(
        json["limits"][0]["top"][0]["fields"],
        serde_json::json!({"agent": "my agent", "org": "acme"})
    );
    assert_eq!(json["from"], "2026-03-01T09:30:01Z", "the request is dated when it came");
}

#[test]
fn escapes_are_read_and_a_dash_is_no_user() {
    let logs = Logs::of(
        "log",
        log("", &ACCESS.replace("IP - -", r"IP - jos\xC3\xA9").replace("GET ", "GET http://shop")),
    );
    assert_eq!(
        logs.callers("log --limit user:fixed:1m --where user=josé --where path=/a"),
        ["josé x3"]
    );
    let logs = Logs::of("log", log("", r#"{"time": 177235740S, "user": "-", "ip": "IP"}"#));
    assert_eq!(logs.callers("log --format json --limit client_id:fixed:1m").len(), 3);
}

#[test]
fn a_spreadsheets_days_are_times() {
    for (delimiter, point) in [(",", "."), (";", ",")] {
        let rows = TRAFFIC.map(|(second, ip, path)| {
            let day = format!("{:.6}", 46_082.0 + (34_200.0 + f64::from(second)) / 86_400.0);
            [&day.replace('.', point), ip, path].join(delimiter) + "\n"
        });
        let file = ["time", "ip", "path\n"].join(delimiter) + &rows.concat();
        assert_eq!(assert_read(&file, "--format csv --zone UTC"), "");
        assert!(assert_read(&file, "--format csv").contains("taken as UTC"));
    }
}

#[test]
fn the_hour_that_repeats_is_read_in_the_order_of_the_file() {
    let row = |step: i64| {
        let time = jiff::Timestamp::from_second(1_792_884_600 + 2 * step)
            .unwrap()
            .in_tz("Europe/Berlin")
            .unwrap();
        format!("{}\n", time.strftime("%F %T"))
    };
    let logs = Logs::of("log", "time\n".to_owned() + &(0..5_400).map(row).collect::<String>());
    let flags = "log --format csv --zone Europe/Berlin --limit global:sliding:1m";
    assert_eq!(logs.json(flags)["limits"][0]["peak"]["max"], 30);
    assert!(logs.warnings(flags).contains("2026-10-25T02:00:00 is ambiguous"));
}

#[test]
fn a_log_with_no_requests_does_not_spoil_the_others() {
    let logs = Logs::of("log", log("", ACCESS))
        .and("empty", "")
        .and("rotated", "Mar  1 00:00:00 newsyslog[9]: logfile turned over\n");
    let flags = "empty log rotated --limit ip+path:fixed:1m";
    assert_eq!(logs.callers(flags), CALLERS);
    assert!(logs.warnings(flags).contains("empty has no requests"));
}

#[test]
fn each_doubt_is_on_standard_error_and_in_every_report() {
    for (flags, text, warning) in [
        (
            "--format access",
            log("", &ACCESS.replace("IP", "pc.example")),
            "\"pc.example\" is no address",
        ),
        (
            "--format csv",
            "time,ip\n1772357401,192.0.2.1\n17723574,192.0.2.1\n".into(),
            "1970-07-25 03:12:54, which is not plausible",
        ),
        (
            "--format csv",
            "time,ip\n4000000001,192.0.2.1\n".into(),
            "not plausible: check the column that --time names",
        ),
        (
            "--format csv --zone UTC",
            format!("time,ip\n{}", "2026-03-01 09:30,192.0.2.1\n".repeat(5)),
            "Every time is on the minute",
        ),
        (
            "--format csv --cost n",
            "time,ip,n\n1772357401,192.0.2.1,\"1,200\"\n1772357402,192.0.2.1,7\n".into(),
            "its `n` is \"1,200\"",
        ),
        (
            "--format caddy",
            log("{\"ts\":1772357400,\"msg\":\"serving\"}\n", CADDY),
            "Skipped 1 line",
        ),
    ] {
        let (logs, flags) =
            (Logs::of("log", text), format!("log {flags} --limit ip:fixed:1m --html page"));
        assert!(logs.warnings(&flags).contains(warning), "{warning}: {}", logs.warnings(&flags));
        assert!(
            logs.run(&flags).stdout.contains(warning)
                && logs.read("page").contains(&warning.replace('"', "&quot;"))
        );
    }
}
