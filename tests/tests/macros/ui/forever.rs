use ratelimit_core::{Error, rate_limited};

#[rate_limited(name = "credit", per_user = sliding(9, "forever"))]
async fn sliding() -> Result<(), Error> { Ok(()) }

#[rate_limited(name = "credit", per_user = bucket(9, "forever"))]
async fn bucket() -> Result<(), Error> { Ok(()) }

#[rate_limited(name = "credit", per_user = calendar(9, "forever"))]
async fn calendar() -> Result<(), Error> { Ok(()) }

#[rate_limited(name = "credit", per_user = distinct(project, 9, "forever"))]
async fn distinct() -> Result<(), Error> { Ok(()) }

#[rate_limited(name = "credit", window = "forever", per_user = 9)]
async fn window() -> Result<(), Error> { Ok(()) }

#[rate_limited(per_user = fixed(9, "forever"))]
async fn unnamed() -> Result<(), Error> { Ok(()) }

#[rate_limited(name = "credit", per_user = fixed(9, "forever"), prefetch)]
async fn prefetched() -> Result<(), Error> { Ok(()) }

#[rate_limited(name = "credit", per_ip = fixed(9, "forever"))]
async fn by_ip() -> Result<(), Error> { Ok(()) }

#[rate_limited(name = "credit", per(client_id) = fixed(9, "forever"))]
async fn by_client() -> Result<(), Error> { Ok(()) }

fn main() {}
