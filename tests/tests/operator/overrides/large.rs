//! Large files, which are parsed piece by piece and must mean what they would mean whole.

use ratelimit_core::{Limiter, Overrides, RateContext, policy};

const TENANTS: u64 = 1000;

/// Each layout is a start, an entry for the tenant `N`, and an end.
const LAYOUTS: [[&str; 3]; 4] = [
    ["", "[[override]]\npolicy = 'p'\nwhen.org = N\nlimits.all = N\n", ""],
    [
        "\u{feff}",
        " [[ 'override' ]] # [\r\npolicy = '''\r\np'''\r\nwhen.org = N\r\nlimits.all = N\r\n",
        "",
    ],
    [
        "",
        "[[override]]\npolicy = 'p'\nwhen.org = N\n[[exempt]]\nusers = [\n'''\n[[override]]\nN''']\n\
         [override.limits]\nall = N\n",
        "",
    ],
    ["override = [\n", "{ policy = 'p', when = { org = N }, limits = { all = N } },\n", "]\n"],
];

fn file([start, entry, end]: [&str; 3], tenants: u64) -> String {
    let entries: String = (0..tenants).map(|n| entry.replace('N', &n.to_string())).collect();
    [start, &entries, end].concat()
}

#[tokio::test]
async fn every_tenant_has_its_number_in_any_layout() {
    let policy = policy!(name = "p", global = sliding(1, "1m", name = "all"));
    for layout in LAYOUTS {
        let overrides = file(layout, TENANTS).parse().unwrap();
        let limiter = Limiter::builder().overrides(overrides).build().unwrap();
        for tenant in 0..TENANTS {
            let usage = limiter.peek(&policy, &RateContext::new().with("org", tenant)).await;
            assert_eq!(usage.unwrap().limits()[0].number(), tenant, "{layout:?}");
        }
    }
}

#[test]
fn a_mistake_far_down_names_its_line() {
    for layout in LAYOUTS {
        for (wrong, message) in [("all = -1", "out of range"), ("all = ?", "not valid TOML")] {
            let text = file(layout, TENANTS).replace("all = 987", wrong);
            let line = text[..text.find(wrong).unwrap()].matches('\n').count() + 1;
            let error = text.parse::<Overrides>().unwrap_err().to_string();
            assert!(error.starts_with(&format!("overrides: line {line}: ")), "{error}");
            assert!(error.contains(message), "{error}");
        }
    }
}

#[test]
fn a_repeat_is_found_however_far_apart() {
    let [sections, .., list] = LAYOUTS.map(|layout| file(layout, TENANTS));
    let (first, exempt) = (file(LAYOUTS[0], 1), "exempt]\nusers = [1]\n");
    for (text, message) in [
        (format!("{sections}{first}"), "is also set at line 4"),
        (format!("{list}{first}"), "not valid TOML"),
        (format!("{list}override = []"), "not valid TOML"),
        (format!("{sections}[override]"), "not valid TOML"),
        (format!("[{exempt}{sections}[{exempt}"), "not valid TOML"),
        (format!("exempt = []\n{sections}[[exempt]]\nusers = [1]"), "not valid TOML"),
    ] {
        let error = text.parse::<Overrides>().map(drop).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn parsing_takes_under_400_bytes_for_each_override() {
    for layout in [LAYOUTS[0], LAYOUTS[3]] {
        let text = file(layout, 10_000);
        let counted = allocation_counter::measure(|| drop(text.parse::<Overrides>().unwrap()));
        assert!(counted.bytes_max < 4_000_000, "{}", counted.bytes_max);
    }
}
