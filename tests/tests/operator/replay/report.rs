//! What the report says, on the terminal and on the page.

use ratelimit_core::{Error, Limiter, RateContext, rate_limited};
use serde_json::json;

use super::{Logs, line};

fn small() -> Logs {
    let busy = [0, 1, 1, 2, 70].map(|second| line(second, "192.0.2.1", "/")).concat();
    Logs::of("log", busy + &line(3, "192.0.2.2", "/"))
}

#[test]
fn it_says_who_was_denied_how_often_and_when() {
    let expected = r#"2 of 6 requests would have been denied (33.33%).
From 2026-03-01 00:00:00 to 2026-03-01 00:01:10. Times are in UTC.
The worst 1s began at 2026-03-01 00:00:01, with 1 denial.

ip:sliding:1m = 2
It denies 2 requests, from 1 of 2 callers (50.00%).
Peaks of 2 callers: median 1, 99th percentile 4, most 4.

CALLER     REQUESTS  PEAK  DENIED  FIRST DENIED         LAST DENIED
192.0.2.1  5         4     2       2026-03-01 00:00:01  2026-03-01 00:00:02
192.0.2.2  1         1     0       -                    -

To leave 99% untouched:    #[rate_limited(per_ip = sliding(4, "1m"))]
To leave 99.9% untouched:  #[rate_limited(per_ip = sliding(4, "1m"))]
To leave all untouched:    #[rate_limited(per_ip = sliding(4, "1m"))]
"#;
    assert_eq!(small().run("log --limit ip:sliding:1m=2").stdout, expected);
    let steps = &small().json("log --limit ip:sliding:1m=2")["timeline"]["steps"];
    assert_eq!(steps[1], json!({"start": "2026-03-01T00:00:01Z", "requests": 2, "denied": 1}));
}

#[test]
fn the_page_has_the_charts_and_the_limit_and_loads_nothing() {
    let logs = small();
    assert_eq!(logs.json("log --limit ip:sliding:1m=2 --html page")["denied"], 2);
    let page = logs.read("page");
    assert_eq!(page.matches("<svg").count(), 3);
    assert_eq!(page.matches("<rect class=\"denials\"").count(), 2);
    assert!(page.contains("style=\"bottom:50.00%\"><span>limit 2<"), "{page}");
    assert!(page.contains("192.0.2.1") && page.contains("per_ip = sliding(4, &quot;1m&quot;)"));
    for loader in ["<script", "<link", "src=", "href=", "url(", "@import", "NaN"] {
        assert!(!page.contains(loader), "{loader}");
    }
}

#[test]
fn text_from_a_log_stays_text() {
    let user = "<script>alert(1)</script>\u{1b}[2J\u{9b}\u{202e}\t\r\n";
    let (good, bad) = (json!({"time": 1, "user": user}), json!({"time": user}));
    let logs = Logs::of("<b>", format!("{good}\n{bad}\n"));
    let flags = "<b> --format json --limit user:fixed:1m=0 --html page";
    let (text, page) = (logs.run(flags).stdout, logs.read("page"));
    let json = logs.run(&format!("{flags} --json")).stdout;
    for output in [&text, &page, &json] {
        assert!(!output.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\t', '\r']), "{output}");
    }
    assert!(text.contains(r"<script>alert(1)</script>\u{1b}[2J\u{9b}\u{202e}\t\r\n  1"), "{text}");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("<b>"));
    assert_eq!(logs.json(flags)["limits"][0]["top"][0]["fields"]["user"], user);
}

/// Compiles a function, and keeps the text of its attribute.
macro_rules! pasted {
    (#[$($attribute:tt)*] $($function:tt)*) => {
        const PASTED: &str = stringify!(#[$($attribute)*]);
        #[$($attribute)*]
        $($function)*
    };
}

pasted! {
    #[rate_limited(
        per_user = sliding(5000000000_u64, "1h30m", cost = cost),
        per(ip, type) = fixed(5000000000_u64, "1s", cost = cost),
        global = bucket(5000000000_u64, "1d", cost = cost),
        per(type) = distinct(user, 1, "1m"),
        per_client_id = calendar(5000000000_u64, "month", zone = "Europe/Berlin", cost = cost)
    )]
    async fn limited(cost: u64) -> Result<(), Error> {
        Ok(())
    }
}

#[tokio::test]
async fn the_suggested_attribute_compiles_and_allows_the_peak() {
    let logs = Logs::of("log", "time,user,ip,type,tokens\n5,ada,::1,chat,5000000000\n");
    let json = logs.json(
        "log --format csv --cost tokens --zone europe/berlin --limit user:sliding:90m \
         --limit type+ip:fixed:1s --limit global:bucket:24h --limit type:distinct(user):1m \
         --limit client_id:calendar:month",
    );
    let bare = |text: &str| text.split_whitespace().collect::<String>();
    assert_eq!(bare(json["attribute"].as_str().unwrap()), bare(PASTED));

    let ada = RateContext::new().user("ada").ip("::1").with("type", "chat");
    let calls = async { (limited(5_000_000_000).await, limited(5_000_000_000).await) };
    let (first, second) = Limiter::memory().scope(ada.scope(calls)).await;
    assert!(first.is_ok() && second.unwrap_err().is_limited());
}

#[test]
fn no_number_is_suggested_that_a_limit_cannot_have() {
    let log: String = (0..1001).map(|path| line(0, "192.0.2.1", &format!("/{path}"))).collect();
    let (logs, flags) = (Logs::of("log", log), "log --limit ip:distinct(path):1m");
    let limit = &logs.json(flags)["limits"][0];
    assert_eq!(limit["peak"]["max"], 1001);
    assert_eq!(limit["suggested"]["all"], json!({"number": null, "attribute": null}));
    assert!(logs.run(flags).stdout.contains("this kind of limit goes up to 1,000"));
}
