//! The alert rules and the dashboard in `docs/monitoring`.

mod files;
mod prometheus;
mod queries;

use serde_json::Value;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/monitoring");
const RULES: &str = include_str!("../../../../docs/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../../../docs/monitoring/dashboard.json");

/// Returns the rest of each line of the rules that starts with `key`.
fn rule_values(key: &str) -> Vec<&'static str> {
    let values: Vec<_> = RULES.lines().filter_map(|line| line.trim().strip_prefix(key)).collect();
    assert!(!values.is_empty(), "no rule has {key:?}");
    values
}

fn dashboard() -> Value {
    serde_json::from_str(DASHBOARD).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}
