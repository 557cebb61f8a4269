use ratelimit_core::{Error, rate_limited};

#[rate_limited(global = ban("5m"))]
async fn global_steps() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_ip = ban())]
async fn no_steps() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_ip = ban("5m", "soon"))]
async fn step() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_ip = ban("5m", 60))]
async fn number() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_ip = ban("5m", cost = 2))]
async fn cost() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_ip = ban("5m"), per_ip = ban("1h"))]
async fn twice() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_ip = ban("1m", "1m", "1m", "1m", "1m", "1m", "1m", "1m", "1m", "1m", "1m", "1m", "1m", "1m", "1m", "1m", "1m"))]
async fn seventeen() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_ip = sliding(1, "1m"), ban = "5m")]
async fn as_an_option() -> Result<(), Error> { Ok(()) }

fn main() {}
