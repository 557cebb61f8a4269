use ratelimit_core::{Error, rate_limited};

#[rate_limited(per_user = sliding(1, "1m", name = "a:b"))]
async fn colon() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = sliding(1, "1m", name = tokens))]
async fn unquoted() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = sliding(1, "1m", name = "a"), per_ip = concurrent(1, name = "a"))]
async fn twice() -> Result<(), Error> { Ok(()) }

fn main() {}
