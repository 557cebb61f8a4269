//! A name's addresses, played by loopback listeners.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use super::super::settings::{Servers, Topology};
use super::*;

/// It takes connections into its backlog, and never answers.
fn silent() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

/// Returns the address of a listener that gives `reply` to each command of its first connection.
fn answering(reply: &'static str) -> SocketAddr {
    let listener = silent();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        while stream.read(&mut [0; 1024]).is_ok_and(|read| read > 0) {
            drop(stream.write_all(reply.as_bytes()));
        }
    });
    address
}

async fn open(addresses: &[SocketAddr], login: &RedisConnectionInfo) -> RedisResult<Opened> {
    let settings = Settings {
        servers: Servers::parse("redis://unused.invalid", &Topology::Single).unwrap(),
        topology: Topology::Single,
        timeout: Duration::from_millis(250),
        #[cfg(feature = "sentinel")]
        sentinel_login: Login::new(RedisConnectionInfo::default()),
        #[cfg(feature = "tls")]
        tls: None,
    };
    let opening = any_of(addresses, &settings.servers.addresses[0], login, &settings);
    tokio::time::timeout(Duration::from_secs(30), opening).await.expect("an address answers")
}

#[tokio::test]
async fn silent_addresses_are_passed_over_with_or_without_a_password() {
    let listeners = [silent(), silent()];
    let [first, second] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
    let anonymous = RedisConnectionInfo::default();
    for login in [anonymous.clone(), anonymous.set_password("secret")] {
        let opened = open(&[first, second, answering("+OK\r\n")], &login).await.unwrap();
        let mut connection =
            Connection::run(ConnectionAddr::Tcp(first.ip().to_string(), 0), opened, None);
        let reply: String = redis::cmd("PING").query_async(&mut connection.redis).await.unwrap();
        assert_eq!(reply, "OK");
    }
}

#[tokio::test]
async fn a_server_that_forbids_ping_has_still_answered() {
    let listener = silent();
    let addresses = [listener.local_addr().unwrap(), answering("-NOPERM no\r\n")];
    assert!(open(&addresses, &RedisConnectionInfo::default()).await.is_ok());
}

#[tokio::test]
async fn a_refused_password_is_not_hidden_by_a_silent_address() {
    let listener = silent();
    let addresses = [listener.local_addr().unwrap(), answering("-WRONGPASS no\r\n")];
    let opened = open(&addresses, &RedisConnectionInfo::default().set_password("wrong")).await;
    assert!(opened.is_err_and(|error| super::super::login::is_refusal(&error)));
}
