use ratelimit_core::{Error, rate_limited};

#[rate_limited(window = "5m", per_user = 1)]
async fn not_a_result() -> Option<u8> { None }

#[rate_limited(window = "5m", per_user = 1)]
async fn wrong_error() -> Result<u8, std::fmt::Error> { Ok(1) }

#[rate_limited(window = "5m", per_user = rate)]
async fn float(rate: f64) -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_user = 1, cost = weight)]
async fn optional_cost(weight: Option<u8>) -> Result<(), Error> { Ok(()) }

struct Project;

#[rate_limited(window = "5m", per_project = 1, context(project = project))]
async fn not_a_value(project: Project) -> Result<(), Error> { Ok(()) }

fn main() {}
