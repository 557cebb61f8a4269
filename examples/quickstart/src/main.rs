//! The README's example: five exports are allowed, and the sixth is denied.

use ratelimit_core::{Error, Limiter, RateContext, rate_limited};

#[rate_limited(window = "5m", per_project = 10, per_client_id = 5, per_namespace = 50)]
async fn export_project() -> Result<&'static str, Error> {
    Ok("site.tar.gz") // the expensive part
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    Limiter::memory().install()?; // in a service: Limiter::from_env()?

    let ada = RateContext::new().user("ada").namespace("acme").project("acme/site");
    for attempt in 1..=6 {
        match ada.clone().scope(export_project()).await {
            Ok(archive) => println!("export {attempt}: allowed, {archive}"),
            Err(error) => println!("export {attempt}: denied, {error}"),
        }
    }
    Ok(())
}
