use ratelimit_core::{Error, rate_limited};

#[rate_limited(global = concurrent(1), permit = p, settle = |_| 1)]
async fn with_settle() -> Result<(), Error> { Ok(()) }

#[rate_limited(global = concurrent(1), permit = p, count = "errors")]
async fn with_count() -> Result<(), Error> { Ok(()) }

#[rate_limited(global = concurrent(1), permit)]
async fn no_name() -> Result<(), Error> { Ok(()) }

#[rate_limited(global = concurrent(1), permit = "p")]
async fn quoted() -> Result<(), Error> { Ok(()) }

#[rate_limited(global = concurrent(1), permit = _id)]
async fn hides_an_argument(_id: u8) -> Result<(), Error> { Ok(()) }

#[rate_limited(global = concurrent(1), on_refusal = || Ok(()))]
async fn no_parameter() -> Result<(), Error> { Ok(()) }

#[rate_limited(global = concurrent(1), internal = true)]
async fn internal_value() -> Result<(), Error> { Ok(()) }

fn main() {
    ratelimit_core::policy!(name = "p", global = concurrent(1), permit = p);
    ratelimit_core::policy!(name = "p", global = concurrent(1), on_refusal = |_| ());
}
