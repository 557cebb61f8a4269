use ratelimit_core::{Error, rate_limited};

#[rate_limited(per_user = bucket(9, "1m", soft))]
async fn soft_bucket() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = concurrent(9, soft))]
async fn soft_concurrent() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = distinct(project, 9, "1m", soft))]
async fn soft_distinct() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = sliding(9, "1m"), per_user = ban("1h", soft))]
async fn soft_ban() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = sliding(9, "1m", soft = 3))]
async fn soft_number() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = sliding(9, "1m", soft, soft = false))]
async fn soft_twice() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = sliding(9, "1m"), soft)]
async fn soft_outside() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = sliding(9, "1m"), metered = true)]
async fn metered_value() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = sliding(9, "1m", metered))]
async fn metered_inside() -> Result<(), Error> { Ok(()) }

#[rate_limited(policy = CHAT, metered)]
async fn metered_borrowed() -> Result<(), Error> { Ok(()) }

fn main() {}
