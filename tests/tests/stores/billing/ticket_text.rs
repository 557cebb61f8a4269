//! A ticket as a stored format.

use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fastrand::Rng;
use ratelimit_core::{Limit, Limiter, Period, Policy, RateContext, Ticket};
use ratelimit_tests::{Fixture, Store, on_both_stores};
use sha2::{Digest, Sha256};

use super::{CHAT, metered, org, queued, take_events, time, used};
use crate::{HOUR, MINUTE, SECOND};

on_both_stores!(the_recorded_ticket_opens, no_contents_cause_a_panic);

const PREFIX: &str = "rl1.";
const CHECKSUM_SIZE: usize = 8;

/// Has a limit of every kind, so that its ticket has every part of the format.
fn every_kind() -> Policy {
    let anchor = UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    let spend = Limit::calendar(100, Period::Month).zone("Europe/Berlin").anchor(anchor);
    Policy::builder("batch")
        .metered()
        .partition_by("org")
        .per(["org"], Limit::sliding(1_000, MINUTE).name("tokens").cost(400))
        .per(["org"], spend.name("spend").cost(10).soft(true))
        .per(["org"], Limit::forever(500).name("credits").cost(10))
        .per(["org"], Limit::bucket(60, HOUR).burst(90).name("calls"))
        .per(["org", "user"], Limit::concurrent(4))
        .per(["org"], Limit::distinct("project", 5, HOUR))
        .per(["org", "user"], Limit::ban([MINUTE, HOUR]))
        .build()
        .unwrap()
}

fn caller() -> RateContext {
    org(7).user("ada").project("x").with("team", None::<&str>)
}

/// Makes the call that `recorded_ticket.txt` is of.
async fn make_ticket(fx: &Fixture) -> String {
    let permit = fx.limiter.check(&every_kind(), &caller()).await.unwrap();
    fx.advance(SECOND);
    permit.extend([("spend", 5)]).await.unwrap();
    permit.hand_over(HOUR).await.unwrap().to_string()
}

/// Tickets wait in queues across a deploy, so the file is never written anew: a new format adds another.
async fn the_recorded_ticket_opens(fx: Fixture) {
    let (fx, path) = (metered(fx), "tests/stores/billing/recorded_ticket.txt");
    let text = std::fs::read_to_string(path).unwrap();
    let ticket: Ticket = text.parse().unwrap();
    assert_eq!(ticket.to_string(), text.trim());
    fx.advance(HOUR);
    let permit = fx.limiter.resume(&ticket).await.unwrap();
    assert_eq!(used(&fx, &every_kind(), &caller()).await, [0, 0, 0, 0, 1, 0]);
    permit.settle([("tokens", 830), ("spend", 12), ("credits", 17)]).await;
    assert_eq!(used(&fx, &every_kind(), &caller()).await, [430, 0, 7, 0, 0, 0]);

    let events = take_events(&fx.limiter).await;
    assert!(events.iter().all(|event| event.policy() == "batch" && *event.context() == caller()));
    let lines = events.iter().map(|event| (event.time(), event.costs().collect::<Vec<_>>()));
    assert_eq!(
        lines.collect::<Vec<_>>(),
        [
            (time("2030-01-01T01:00:00Z"), vec![("tokens", 430), ("credits", 7)]),
            (time("2030-01-01T00:00:01Z"), vec![("spend", -3)]),
        ]
    );
    fx.advance(2 * SECOND);
    assert!(fx.limiter.resume(&ticket).await.unwrap_err().is_expired());
}

#[tokio::test]
async fn it_is_small_plain_text_that_debug_leaves_out() {
    let ticket = queued(&metered(Fixture::new(Store::Memory)), &CHAT, &org(7)).await;
    let text = ticket.to_string();
    assert!(text.len() < 400, "{text}");
    assert!(text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)), "{text}");
    assert_eq!(serde_json::json!(ticket), text);
    assert_eq!(format!(" {text}\r\n").parse::<Ticket>().unwrap(), ticket);
    assert!(!format!("{ticket:?}").contains(&text[..20]));
}

#[tokio::test]
async fn text_that_is_cut_or_altered_never_parses() {
    let text = make_ticket(&metered(Fixture::new(Store::Memory))).await;
    let rng = &mut Rng::with_seed(1);
    for at in 0..text.len() {
        let (head, tail) = text.split_at(at);
        let letter = rng.choice(['A', 'z', '0', '-', '_', '.', '=', '+', 'é', '\0']).unwrap();
        for damaged in [
            head.to_owned(),
            tail.to_owned(),
            format!("{head}{}", &tail[1..]),
            format!("{head}{letter}{tail}"),
            format!("{head}{letter}{}", &tail[1..]),
            format!("{head}{}{}", rng.alphanumeric(), &tail[1..]),
            format!("{text}{}", &text[..=at]),
        ] {
            assert!(damaged == text || damaged.parse::<Ticket>().is_err(), "{damaged}");
        }
    }
    let error = serde_json::from_value::<Ticket>(text[..50].into()).unwrap_err().to_string();
    assert!(error.ends_with("pass on the whole of its text, unchanged"), "{error}");
    let error = text.replace(PREFIX, "rl2.").parse::<Ticket>().unwrap_err().to_string();
    assert!(error.ends_with("upgrade if a later release wrote it"), "{error}");
}

fn mutate(rng: &mut Rng, contents: &mut Vec<u8>) {
    let at = rng.usize(..contents.len());
    match rng.u8(..8) {
        0 => contents.insert(at, rng.u8(..)),
        1 => drop(contents.drain(at..=at)),
        2 => contents[at] = rng.u8(..4),
        3 => contents[at] = rng.u8(..),
        4 => contents[at] ^= 1 << rng.u8(..8),
        // A byte that ends a number becomes the end of a much larger one.
        _ => drop(contents.splice(at..=at, [vec![0xff; rng.usize(1..10)], vec![1]].concat())),
    }
}

async fn no_contents_cause_a_panic(fx: Fixture) {
    let (fx, rng) = (metered(fx), &mut Rng::with_seed(2));
    let bytes = URL_SAFE_NO_PAD.decode(&make_ticket(&fx).await[PREFIX.len()..]).unwrap();
    let (mut parsed, mut resumed) = (0, 0);
    for _ in 0..if fx.redis.is_some() { 1_000 } else { 6_000 } {
        let mut contents = bytes[..bytes.len() - CHECKSUM_SIZE].to_vec();
        // The contents start with the call's id, and a new one has not been settled.
        rng.fill(&mut contents[..16]);
        for _ in 0..rng.usize(1..=2) {
            mutate(rng, &mut contents);
        }
        let checksum = Sha256::digest(&contents);
        let text = URL_SAFE_NO_PAD.encode([&contents[..], &checksum[..CHECKSUM_SIZE]].concat());
        let Ok(ticket) = format!("{PREFIX}{text}").parse::<Ticket>() else { continue };
        parsed += 1;
        let amount = [0, 7, 10_u64.pow(12)][rng.usize(..3)];
        let costs = ["tokens", "spend", "credits", "calls"].map(|id| (id, amount));
        if let Ok(permit) = fx.limiter.resume(&ticket).await {
            resumed += 1;
            drop(permit.extend(costs.map(|(id, _)| (id, 1))).await);
            drop(serde_json::json!(permit.limits()));
        }
        if let Err(error) = fx.limiter.settle(&ticket, costs).await {
            assert!(!error.is_unavailable(), "{error}: {ticket}");
        }
        // Every event can be written, and no settlement is left waiting for a script that fails.
        drop(serde_json::json!(take_events(&fx.limiter).await));
    }
    assert!(parsed > 100 && resumed > 50, "{parsed} parsed, and {resumed} resumed");
    assert_eq!(fx.limiter.health().await.degraded_calls(), 0);
}

#[tokio::test]
async fn the_ticket_of_a_disabled_limiter_works_anywhere() {
    let permit = Limiter::disabled().check(&CHAT, &org(7)).await.unwrap();
    let ticket: Ticket = permit.hand_over(HOUR).await.unwrap().to_string().parse().unwrap();
    for limiter in [Limiter::disabled(), Limiter::memory()] {
        limiter.resume(&ticket).await.unwrap().extend([("spend", 5)]).await.unwrap();
        limiter.settle(&ticket, [("spend", 5)]).await.unwrap();
    }
}
