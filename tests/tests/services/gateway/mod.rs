//! The `gateway` service, and a client for it.

mod billing;
mod limits;
mod official_client;
mod plans;
mod spend;

use std::time::{Duration, UNIX_EPOCH};

use ratelimit_core::ContextLayer;
use ratelimit_examples::gateway::{self, Database};
use ratelimit_tests::{Fetch, Fixture, Service, Site, eventually};
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

const FREE: &str = "sk-initech";
const SCALE: &str = "sk-acme";
const GROWTH: &str = "sk-globex";
const PREPAID: &str = "sk-umbrella";
const OPERATOR: &str = "sk-operator";
const PRICE: u64 = 3;

/// The tests of 1,000 calls take turns, since each can keep a small machine busy.
static HEAVY: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Serves the API in this process, on 10 February 2030. It has no worker.
async fn serve_with(fx: &Fixture, database: Database) -> Api {
    set_time(fx, 1_896_912_000);
    tokio::spawn(gateway::keep_books(fx.limiter.meter(), database.clone()));
    let layer = ContextLayer::new().limiter(fx.limiter.clone()).trusted_proxies("127.0.0.1");
    Api(Site::serve(gateway::app(layer.unwrap(), database)).await)
}

async fn serve(fx: &Fixture) -> Api {
    serve_with(fx, Database::open(None).unwrap()).await
}

fn set_time(fx: &Fixture, seconds: u64) {
    fx.clock.set(UNIX_EPOCH + Duration::from_secs(seconds));
}

/// Returns the tokens of each call to this model, as the played vendor has counted them.
fn bills(process: &Service, model: &str) -> Vec<u64> {
    let start = format!("billed a call model={model:?} tokens=");
    let bill = |line: &str| line.split_once(&start)?.1.parse().ok();
    process.log().lines().filter_map(bill).collect()
}

/// Sends a request until it is not a 503. An outage or the vendor's limit may refuse a call, which must cost nothing.
async fn admitted(request: RequestBuilder) -> Response {
    let mut response = None;
    eventually("the call is admitted", async || {
        response.insert(request.try_clone().unwrap().send().await.unwrap()).status() != 503
    })
    .await;
    response.unwrap()
}

struct Api(Site);

impl Api {
    /// Starts a request whose prompt has this many tokens. `options` are added to its body.
    fn chat(&self, key: &str, tokens: u64, options: Value) -> RequestBuilder {
        self.ask("/v1/chat/completions", key, tokens, options)
    }

    /// The same, as a job.
    fn batch(&self, key: &str, tokens: u64, options: Value) -> RequestBuilder {
        self.ask("/v1/batches", key, tokens, options)
    }

    fn ask(&self, path: &str, key: &str, tokens: u64, mut options: Value) -> RequestBuilder {
        let content: String = (0..tokens).map(|_| "word ").collect();
        options["messages"] = json!([{ "role": "user", "content": content }]);
        options.as_object_mut().unwrap().entry("model").or_insert("echo".into());
        self.0.post(path).bearer_auth(key).json(&options)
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

    fn top_up(&self, payment: &str, amount: u64) -> RequestBuilder {
        let top_up = json!({ "payment": payment, "org": "umbrella", "amount": amount });
        self.0.post("/admin/top-ups").bearer_auth(OPERATOR).json(&top_up)
    }

    async fn invoice(&self, key: &str, at: &str) -> Value {
        self.0.get(&format!("/v1/invoice?at={at}")).bearer_auth(key).fetch().await.json()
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
