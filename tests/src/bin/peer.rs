//! One process of a service, which a test drives with a line of JSON for each request and reply.
//!
//! It is compiled twice: on today's library, and on the released one by `scripts/build-released`. So
//! it may use only the released API and the dependencies of the released `ratelimit-core`.
//!
//! The limiter is set up by the usual variables. With `RATE_LIMIT_REDIS_CLOCK=client`, its clock moves
//! only on request.

use std::time::Duration;

use ratelimit_core::{
    Error, Limit, LimitStatus, Limiter, LimiterBuilder, ManualClock, Period, Permit, Policy,
    RateContext, rate_limited,
};
use serde_json::{Value, json};

struct Peer {
    limiter: Limiter,
    clock: ManualClock,
    /// Every permit so far, until it is settled. A reply names one by its index.
    permits: Vec<Option<Permit>>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (clock, mut builder) = (ManualClock::new(), LimiterBuilder::from_env().unwrap());
    if std::env::var("RATE_LIMIT_REDIS_CLOCK").is_ok_and(|clock| clock == "client") {
        builder = builder.clock(&clock);
    }
    let mut peer = Peer { limiter: builder.build().unwrap(), clock, permits: Vec::new() };
    peer.limiter.install().unwrap();

    for line in std::io::stdin().lines() {
        let request = serde_json::from_str(&line.unwrap()).unwrap();
        println!("{}", peer.answer(&request).await);
    }
}

impl Peer {
    async fn answer(&mut self, request: &Value) -> Value {
        match text(&request["do"]) {
            "check" => match self.limiter.check(&policy(request), &context(request)).await {
                Ok(permit) => {
                    assert!(!permit.is_degraded(), "Redis did not decide: {permit:?}");
                    self.permits.push(Some(permit));
                    json!({ "permit": self.permits.len() - 1 })
                }
                Err(error) => denial(&error),
            },
            "export" => match context(request).scope(export()).await {
                Ok(()) => json!({ "allowed": true }),
                Err(error) => denial(&error),
            },
            "peek" => {
                let usage = self.limiter.peek(&policy(request), &context(request)).await.unwrap();
                assert!(!usage.is_degraded(), "Redis did not answer: {usage:?}");
                usage.limits().iter().map(LimitStatus::remaining).collect()
            }
            "settle" => {
                let index = usize::try_from(number(&request["permit"])).unwrap();
                self.permits[index].take().unwrap().settle(number(&request["cost"])).await;
                Value::Null
            }
            "reset" => {
                self.limiter.reset(&policy(request), &context(request)).await.unwrap();
                Value::Null
            }
            "advance" => {
                self.clock.advance(Duration::from_millis(number(&request["millis"])));
                Value::Null
            }
            other => panic!("{other:?} is not a request"),
        }
    }
}

/// The policy has no `name`, so the two builds share it only if their macros choose the same one.
#[rate_limited(window = "1h", per_client_id = 3, per(org, project) = bucket(9, "1d"), global = 99)]
async fn export() -> Result<(), Error> {
    Ok(())
}

fn denial(error: &Error) -> Value {
    assert!(error.is_limited() && !error.is_degraded(), "Redis did not decide: {error}");
    json!({ "retry_after": error.retry_after().map(|wait| wait.as_secs_f64()) })
}

fn policy(request: &Value) -> Policy {
    let mut builder = Policy::builder("shared").cost(number(&request["cost"]));
    if let Some(field) = request["partition_by"].as_str() {
        builder = builder.partition_by(field);
    }
    for described in request["limits"].as_array().unwrap() {
        builder =
            builder.per(described["per"].as_array().unwrap().iter().map(text), limit(described));
    }
    builder.build().unwrap()
}

fn limit(described: &Value) -> Limit {
    let allowed = number(&described["number"]);
    let window = Duration::from_secs(number(&described["seconds"]));
    let limit = match text(&described["kind"]) {
        "sliding" => Limit::sliding(allowed, window),
        "fixed" => Limit::fixed(allowed, window),
        "bucket" => {
            Limit::bucket(allowed, window).burst(described["burst"].as_u64().unwrap_or(allowed))
        }
        "concurrent" => Limit::concurrent(allowed),
        "distinct" => Limit::distinct(text(&described["member"]), allowed, window),
        "calendar" => Limit::calendar(allowed, Period::Year),
        "ban" => Limit::ban([window]),
        other => panic!("{other:?} is not a kind of limit"),
    };
    match described["name"].as_str() {
        Some(name) => limit.name(name),
        None => limit,
    }
}

fn context(request: &Value) -> RateContext {
    let fields = request["context"].as_object().unwrap();
    fields
        .iter()
        .fold(RateContext::new(), |context, (field, value)| context.with(field, value.as_str()))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}
