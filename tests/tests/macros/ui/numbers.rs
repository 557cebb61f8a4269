use ratelimit_core::{Error, rate_limited};

#[rate_limited(window = "5m", per_user = 0)]
async fn zero() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = -1)]
async fn negative() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = 1_000_000_000_001)]
async fn too_large() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = 1.5)]
async fn fraction() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = concurrent(1001))]
async fn too_many_slots() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = bucket(1, "1s", burst = 0))]
async fn zero_burst() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = 1, cost = -1)]
async fn negative_cost() -> Result<(), Error> { Ok(()) }

fn main() {}
