//! Free loopback ports that stay ours while their server is down.

use std::fs::File;
use std::net::TcpListener;

/// How far above its own port a cluster node opens its bus.
const BUS_OFFSET: u16 = 10_000;

/// A free port, below the range that the system hands out, and locked against other tests.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _lock: File,
}

impl Port {
    /// Finds one.
    pub fn reserve() -> Self {
        let locks = std::env::temp_dir().join("ratelimit-test-ports");
        std::fs::create_dir_all(&locks).unwrap();
        let is_free = |number| TcpListener::bind(("127.0.0.1", number)).is_ok();
        loop {
            let number = fastrand::u16(11_000..21_000);
            let lock = File::create(locks.join(number.to_string())).unwrap();
            if lock.try_lock().is_ok() && is_free(number) && is_free(number + BUS_OFFSET) {
                return Self { number, _lock: lock };
            }
        }
    }

    /// Its number.
    pub fn number(&self) -> u16 {
        self.number
    }
}
