//! Carries each connection's bytes, through a queue in each direction.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::faults::{Direction, Fate, Faults};
use super::messages::Messages;
use super::traffic::Recorder;

/// What a relay's thread shares with its owner.
#[derive(Debug)]
pub(super) struct Relay {
    target: u16,
    faults: Mutex<Faults>,
    pub(super) recorder: Recorder,
}

/// Bytes on their way, and the earliest that they may be delivered.
type Parcel = (Instant, Vec<u8>);

/// One connection through the relay.
struct Link {
    relay: Arc<Relay>,
    opened: Instant,
    index: Option<usize>,
    /// For each command that Redis has not answered, whether it is for the fleet's lists.
    unanswered: Mutex<VecDeque<bool>>,
}

impl Relay {
    pub(super) fn new(target: u16) -> Self {
        Self { target, faults: Mutex::default(), recorder: Recorder::default() }
    }

    pub(super) fn faults(&self) -> MutexGuard<'_, Faults> {
        self.faults.lock().unwrap()
    }

    pub(super) async fn serve(self: Arc<Self>, listener: TcpListener) {
        let accept = async {
            loop {
                let (client, _) = listener.accept().await.unwrap();
                let (relay, index) = (Arc::clone(&self), self.recorder.opened());
                let link =
                    Link { relay, opened: Instant::now(), index, unanswered: Mutex::default() };
                tokio::spawn(async move {
                    _ = link.carry(client).await;
                    link.relay.recorder.closed(index, true);
                });
            }
        };
        tokio::join!(accept, self.recorder.watch_for_pauses());
    }
}

impl Link {
    /// What one side sent before it closed is still delivered. A cut ends everything at once.
    async fn carry(&self, mut client: TcpStream) -> io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", self.relay.target)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            result = self.pump(Direction::Request, from_client, to_server) => result,
            result = self.pump(Direction::Reply, from_server, to_client) => result,
        }
    }

    async fn pump(
        &self,
        direction: Direction,
        from: ReadHalf<'_>,
        to: WriteHalf<'_>,
    ) -> io::Result<()> {
        let (sender, receiver) = unbounded_channel();
        tokio::try_join!(self.take(direction, from, sender), self.deliver(direction, receiver, to))
            .map(drop)
    }

    async fn take(
        &self,
        direction: Direction,
        mut from: ReadHalf<'_>,
        queue: UnboundedSender<Parcel>,
    ) -> io::Result<()> {
        let (mut buffer, mut messages) = (vec![0; 1 << 16], Messages::default());
        while let Ok(size @ 1..) = from.read(&mut buffer).await {
            let is_fleets = self.note(direction, &mut messages, &buffer[..size]);
            match self.relay.faults().fate(direction, self.opened, is_fleets) {
                Fate::DeliveredAt(due) => _ = queue.send((due, buffer[..size].to_vec())),
                Fate::Swallowed => {}
                Fate::Cut => return Err(io::ErrorKind::ConnectionAborted.into()),
            }
        }
        if direction == Direction::Request {
            self.relay.recorder.closed(self.index, false);
        }
        Ok(())
    }

    /// Notes the messages in these bytes, and returns whether all are about the fleet's lists.
    fn note(&self, direction: Direction, messages: &mut Messages, mut bytes: &[u8]) -> bool {
        let (mut unanswered, mut is_fleets) = (self.unanswered.lock().unwrap(), true);
        while let (size, Some(_)) = messages.read(bytes) {
            is_fleets &= if direction == Direction::Request {
                self.relay.recorder.asked(self.index);
                unanswered.push_back(bytes[..size].windows(8).any(|text| text == b"{@fleet}"));
                unanswered.back() == Some(&true)
            } else {
                unanswered.pop_front() == Some(true)
            };
            bytes = &bytes[size..];
        }
        is_fleets && bytes.is_empty()
    }

    async fn deliver(
        &self,
        direction: Direction,
        mut queue: UnboundedReceiver<Parcel>,
        mut to: WriteHalf<'_>,
    ) -> io::Result<()> {
        let (mut replies, mut next_reply) = (Messages::default(), self.opened);
        while let Some((due, bytes)) = queue.recv().await {
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                let (size, kind) = match direction {
                    Direction::Request => (rest.len(), None),
                    Direction::Reply => replies.read(rest),
                };
                self.wait_until(due.max(next_reply)).await;
                to.write_all(&rest[..size]).await.inspect_err(|_| {
                    self.relay.recorder.closed(self.index, direction == Direction::Request);
                })?;
                rest = &rest[size..];
                if let Some(kind) = kind {
                    self.relay.recorder.answered(self.index, kind);
                    next_reply = Instant::now() + self.relay.faults().reply_gap;
                }
            }
        }
        Ok(())
    }

    /// Also waits out any stall.
    async fn wait_until(&self, due: Instant) {
        loop {
            let until = self.relay.faults().stalled_until.map_or(due, |until| until.max(due));
            if until <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(until.into()).await;
        }
    }
}
