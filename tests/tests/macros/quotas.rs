//! The options for metering: `permit`, `on_refusal`, calendars, bans and `NonZero` numbers.

use std::num::{NonZero, NonZeroU32};
use std::time::SystemTime;

use futures_util::{Stream, StreamExt, stream};
use ratelimit_core::{
    Error, LimitStatus, Limiter, Permit, Policy, RateContext, policy, rate_limited,
};

use crate::as_ada;

struct Org {
    id: u32,
    zone: String,
    since: SystemTime,
}

#[rate_limited(
    name = "chat",
    per(org) = sliding(100, "1m", name = "tokens", cost = estimate),
    per(org) = calendar(500, "month", name = "spend", cost = 0, zone = org.zone, anchor = org.since),
    per(org) = concurrent(1),
    context(org = org.id),
    permit = permit,
)]
async fn chat(org: &Org, estimate: u64) -> Result<impl Stream<Item = u64> + use<>, Error> {
    Ok(stream::iter(1..).inspect(move |sent| permit.record("tokens", *sent)))
}

#[tokio::test]
async fn a_stream_holds_its_slot_and_pays_for_what_it_sent() {
    let org = Org { id: 7, zone: "Asia/Tokyo".into(), since: SystemTime::now() };
    as_ada(async {
        let mut reply = chat(&org, 40).await.unwrap();
        assert_eq!(chat(&org, 1).await.err().unwrap().exceeded()[0].id(), "org:concurrent");
        assert_eq!(reply.by_ref().take(3).count().await, 3);
        drop(reply);
        assert_eq!(chat(&org, 98).await.err().unwrap().exceeded()[0].used(), 3);
        assert!(chat(&org, 97).await.is_ok());
    })
    .await;
}

#[tokio::test]
async fn stacked_attributes_each_hand_over_their_permit() {
    static OUTER: Policy = policy!(name = "outer", global = concurrent(1));

    #[rate_limited(policy = OUTER, permit = outer)]
    #[rate_limited(name = "inner", global = sliding(5, "1m"), count = "successes")]
    #[rate_limited(name = "innermost", global = sliding(9, "1m"), permit = inner)]
    async fn both() -> Result<[Permit; 2], Error> {
        Ok([outer, inner])
    }
    let permits = as_ada(both()).await.unwrap();
    assert_eq!(permits.map(|permit| permit.limits()[0].remaining()), [0, 8]);
}

#[tokio::test]
async fn on_refusal_gives_a_value_of_any_type_and_may_use_the_arguments() {
    static ONCE: Policy = policy!(name = "once", global = sliding(1, "1m"), count = "errors");

    #[rate_limited(window = "1m", per_user = 1, on_refusal = |_| text)]
    async fn shout(text: String) -> String {
        text.to_uppercase()
    }
    #[rate_limited(policy = ONCE, on_refusal = |_| ())]
    async fn push(list: &mut Vec<u8>) {
        list.push(1);
    }
    #[rate_limited(per_user = concurrent(2), per_user = fixed(1, "1d"), on_refusal = async |error: Error| (error.is_limited(), cached(key).await))]
    async fn look_up(key: &str) -> (bool, usize) {
        (false, key.len())
    }
    #[rate_limited(window = "1m", per_user = 1, count = "errors", on_refusal = describe)]
    async fn guess() -> Result<(), u64> {
        Err(0)
    }
    async fn cached(key: &str) -> usize {
        tokio::task::yield_now().await;
        10 * key.len()
    }
    #[expect(clippy::needless_pass_by_value, reason = "`on_refusal` gives the error away")]
    fn describe(error: Error) -> Result<(), u64> {
        Err(error.exceeded().iter().map(LimitStatus::used).sum())
    }

    as_ada(async {
        assert_eq!([shout("a".into()).await, shout("b".into()).await], ["A", "b"]);
        let mut list = Vec::new();
        push(&mut list).await;
        push(&mut list).await;
        assert_eq!(list, [1]);
        assert_eq!([look_up("abc").await, look_up("abc").await], [(false, 3), (true, 30)]);
        assert_eq!([guess().await, guess().await], [Err(0), Err(1)]);
    })
    .await;
}

#[tokio::test]
async fn on_refusal_is_given_a_lost_context_too() {
    #[rate_limited(window = "1m", per_user = 1, on_refusal = |error| error.is_missing_context())]
    async fn is_lost() -> bool {
        false
    }
    assert!(Limiter::memory().scope(is_lost()).await);
}

fn calendar(plan: u8) -> u8 {
    plan + 1
}

fn ban() -> u8 {
    3
}

#[tokio::test]
async fn the_applications_own_calendar_and_ban_are_plain_numbers_behind_a_path() {
    let policy =
        policy!(name = "p", window = "1m", per_user = self::calendar(1), per_ip = self::ban());
    assert!(policy.limit_ids().eq(["user:sliding:1m", "ip:sliding:1m"]));
    let usage =
        Limiter::memory().peek(&policy, &RateContext::new().user("ada").ip("192.0.2.1")).await;
    assert!(usage.unwrap().limits().iter().map(LimitStatus::number).eq([2, 3]));
}

#[tokio::test]
async fn numbers_and_costs_may_be_non_zero() {
    const TEN: NonZeroU32 = NonZero::new(10).unwrap();
    static FIXED: Policy =
        policy!(name = "p", global = bucket(TEN, "1m", burst = Some(TEN)), cost = TEN.get());

    #[rate_limited(window = "1m", per_user = most, cost = cost, settle = |_| NonZero::<u8>::MIN)]
    async fn run(most: Option<NonZero<u64>>, cost: NonZero<usize>) -> Result<(), Error> {
        Ok(())
    }
    as_ada(async {
        let three = NonZero::new(3).unwrap();
        let calls = [run(NonZero::new(4), three).await, run(NonZero::new(4), three).await];
        assert!(calls.iter().all(Result::is_ok) && run(NonZero::new(4), three).await.is_err());
        assert!(run(None, three).await.is_ok());
    })
    .await;
    let permit = Limiter::memory().check(&FIXED, &RateContext::new()).await.unwrap();
    assert_eq!(permit.limits()[0].used(), 10);
}
