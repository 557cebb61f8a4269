//! Plays the vendor. It runs no model and uses no network: a token is a word, and the reply is the
//! prompt again. It knows nothing of the limiter.

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};

const TIME_PER_TOKEN: Duration = Duration::from_millis(10);

/// The vendor's 429.
pub(super) struct RetryAfter(pub(super) Duration);

/// Streams the reply. The model `busy` is always refused, to show what the gateway does then.
pub(super) fn complete(
    model: &str,
    prompt: Vec<String>,
) -> Result<BoxStream<'static, String>, RetryAfter> {
    if model == "busy" {
        return Err(RetryAfter(Duration::from_secs(10)));
    }
    let bill = Bill { model: model.into(), tokens: prompt.len() };
    let tokens = stream::unfold((prompt.into_iter(), bill), |(mut words, mut bill)| async {
        tokio::time::sleep(TIME_PER_TOKEN).await;
        let word = words.next()?;
        bill.tokens += 1;
        Some((word, (words, bill)))
    });
    Ok(tokens.boxed())
}

/// The vendor's own count of the tokens that it read and wrote for one call.
struct Bill {
    model: String,
    tokens: usize,
}

impl Drop for Bill {
    fn drop(&mut self) {
        tracing::info!(model = self.model, tokens = self.tokens, "the played vendor billed a call");
    }
}
