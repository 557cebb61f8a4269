//! The `gateway` service, and a client for it.

mod limits;
mod official_client;
mod spend;

use ratelimit_tests::{Fetch, Site};
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

const FREE: &str = "sk-initech";
const SCALE: &str = "sk-acme";
const PRICE: u64 = 3;

struct Api(Site);

impl Api {
    /// Starts a request whose prompt has this many tokens. `options` are added to its body.
    fn chat(&self, key: &str, tokens: u64, mut options: Value) -> RequestBuilder {
        let content: String = (0..tokens).map(|_| "word ").collect();
        options["messages"] = json!([{ "role": "user", "content": content }]);
        options.as_object_mut().unwrap().entry("model").or_insert("echo".into());
        self.0.post("/v1/chat/completions").bearer_auth(key).json(&options)
    }

    /// Starts a request that costs exactly this many tokens, and gets no reply to wait for.
    fn spend(&self, key: &str, tokens: u64) -> RequestBuilder {
        self.chat(key, tokens, json!({ "max_tokens": 0 }))
    }

    /// Returns what the usage endpoint says of one limit.
    async fn limit(&self, key: &str, id: &str) -> Value {
        let usage = self.0.get("/v1/usage").bearer_auth(key).fetch().await.json();
        assert_eq!(usage["degraded"], false, "{usage}");
        usage["limits"].as_array().unwrap().iter().find(|limit| limit["id"] == id).unwrap().clone()
    }

    async fn used(&self, key: &str, id: &str) -> u64 {
        self.limit(key, id).await["used"].as_u64().unwrap()
    }
}

/// A streamed reply. Dropping it closes its connection.
struct Stream {
    response: Response,
    text: String,
}

impl Stream {
    fn new(response: Response) -> Self {
        assert_eq!(response.status(), 200);
        Self { response, text: String::new() }
    }

    /// Reads until it has at least `tokens` in all or the stream ends, and returns how many it has.
    async fn read(&mut self, tokens: u64) -> u64 {
        loop {
            let received = self.text.matches("word ").count() as u64;
            if received >= tokens {
                return received;
            }
            let Some(chunk) = self.response.chunk().await.unwrap() else {
                assert!(self.text.ends_with("data: [DONE]\n\n"), "{}", self.text);
                return received;
            };
            self.text += str::from_utf8(&chunk).unwrap();
        }
    }
}
