//! A relay that reads the commands on their way to a server, and can spoil the script's arithmetic.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::Redis;

/// It rounds large stored numbers, as a Lua with narrower floats would.
const ROUNDING: &str = "function(format, ...) local fields = { struct.unpack(format, ...) } \
    for at, field in ipairs(fields) do \
    if string.sub(format, 1, 1) == '>' and type(field) == 'number' and field > 2 ^ 40 then \
    fields[at] = field - field % 1024 end end return unpack(fields) end";

type Commands = Arc<Mutex<Vec<(String, usize)>>>;

/// A relay to one server, on a free loopback port.
#[derive(Debug)]
pub struct Tap {
    address: SocketAddr,
    commands: Commands,
}

impl Tap {
    /// Starts one that changes nothing.
    pub fn start(redis: &Redis) -> Self {
        Self::with_unpack(redis, "struct.unpack")
    }

    /// Starts one behind which the server seems to have wrong arithmetic.
    pub fn with_wrong_arithmetic(redis: &Redis) -> Self {
        Self::with_unpack(redis, ROUNDING)
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// The name and the size in bytes of each command since this was last asked.
    pub fn take_commands(&self) -> Vec<(String, usize)> {
        std::mem::take(&mut self.commands.lock().unwrap())
    }

    fn with_unpack(redis: &Redis, unpack: &'static str) -> Self {
        let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), redis.port());
        let tap = Self { address: listener.local_addr().unwrap(), commands: Commands::default() };
        let commands = Arc::downgrade(&tap.commands);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(commands) = commands.upgrade() else { return };
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                let mut back = (server.try_clone().unwrap(), client.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut back.0, &mut back.1));
                thread::spawn(move || {
                    drop(pass_on(client, &server, unpack, &commands));
                    server.shutdown(Shutdown::Both)
                });
            }
        });
        tap
    }
}

fn pass_on(
    client: TcpStream,
    mut server: &TcpStream,
    unpack: &str,
    commands: &Commands,
) -> io::Result<()> {
    let mut client = BufReader::new(client);
    loop {
        let mut words = Vec::new();
        for _ in 0..length(&mut client)? {
            let mut word = vec![0; length(&mut client)?];
            client.read_exact(&mut word)?;
            client.read_exact(&mut [0; 2])?;
            words.push(word);
        }
        let name = String::from_utf8_lossy(&words[0]).into_owned();
        if name == "EVAL" {
            words[1] = String::from_utf8_lossy(&words[1]).replace("struct.unpack", unpack).into();
        }
        let packed = redis::Cmd::new().arg(&words).get_packed_command();
        commands.lock().unwrap().push((name, packed.len()));
        server.write_all(&packed)?;
    }
}

/// Reads a line such as `*3` or `$5`.
fn length(client: &mut impl BufRead) -> io::Result<usize> {
    let mut line = String::new();
    client.read_line(&mut line)?;
    line.get(1..).unwrap_or_default().trim_end().parse().map_err(io::Error::other)
}
