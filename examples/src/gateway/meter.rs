//! Charges a reply as it is sent.

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use ratelimit_core::{Permit, rate_limited};

use super::accounts::{Account, costs};
use super::error::ApiError;
use super::vendor;

/// How many tokens are reserved at a time. A larger step asks the store less often, and stops a
/// reply further short of its budget.
const STEP: u64 = 16;

/// A reply in progress. Dropping it frees its slot and settles what was sent, however it ends.
pub(super) struct MeteredReply {
    permit: Permit,
    tokens: BoxStream<'static, String>,
    pub(super) prompt_tokens: u64,
    pub(super) sent: u64,
    max_tokens: u64,
    prepaid: bool,
}

pub(super) enum Piece {
    Token(String),
    End { reason: &'static str },
}

impl MeteredReply {
    #[rate_limited(policy = account.quota(prompt.len() as u64 + STEP), permit = permit)]
    pub(super) async fn start(
        account: &Account,
        model: &str,
        prompt: Vec<String>,
        max_tokens: u64,
    ) -> Result<Self, ApiError> {
        // The call is free until the vendor has taken it.
        for id in ["requests", "tokens", "spend", "credits"] {
            permit.record(id, 0);
        }
        let prompt_tokens = prompt.len() as u64;
        let tokens = vendor::complete(model, prompt).await?;
        permit.record("requests", 1);

        let prepaid = account.plan.prepaid;
        let reply = Self { permit, tokens, prompt_tokens, sent: 0, max_tokens, prepaid };
        reply.record();
        Ok(reply)
    }

    pub(super) async fn next(&mut self) -> Piece {
        let is_step_used = self.sent > 0 && self.sent.is_multiple_of(STEP);
        let step = costs(STEP, self.prepaid);
        if self.sent == self.max_tokens || is_step_used && self.permit.extend(step).await.is_err() {
            return Piece::End { reason: "length" };
        }
        // An extension counts as spent until a record says otherwise.
        self.record();
        let Some(token) = self.tokens.next().await else { return Piece::End { reason: "stop" } };
        self.sent += 1;
        self.record();
        Piece::Token(token)
    }

    fn record(&self) {
        for (id, cost) in costs(self.prompt_tokens + self.sent, self.prepaid) {
            self.permit.record(id, cost);
        }
    }
}
