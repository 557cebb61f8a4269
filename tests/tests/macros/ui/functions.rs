use ratelimit_core::{Error, rate_limited};

#[rate_limited(window = "5m", per_user = 1)]
fn blocking() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = 1)]
async fn infallible() {}

#[rate_limited(window = "5m", per_user = 1)]
async fn tuple() -> (u8, u8) { (1, 2) }

#[rate_limited(window = "5m", per_user = 1)]
struct NotAFunction;

trait Export {
    #[rate_limited(window = "5m", per_user = 1)]
    async fn declared(&self) -> Result<(), Error>;
}

#[rate_limited(window = "5m", per_user = 1)]
#[rate_limited(window = "1h", per_user = 9)]
async fn stacked() -> Result<(), Error> { Ok(()) }

// The items survive their errors, so using them adds none.
fn main() {
    let _ = (blocking(), infallible(), stacked(), NotAFunction);
}
