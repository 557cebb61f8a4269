use ratelimit_core::{Error, rate_limited};

#[rate_limited(per_user = slidng(1, "1h"))]
async fn slip() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = sliding(1))]
async fn no_window() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = fixed("1h", 1))]
async fn swapped() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = sliding(1, "1h", burst = 2))]
async fn burst() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = concurrent(1, cost = 2))]
async fn cost() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = bucket(1, "1h", size = 2))]
async fn argument() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = distinct(user, 2, "1h"))]
async fn own_field() -> Result<(), Error> { Ok(()) }

fn main() {}
