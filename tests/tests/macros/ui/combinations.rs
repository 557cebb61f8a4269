use ratelimit_core::{Error, rate_limited};

#[rate_limited(window = "5m")]
async fn no_limits() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = 1, per(user) = sliding(2, "300s"))]
async fn same_id() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = 1, count = "errors", settle = |_| 1)]
async fn count_and_settle() -> Result<(), Error> { Ok(()) }

#[rate_limited(policy = LOGIN, per_user = 1)]
async fn policy_and_limit() -> Result<(), Error> { Ok(()) }

#[rate_limited(
    window = "5m", 
    per(a) = 1, per(b) = 1, per(c) = 1, per(d) = 1, per(e) = 1, per(f) = 1, per(g) = 1, per(h) = 1, per(i) = 1,
    per(j) = 1, per(k) = 1, per(l) = 1, per(m) = 1, per(n) = 1, per(o) = 1, per(p) = 1, per(q) = 1,
)]
async fn seventeen() -> Result<(), Error> { Ok(()) }

fn main() {}
