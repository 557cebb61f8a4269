//! Random calls, held against a model that keeps every call the store admitted.

mod alike;
mod billing;
mod books;
mod invoice;
mod naive;
mod prefetch;
mod random;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use ratelimit_core::{Error, LimitStatus, Permit, Policy, for_context};
use ratelimit_tests::{Fixture, on_both_stores};

use self::books::{Books, Running};
use self::naive::{Algorithm, Call, NaiveBan};
use self::random::{
    by_id, context_of, micros, policy_of, random_amounts, random_call, random_crowd, random_limits,
    random_true_cost,
};

on_both_stores!(the_store_is_exact_up_to_64_and_otherwise_at_most_a_slice_late);

/// How often each of the rarer things has happened.
#[derive(Debug, Default)]
struct Tally(BTreeMap<&'static str, usize>);

impl Tally {
    fn note(&mut self, what: &'static str, has_happened: bool) {
        *self.0.entry(what).or_default() += usize::from(has_happened);
    }
}

/// A direct check gives its permit and the attribute's way in does not, so the two are mixed.
async fn make(
    fx: &Fixture,
    policy: &Policy,
    call: Call,
    is_direct: bool,
) -> Result<Option<Permit>, Error> {
    let (policy, context) = (policy.with_cost(call.cost), context_of(call));
    if is_direct {
        fx.limiter.check(&policy, &context).await.map(Some)
    } else {
        fx.limiter.scope(context.scope(for_context(&policy, async { None }))).await
    }
}

/// Settles a permit, or drops it, and waits until the store knows.
async fn end(fx: &Fixture, permit: Permit, true_cost: Option<u64>) {
    if let Some(cost) = true_cost {
        permit.settle(cost).await;
    } else {
        drop(permit);
    }
    fx.limiter.flush().await.unwrap();
}

/// Records some costs on a permit, or extends it.
async fn meter(
    rng: &mut Rng,
    books: &mut Books,
    running: &mut Running,
    now: u64,
    tally: &mut Tally,
    story: &str,
) {
    let (Running { permit, tab }, amounts) = (running, random_amounts(rng, &books.limits));
    let named = by_id(permit, &amounts);
    if rng.bool() || amounts.is_empty() {
        for ((at, _), (id, amount)) in amounts.into_iter().zip(named) {
            permit.record(&id, amount - 1);
            tab.records[at] = Some(amount - 1);
        }
        return;
    }
    let (call, story) = (Call { at: now, ..tab.call }, format!("extending by {named:?}, {story}"));
    books.overspend(tab, now);
    let extension = permit.extend(named).await;
    tally.note("extensions", extension.is_ok());
    tally.note("refused extensions", extension.is_err());
    match extension {
        Ok(()) => books.extend(tab, now, &amounts, &story),
        Err(error) => books.assert_denial_is_right(call, &amounts, &error, &story),
    }
}

/// Now and then resets the caller, or bans it by hand. A peek must then show what is left of the ban.
async fn operate(
    rng: &mut Rng,
    fx: &Fixture,
    policy: &Policy,
    books: &mut Books,
    call: Call,
    story: &str,
) {
    let context = context_of(call);
    match (rng.usize(..60), &mut books.ban) {
        (0, _) => {
            fx.limiter.reset(policy, &context).await.unwrap();
            books.reset(call.user);
        }
        (1..3, Some(ban)) => {
            let length = NaiveBan::length(rng, &books.limits);
            ban.start(call, Some(length));
            let length = Duration::from_micros(length);
            fx.limiter.ban(policy, NaiveBan::ID, &context, length).await.unwrap();
        }
        _ => {}
    }
    if books.ban.is_some() {
        let usage = fx.limiter.peek(policy, &context).await.unwrap();
        let ban = usage.limits().iter().find(|limit| limit.id() == NaiveBan::ID);
        let left = ban.and_then(LimitStatus::wait).map_or(0, micros);
        assert_eq!(left, books.ban_left(call), "what is left of the ban, {story}");
    }
}

async fn the_store_is_exact_up_to_64_and_otherwise_at_most_a_slice_late(fx: Fixture) {
    let (start, mut tally) = (fx.clock.now(), Tally::default());
    for seed in 0..80 {
        let rng = &mut Rng::with_seed(seed);
        let limits = random_limits(rng);
        let has_slots = limits.iter().any(|limit| limit.algorithm == Algorithm::Concurrent);
        // Without settlements the two bounds of a small limit are one, so some seeds have none.
        let (settles, meters) = (seed % 3 > 0, seed % 3 == 2);
        let ban = (seed % 2 == 0).then(|| NaiveBan::random(rng, &limits));
        let (policy, rules) =
            (policy_of(seed, &limits, ban.as_ref()), format!("{limits:?}, {ban:?}"));
        let (mut books, mut running) = (Books::new(limits, ban), Vec::new());
        fx.clock.set(start);
        for step in 0..250 {
            let (call, crowd) = (random_call(rng, &books.limits, &fx), random_crowd(rng));
            let story = format!("seed {seed}, step {step}: {crowd} of {call:?} under {rules}");
            let is_direct = rng.bool() || (has_slots && crowd > 1);
            let calls = (0..crowd).map(|_| make(&fx, &policy, call, is_direct));
            let (admitted, denied): (Vec<_>, Vec<_>) =
                join_all(calls).await.into_iter().partition(Result::is_ok);
            let is_split = !admitted.is_empty() && !denied.is_empty();
            tally.note("split crowds", is_split);
            for permit in admitted.into_iter().flatten() {
                let tab = books.admit(Call { is_running: is_direct, ..call }, &story);
                running.extend(permit.map(|permit| Running { permit, tab }));
                tally.note("admissions", true);
            }
            for error in denied.into_iter().filter_map(Result::err) {
                let steps = books.start_ban(call, &error, &story);
                books.assert_denial_is_right(call, &books.amounts_of(call), &error, &story);
                tally.note("denials", true);
                tally.note("first bans", steps == Some(1));
                tally.note("later bans", steps > Some(1));
                tally.note("bans in a split crowd", is_split && steps.is_some());
            }
            while meters && !running.is_empty() && rng.usize(..3) > 0 {
                let index = rng.usize(..running.len());
                meter(rng, &mut books, &mut running[index], call.at, &mut tally, &story).await;
            }
            // A lease would run out when the clock moves, so slots are given up before that.
            while !running.is_empty() && (has_slots || rng.usize(..running.len() + 2) > 1) {
                let Running { permit, tab } = running.swap_remove(rng.usize(..running.len()));
                let estimate = tab.call.cost;
                let cost = if settles { random_true_cost(rng, estimate) } else { estimate };
                let cost = (!meters || rng.usize(..4) == 0).then_some(cost);
                tally.note("overspends", cost > Some(estimate));
                tally.note(
                    "partial refunds",
                    cost.is_some_and(|cost| (1..estimate).contains(&cost)),
                );
                tally.note("records", cost.is_none() && tab.records.iter().any(Option::is_some));
                end(&fx, permit, cost).await;
                books.close(tab, cost, call.at);
            }
            operate(rng, &fx, &policy, &mut books, call, &story).await;
        }
    }
    assert!(
        tally.0["admissions"].min(tally.0["denials"]) >= 5000,
        "one side is barely tested: {tally:?}"
    );
    assert!(tally.0.values().all(|count| *count >= 50), "something is barely tested: {tally:?}");
}
