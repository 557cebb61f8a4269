use ratelimit_core::{Error, rate_limited};

#[rate_limited(window = "5", per_user = 1)]
async fn no_unit() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5 minutes", per_user = 1)]
async fn words() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = 300, per_user = 1)]
async fn unquoted() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "0s", per_user = 1)]
async fn zero() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = fixed(1, "367d"))]
async fn too_long() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = 1)]
async fn missing() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = sliding(1, "1h"))]
async fn unused() -> Result<(), Error> { Ok(()) }

fn main() {}
