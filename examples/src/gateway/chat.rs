//! `POST /v1/chat/completions`, in `OpenAI`'s format. Nothing here mentions a limit.

use std::convert::Infallible;
use std::time::UNIX_EPOCH;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::accounts::Account;
use super::error::ApiError;
use super::meter::{MeteredReply, Piece};

#[derive(Deserialize, Serialize)]
pub(super) struct Chat {
    pub(super) model: String,
    messages: Vec<Message>,
    max_completion_tokens: Option<u64>,
    max_tokens: Option<u64>,
    stream: Option<bool>,
}

#[derive(Deserialize, Serialize)]
struct Message {
    content: String,
}

impl Chat {
    pub(super) fn prompt(&self) -> Vec<String> {
        let words = self.messages.iter().flat_map(|message| message.content.split_inclusive(' '));
        words.map(String::from).collect()
    }

    pub(super) fn max_tokens(&self) -> u64 {
        self.max_completion_tokens.or(self.max_tokens).unwrap_or(u64::MAX)
    }
}

pub(super) async fn completions(
    account: Account,
    chat: Result<Json<Chat>, JsonRejection>,
) -> Result<Response, ApiError> {
    let Json(chat) = chat?;
    let reply =
        MeteredReply::start(&account, &chat.model, chat.prompt(), chat.max_tokens()).await?;

    let head = json!({
        "id": format!("chatcmpl-{}", Uuid::new_v4().simple()),
        "created": UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        "model": chat.model,
    });
    Ok(if chat.stream == Some(true) { streamed(head, reply) } else { plain(head, reply).await })
}

async fn plain(mut body: Value, mut reply: MeteredReply) -> Response {
    let mut text = String::new();
    let reason = loop {
        match reply.next().await {
            Piece::Token(token) => text += &token,
            Piece::End { reason } => break reason,
        }
    };
    let message = json!({ "role": "assistant", "content": text });
    body["object"] = "chat.completion".into();
    body["choices"] = json!([{ "index": 0, "message": message, "finish_reason": reason }]);
    body["usage"] = json!({
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": reply.sent,
        "total_tokens": reply.prompt_tokens + reply.sent,
    });
    Json(body).into_response()
}

/// The response's body owns the reply, and axum drops it if the client goes away.
fn streamed(mut chunk: Value, reply: MeteredReply) -> Response {
    let choices = stream::unfold(Some(reply), |reply| async {
        let mut reply = reply?;
        let (delta, reason) = match reply.next().await {
            Piece::Token(token) => (json!({ "content": token }), None),
            Piece::End { reason } => (json!({}), Some(reason)),
        };
        let choices = json!([{ "index": 0, "delta": delta, "finish_reason": reason }]);
        Some((choices, reason.is_none().then_some(reply)))
    });
    let role = json!([{ "index": 0, "delta": { "role": "assistant" }, "finish_reason": null }]);
    chunk["object"] = "chat.completion.chunk".into();
    let chunks = stream::iter([role]).chain(choices).map(move |choices| {
        chunk["choices"] = choices;
        chunk.to_string()
    });
    let events = chunks.chain(stream::iter(["[DONE]".into()]));
    Sse::new(events.map(|data| Ok::<_, Infallible>(Event::default().data(data)))).into_response()
}
