//! A proxy that spreads keys over several servers.

use std::net::TcpStream;
use std::process::{Child, Stdio};

use tempfile::TempDir;

use crate::patience::block_until;
use crate::{Port, Redis, program};

/// A real twemproxy before two servers, on free loopback ports. It is killed when dropped.
#[derive(Debug)]
pub struct Twemproxy {
    /// The servers behind it.
    pub shards: [Redis; 2],
    process: Child,
    /// The ports for clients and for statistics.
    ports: [Port; 2],
    _directory: TempDir,
}

impl Twemproxy {
    /// Starts one, with or without `hash_tag: "{}"`.
    pub fn start(has_hash_tag: bool) -> Self {
        let (shards, ports) = ([(); 2].map(|()| Redis::start()), [(); 2].map(|()| Port::reserve()));
        let directory = tempfile::tempdir().unwrap();
        let [configuration, log] = ["pool.yml", "log"].map(|name| directory.path().join(name));
        let text = format!(
            "pool:\n  listen: 127.0.0.1:{}\n  redis: true\n  hash: md5\n{}  servers:\n    \
             - 127.0.0.1:{}:1 first\n    - 127.0.0.1:{}:1 second\n",
            ports[0].number(),
            if has_hash_tag { "  hash_tag: \"{}\"\n" } else { "" },
            shards[0].port(),
            shards[1].port(),
        );
        std::fs::write(&configuration, text).unwrap();
        let mut process = program("nutcracker")
            .args(["--stats-addr", "127.0.0.1", "--stats-port", &ports[1].number().to_string()])
            .arg("--conf-file")
            .arg(configuration)
            .stdin(Stdio::null())
            .stderr(std::fs::File::create(&log).unwrap())
            .spawn()
            .unwrap_or_else(|error| {
                panic!("cannot run nutcracker: {error}: `scripts/install full` installs it")
            });
        block_until("twemproxy has started", || {
            let log = || std::fs::read_to_string(&log).unwrap();
            assert!(process.try_wait().unwrap().is_none(), "twemproxy did not start:\n{}", log());
            TcpStream::connect(("127.0.0.1", ports[0].number())).is_ok()
        });
        Self { shards, process, ports, _directory: directory }
    }

    /// Its TCP port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.ports[0].number()
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }
}

impl Drop for Twemproxy {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
