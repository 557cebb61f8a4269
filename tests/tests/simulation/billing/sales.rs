//! What is sold: streams, charges, keys that are sent again, and jobs that are delivered twice.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use ratelimit_core::{
    Error, Limit, OnStoreFailure, Period, Permit, Policy, PolicyBuilder, RateContext, Ticket,
};
use ratelimit_tests::GENEROUS;
use tokio::time::{sleep, timeout};

use super::history::{Kind, LIMITS, Sale, TEAM};
use super::shop::{Floor, Process};

/// A sale's credit, which is so little that some checks and extensions are denied.
const CREDIT: u64 = 60;
const KINDS: [Kind; 7] =
    [Kind::Stream, Kind::Stream, Kind::Charge, Kind::ChargeOnce, Kind::Job, Kind::Job, Kind::Job];

/// Most sales pass the number of the soft calendar.
pub(super) fn policy(turn: Duration, cost: u64) -> PolicyBuilder {
    let [spend, credits, pool] = LIMITS;
    let calendar = Limit::calendar(10, Period::Day).anchor(SystemTime::UNIX_EPOCH + turn);
    Policy::builder("sales")
        .metered()
        .cost(cost)
        .per(["sale"], calendar.soft(true).name(spend))
        .per(["sale"], Limit::forever(CREDIT).name(credits))
        .per(["team"], Limit::forever(1_000_000).name(pool))
}

pub(super) fn context(sale: usize) -> RateContext {
    RateContext::new().with("sale", sale).with("team", sale / TEAM)
}

/// Makes one sale after another until the run is over.
pub(super) async fn seller(floor: Arc<Floor>, mut rng: Rng) -> Vec<Sale> {
    let mut sales = Vec::new();
    while !floor.world.is_over.load(SeqCst) {
        let (id, now) = (floor.next_sale.fetch_add(1, SeqCst), floor.world.now());
        let (kind, cost) = (KINDS[rng.usize(..KINDS.len())], rng.u64(1..=CREDIT + 5));
        // Without a mode of its own, a policy with credit is unavailable while Redis fails.
        let mut policy = policy(floor.turn, cost);
        if let Some(mode) = [OnStoreFailure::Local, OnStoreFailure::Allow].get(rng.usize(..3)) {
            policy = policy.on_store_failure(*mode);
        }
        let (wipes, leaps) = (now.wipes, now.leaps);
        let sale = Sale { id, kind, wipes, leaps, reserved: cost, ..Sale::default() }.into();
        let (policy, context) = (policy.build().unwrap(), context(id));
        let selling = Selling { floor: &floor, policy, context, cost, sale };
        // The outcome of one sale does not change what the next ones ask.
        let own = &mut rng.fork();
        match kind {
            Kind::Stream => selling.stream(own).await,
            Kind::Charge => selling.charge(own).await,
            Kind::ChargeOnce => selling.charge_twice(own).await,
            Kind::Job => selling.job(own).await,
        }
        sales.push(selling.sale.into_inner().unwrap());
        pause(&mut rng).await;
    }
    sales
}

struct Selling<'a> {
    floor: &'a Floor,
    policy: Policy,
    context: RateContext,
    cost: u64,
    sale: Mutex<Sale>,
}

impl Selling<'_> {
    async fn stream(&self, rng: &mut Rng) {
        let process = self.any_process(rng);
        let Some(permit) = self.admit(&process, rng).await else { return };
        let (mut held, mut true_cost) = (self.cost, self.cost);
        for _ in 0..rng.u8(..4) {
            pause(rng).await;
            if rng.bool() {
                true_cost = rng.u64(..=held + 10);
                self.record(&process, &permit, true_cost);
            }
            let more = rng.u64(1..20);
            held = held.max(true_cost);
            self.edit(|sale| sale.reserved = sale.reserved.max(held + more));
            if self.extend(&process, &permit, more).await {
                (held, true_cost) = (held + more, true_cost + more);
            }
        }
        pause(rng).await;
        if rng.u8(..3) == 0 {
            self.serve(&process, "drops", true_cost);
        } else {
            self.finish(&process, permit, rng.u64(..=held + 10), rng.bool()).await;
        }
    }

    async fn charge(&self, rng: &mut Rng) {
        let process = self.any_process(rng);
        self.serve(&process, "charges", self.cost);
        process.limiter.charge(&self.policy, &self.context, each(self.cost)).await.unwrap();
    }

    async fn charge_twice(&self, rng: &mut Rng) {
        self.edit(|sale| sale.served.push(self.cost));
        tokio::join!(
            self.charge_until_confirmed(rng.fork()),
            self.charge_until_confirmed(rng.fork())
        );
    }

    async fn charge_until_confirmed(&self, mut rng: Rng) {
        let started = Instant::now();
        loop {
            pause(&mut rng).await;
            let (process, amounts) = (self.any_process(&mut rng), each(self.cost));
            let result =
                process.limiter.charge_once("usage", &self.policy, &self.context, amounts).await;
            self.note(&process, &format!("charges once: {:?}", told(&result)));
            match result {
                Ok(is_new) => return self.edit(|sale| sale.times_new += usize::from(is_new)),
                Err(error) => {
                    assert!(error.is_unavailable() && started.elapsed() < GENEROUS, "{error}");
                }
            }
        }
    }

    async fn job(&self, rng: &mut Rng) {
        let process = self.any_process(rng);
        let Some(permit) = self.admit(&process, rng).await else { return };
        if rng.u8(..3) == 0 {
            let more = rng.u64(1..20);
            self.edit(|sale| sale.reserved += more);
            self.extend(&process, &permit, more).await;
        }
        let text = permit.hand_over(Duration::from_hours(1)).await.unwrap().to_string();
        self.note(&process, "has handed over");
        if process.is_killed() {
            return;
        }
        let cost = rng.u64(..CREDIT + 20);
        let other_cost = if rng.bool() { cost } else { rng.u64(..CREDIT + 20) };
        tokio::join!(
            self.deliver(&text, Some(cost), rng.fork()),
            self.deliver(&text, (rng.u8(..5) > 0).then_some(other_cost), rng.fork()),
        );
    }

    /// Has any process work on a job. With no `cost`, that worker gives up and does not settle.
    async fn deliver(&self, text: &str, cost: Option<u64>, mut rng: Rng) {
        pause(&mut rng).await;
        let (process, ticket) = (self.any_process(&mut rng), text.parse::<Ticket>().unwrap());
        if cost.is_none() || rng.bool() {
            let resumed = process.limiter.resume(&ticket).await;
            self.note(&process, &format!("resumes: {:?}", told(&resumed).map(drop)));
            match resumed {
                Ok(permit) => return self.work(&process, permit, cost, &mut rng).await,
                Err(error) if error.is_settled() => return,
                Err(error) => assert!(error.is_unavailable(), "{error}"),
            }
        }
        if let Some(cost) = cost {
            self.serve(&process, "settles the ticket", cost);
            process.limiter.settle(&ticket, each(cost)).await.unwrap();
        }
    }

    async fn work(&self, process: &Process, permit: Permit, cost: Option<u64>, rng: &mut Rng) {
        for _ in 0..rng.u8(..3) {
            let more = rng.u64(1..20);
            self.edit(|sale| sale.reserved_by_workers += more);
            self.extend(process, &permit, more).await;
            pause(rng).await;
        }
        if let Some(cost) = cost {
            self.finish(process, permit, cost, rng.bool()).await;
        }
    }

    /// One check in ten is cancelled if it is not decided at once.
    async fn admit(&self, process: &Process, rng: &mut Rng) -> Option<Permit> {
        let patience = if rng.u8(..10) == 0 { Duration::ZERO } else { GENEROUS };
        let result = timeout(patience, process.limiter.check(&self.policy, &self.context)).await;
        assert!(result.is_ok() || patience.is_zero(), "a metered check hangs");
        let outcome = result.as_ref().ok().map(|result| told(result).map(Permit::is_degraded));
        self.note(process, &format!("checks {}, degraded: {outcome:?}", self.cost));
        let permit = result.ok().and_then(|result| result.inspect_err(assert_refusal).ok());
        match &permit {
            Some(permit) => self.edit(|sale| sale.is_degraded = permit.is_degraded()),
            None => self.edit(|sale| sale.served.push(0)),
        }
        permit
    }

    async fn extend(&self, process: &Process, permit: &Permit, more: u64) -> bool {
        let result = permit.extend(each(more)).await;
        self.note(process, &format!("extends by {more}: {:?}", told(&result)));
        result.inspect_err(assert_refusal).is_ok()
    }

    fn record(&self, process: &Process, permit: &Permit, cost: u64) {
        self.note(process, &format!("records {cost}"));
        for id in LIMITS {
            permit.record(id, cost);
        }
    }

    async fn finish(&self, process: &Process, permit: Permit, cost: u64, by_record: bool) {
        if by_record {
            self.record(process, &permit, cost);
            self.serve(process, "drops", cost);
        } else {
            self.serve(process, "settles", cost);
            permit.settle(each(cost)).await;
        }
    }

    fn any_process(&self, rng: &mut Rng) -> Arc<Process> {
        let process = self.floor.any_process(rng);
        self.edit(|sale| _ = sale.processes.insert(process.id));
        process
    }

    fn serve(&self, process: &Process, how: &str, cost: u64) {
        self.note(process, &format!("{how}, at a cost of {cost}"));
        self.edit(|sale| sale.served.push(cost));
    }

    fn note(&self, process: &Process, step: &str) {
        let step = format!("{}: process {} {step}", self.floor.world.now(), process.id);
        self.edit(|sale| sale.steps.push(step));
    }

    fn edit(&self, change: impl FnOnce(&mut Sale)) {
        change(&mut self.sale.lock().unwrap());
    }
}

fn each(cost: u64) -> [(&'static str, u64); 3] {
    LIMITS.map(|id| (id, cost))
}

fn told<T>(result: &Result<T, Error>) -> Result<&T, String> {
    result.as_ref().map_err(ToString::to_string)
}

fn assert_refusal(error: &Error) {
    assert!(error.is_limited() || error.is_unavailable() || error.is_settled(), "{error}");
}

async fn pause(rng: &mut Rng) {
    sleep(Duration::from_millis(rng.u64(..30))).await;
}
