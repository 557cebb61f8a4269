use ratelimit_core::{Error, rate_limited};

#[rate_limited(per_user = calendar(1, "monthly"))]
async fn unit() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = calendar(1, "30d"))]
async fn duration() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = calendar(1))]
async fn no_unit() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = calendar(1, name = "a"))]
async fn named_without_unit() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = calender(1, "month"))]
async fn misspelt() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = calendar(1, "day", zone = "Europe/Berln"))]
async fn misspelt_zone() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = calendar(1, "day", zone = 2))]
async fn offset() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = calendar(1, "day", anchor = "2030-01-31"))]
async fn text_anchor() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = fixed(1, "1d", zone = "UTC"))]
async fn zone_on_fixed() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = calendar(1, "day"), zone = "UTC")]
async fn zone_outside() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = calendar(1, "day", burst = 2))]
async fn burst() -> Result<(), Error> { Ok(()) }

fn main() {}
