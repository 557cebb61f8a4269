//! What can be checked without a running Prometheus.

use ratelimit_tests::program;

use super::{DASHBOARD, FOLDER, dashboard, list, rule_values};

const RULE_TESTS: &str = include_str!("../../../../docs/monitoring/alerts.test.yml");
const ON_CALL: &str = include_str!("../../../../docs/on-call.md");
const OBSERVABILITY: &str = include_str!("../../../../docs/observability.md");

#[test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
fn promtool_accepts_the_rules_and_passes_their_tests() {
    for arguments in [["check", "rules", "alerts.yml"], ["test", "rules", "alerts.test.yml"]] {
        let output = program("promtool").args(arguments).current_dir(FOLDER).output();
        let output = output.expect("cannot run promtool: `scripts/install full` installs it");
        let said = [output.stdout, output.stderr].concat();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
    }
}

#[test]
fn each_alert_is_tested_firing_and_quiet() {
    let tests = RULE_TESTS.split_whitespace().collect::<Vec<_>>().join(" ");
    for alert in rule_values("- alert: ") {
        let fires = format!("alertname: {alert} exp_alerts: - exp_labels:");
        assert!(tests.contains(&fires), "no test has {alert} firing");
        let is_quiet = format!("alertname: {alert}, exp_alerts: []");
        assert!(tests.contains(&is_quiet), "no test has {alert} quiet");
    }
}

#[test]
fn each_alert_links_to_its_symptom_and_is_in_the_manual() {
    let (alerts, links) = (rule_values("- alert: "), rule_values("runbook_url: docs/on-call.md#"));
    assert_eq!(alerts.len(), links.len(), "an alert has no link");
    let headings = ON_CALL.lines().filter_map(|line| line.strip_prefix("## "));
    let anchors: Vec<_> = headings.map(|title| title.to_lowercase().replace(' ', "-")).collect();
    for (alert, link) in alerts.into_iter().zip(links) {
        assert!(anchors.iter().any(|anchor| anchor == link), "{alert}: no heading for #{link}");
        let is_its_row = |row: &str| row.contains(alert) && row.contains(&format!("(#{link})"));
        assert!(ON_CALL.lines().any(is_its_row), "on-call.md does not list {alert}");
        let entry = format!("[`{alert}`][on-call.md#{link}]");
        assert!(OBSERVABILITY.contains(&entry), "observability.md lacks {entry}");
    }
}

#[test]
fn the_dashboard_shows_every_metric_in_the_manual() {
    let rows = OBSERVABILITY.lines().filter_map(|line| line.strip_prefix("| `ratelimit_"));
    let names: Vec<_> = rows.map(|row| row.split_once('`').unwrap().0).collect();
    assert!(!names.is_empty());
    for name in names {
        assert!(DASHBOARD.contains(&format!("ratelimit_{name}")), "no panel shows {name}");
    }
}

#[test]
fn panels_have_their_own_ids_and_places_and_use_the_chosen_data_source() {
    let dashboard = dashboard();
    let (mut ids, mut cells) = (Vec::new(), Vec::new());
    for panel in list(&dashboard["panels"]) {
        let title = &panel["title"];
        assert_eq!(panel["datasource"]["uid"], "${datasource}", "{title}");
        assert!(!ids.contains(&&panel["id"]), "{title} repeats an id");
        ids.push(&panel["id"]);

        let [left, top, width, height] =
            ["x", "y", "w", "h"].map(|key| panel["gridPos"][key].as_u64().unwrap());
        assert!(left + width <= 24, "{title} is outside Grafana's 24 columns");
        for cell in (left..left + width).flat_map(|x| (top..top + height).map(move |y| (x, y))) {
            assert!(!cells.contains(&cell), "{title} overlaps another panel");
            cells.push(cell);
        }
    }
}
