//! A TCP proxy in front of a server, which can lose a reply or go silent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::Redis;

/// Forwards connections until it is dropped.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    faults: Arc<Faults>,
    task: JoinHandle<()>,
}

#[derive(Debug, Default)]
struct Faults {
    cuts_next_reply: AtomicBool,
    /// Connections accepted in an earlier era swallow whatever they are sent.
    era: AtomicUsize,
}

impl Proxy {
    /// Starts one on a free loopback port.
    pub async fn to(redis: &Redis) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, target) = (listener.local_addr().unwrap().port(), redis.port());
        let faults = Arc::<Faults>::default();
        let shared = Arc::clone(&faults);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(forward(client, target, Arc::clone(&shared)));
            }
        });
        Self { port, faults, task }
    }

    /// The URL that reaches the server through it.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Closes the connection when the server next replies, so after the command has run.
    pub fn cut_next_reply(&self) {
        self.faults.cuts_next_reply.store(true, SeqCst);
    }

    /// Makes the open connections drop everything without closing, as after a firewall's restart.
    pub fn forget_connections(&self) {
        self.faults.era.fetch_add(1, SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn forward(mut client: TcpStream, target: u16, faults: Arc<Faults>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let era = faults.era.load(SeqCst);
    let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    loop {
        let (bytes, receiver) = tokio::select! {
            size = client.read(&mut request) => (&request[..size?], &mut server),
            size = server.read(&mut reply) => {
                let size = if faults.cuts_next_reply.swap(false, SeqCst) { 0 } else { size? };
                (&reply[..size], &mut client)
            }
        };
        if bytes.is_empty() {
            return Ok(());
        } else if era == faults.era.load(SeqCst) {
            receiver.write_all(bytes).await?;
        }
    }
}
