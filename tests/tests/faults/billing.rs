//! Metered calls, credit, tickets and keys while Redis fails.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ratelimit_core::OnStoreFailure::{Allow, Deny, Local};
use ratelimit_core::{
    Exemption, Limit, Limiter, LimiterBuilder, ManualClock, Overrides, Period, Policy,
    PolicyBuilder, RateContext, Ticket, Topology,
};
use ratelimit_tests::{Cluster, Proxy, Redis, eventually};

use crate::{SECOND, strict, until_healthy, user};

const HOUR: Duration = Duration::from_hours(1);
const CUTS: [fn(&Proxy); 2] = [Proxy::cut_next_request, Proxy::cut_next_reply];

/// A metered policy with a soft month and credit, whose calls cost 100.
fn plan() -> PolicyBuilder {
    Policy::builder("plan")
        .metered()
        .cost(100)
        .per(["user"], Limit::calendar(50, Period::Month).soft(true).name("spend"))
        .per(["user"], Limit::forever(1_000).name("credits"))
}

fn each(cost: u64) -> [(&'static str, u64); 2] {
    [("spend", cost), ("credits", cost)]
}

/// The id and the `spend` of every event that some limiters' meters have given.
#[derive(Clone, Default)]
struct Books(Arc<Mutex<Vec<(String, i64)>>>);

impl Books {
    fn keep(&self, builder: LimiterBuilder) -> Limiter {
        let limiter = builder.build().unwrap();
        let (meter, books) = (limiter.meter(), self.clone());
        tokio::spawn(async move {
            loop {
                let batch = meter.next().await;
                let rows = batch.events().iter().map(|it| (it.id().to_owned(), it.cost("spend")));
                books.0.lock().unwrap().extend(rows);
                batch.ack();
            }
        });
        limiter
    }

    /// Empties the books.
    fn take(&self) -> Vec<(String, i64)> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// Empties the books, and returns their amounts from the highest down.
    fn take_amounts(&self) -> Vec<i64> {
        let mut amounts: Vec<_> = self.take().into_iter().map(|(_, amount)| amount).collect();
        amounts.sort_by_key(|amount| -amount);
        amounts
    }
}

/// Processes on a manual clock, whose Redis keeps its data through an outage.
struct Scene {
    redis: Redis,
    clock: ManualClock,
    books: Books,
}

impl Scene {
    fn new() -> Self {
        Self { redis: Redis::start(), clock: ManualClock::new(), books: Books::default() }
    }

    /// Starts a process, which fails as `local` unless a policy says otherwise.
    async fn process(&self) -> (Limiter, Proxy) {
        let proxy = Proxy::to(&self.redis).await;
        let builder = Limiter::builder().redis(proxy.url()).timeout(3 * SECOND);
        let limiter = self.books.keep(builder.clock(&self.clock).client_time(true));
        // Redis then has every script, so that the reply which a test cuts is not a request for one.
        let policy = Policy::builder("warm").global(Limit::forever(100).name("credits"));
        let (policy, anyone) = (policy.build().unwrap(), RateContext::new());
        until_healthy(&limiter).await;
        limiter.check(&policy, &anyone).await.unwrap();
        limiter.charge_once("warm", &policy, &anyone, [("credits", 1)]).await.unwrap();
        (limiter, proxy)
    }

    fn stop(&mut self) {
        self.redis.run(&["SAVE"]);
        self.redis.kill();
    }

    async fn used(&self, policy: &Policy, context: &RateContext) -> Vec<u64> {
        used(&crate::on_clock(&self.redis.url(), &self.clock), policy, context).await
    }
}

async fn used(limiter: &Limiter, policy: &Policy, context: &RateContext) -> Vec<u64> {
    let usage = limiter.peek(policy, context).await.unwrap();
    usage.limits().iter().map(ratelimit_core::LimitStatus::used).collect()
}

/// Waits until Redis answers the limiter again, and has all that it owes.
async fn catch_up(limiter: &Limiter) {
    let (policy, nobody) = (plan().build().unwrap(), user("nobody"));
    eventually("Redis answers", async || {
        limiter.peek(&policy, &nobody).await.is_ok_and(|usage| !usage.is_degraded())
    })
    .await;
    limiter.flush().await.unwrap();
}

#[tokio::test]
async fn a_cut_check_is_charged_once_if_it_ran_and_not_at_all_if_it_was_refused() {
    let scene = Scene::new();
    let (limiter, proxy) = scene.process().await;
    let metered = Policy::builder("metered").metered();
    let metered = metered.per(["user"], Limit::calendar(1_000, Period::Month).name("spend"));
    let credit = Policy::builder("credit").per(["user"], Limit::forever(1_000));
    for (builder, has_events) in [(metered, true), (credit, false)] {
        for mode in [Local, Allow, Deny] {
            for (at, cut) in CUTS.iter().enumerate() {
                let policy = builder.clone().cost(100).on_store_failure(mode).build().unwrap();
                let (case, runs) = (format!("{has_events} {mode:?} {at}"), mode != Deny);
                cut(&proxy);
                match limiter.check(&policy, &user(&case)).await {
                    Ok(permit) => assert!(runs && permit.is_degraded(), "{case}"),
                    Err(error) => assert!(!runs && error.is_unavailable(), "{case}: {error}"),
                }
                catch_up(&limiter).await;
                let charged = if runs { 100 } else { 0 };
                assert_eq!(scene.used(&policy, &user(&case)).await, [charged], "{case}");
                let events = Vec::from_iter((runs && has_events).then_some(100));
                assert_eq!(scene.books.take_amounts(), events, "{case}");
            }
        }
    }
    assert_eq!(limiter.health().await.unanswered_checks(), 0);
}

#[tokio::test]
async fn credit_is_unavailable_in_an_outage_unless_the_call_is_exempt_or_in_shadow() {
    let mut scene = Scene::new();
    let (limiter, _proxy) = scene.process().await;
    limiter.set_overrides(Overrides::new([], [Exemption::user("staff")]).unwrap());
    let (policy, shadow) = (plan().build().unwrap(), plan().shadow().build().unwrap());
    scene.stop();
    assert!(limiter.check(&policy, &user("ada")).await.unwrap_err().is_unavailable());
    limiter.check(&policy, &user("staff")).await.unwrap().settle(70).await;
    limiter.check(&shadow, &user("bob")).await.unwrap().settle(130).await;

    scene.redis.restart();
    catch_up(&limiter).await;
    for (name, cost) in [("ada", 0), ("staff", 70), ("bob", 130)] {
        assert_eq!(scene.used(&policy, &user(name)).await, [cost; 2], "{name}");
    }
    assert_eq!(scene.books.take_amounts(), [100, 100, 30, -30]);
}

#[tokio::test]
async fn a_job_is_handed_over_and_settled_in_an_outage_that_its_first_process_does_not_outlive() {
    let policy = plan().on_store_failure(Local).build().unwrap();
    for is_admitted_by_redis in [true, false] {
        let (mut scene, ada) = (Scene::new(), user("ada"));
        let ((first, first_proxy), (worker, _proxy)) =
            (scene.process().await, scene.process().await);
        if !is_admitted_by_redis {
            scene.stop();
            first.peek(&policy, &ada).await.ok();
        }
        let permit = first.check(&policy, &ada).await.unwrap();
        assert_eq!(permit.is_degraded(), !is_admitted_by_redis);
        if is_admitted_by_redis {
            scene.stop();
        }
        let ticket: Ticket = permit.hand_over(HOUR).await.unwrap().to_string().parse().unwrap();
        // A dropped limiter goes on sending what it owes, and a process that has ended does not.
        first_proxy.black_hole(HOUR);
        drop(first);
        worker.settle(&ticket, each(60)).await.unwrap();

        scene.redis.restart();
        catch_up(&worker).await;
        assert_eq!(scene.used(&policy, &ada).await, [60; 2]);
        assert_eq!(scene.books.take_amounts(), [100, -40]);
        assert!(worker.resume(&ticket).await.unwrap_err().is_settled());
        assert_eq!(worker.health().await.presumed_settlements(), 0);
    }
}

#[tokio::test]
async fn a_job_that_was_admitted_without_redis_is_charged_once_though_both_processes_return() {
    let (scene, policy) = (Scene::new(), plan().on_store_failure(Local).build().unwrap());
    let ((first, proxy), (worker, _proxy)) = (scene.process().await, scene.process().await);
    for (cut, name) in CUTS.iter().zip(["ada", "bob"]) {
        cut(&proxy);
        let permit = first.check(&policy, &user(name)).await.unwrap();
        assert!(permit.is_degraded());
        worker.settle(&permit.hand_over(HOUR).await.unwrap(), each(60)).await.unwrap();
        tokio::join!(catch_up(&first), catch_up(&worker));
        assert_eq!(scene.used(&policy, &user(name)).await, [60; 2], "{name}");
        assert_eq!(scene.books.take_amounts(), [100, -40], "{name}");
    }
}

#[tokio::test]
async fn a_job_whose_check_had_no_reply_is_charged_once_though_its_first_process_never_returns() {
    let policy = plan().on_store_failure(Local).build().unwrap();
    // The last job starts when the check's marker may be gone.
    for (cut, delay, presumed) in [(CUTS[0], SECOND, 0), (CUTS[1], SECOND, 0), (CUTS[1], HOUR, 1)] {
        let (scene, ada) = (Scene::new(), user("ada"));
        let ((first, proxy), (worker, _proxy)) = (scene.process().await, scene.process().await);
        worker.check(&policy, &ada).await.unwrap();
        cut(&proxy);
        proxy.end_with_next_cut();
        let permit = first.check(&policy, &ada).await.unwrap();
        assert!(permit.is_degraded());
        let ticket: Ticket = permit.hand_over(2 * HOUR).await.unwrap().to_string().parse().unwrap();

        scene.clock.advance(delay);
        for marker in scene.redis.keys().iter().filter(|key| delay == HOUR && key.contains(":m:")) {
            scene.redis.run(&["DEL", marker]);
        }
        worker.resume(&ticket).await.unwrap();
        assert_eq!(scene.used(&policy, &ada).await, [200; 2]);
        worker.settle(&ticket, each(60)).await.unwrap();
        assert_eq!(scene.used(&policy, &ada).await, [160; 2]);
        assert_eq!(worker.health().await.unanswered_checks(), presumed);
    }
}

#[tokio::test]
async fn a_tickets_settlement_that_is_cut_has_its_events_once() {
    let (scene, policy) = (Scene::new(), plan().build().unwrap());
    let ((first, _proxy), (worker, proxy)) = (scene.process().await, scene.process().await);
    for (cut, name) in CUTS.iter().zip(["ada", "bob"]) {
        let ticket =
            first.check(&policy, &user(name)).await.unwrap().hand_over(HOUR).await.unwrap();
        // The worker now knows the ticket's key, so its next command is the one that settles.
        let permit = worker.resume(&ticket).await.unwrap();
        cut(&proxy);
        permit.settle(60).await;
        catch_up(&worker).await;
        first.settle(&ticket, each(10)).await.unwrap();
        catch_up(&first).await;
        assert_eq!(scene.used(&policy, &user(name)).await, [60; 2], "{name}");
        assert_eq!(scene.books.take_amounts(), [100, -40], "{name}");
    }
    assert_eq!(worker.health().await.presumed_settlements(), 0);
}

#[tokio::test]
async fn a_flush_in_an_outage_gives_a_waiting_settlement_its_events_and_counts_it() {
    let (mut scene, policy, ada) = (Scene::new(), plan().build().unwrap(), user("ada"));
    let (limiter, _proxy) = scene.process().await;
    let ticket = limiter.check(&policy, &ada).await.unwrap().hand_over(HOUR).await.unwrap();
    limiter.flush().await.unwrap();
    scene.stop();
    limiter.settle(&ticket, each(60)).await.unwrap();
    assert_eq!(scene.books.take_amounts(), [100]);

    let error = limiter.flush().await.unwrap_err();
    assert!(error.is_unavailable() && error.to_string().contains("flush again"), "{error}");
    assert_eq!(scene.books.take_amounts(), [-40]);
    assert_eq!(limiter.health().await.presumed_settlements(), 1);

    scene.redis.restart();
    catch_up(&limiter).await;
    assert_eq!(scene.used(&policy, &ada).await, [60; 2]);
    assert_eq!((scene.books.take(), limiter.health().await.presumed_settlements()), (vec![], 1));
}

#[tokio::test]
async fn charge_once_is_unavailable_until_redis_confirms_it_and_is_safe_to_repeat() {
    let (mut scene, policy) = (Scene::new(), plan().on_store_failure(Allow).build().unwrap());
    let (limiter, proxy) = scene.process().await;
    let faults = [("request", Some(CUTS[0])), ("reply", Some(CUTS[1])), ("outage", None)];
    for (name, cut) in faults {
        let context = user(name);
        let charge = || limiter.charge_once("usage-1", &policy, &context, each(250));
        match cut {
            Some(cut) => cut(&proxy),
            None => scene.stop(),
        }
        assert!(charge().await.unwrap_err().is_unavailable(), "{name}");
        if cut.is_none() {
            scene.redis.restart();
        }
        catch_up(&limiter).await;
        assert_eq!(scene.books.take(), [], "{name}");

        assert_eq!(charge().await.unwrap(), name != "reply", "{name}");
        assert!(!charge().await.unwrap(), "{name}");
        limiter.flush().await.unwrap();
        assert_eq!(scene.used(&policy, &context).await, [250; 2], "{name}");
        let rows = scene.books.take();
        assert_eq!(rows, vec![(rows[0].0.clone(), 250); 2], "{name}");
    }
}

#[tokio::test]
async fn a_forever_key_has_no_lifetime_however_it_is_written_and_every_other_key_has_one() {
    let (redis, books) = (Redis::start(), Books::default());
    let (limiter, policy) = (books.keep(strict(&redis.url())), plan().build().unwrap());
    let check = async |name| limiter.check(&policy, &user(name)).await.unwrap();
    check("checked").await;
    check("refunded").await.settle(40).await;
    check("overspent").await.settle(140).await;
    limiter.settle(&check("job").await.hand_over(HOUR).await.unwrap(), each(40)).await.unwrap();
    limiter.charge(&policy, &user("charged"), each(5)).await.unwrap();
    limiter.charge_once("usage-1", &policy, &user("once"), each(5)).await.unwrap();
    limiter.restore(&policy, &user("restored"), each(5)).await.unwrap();
    limiter.flush().await.unwrap();

    let mut lasting = redis.keys();
    lasting.retain(|key| redis.query::<i64>(&["TTL", key]) == -1);
    assert_eq!(lasting.len(), 7, "{lasting:?}");
    assert!(
        lasting.iter().all(|key| key.contains("credits") || key.contains("forever")),
        "{lasting:?}"
    );
}

#[tokio::test]
async fn tickets_and_keys_stay_with_their_partition_on_a_cluster() {
    let (cluster, books) = (Cluster::start(), Books::default());
    let [first, worker] =
        [(); 2].map(|()| books.keep(strict(&cluster.url()).topology(Topology::Cluster)));
    let policy = plan().per(["user"], Limit::concurrent(1)).partition_by("user").build().unwrap();
    for name in (0..20).map(|name| name.to_string()).chain(["}", "{a}", "é"].map(Into::into)) {
        let context = user(&name);
        let ticket = first.check(&policy, &context).await.unwrap().hand_over(HOUR).await.unwrap();
        let permit = worker.resume(&ticket.to_string().parse().unwrap()).await.unwrap();
        permit.extend(each(50)).await.unwrap();
        permit.settle(each(120)).await;
        first.settle(&ticket, each(1)).await.unwrap();
        for (limiter, is_new) in [(&first, true), (&worker, false)] {
            let charged = limiter.charge_once("usage-1", &policy, &context, each(7)).await;
            assert_eq!(charged.unwrap(), is_new, "{name}");
            limiter.flush().await.unwrap();
        }
        assert_eq!(used(&first, &policy, &context).await, [127, 127, 0], "{name}");
        assert_eq!(books.take_amounts(), [100, 50, 7, 7, -30], "{name}");
    }
    for node in &cluster.nodes {
        let keys = node.keys().concat();
        assert!(keys.contains("}:t:") && keys.contains("}:o:"), "{keys}");
        assert_eq!(node.info("errorstat_MOVED") + &node.info("errorstat_CROSSSLOT"), "");
    }
}
