//! One connection to one server.
//!
//! The socket is opened here, not by the `redis` crate, because that gives us the future that
//! drives it. Its end tells of a closed connection at once, before a call is lost to finding out.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, ConnectionAddr, RedisConnectionInfo, RedisError, RedisResult, Value,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::login::{Login, Renewal};
use super::race::first_to_answer;
use super::remedy;
use super::settings::Settings;

#[cfg(test)]
mod tests;

/// A connection that has logged in, and the future that must be polled for it to work.
type Opened = (MultiplexedConnection, BoxFuture<'static, ()>);

pub(crate) struct Connection {
    pub(crate) redis: MultiplexedConnection,
    pub(crate) address: ConnectionAddr,
    /// When it last served a command that is no call, unless one has failed since.
    served_at: Mutex<Option<Instant>>,
    task: AbortHandle,
    /// The task holds the one receiver.
    is_running: watch::Sender<()>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Connection {
    /// Connects and logs in. It has no timeouts: the caller owns the deadline.
    pub(crate) async fn open(
        address: &ConnectionAddr,
        login: &Login,
        settings: &Settings,
    ) -> RedisResult<Self> {
        let open = |login, renewal: Option<Renewal>| async move {
            let opened = connect(address, &login, settings).await?;
            let renewing = renewal.map(|renewal| {
                let (address, settings) = (address.clone(), settings.clone());
                let node = address.to_string();
                let try_login = move |login| try_login(address.clone(), login, settings.clone());
                renewal.run(opened.0.clone(), node, try_login).boxed()
            });
            Ok(Self::run(address.clone(), opened, renewing))
        };
        login.attempt(settings.connect_timeout(), open).await
    }

    /// With `is_asking`, a cluster node also serves a hash slot that it is still importing.
    pub(crate) fn commands(&self, is_asking: bool) -> Commands {
        Commands { connection: self.redis.clone(), is_asking }
    }

    /// Notes how a command went that bypassed the driver. One that was served stands in for a heartbeat.
    pub(crate) fn note_exchange(&self, was_served: bool) {
        *self.served_at.lock() = was_served.then(Instant::now);
    }

    pub(super) fn has_served_within(&self, span: Duration) -> bool {
        self.served_at.lock().is_some_and(|at| at.elapsed() < span)
    }

    /// Ends when the connection does.
    pub(super) async fn closed(&self) {
        self.is_running.closed().await;
    }

    fn run(
        address: ConnectionAddr,
        (redis, driver): Opened,
        renewing: Option<BoxFuture<'static, ()>>,
    ) -> Self {
        let (is_running, receiver) = watch::channel(());
        let task = tokio::spawn(async move {
            match renewing {
                Some(renewing) => tokio::select! { () = driver => {}, () = renewing => {} },
                None => driver.await,
            }
            drop(receiver);
        });
        Self { redis, address, served_at: Mutex::default(), task: task.abort_handle(), is_running }
    }
}

/// A script, with the hash that Redis knows it by.
pub(crate) struct Lua {
    source: String,
    hash: String,
}

impl Lua {
    pub(crate) fn new(source: String) -> Self {
        Self { hash: redis::Script::new(&source).get_hash().into(), source }
    }
}

/// What a protocol may do with a connection.
pub(crate) struct Commands {
    connection: MultiplexedConnection,
    is_asking: bool,
}

impl Commands {
    /// Runs a script. A server that lacks it has run nothing, so only then is it sent again.
    pub(crate) async fn eval<T: redis::FromRedisValue>(
        &mut self,
        script: &Lua,
        keys: &[&str],
        arguments: &[Vec<u8>],
    ) -> RedisResult<T> {
        let command = |name: &str, script: &str| {
            let size = 48 * keys.len() + arguments.iter().map(Vec::len).sum::<usize>() + 64;
            let mut command = redis::Cmd::with_capacity(keys.len() + arguments.len() + 3, size);
            command.arg(name).arg(script).arg(keys.len()).arg(keys).arg(arguments);
            command
        };
        let mut reply = self.send(command("EVALSHA", &script.hash)).await;
        if reply.as_ref().is_err_and(|error| error.code() == Some("NOSCRIPT")) {
            reply = self.send(command("EVAL", &script.source)).await;
        }
        Ok(redis::from_redis_value(reply?)?)
    }

    async fn send(&mut self, command: redis::Cmd) -> RedisResult<Value> {
        let reply = if self.is_asking {
            let mut pipeline = redis::pipe();
            pipeline.cmd("ASKING").add_command(command);
            self.connection.send_packed_commands(&pipeline, 0, 2).await?.pop().unwrap_or(Value::Nil)
        } else {
            self.connection.send_packed_command(&command).await?
        };
        reply.extract_error()
    }
}

/// Returns another server of the same deployment as `known`, reached the same way. An empty host is `known`'s.
#[cfg(any(feature = "cluster", feature = "sentinel"))]
pub(super) fn sibling(known: &ConnectionAddr, new_host: &str, new_port: u16) -> ConnectionAddr {
    let mut address = known.clone();
    match &mut address {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            if !new_host.is_empty() {
                new_host.trim_matches(['[', ']']).clone_into(host);
            }
            *port = new_port;
            address
        }
        _ => ConnectionAddr::Tcp(new_host.into(), new_port),
    }
}

/// Logs in on a connection that is closed at once.
async fn try_login(
    server: ConnectionAddr,
    login: RedisConnectionInfo,
    settings: Settings,
) -> RedisResult<()> {
    let opening = connect(&server, &login, &settings);
    let opened = tokio::time::timeout(settings.connect_timeout(), opening).await;
    opened.map_err(std::io::Error::from)?.map(drop)
}

async fn connect(
    server: &ConnectionAddr,
    login: &RedisConnectionInfo,
    settings: &Settings,
) -> RedisResult<Opened> {
    match server {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            let addresses: Vec<_> = tokio::net::lookup_host((&**host, *port)).await?.collect();
            any_of(&addresses, server, login, settings).await
        }
        #[cfg(unix)]
        ConnectionAddr::Unix(path) => {
            log_in(tokio::net::UnixStream::connect(path).await?, server, login).await
        }
        _ => Err(unsupported()),
    }
}

/// Connects to whichever of a server's addresses answers first.
async fn any_of(
    addresses: &[SocketAddr],
    server: &ConnectionAddr,
    login: &RedisConnectionInfo,
    settings: &Settings,
) -> RedisResult<Opened> {
    let attempt = |address| async move {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (mut redis, mut driver) = match server {
            ConnectionAddr::Tcp(..) => log_in(stream, server, login).await?,
            #[cfg(feature = "tls")]
            ConnectionAddr::TcpTls { host, .. } => {
                let connector = settings.tls.as_ref().ok_or_else(unsupported)?;
                log_in(connector.connect(host, stream).await?, server, login).await?
            }
            _ => return Err(unsupported()),
        };
        // With no password to accept, the server may have said nothing yet. An error is an answer too.
        if addresses.len() > 1 && login.password().is_none() {
            let ping = redis::cmd("PING");
            let reply = tokio::select! {
                reply = redis.send_packed_command(&ping) => reply,
                () = &mut driver => Err(std::io::Error::other("the server hung up").into()),
            };
            reply.map_err(|error| remedy::at_first_exchange(error, server))?;
        }
        Ok((redis, driver))
    };
    first_to_answer(addresses, settings.head_start(), attempt).await
}

async fn log_in(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    server: &ConnectionAddr,
    login: &RedisConnectionInfo,
) -> RedisResult<Opened> {
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let login = login.clone().set_skip_set_lib_name();
    let (redis, driver) = MultiplexedConnection::new_with_config(&login, stream, config)
        .await
        .map_err(|error| remedy::at_login(without_echo(error), server, &login))?;
    Ok((redis, Box::pin(driver)))
}

/// A server that lacks `AUTH` or `HELLO` quotes its arguments, and so the password.
fn without_echo(error: RedisError) -> RedisError {
    if error.to_string().contains("args beginning with") {
        (redis::ErrorKind::Client, "the server does not know the commands for logging in").into()
    } else {
        error
    }
}

fn unsupported() -> RedisError {
    (redis::ErrorKind::InvalidClientConfig, "this kind of address is not supported here").into()
}
