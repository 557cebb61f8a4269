//! The processes that sell, their meters, and the table that those write to.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use futures_util::future::join_all;
use ratelimit_core::{LimitStatus, Limiter, Meter, MeterEvent};
use ratelimit_tests::{Proxy, Redis, eventually};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::history::{Counts, History, LIMITS, Row, Sale};
use super::sales;
use crate::history::{Fault, Moment};
use crate::world::{LIMITERS, TIMEOUT, Time, World};

const SELLERS: usize = 9;
/// The calendar turns this long after the start, in real time.
const TURN: Duration = Duration::from_secs(3);

pub(crate) struct Shop {
    floor: Arc<Floor>,
    sellers: JoinSet<Vec<Sale>>,
    meters: JoinSet<()>,
    /// Each killed process, with what it had counted by then.
    killed: Vec<(Arc<Process>, Counts)>,
    time: Time,
    rng: Rng,
}

/// What the sellers and the meters share.
pub(super) struct Floor {
    pub(super) world: Arc<World>,
    /// When the calendar turns, since the Unix epoch.
    pub(super) turn: Duration,
    pub(super) next_sale: AtomicUsize,
    living: Mutex<Vec<Arc<Process>>>,
    rows: Mutex<Vec<Row>>,
    dropped_batches: AtomicUsize,
}

/// Once it is killed, nothing that it does reaches Redis, the table or a queue.
pub(super) struct Process {
    pub(super) id: usize,
    pub(super) limiter: Limiter,
    relay: Proxy,
    is_killed: AtomicBool,
}

impl Shop {
    pub(crate) async fn open(world: &Arc<World>, redis: &Redis, seed: u64) -> Self {
        let turn = Duration::from_secs((world.now().clock + TURN * world.speed()).as_secs());
        let (next_sale, living, rows, dropped_batches) = Default::default();
        let world = Arc::clone(world);
        let floor = Arc::new(Floor { world, turn, next_sale, living, rows, dropped_batches });
        let (sellers, meters, killed) = Default::default();
        let (time, rng) = (Time::of(seed), Rng::with_seed(!seed));
        let mut shop = Self { floor, sellers, meters, killed, time, rng };
        for id in 0..LIMITERS {
            let process = shop.start(id, redis).await;
            shop.floor.living.lock().unwrap().push(process);
        }
        for _ in 0..SELLERS {
            shop.sellers.spawn(sales::seller(Arc::clone(&shop.floor), shop.rng.fork()));
        }
        shop
    }

    pub(crate) fn on_relay(&self, at: usize, fault: &dyn Fn(&Proxy)) {
        fault(&self.floor.living.lock().unwrap()[at].relay);
    }

    /// Ends a process at once, and starts another in its place.
    pub(crate) async fn kill(&mut self, at: usize, redis: &Redis) {
        let new = self.start(LIMITERS + self.killed.len(), redis).await;
        let old = std::mem::replace(&mut self.floor.living.lock().unwrap()[at], new);
        old.is_killed.store(true, SeqCst);
        old.relay.black_hole(Duration::from_hours(1));
        let counts = old.counts().await;
        self.killed.push((old, counts));
    }

    /// Waits for the last sales and their events, and reads the counters. The run must be over.
    pub(crate) async fn close(self, faults: &[(Moment, Fault)]) -> History {
        let Self { floor, sellers, meters, killed, time, .. } = self;
        let mut sales = sellers.join_all().await.concat();
        sales.sort_by_key(|sale| sale.id);
        let living = floor.living.lock().unwrap().clone();
        let mut counts: Vec<_> = killed.iter().map(|(_, counts)| *counts).collect();
        for process in &living {
            process.flush().await;
            counts.push(process.counts().await);
        }
        while floor.world.now().clock < floor.turn {
            sleep(TIMEOUT).await;
        }
        let mut counters = Vec::new();
        for sales in sales.chunks(256) {
            counters.extend(join_all(sales.iter().map(|sale| floor.read(sale.id))).await);
        }
        // What the killed still owe would otherwise be retried during the later runs.
        for (process, _) in &killed {
            process.relay.heal();
        }
        join_all(killed.iter().map(|(process, _)| process.flush())).await;
        drop(meters);
        let long_leap = faults.iter().find(|(_, fault)| fault.outlasts_retries());
        History {
            sales,
            rows: std::mem::take(&mut *floor.rows.lock().unwrap()),
            counters: counters.into_iter().collect(),
            turn: floor.turn,
            skew: if time == Time::RedisClock { TIMEOUT } else { Duration::ZERO },
            killed: killed.iter().map(|(process, _)| process.id).collect(),
            wipes: floor.world.now().wipes,
            long_leap: long_leap.map(|(at, _)| at.leaps + 2),
            counts: Counts {
                presumed: counts.iter().map(|counts| counts.presumed).sum(),
                lost: counts.iter().map(|counts| counts.lost).sum(),
            },
            dropped_batches: floor.dropped_batches.load(SeqCst),
        }
    }

    async fn start(&mut self, id: usize, redis: &Redis) -> Arc<Process> {
        let relay = Proxy::to(redis).await;
        let limiter = self.floor.world.builder(&relay.url()).timeout(TIMEOUT).build().unwrap();
        let meter = limiter.meter();
        let process = Arc::new(Process { id, limiter, relay, is_killed: false.into() });
        let (floor, rng) = (Arc::clone(&self.floor), self.rng.fork());
        self.meters.spawn(floor.write_events(Arc::clone(&process), meter, rng));
        process
    }
}

impl Floor {
    pub(super) fn any_process(&self, rng: &mut Rng) -> Arc<Process> {
        Arc::clone(&self.living.lock().unwrap()[rng.usize(..LIMITERS)])
    }

    /// One batch in five is written only in part, and is dropped.
    async fn write_events(self: Arc<Self>, process: Arc<Process>, meter: Meter, mut rng: Rng) {
        loop {
            let batch = meter.next().await;
            sleep(Duration::from_millis(rng.u64(..40))).await;
            let (events, fails) = (batch.events(), rng.u8(..5) == 0);
            let written = if fails { rng.usize(..=events.len()) } else { events.len() };
            if !process.is_killed() {
                self.rows.lock().unwrap().extend(events[..written].iter().map(row));
                self.dropped_batches.fetch_add(fails.into(), SeqCst);
            }
            if !fails {
                batch.ack();
            }
        }
    }

    async fn read(&self, sale: usize) -> (usize, [u64; 3]) {
        let policy = sales::policy(self.turn, 0).build().unwrap();
        let usage = self.world.auditor.peek(&policy, &sales::context(sale)).await.unwrap();
        let limit = |id| usage.limits().iter().find(|limit| limit.id() == id).unwrap();
        (sale, LIMITS.map(limit).map(LimitStatus::used))
    }
}

impl Process {
    pub(super) fn is_killed(&self) -> bool {
        self.is_killed.load(SeqCst)
    }

    /// A flush fails once for a settlement that was lost.
    async fn flush(&self) {
        eventually("a billing process has flushed", async || self.limiter.flush().await.is_ok())
            .await;
    }

    async fn counts(&self) -> Counts {
        let health = self.limiter.health().await;
        let lost = health.lost_settlements() + health.unanswered_checks();
        Counts { presumed: health.presumed_settlements(), lost }
    }
}

fn row(event: &MeterEvent) -> Row {
    Row {
        id: event.id().to_owned(),
        sale: event.context().get("sale").unwrap().parse().unwrap(),
        time: event.time().duration_since(SystemTime::UNIX_EPOCH).unwrap(),
        costs: LIMITS.map(|id| event.cost(id)),
    }
}
