//! `ratelimit-server` over Envoy's protocol, beside its own gRPC front with Limitador and with nothing behind it.

use std::cell::Cell;
use std::net::SocketAddr;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::{Request, Uri};
use futures_util::future::join_all;
use h2::client::SendRequest;
use prost::Message;
use ratelimit_tests::{Port, Redis, ReplicaBuilder, eventually};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::messages::{Descriptor, Entry, PATH, RateLimitRequest};
use crate::peer::limitador_program;
use crate::report::{Report, megabytes};
use crate::rig::CONCURRENCY;
use crate::workload::{PLENTY, race, runtime};

const FIELDS: [&str; 3] = ["user", "project", "tenant"];
const CALLERS: usize = 10_000;
const CALLS: usize = 3 * CALLERS;
/// With the default of 64 kB, answers would wait for the client.
const WINDOW: u32 = 16 << 20;
const PACED_MILLIS: u32 = 5_000;

pub(crate) fn speed(report: &mut Report) {
    let (limitador, redis) = (limitador_program(), [Redis::start(), Redis::start()]);
    let ours = [replica().start(), replica().redis(&redis[0].url()).start()];
    let empty = Front::start(&mut Command::new(env!("CARGO_BIN_EXE_empty-front")), None);
    let [memory, on_redis] = ours.each_ref().map(|replica| Client::new(replica.address(), CALLERS));
    let nothing = Client::new(empty.address(), CALLERS);
    let [in_memory, least] = race([&mut || memory.round(CALLS), &mut || nothing.round(CALLS)]);
    report.contest("The server, in memory", in_memory, "an empty handler", least);
    memory.report_latency("in memory", in_memory);
    nothing.report_latency("an empty handler", least);

    let Some(program) = limitador else {
        return Report::row(
            "The server",
            "",
            "Limitador",
            "not measured: it could not be installed",
        );
    };
    for (store, client, url) in
        [("in memory", &memory, None), ("on Redis", &on_redis, Some(redis[1].url()))]
    {
        let front = Front::start(Command::new(&program).arg("serve"), url.as_deref());
        let peer = Client::new(front.address(), CALLERS);
        let [ours, theirs] = race([&mut || client.round(CALLS), &mut || peer.round(CALLS)]);
        report.contest(&format!("The server, {store}"), ours, "Limitador", theirs);
        if url.is_some() {
            client.report_latency(store, ours);
            peer.report_latency("Limitador on Redis", theirs);
        }
    }
}

pub(crate) fn size(_: &mut Report) {
    let redis = Redis::start();
    for (store, builder) in [("in memory", replica()), ("on Redis", replica().redis(&redis.url()))]
    {
        let replica = builder.start();
        let sizes = [0, CALLERS, 10 * CALLERS].map(|callers| {
            if callers > 0 {
                Client::new(replica.address(), callers).round(callers);
            }
            megabytes(replica.id(), "VmRSS:").unwrap()
        });
        let work =
            format!("The server's memory {store}: at rest, with 10,000 callers, with 100,000");
        Report::row(&work, &format!("{sizes:?} MB"), "", "");
    }
}

fn replica() -> ReplicaBuilder {
    let limits =
        FIELDS.map(|field| format!("{{ per = '{field}', window = '5m', number = {PLENTY} }}"));
    let file = format!("[[policy]]\nname = 'export'\nlimits = [{}]", limits.join(", "));
    ReplicaBuilder::new(env!("CARGO_BIN_EXE_server-under-test"), file)
}

/// A peer's process. It is killed when dropped.
struct Front(Child, Port);

impl Front {
    fn start(command: &mut Command, redis: Option<&str>) -> Self {
        let port = Port::reserve();
        Self(command.arg(port.number().to_string()).args(redis).spawn().unwrap(), port)
    }

    fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.1.number()).into()
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Sends messages that are encoded beforehand, since it shares the cores with what it measures.
struct Client {
    runtime: Runtime,
    address: SocketAddr,
    url: Uri,
    messages: Vec<Bytes>,
}

impl Client {
    fn new(address: SocketAddr, callers: usize) -> Self {
        let message = |caller: usize| {
            let entry =
                |field: &'static str| Entry { key: field.into(), value: caller.to_string().into() };
            let descriptors = FIELDS
                .map(|field| Descriptor { entries: vec![entry(field)], ..Descriptor::default() });
            let request = RateLimitRequest {
                domain: "export".into(),
                descriptors: descriptors.into(),
                hits_addend: 0,
            };
            let length = u32::try_from(request.encoded_len()).unwrap().to_be_bytes();
            [&[0], &length[..], &request.encode_to_vec()].concat().into()
        };
        let url = format!("http://{address}{PATH}").parse().unwrap();
        Self { runtime: runtime(), address, url, messages: (0..callers).map(message).collect() }
    }

    /// There are two, as from an Envoy with two workers.
    async fn connections(&self) -> Vec<SendRequest<Bytes>> {
        eventually("it listens", async || TcpStream::connect(self.address).await.is_ok()).await;
        let connect = async |()| {
            let stream = TcpStream::connect(self.address).await.unwrap();
            stream.set_nodelay(true).unwrap();
            let (client, connection) = h2::client::Builder::new()
                .initial_connection_window_size(WINDOW)
                .handshake(stream)
                .await
                .unwrap();
            tokio::spawn(connection);
            client
        };
        join_all([(); 2].map(connect)).await
    }

    /// Makes a call, which must be admitted.
    fn call(
        &self,
        connections: &[SendRequest<Bytes>],
        number: usize,
    ) -> impl Future<Output = ()> + use<> {
        let (client, message) =
            (connections[number % 2].clone(), self.messages[number % self.messages.len()].clone());
        let head = Request::post(self.url.clone()).header("content-type", "application/grpc");
        async move {
            let head = head.header("grpc-timeout", "10S").body(()).unwrap();
            let (response, mut body) =
                client.ready().await.unwrap().send_request(head, false).unwrap();
            body.send_data(message, true).unwrap();
            let mut body = response.await.unwrap().into_body();
            let mut answer = Vec::new();
            while let Some(data) = body.data().await.transpose().unwrap() {
                body.flow_control().release_capacity(data.len()).unwrap();
                answer.extend_from_slice(&data);
            }
            assert_eq!(answer[5..7], [8, 1], "the code is not OK");
            body.trailers().await.unwrap();
        }
    }

    /// Returns the nanoseconds for each of these calls, with 256 at once.
    fn round(&self, calls: usize) -> f64 {
        self.runtime.block_on(async {
            let (connections, next, started) =
                (self.connections().await, Cell::new(0), Instant::now());
            let caller = async |_| {
                while next.get() < calls {
                    self.call(&connections, next.replace(next.get() + 1)).await;
                }
            };
            join_all((0..CONCURRENCY).map(caller)).await;
            started.elapsed().as_nanos() as f64 / calls as f64
        })
    }

    /// Offers half of its capacity, in a burst each millisecond, whether or not the earlier calls have ended.
    fn report_latency(&self, name: &str, nanos_per_call: f64) {
        let mut times = self.runtime.block_on(async {
            let (connections, mut calls) = (self.connections().await, JoinSet::new());
            let mut ticks = tokio::time::interval(Duration::from_millis(1));
            for tick in 1..=PACED_MILLIS {
                ticks.tick().await;
                let started = Instant::now();
                while (calls.len() as f64) < f64::from(tick) * 1e6 / nanos_per_call / 2.0 {
                    let call = self.call(&connections, calls.len());
                    calls.spawn(async move { (call.await, started.elapsed()).1 });
                }
            }
            calls.join_all().await
        });
        times.sort_unstable();
        let [median, tail] = [50, 99].map(|percent| times[times.len() * percent / 100]);
        let work = format!("The server at {:.0} calls a second, {name}", 0.5e9 / nanos_per_call);
        Report::row(&work, &format!("p50 {median:.2?}, p99 {tail:.2?}"), "", "");
    }
}
