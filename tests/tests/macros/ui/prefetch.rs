use ratelimit_core::{Error, rate_limited};

#[rate_limited(per_user = bucket(9, "1m"), prefetch)]
async fn bucket() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = sliding(9, "1m"), per_user = ban("1h"), prefetch)]
async fn ban() -> Result<(), Error> { Ok(()) }

#[rate_limited(policy = BUSY, prefetch)]
async fn borrowed() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = sliding(9, "1m"), prefetch = 100)]
async fn size() -> Result<(), Error> { Ok(()) }

fn main() {}
