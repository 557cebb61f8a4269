//! Limitador with three limits. For each line on standard input it runs one round, and prints the
//! nanoseconds per call.
//!
//! Its arguments are the callers and the calls in a round, and for Redis the calls at once and a URL.
//! With `serve`, a port and perhaps a URL, it instead answers Envoy's protocol until it is killed.

#[path = "../../../../ratelimit-server/src/connections.rs"]
mod connections;
#[path = "../../limiter/front.rs"]
mod front;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use limitador::limit::{Context, Limit, Namespace};
use limitador::storage::redis::AsyncRedisStorage;
use limitador::{AsyncRateLimiter, RateLimiter};
use tokio::task::{JoinSet, LocalSet};

use crate::front::messages::RateLimitRequest;

const FIELDS: [&str; 3] = ["user", "project", "tenant"];
const POLICY: &str = "export";

type Caller = [String; 3];

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let number = |at: usize| arguments[at].parse::<usize>().unwrap();
    if arguments[0] == "serve" {
        return serve(arguments[1].parse().unwrap(), arguments.get(2));
    }
    match arguments.get(3) {
        None => in_memory(number(0), number(1)),
        Some(url) => on_redis(number(0), number(1), number(2), url),
    }
}

fn in_memory(callers: usize, calls: usize) {
    let (limiter, policy) = (RateLimiter::new(1_000_000), Namespace::from(POLICY));
    assert!(limits().into_iter().all(|limit| limiter.add_limit(limit)));
    let mut rng = fastrand::Rng::with_seed(0);
    let mut uuid = || uuid::Uuid::from_u128(rng.u128(..)).to_string();
    let mut callers: Vec<Caller> = (0..callers).map(|_| FIELDS.map(|_| uuid())).collect();
    rounds(calls, || {
        rng.shuffle(&mut callers);
        for caller in callers.iter().cycle().take(calls) {
            let result = limiter.check_rate_limited_and_update(&policy, &context(caller), 1);
            assert!(!result.unwrap().limited);
        }
    });
}

fn on_redis(callers: usize, calls: usize, concurrency: usize, url: &str) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let storage = runtime.block_on(AsyncRedisStorage::new(url)).unwrap();
    let limiter = Rc::new(AsyncRateLimiter::new_with_storage(Box::new(storage)));
    assert!(limits().into_iter().all(|limit| limiter.add_limit(limit)));
    let callers: Rc<[Caller]> = (0..callers).map(|id| FIELDS.map(|_| id.to_string())).collect();
    let share = |first: usize| {
        let (limiter, callers) = (Rc::clone(&limiter), Rc::clone(&callers));
        async move {
            let policy = Namespace::from(POLICY);
            for index in (first..calls).step_by(concurrency) {
                let context = context(&callers[index % callers.len()]);
                let result = limiter.check_rate_limited_and_update(&policy, &context, 1).await;
                assert!(!result.unwrap().limited);
            }
        }
    };
    rounds(calls, || {
        LocalSet::new().block_on(&runtime, async {
            let mut tasks = JoinSet::new();
            for first in 0..concurrency {
                tasks.spawn_local(share(first));
            }
            tasks.join_all().await;
        });
    });
}

#[tokio::main]
async fn serve(port: u16, url: Option<&String>) {
    let call = |request: &RateLimitRequest| {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let entries = request.descriptors.iter().flat_map(|descriptor| &descriptor.entries);
        let fields: HashMap<_, _> =
            entries.map(|entry| (text(&entry.key), text(&entry.value))).collect();
        (Namespace::from(text(&request.domain)), Context::from(fields))
    };
    let Some(url) = url else {
        let limiter = Arc::new(RateLimiter::new(1_000_000));
        assert!(limits().into_iter().all(|limit| limiter.add_limit(limit)));
        return front::serve(port, move |request| {
            let (policy, context) = call(&request);
            std::future::ready(
                !limiter.check_rate_limited_and_update(&policy, &context, 1).unwrap().limited,
            )
        })
        .await;
    };
    let storage = AsyncRedisStorage::new(url).await.unwrap();
    let limiter = Arc::new(AsyncRateLimiter::new_with_storage(Box::new(storage)));
    assert!(limits().into_iter().all(|limit| limiter.add_limit(limit)));
    front::serve(port, move |request| {
        let ((policy, context), limiter) = (call(&request), Arc::clone(&limiter));
        async move {
            limiter
                .check_rate_limited_and_update(&policy, &context, 1)
                .await
                .is_ok_and(|result| !result.limited)
        }
    })
    .await;
}

fn limits() -> [Limit; 3] {
    FIELDS.map(|field| Limit::new(POLICY, 1_000_000_000, 300, [], [field.try_into().unwrap()]))
}

fn context(caller: &Caller) -> Context<'static> {
    FIELDS.map(String::from).into_iter().zip(caller.clone()).collect::<HashMap<_, _>>().into()
}

fn rounds(calls: usize, mut round: impl FnMut()) {
    for _ in std::io::stdin().lines() {
        let started = Instant::now();
        round();
        println!("{}", started.elapsed().as_nanos() / calls as u128);
    }
}
