//! Each option of the attribute.

use std::cell::Cell;
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use ratelimit_core::{
    Error, Limiter, ManualClock, Policy, RateContext, for_context, policy, rate_limited,
};

use crate::as_ada;

async fn passing<T, E>(calls: usize, mut call: impl AsyncFnMut() -> Result<T, E>) -> usize {
    let mut passed = 0;
    for _ in 0..calls {
        passed += usize::from(call().await.is_ok());
    }
    passed
}

async fn remaining(policy: &Policy) -> Vec<u64> {
    let usage = Limiter::current().unwrap().peek(policy, &RateContext::current()).await.unwrap();
    usage.limits().iter().map(ratelimit_core::LimitStatus::remaining).collect()
}

#[test]
fn every_form_of_limit_has_its_id() {
    const BASE: usize = 2;
    const NO_LIMIT: Option<u32> = None;
    static ALL: Policy = policy!(
        name = "all",
        window = "90m",
        per_project = BASE * 2,
        per_namespace = NO_LIMIT,
        per_user = Some(1),
        per_client_id = sliding(1_000_000_000_000, "366d"),
        per_ip = fixed(1, "24h"),
        per(org) = bucket(BASE, "1000ms", burst = BASE * 24, cost = 2),
        per(r#type, account) = concurrent(1000),
        global = distinct(project, 5, "1ms"),
    );
    let ids = [
        "project:sliding:1h30m",
        "namespace:sliding:1h30m",
        "user:sliding:1h30m",
        "client_id:sliding:366d",
        "ip:fixed:1d",
        "org:bucket:1s",
        "account+type:concurrent",
        "global:distinct(project):1ms",
    ];
    assert_eq!(ALL.limit_ids().collect::<Vec<_>>(), ids);
}

#[tokio::test]
async fn numbers_come_from_arguments_and_self_once_per_call() {
    struct Plan {
        exports: Option<u16>,
        reads: Cell<u8>,
    }
    impl Plan {
        fn bonus(&self) -> usize {
            self.reads.set(self.reads.get() + 1);
            1
        }

        #[rate_limited(window = "1m", per_user = self.exports, global = seats.len() + self.bonus())]
        async fn export(&self, seats: Vec<u8>) -> Result<Vec<u8>, Error> {
            Ok(seats)
        }
    }
    let [free, paid] = [Some(2), None].map(|exports| Plan { exports, reads: Cell::new(0) });
    assert_eq!(as_ada(passing(9, async || free.export(vec![0; 4]).await)).await, 2);
    assert_eq!(as_ada(passing(9, async || paid.export(vec![0; 4]).await)).await, 5);
    assert_eq!(paid.reads.get(), 9);
}

#[tokio::test]
async fn context_borrows_from_the_arguments_and_lasts_for_the_body_alone() {
    struct Org {
        id: u64,
    }
    #[rate_limited(window = "1m", per(project, org, user) = 1, context(project = path, org = org.id))]
    async fn export(path: String, org: &Org) -> Result<(String, RateContext), Error> {
        tokio::task::yield_now().await;
        Ok((path, RateContext::current()))
    }
    as_ada(async {
        let (_, seen) = export("site".into(), &Org { id: 7 }).await.unwrap();
        assert_eq!(seen, RateContext::new().user("ada").project("site").with("org", 7));
        assert_eq!(RateContext::current().get("project"), None);
        assert!(export("site".into(), &Org { id: 7 }).await.is_err());
        assert!(export("blog".into(), &Org { id: 7 }).await.is_ok());
    })
    .await;
}

#[tokio::test]
async fn policy_takes_a_static_a_reference_or_a_computed_one() {
    static TWO: Policy = policy!(name = "shared", window = "1m", per_user = 2);
    fn budget(number: u8) -> Policy {
        policy!(name = "shared", window = "1m", per_user = number)
    }
    #[rate_limited(policy = TWO)]
    async fn fixed() -> Result<(), Error> {
        Ok(())
    }
    #[rate_limited(policy = chosen)]
    async fn borrowed(chosen: &Policy) -> Result<(), Error> {
        Ok(())
    }
    #[rate_limited(policy = budget(number), cost = 2)]
    async fn computed(number: u8) -> Result<(), Error> {
        Ok(())
    }
    as_ada(async {
        assert_eq!(passing(3, fixed).await, 2);
        assert_eq!(passing(3, async || borrowed(&budget(3)).await).await, 1);
        assert_eq!(passing(3, async || computed(8).await).await, 2);
        assert_eq!(for_context(&budget(8), async { "ran" }).await.unwrap(), "ran");
        assert!(for_context(&budget(8), pending::<()>()).await.unwrap_err().is_limited());
    })
    .await;
}

#[tokio::test]
async fn settle_is_given_the_result_and_may_use_the_arguments() {
    #[rate_limited(
        name = "chat",
        per_user = sliding(20, "1m"),
        per_user = sliding(1000, "1d", cost = prompt.len() * 100),
        settle = |result| result.as_ref().map_or(fee, |reply| reply.len() + prompt.len()),
    )]
    async fn chat(prompt: &str, fee: usize) -> anyhow::Result<String> {
        anyhow::ensure!(prompt != "bad");
        Ok(prompt.repeat(2))
    }
    let policy =
        policy!(name = "chat", per_user = sliding(20, "1m"), per_user = sliding(1000, "1d"));
    as_ada(async {
        chat("hello", 0).await.unwrap();
        assert_eq!(remaining(&policy).await, [19, 985]);
        chat("bad", 5).await.unwrap_err();
        assert_eq!(remaining(&policy).await, [18, 980]);
    })
    .await;
}

#[tokio::test]
async fn count_keeps_the_charge_of_a_counted_cancelled_or_panicked_body() {
    static FAILURES: Policy =
        policy!(name = "login", window = "1m", per_user = 9, count = "errors");
    #[rate_limited(policy = FAILURES)]
    async fn login(body: impl Future<Output = bool>) -> anyhow::Result<()> {
        anyhow::ensure!(body.await);
        Ok(())
    }
    #[rate_limited(name = "login", window = "1m", per_user = 9, count = "successes")]
    async fn send(works: bool) -> anyhow::Result<()> {
        anyhow::ensure!(works);
        Ok(())
    }
    as_ada(async {
        login(async { true }).await.unwrap();
        send(false).await.unwrap_err();
        assert_eq!(remaining(&FAILURES).await, [9]);

        login(async { false }).await.unwrap_err();
        send(true).await.unwrap();
        assert!(login(pending()).now_or_never().is_none());
        AssertUnwindSafe(login(async { panic!("the body fails") }))
            .catch_unwind()
            .await
            .unwrap_err();
        assert_eq!(remaining(&FAILURES).await, [5]);
    })
    .await;
}

#[tokio::test]
async fn wait_sleeps_on_the_limiters_clock() {
    #[rate_limited(window = "1s", global = 1, wait = "1s")]
    async fn fetch() -> Result<(), Error> {
        Ok(())
    }
    let clock = ManualClock::new();
    let limiter = Limiter::builder().clock(&clock).build().unwrap();
    limiter.scope(fetch()).await.unwrap();
    let mut second = Box::pin(limiter.scope(fetch()));
    assert!((&mut second).now_or_never().is_none());
    clock.advance(Duration::from_secs(1));
    second.await.unwrap();
}

#[tokio::test]
async fn stacked_attributes_decide_from_the_top() {
    #[rate_limited(name = "outer", window = "1m", per_user = 3)]
    #[ratelimit_core::rate_limited(name = "inner", window = "1m", per_user = 1)]
    async fn export() -> Result<(), Error> {
        Ok(())
    }
    as_ada(async {
        export().await.unwrap();
        for denier in ["inner", "inner", "outer"] {
            assert_eq!(export().await.unwrap_err().policy(), Some(denier));
        }
    })
    .await;
}

#[tokio::test]
async fn crate_names_a_re_export_and_the_expansion_needs_no_prelude() {
    #[no_implicit_prelude]
    mod facade {
        pub(super) use ::ratelimit_core as limits;

        #[limits::rate_limited(crate = "self::limits", window = "1m", per_user = number, count = "successes")]
        pub(super) async fn export(number: u8) -> ::std::result::Result<(), limits::Error> {
            ::std::result::Result::Ok(())
        }
    }
    assert_eq!(as_ada(passing(3, async || facade::export(2).await)).await, 2);
}

#[tokio::test]
async fn settle_sees_an_owned_argument_and_what_the_body_did_to_self() {
    static BYTES: Policy = policy!(name = "bytes", window = "1m", per_user = 100);
    struct Upload(usize);
    impl Upload {
        #[rate_limited(policy = BYTES, settle = |_| self.0 + name.len())]
        async fn write(&mut self, name: String) -> Result<String, Error> {
            self.0 += 10;
            Ok(format!("{name} is stored"))
        }
    }
    as_ada(async {
        Upload(0).write("logo".into()).await.unwrap();
        assert_eq!(remaining(&BYTES).await, [86]);
    })
    .await;
}
