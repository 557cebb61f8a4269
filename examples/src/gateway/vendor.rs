//! Calls the vendor, within the limit that all our processes share there.

use futures_util::stream::BoxStream;
use ratelimit_core::{Policy, RateContext, policy, rate_limited};

use super::error::ApiError;
use super::limiter;
use super::played_vendor::{self, RetryAfter};

/// It is `internal`, so customers never see it in a header, and its refusal is a 503.
static VENDOR: Policy =
    policy!(name = "vendor", global = sliding(500, "1s"), global = ban(), wait = "2s", internal);

#[rate_limited(policy = VENDOR)]
pub(super) async fn complete(
    model: &str,
    prompt: Vec<String>,
) -> Result<BoxStream<'static, String>, ApiError> {
    let RetryAfter(pause) = match played_vendor::complete(model, prompt) {
        Ok(tokens) => return Ok(tokens),
        Err(refusal) => refusal,
    };
    if let Err(error) = limiter()?.ban(&VENDOR, "global:ban", &RateContext::new(), pause).await {
        tracing::warn!("only this process pauses its calls to the vendor: {error}");
    }
    Err(ApiError::VendorBusy(pause))
}
