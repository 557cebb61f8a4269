use ratelimit_core::{Policy, policy};

static UNNAMED: Policy = policy!(window = "5m", per_user = 1);
static SETTLED: Policy = policy!(name = "p", window = "5m", per_user = 1, settle = |_| 1);

fn main() {}
