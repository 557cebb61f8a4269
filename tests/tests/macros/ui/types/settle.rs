use ratelimit_core::{Error, rate_limited};

#[rate_limited(
    global = sliding(1_000, "1m", name = "tokens", cost = n),
    global = sliding(9_000, "1d", name = "spend", cost = 3 * n),
    settle = |_| 100_u32,
)]
async fn one_number_for_two_costs(n: u32) -> Result<(), Error> { Ok(()) }

fn main() {}
