use ratelimit_core::{Error, rate_limited};

#[rate_limited(window = "5m" per_user = 1)]
async fn no_comma() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user)]
async fn no_value() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", window = "1h", per_user = 1)]
async fn twice() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = 1, shadow = true)]
async fn shadow() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = 1, count = "failures")]
async fn count() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = 1, on_store_failure = "open")]
async fn failure() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = 1, name = "two words")]
async fn name() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = 1, name = export)]
async fn unquoted() -> Result<(), Error> { Ok(()) }

fn main() {}
