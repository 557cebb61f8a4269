//! A relay in front of a server, which can delay, stall, cut and lose what passes through it.

mod connection;
mod faults;
mod messages;
mod traffic;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::net::TcpListener;
use tokio::sync::oneshot;

use self::connection::Relay;
pub use self::traffic::{Connection, Exchange, Traffic};
use crate::Redis;

/// Forwards connections until it is dropped, on a thread of its own.
///
/// Bytes keep their order, as in TCP. While the server is down, a connection is accepted and closed.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    relay: Arc<Relay>,
    /// Dropping the sender ends the thread.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Proxy {
    /// Starts one on a free loopback port. The server may be down, and may restart.
    pub async fn to(redis: &Redis) -> Self {
        let relay = Arc::new(Relay::new(redis.port()));
        let ((tell_port, port), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
        let shared = Arc::clone(&relay);
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
                tell_port.send(listener.local_addr().unwrap().port()).unwrap();
                tokio::spawn(shared.serve(listener));
                _ = stopped.await;
            });
        });
        Self { port: port.await.unwrap(), relay, thread: Some((stop, thread)) }
    }

    /// The URL that reaches the server through it.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Puts the server this far away from now on, half in each direction. Throughput is not limited.
    pub fn delay(&self, round_trip: Duration) {
        self.relay.faults().one_way = round_trip / 2;
    }

    /// Leaves at least this long between a connection's replies, as a slow but steady server does.
    pub fn pace(&self, gap: Duration) {
        self.relay.faults().reply_gap = gap;
    }

    /// Delivers nothing in either direction for this long, and then everything.
    pub fn stall(&self, length: Duration) {
        self.relay.faults().stalled_until = Some(Instant::now() + length);
    }

    /// Makes the server's next reply this much later. Those behind it on its connection wait for it.
    pub fn hold_next_reply(&self, length: Duration) {
        self.relay.faults().holds_next_reply = length;
    }

    /// Closes the connection when the client next sends, so before the command has run.
    pub fn cut_next_request(&self) {
        self.relay.faults().cuts_next_request = true;
    }

    /// Closes the connection when the server next replies, so after the command has run.
    pub fn cut_next_reply(&self) {
        self.relay.faults().cuts_next_reply = true;
    }

    /// Lets nothing through after the next cut, as if the client had been killed then.
    pub fn end_with_next_cut(&self) {
        self.relay.faults().ends_with_next_cut = true;
    }

    /// Makes the open connections drop everything without closing, as after a firewall's restart.
    pub fn forget_connections(&self) {
        self.black_hole(Duration::ZERO);
    }

    /// Forgets the open connections, and also those that are made within this long.
    pub fn black_hole(&self, length: Duration) {
        self.relay.faults().forgets_before = Some(Instant::now() + length);
    }

    /// Ends every fault. What is already waiting keeps its time, and a forgotten connection stays so.
    pub fn heal(&self) {
        self.relay.faults().heal();
    }

    /// Starts to record the connections that are made from now on.
    pub fn record(&self) {
        self.relay.recorder.start();
    }

    /// What has passed since [`record`](Self::record).
    pub fn traffic(&self) -> Traffic {
        self.relay.recorder.traffic()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            // A panic there has been printed, and has failed the connections.
            _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use redis::aio::MultiplexedConnection;

    use super::*;
    use crate::eventually;

    const WAIT: Duration = Duration::from_millis(60);

    async fn connect(proxy: &Proxy) -> MultiplexedConnection {
        let config = redis::AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_connection_timeout(None);
        let client = redis::Client::open(proxy.url()).unwrap();
        client.get_multiplexed_async_connection_with_config(&config).await.unwrap()
    }

    async fn count(connection: &mut MultiplexedConnection) -> Option<u64> {
        redis::cmd("INCR").arg("n").query_async(connection).await.ok()
    }

    #[tokio::test]
    async fn slow_faults_make_replies_late_and_lose_none() {
        let redis = Redis::start();
        let proxy = Proxy::to(&redis).await;
        let mut connection = connect(&proxy).await;
        let faults = [Proxy::delay, Proxy::stall, Proxy::hold_next_reply, Proxy::pace];
        for (fault, second) in faults.into_iter().zip((2..).step_by(2)) {
            let started = Instant::now();
            fault(&proxy, WAIT);
            count(&mut connection).await;
            assert_eq!(count(&mut connection).await, Some(second));
            assert!(started.elapsed() >= WAIT);
            proxy.heal();
        }
    }

    #[tokio::test]
    async fn cuts_fall_on_either_side_of_the_command_and_are_recorded() {
        let mut redis = Redis::start();
        let proxy = Proxy::to(&redis).await;
        proxy.record();
        for cut in [Proxy::cut_next_request, Proxy::cut_next_reply] {
            let mut connection = connect(&proxy).await;
            cut(&proxy);
            assert_eq!(count(&mut connection).await, None);
        }
        assert_eq!(count(&mut connect(&proxy).await).await, Some(2));
        redis.restart();
        assert_eq!(count(&mut connect(&proxy).await).await, Some(1));

        eventually("the record shows which commands were answered", async || {
            let connections = proxy.traffic().connections;
            let last = connections.iter().map(|connection| connection.exchanges.last().unwrap());
            last.map(|exchange| exchange.has_data).eq([false, false, true, true])
        })
        .await;
    }
}
