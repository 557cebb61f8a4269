//! Two `gateway` processes and a worker, on one Redis and one database, each of which fails once.

use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use jiff::{SignedDuration, Timestamp};
use ratelimit_tests::{Fetch, Redis, Service, Site, eventually};
use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Api, GROWTH, HEAVY, OPERATOR, PREPAID, PRICE, SCALE, Stream, admitted, bills};
use crate::GATEWAY;

const CALLS: usize = 1_000;
/// So many calls end before the month does.
const EARLY: usize = 200;
const AT_ONCE: usize = 150;
const CREDIT: u64 = 210_000;
/// Each asks for a model that is named as its key is, so that the vendor counts it apart.
const CUSTOMERS: [&str; 3] = [GROWTH, PREPAID, SCALE];

/// The queue loses its first acknowledgement of every third job, and delivers that job again at once.
const DELIVER_TWICE: &str = "
    CREATE TABLE delivered_twice (id TEXT PRIMARY KEY);
    CREATE TRIGGER deliver_twice AFTER UPDATE OF due ON jobs
    WHEN new.due ISNULL AND new.rowid % 3 = 0 AND new.id NOT IN delivered_twice BEGIN
        INSERT INTO delivered_twice VALUES (new.id);
        UPDATE jobs SET due = 0 WHERE id = new.id;
    END";

struct Deployment {
    /// The last is the worker.
    processes: [Service; 3],
    apis: [Api; 3],
    redis: Redis,
    database: Connection,
    /// When every customer's month turns.
    turn: Timestamp,
    _directory: TempDir,
}

/// What one customer has spent, by each account of it.
#[derive(Debug, Default)]
struct Figures {
    served: u64,
    old_invoice: u64,
    new_invoice: u64,
    counter: u64,
}

impl Deployment {
    async fn start(seconds_left: i64) -> Self {
        let (redis, directory) = (Redis::start(), tempfile::tempdir().unwrap());
        let file = directory.path().join("gateway.db");
        let processes = ["api", "api", "worker"].map(|role| {
            let variables = [
                ("RATE_LIMIT_MODE", "redis"),
                ("REDIS_URL", &redis.url()),
                ("RATE_LIMIT_TIMEOUT", "250ms"),
                ("DATABASE", file.to_str().unwrap()),
                ("ROLE", role),
            ];
            Service::start(GATEWAY, &variables)
        });
        let apis = processes.each_ref().map(|process| Api(Site::at(process.address())));
        assert_eq!(admitted(apis[0].top_up("first", CREDIT)).await.status(), 201);

        let database = Connection::open(file).unwrap();
        database.execute_batch(DELIVER_TWICE).unwrap();
        let turn = Timestamp::from_second(Timestamp::now().as_second() + seconds_left).unwrap();
        database.execute("UPDATE orgs SET signed_up = ?", [turn.as_second()]).unwrap();
        Self { processes, apis, redis, database, turn, _directory: directory }
    }

    /// Returns the time so many milliseconds after the turn.
    fn at(&self, milliseconds: i64) -> Timestamp {
        self.turn + SignedDuration::from_millis(milliseconds)
    }

    async fn wait_until(&self, milliseconds: i64) {
        let wait = Timestamp::now().duration_until(self.at(milliseconds));
        tokio::time::sleep(Duration::try_from(wait).unwrap_or_default()).await;
    }

    /// A quarter of the calls are jobs, and a third of the others disconnect.
    async fn call(&self, number: usize) {
        let mut random = fastrand::Rng::with_seed(number as u64);
        let (api, tokens) = (&self.apis[random.usize(..2)], random.u64(8..48));
        // The last customer has no call across the turn, so its old month's counter has been read whole.
        let key = CUSTOMERS[random.usize(..if (EARLY..700).contains(&number) { 2 } else { 3 })];
        if key == SCALE && number >= EARLY {
            self.wait_until(100).await;
        }
        let options = json!({ "model": key, "stream": true });
        if number % 4 == 3 {
            assert_eq!(admitted(api.batch(key, tokens, options)).await.status(), 202);
        } else {
            let leave_after =
                if number.is_multiple_of(4) { random.u64(..tokens / 2) } else { u64::MAX };
            Stream::new(admitted(api.chat(key, tokens, options)).await).read(leave_after).await;
        }
    }

    async fn calls(&self, numbers: Range<usize>) {
        stream::iter(numbers).for_each_concurrent(AT_ONCE, |number| self.call(number)).await;
    }

    /// Redis stalls across the turn, and the database is locked from before it is back.
    async fn faults(&self) {
        self.wait_until(-700).await;
        self.redis.freeze();
        tokio::time::sleep(Duration::from_millis(1_200)).await;
        self.database.execute_batch("BEGIN IMMEDIATE").unwrap();
        tokio::time::sleep(Duration::from_millis(500)).await;
        self.redis.thaw();
        eventually("the lock has refused some events", async || {
            self.has_logged("events wait for the database")
        })
        .await;
        self.database.execute_batch("COMMIT").unwrap();
    }

    fn has_logged(&self, text: &str) -> bool {
        self.processes.iter().any(|process| process.log().contains(text))
    }

    fn count(&self, rows: &str) -> i64 {
        self.database
            .query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0))
            .unwrap()
    }

    fn bills(&self, key: &str) -> Vec<u64> {
        self.processes.iter().flat_map(|process| bills(process, key)).collect()
    }

    async fn nothing_is_pending(&self) {
        for api in &self.apis {
            let pending =
                async || api.0.get("/admin/pending").bearer_auth(OPERATOR).fetch().await.json();
            let nothing = json!({ "changes": 0, "events": 0 });
            eventually("nothing is pending", async || pending().await == nothing).await;
        }
    }

    /// Waits until so many calls have ended everywhere. It does not look at any amount.
    async fn ended(&self, calls: usize) {
        let billed = || CUSTOMERS.iter().map(|key| self.bills(key).len()).sum::<usize>();
        eventually("the vendor has billed every call", async || billed() >= calls).await;
        eventually("the queue is empty", async || self.count("jobs WHERE due NOTNULL") == 0).await;
        self.nothing_is_pending().await;
        for key in CUSTOMERS {
            eventually("the slots are free", async || self.used(key, "streams").await == 0).await;
        }
        self.nothing_is_pending().await;
        assert_eq!(billed(), calls, "the vendor ran each call once");
    }

    /// Returns what Redis has. A busy machine can make one reading miss the timeout.
    async fn used(&self, key: &str, id: &str) -> u64 {
        let mut usage = Value::Null;
        eventually("Redis answers", async || {
            usage = self.apis[1].0.get("/v1/usage").bearer_auth(key).fetch().await.json();
            usage["degraded"] == false
        })
        .await;
        let limit = usage["limits"].as_array().unwrap().iter().find(|limit| limit["id"] == id);
        limit.unwrap()["used"].as_u64().unwrap()
    }

    async fn figures(&self) -> [Figures; 3] {
        let mut figures = <[Figures; 3]>::default();
        for (key, figures) in CUSTOMERS.into_iter().zip(&mut figures) {
            let spend = async |at: Timestamp| {
                self.apis[0].invoice(key, &at.to_string()).await["spend"].as_u64().unwrap()
            };
            *figures = Figures {
                served: self.bills(key).iter().sum::<u64>() * PRICE,
                old_invoice: spend(self.at(-1)).await,
                new_invoice: spend(self.turn).await,
                counter: self.used(key, "spend").await,
            };
        }
        figures
    }

    fn ratelimit(&self, arguments: &str) -> Value {
        let output = Command::new(env!("CARGO_BIN_EXE_ratelimit-under-test"))
            .env_clear()
            .env("RATE_LIMIT_MODE", "redis")
            .env("REDIS_URL", self.redis.url())
            .env("RATE_LIMIT_TIMEOUT", "30s")
            .args(arguments.split(' '))
            .arg("--json")
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    async fn is_blocked_everywhere(&self, is_blocked: bool) {
        for api in &self.apis[..2] {
            eventually("the override has arrived", async || {
                let usage = api.0.get("/v1/usage").bearer_auth(PREPAID).fetch().await.json();
                usage["limits"].is_array() && (usage["blocked"] == true) == is_blocked
            })
            .await;
        }
    }

    /// Follows the manual: block the policy, wait until nothing is pending, restore, unblock.
    async fn restore(&self) {
        let block = self.ratelimit("set --policy chat --mode block --for 1h");
        self.is_blocked_everywhere(true).await;
        self.nothing_is_pending().await;
        // It is safe to repeat, from any process.
        for api in &self.apis[..2] {
            assert_eq!(
                admitted(api.0.post("/admin/restore").bearer_auth(OPERATOR)).await.status(),
                200
            );
        }
        self.ratelimit(&format!("unset {}", block["id"].as_str().unwrap()));
        self.is_blocked_everywhere(false).await;
    }

    /// Returns the status of a prepaid call. It reserves 16 tokens more than it uses.
    async fn spend_credit(&self, tokens: u64) -> u16 {
        let request =
            self.apis[0].chat(PREPAID, tokens, json!({ "model": PREPAID, "max_tokens": 0 }));
        admitted(request).await.status().as_u16()
    }
}

/// Runs the early calls, and reads the figures before the month turns. A slow machine gets a longer month.
async fn old_month() -> (Deployment, [Figures; 3]) {
    for seconds in [8, 24, 72] {
        let deployment = Deployment::start(seconds).await;
        deployment.calls(0..EARLY).await;
        deployment.ended(EARLY).await;
        let figures = deployment.figures().await;
        if Timestamp::now() < deployment.at(-1_500) {
            return (deployment, figures);
        }
    }
    panic!("{EARLY} calls took over a minute");
}

async fn no_credit_is_given_away(deployment: &Deployment, calls: usize) {
    let left = CREDIT - deployment.used(PREPAID, "credits").await;
    assert_eq!(deployment.spend_credit(left / PRICE - 16).await, 200);
    assert_eq!(deployment.spend_credit(1).await, 402);
    deployment.ended(calls + 1).await;
    let before = deployment.figures().await;

    deployment.redis.run(&["FLUSHALL"]);
    assert_eq!(deployment.used(PREPAID, "credits").await, 0, "the loss is real");
    deployment.restore().await;

    for (after, before) in deployment.figures().await.iter().zip(&before) {
        assert_eq!([after.counter, after.new_invoice], [before.counter; 2], "{after:?}");
    }
    assert_eq!(deployment.used(PREPAID, "credits").await, before[1].served);
    assert_eq!(deployment.spend_credit(1).await, 402);
    assert_eq!(admitted(deployment.apis[1].top_up("second", 1_000 * PRICE)).await.status(), 201);
    assert_eq!(deployment.spend_credit(1_001).await, 402);
    assert_eq!(deployment.spend_credit(1_000).await, 200);
    deployment.ended(calls + 2).await;
    let served = deployment.bills(PREPAID).iter().sum::<u64>() * PRICE;
    assert_eq!(served, CREDIT + (1_000 - 16) * PRICE, "all that was bought, less one reservation");
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn each_invoice_is_what_was_served_and_lost_credit_is_restored() {
    let _alone = HEAVY.lock().await;
    let (mut deployment, old) = old_month().await;
    for figures in &old {
        let Figures { served, old_invoice, new_invoice, counter } = *figures;
        assert!(served > 0);
        assert_eq!([old_invoice, counter, new_invoice], [served, served, 0], "{figures:?}");
    }

    deployment.wait_until(-1_500).await;
    tokio::join!(deployment.calls(EARLY..CALLS), deployment.faults());
    deployment.ended(CALLS).await;
    assert!(deployment.has_logged("degraded"), "the stall was felt");
    assert!(deployment.count("delivered_twice") > 50);
    assert_eq!(deployment.processes[2].log().matches("billed a call").count(), CALLS / 4);

    // A call across the turn is in both invoices, and the vendor has one figure for it.
    let new = deployment.figures().await;
    println!("before the turn: {old:?}\nat the end: {new:?}");
    for figures in &new {
        assert!(figures.new_invoice > 0);
        assert_eq!(figures.old_invoice + figures.new_invoice, figures.served, "{figures:?}");
        assert_eq!(figures.new_invoice, figures.counter, "{figures:?}");
    }
    assert!(new[0].old_invoice > old[0].old_invoice, "calls ran up to the turn");
    assert_eq!(new[2].old_invoice, old[2].counter);
    assert_eq!(deployment.used(PREPAID, "credits").await, new[1].served);
    let invoice = deployment.apis[1].invoice(GROWTH, &deployment.turn.to_string()).await;
    assert_eq!(invoice["overage"], new[0].counter - 3_000);

    no_credit_is_given_away(&deployment, CALLS).await;
    for process in &mut deployment.processes {
        assert!(process.stop().success(), "{}", process.log());
    }
}
