use ratelimit_core::{Error, rate_limited};

#[rate_limited(window = "5m", per() = 1)]
async fn none() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per("org") = 1)]
async fn quoted() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per(org, org) = 1)]
async fn twice() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per(global) = 1)]
async fn global() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per(équipe) = 1)]
async fn not_ascii() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per_project = 1, context(project))]
async fn no_value() -> Result<(), Error> { Ok(()) }

#[rate_limited(window = "5m", per(org) = 9, per_user = 1, partition_by = org)]
async fn partition() -> Result<(), Error> { Ok(()) }

fn main() {}
