//! The log, as an operator would read it.

use std::io;
use std::sync::{Mutex, Once};

static WRITTEN: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// What any thread of this process has logged, at `INFO` and above, since [`capture`](Self::capture).
///
/// Tests run side by side, so each looks for text of its own: its policy's name, or its port.
#[derive(Debug)]
pub struct Logs {
    start: usize,
}

impl Logs {
    /// Starts listening.
    pub fn capture() -> Self {
        static INSTALL: Once = Once::new();
        INSTALL
            .call_once(|| tracing_subscriber::fmt().with_ansi(false).with_writer(|| Writer).init());
        Self { start: WRITTEN.lock().unwrap().len() }
    }

    /// The lines that hold `text`.
    pub fn with(&self, text: &str) -> Vec<String> {
        let written = WRITTEN.lock().unwrap();
        let written = String::from_utf8_lossy(&written[self.start..]);
        written.lines().filter(|line| line.contains(text)).map(Into::into).collect()
    }
}

struct Writer;

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        WRITTEN.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
