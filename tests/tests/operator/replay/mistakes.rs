//! Each mistake is an error that names its cause.

use super::{Logs, line};

#[test]
fn a_mistake_is_named_and_gives_no_report() {
    let logs = Logs::of("log", line(0, "10.0.0.1", "/"))
        .and("empty", "")
        .and("junk", "junk\n".repeat(9))
        .and("sheet", "time,us\n1.77245E+12,3/2/2026 10:00:01\n")
        .and("broken.gz", [0x1f, 0x8b, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7])
        .and("json", r#"{"time": 5, "org": 7, "local": "2026-03-01 09:00:00", "far": 99999999999}"#)
        .and("csv", "when,org\n5,7\n");
    for (arguments, message) in [
        ("log", "--limit"),
        ("log --limit tokens=5", "give its fields, algorithm and window"),
        ("log --limit ip:sliding=5", "add the window"),
        ("log --limit ip:concurrent=5", "a log does not say which calls were running at once"),
        ("log --limit ip:ban", "a ban has no number to try or to measure"),
        ("log --limit ip:fixed:1m=-1", "\"-1\" is not a whole number from 0 to 1000000000000"),
        ("log --limit ip:distinct(path):1m=1001", "from 0 to 1000"),
        ("log --limit ip:distinct(ip):1m", "count another field"),
        ("log --limit ip:fixed:1m=1,burst=2", "only a bucket has a burst"),
        ("log --limit 2fa:fixed:1m", "cannot start with a digit"),
        ("log --limit ip:fixed:1m=1 --limit ip:fixed:60s", "`ip:fixed:1m` is given twice"),
        (
            "log --limit org:fixed:1m",
            "this format has no field `org`: use one of ip, forwarded, user",
        ),
        ("log --limit ip:fixed:1m --where verb=GET", "no field `verb`"),
        ("log --limit ip:fixed:1m --where GET", "as in method=POST"),
        ("log --limit ip:calendar:day --zone Mars", "give an IANA name"),
        ("log ./log --limit ip:fixed:1m", "./log is named twice"),
        ("log --limit ip:fixed:1m --html ./log", "--html would overwrite the log"),
        ("log --limit ip:fixed:1m --html no/page", "--html needs the folder no"),
        ("log lost --limit ip:fixed:1m", "cannot read lost: "),
        ("broken.gz --limit ip:fixed:1m", "cannot read broken.gz: "),
        ("empty --limit ip:fixed:1m", "empty has no usable line: it holds no requests"),
        (
            "log junk --limit ip:fixed:1m",
            "junk has no usable line: at line 1, it does not fit the format",
        ),
        (
            "log json --limit ip:fixed:1m",
            "json has no usable line: at line 1, it looks like another format: add --format json",
        ),
        ("log --format envoy --limit ip:fixed:1m", "add --format access"),
        ("log --log-format [] --limit ip:fixed:1m", "put it in single quotes"),
        ("log --log-format $remote_addr --limit ip:fixed:1m", "no field `time`"),
        ("log --trusted-proxies lb --limit ip:fixed:1m", "--trusted-proxies"),
        ("log --limit ip:fixed:1m=1,cost=", "as in cost=input+output"),
        ("sheet --format csv --limit global:fixed:1m", "has been rounded, as a spreadsheet does"),
        (
            "sheet --format csv --time us --limit global:fixed:1m",
            "may have its day or its month first",
        ),
        ("csv --limit ip:fixed:1m", "--format csv"),
        ("csv --format csv --limit org:fixed:1m", "name the time's column with --time"),
        ("csv --format csv --time when --limit ogr:fixed:1m", "no line has `ogr`"),
        ("json --format json --limit ogr:fixed:1m", "as in --field ogr=KEY"),
        ("json --format json --time ts --limit org:fixed:1m", "it has no `ts`"),
        ("json --format json --time local --limit org:fixed:1m", "as in --zone UTC"),
        ("json --format json --time far --limit org:fixed:1m", "outside the years 1970 to 2112"),
        ("json --format json --cost n --limit org:fixed:1m", "it has no `n` for its cost"),
    ] {
        let answer = logs.run(arguments);
        assert_eq!((answer.code, &*answer.stdout), (2, ""), "{arguments}");
        assert!(answer.stderr.contains(message), "{arguments}: {}", answer.stderr);
    }
}

#[test]
fn damaged_lines_are_each_used_or_counted() {
    let mut rng = fastrand::Rng::with_seed(5);
    for (format, header, good) in [
        ("access", "", &*line(0, "2001:db8::1", "/a?b")),
        (
            "json",
            "",
            "{\"time\": \"2026-03-01T00:00:00Z\", \"ip\": \"::1\", \"x\": {\"y\": [1]}}\n",
        ),
        (
            "alb",
            "",
            "h2 2026-03-01T00:00:00Z x ::1:80 - 0 0 0 200 200 3 3 \"GET / HTTP/2\" \"\\x41\"\n",
        ),
        ("w3c", "#Fields: date time c-ip\n", "2026-03-01 00:00:00 ::1\n"),
        ("csv", "time,ip,note\n", "1772323200.5,::1,note\n"),
    ] {
        let mut log = [header, good].concat().into_bytes();
        for _ in 0..3000 {
            let mut line = good.trim_end().as_bytes().to_vec();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(1..line.len());
                line[at] = rng.choice(*b"\"\\[] {}:,.-9e/\0\xff").unwrap();
            }
            line.truncate(rng.usize(1..2 * line.len()));
            log.extend(line.into_iter().chain(*b"\n"));
        }
        let flags = format!("log --format {format} --limit ip:sliding:1m=9 --html page");
        let json = Logs::of("log", log).json(&flags);
        let [used, skipped] = ["requests", "skipped"].map(|key| json[key].as_u64().unwrap());
        assert!(used > 1 && skipped > 100, "{format}: {used} and {skipped}");
        // Two stray quotes can make one record of several lines.
        assert!(used + skipped == 3001 || (format == "csv" && used + skipped < 3001), "{format}");
    }
}
