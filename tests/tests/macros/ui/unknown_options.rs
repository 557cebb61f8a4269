use ratelimit_core::{Error, rate_limited};

#[rate_limited(window = "5m", per_projet = 10)]
async fn slip() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_client = 10)]
async fn short() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_org = 10)]
async fn own_field() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = 1, burst = 2)]
async fn burst() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", limit = 10)]
async fn unrelated() -> Result<(), Error> { Ok(()) }

#[rate_limited(10)]
async fn no_keyword() -> Result<(), Error> { Ok(()) }

fn main() {}
