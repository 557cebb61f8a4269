//! One `redis-server` process.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use redis::{FromRedisValue, RedisResult, ToRedisArgs};
use tempfile::TempDir;

use crate::patience::block_until;
use crate::program::locate;
use crate::{GENEROUS, Port};

/// A real server on a free loopback port and a unix socket. It is killed when dropped.
///
/// `REDIS_SERVER` names the program, which is otherwise `redis-server`.
#[derive(Debug)]
pub struct Redis {
    process: Option<Child>,
    program: PathBuf,
    port: Port,
    directory: TempDir,
    flags: &'static [&'static str],
    admin_password: Option<String>,
}

impl Redis {
    /// A running server with the default settings.
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// A running server with these lines of configuration, in which `$PORT` is its port.
    pub fn start_with(configuration: &str) -> Self {
        let mut server = Self::stopped_with(configuration);
        server.restart();
        server
    }

    /// A running server whose C `long` has 32 bits. It needs the full tier.
    pub fn start_32_bit() -> Self {
        let mut server = Self::stopped_with("");
        server.program = crate::program("redis-server-i386").get_program().into();
        server.restart();
        assert_eq!(server.info("arch_bits"), "32");
        server
    }

    /// A server that has its port, and does not run until [`restart`](Self::restart).
    pub fn stopped_with(configuration: &str) -> Self {
        let (port, directory) = (Port::reserve(), tempfile::tempdir().unwrap());
        let text = format!(
            "bind 127.0.0.1\nport $PORT\nunixsocket {socket}\nsave \"\"\n{configuration}\n",
            socket = directory.path().join("socket").display(),
        );
        let text = text.replace("$PORT", &port.number().to_string());
        std::fs::write(directory.path().join("redis.conf"), text).unwrap();
        let password = configuration.lines().find_map(|line| line.strip_prefix("requirepass "));
        let flags: &[&str] =
            if configuration.contains("sentinel ") { &["--sentinel"] } else { &[] };
        let program =
            std::env::var_os("REDIS_SERVER").map_or_else(|| locate("redis-server"), Into::into);
        Self {
            process: None,
            program,
            port,
            directory,
            flags,
            admin_password: password.map(Into::into),
        }
    }

    /// Starts the server, with no data, after killing it if it runs.
    pub fn restart(&mut self) {
        self.kill();
        let program = &self.program;
        let log = std::fs::File::create(self.file("log")).unwrap();
        let mut process = Command::new(program)
            .arg(self.file("redis.conf"))
            .args(self.flags)
            .current_dir(self.directory.path())
            .stdin(Stdio::null())
            .stderr(log.try_clone().unwrap())
            .stdout(log)
            .spawn()
            .unwrap_or_else(|error| {
                panic!("cannot run {}: {error}: `scripts/test` installs it", program.display())
            });
        // The socket is in our own directory, so whatever answers there is this process.
        block_until("Redis has started", || {
            let log = || std::fs::read_to_string(self.file("log")).unwrap();
            assert!(process.try_wait().unwrap().is_none(), "Redis did not start:\n{}", log());
            self.try_query::<()>(&["PING"]).is_ok()
        });
        self.process = Some(process);
    }

    /// Ends the process at once.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Stops the process. Connections are still accepted, and never answered.
    pub fn freeze(&self) {
        self.signal("STOP");
    }

    /// Lets a frozen process go on.
    pub fn thaw(&self) {
        self.signal("CONT");
    }

    /// Its TCP port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Its URL, without a login.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// The path of its unix socket.
    pub fn socket(&self) -> PathBuf {
        self.file("socket")
    }

    /// Runs a command as the administrator.
    #[track_caller]
    pub fn run(&self, command: &[impl ToRedisArgs]) {
        self.query::<()>(command);
    }

    /// Runs a command as the administrator, and gives its reply.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[impl ToRedisArgs]) -> T {
        self.try_query(command).unwrap()
    }

    /// Every key, in order.
    ///
    /// The fleet's lists are left out, since they are written in the background.
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.query(&["KEYS", "*"]);
        keys.retain(|key| !key.contains("{@fleet}"));
        keys.sort();
        keys
    }

    /// One field of `INFO`, or an empty string.
    pub fn info(&self, field: &str) -> String {
        // Sentinel closes a server's connections when it changes its role.
        let info = self.try_query(&["INFO", "ALL"]);
        let info: String = info.unwrap_or_else(|_| self.query(&["INFO", "ALL"]));
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_default().to_owned()
    }

    /// How many scripts it has been asked to run by their hash.
    pub fn script_calls(&self) -> u64 {
        let statistics = self.info("cmdstat_evalsha");
        statistics.split(['=', ',']).nth(1).map_or(0, |calls| calls.parse().unwrap())
    }

    pub(crate) fn try_query<T: FromRedisValue>(
        &self,
        command: &[impl ToRedisArgs],
    ) -> RedisResult<T> {
        let client = redis::Client::open(format!("unix://{}", self.socket().display()))?;
        let mut connection = client.get_connection()?;
        connection.set_read_timeout(Some(GENEROUS))?;
        if let Some(password) = &self.admin_password {
            redis::cmd("AUTH").arg(password).exec(&mut connection)?;
        }
        redis::Cmd::new().arg(command).query(&mut connection)
    }

    fn file(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    fn signal(&self, name: &str) {
        signal(self.process.as_ref().expect("the server runs"), name);
    }
}

pub(crate) fn signal(process: &Child, name: &str) {
    let sent = Command::new("sh").arg("-c").arg(format!("kill -{name} {}", process.id())).status();
    assert!(sent.unwrap().success());
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}
